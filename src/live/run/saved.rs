//! What a pipeline saves in its checkpoint.

use std::collections::BTreeMap;

use fluss_client::write::Sealed;
use fluss_core::error::{Error, Result};
use fluss_provider::Checkpoint;
use serde::{Deserialize, Serialize};

use super::store::{Slot, Store};
use crate::durable::files_at;
use crate::sink::Staged;
use crate::state::JournalEnd;

/// What a checkpoint holds. Its serialised form must stay readable.
#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    /// For each input, the positions after the last rows that were staged or published.
    pub positions: Vec<Checkpoint>,
    pub staged: Staged,
    pub finished: bool,
    /// Only a job that passes over bad rows has this. It makes the checkpoint one of format 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_rows: Option<BadRows>,
    /// Only a dataflow with operators beyond its branches has this. It makes the format 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) operators: Option<Operators>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Operators {
    pub(crate) journal: JournalEnd,
    /// The clock at the last step, in milliseconds since 1970.
    pub(crate) clock: i64,
    /// For each input: its watermark, and then that of each split of its positions.
    pub(crate) watermarks: Vec<Vec<i64>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BadRows {
    pub tally: Tally,
    /// What each error sink has staged, by its identity.
    pub staged: BTreeMap<String, Staged>,
}

/// What the error handlers' limits are checked against. It is stored so that a restart does not
/// renew the allowance.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub read: u64,
    /// The rows that failed in a transform, and those that failed in the sink.
    pub bad: [u64; 2],
}

impl Saved {
    /// What the sink has staged, and then what each error sink has.
    fn all_staged(&mut self) -> Vec<&mut Staged> {
        let mut all = vec![&mut self.staged];
        all.extend(self.bad_rows.iter_mut().flat_map(|bad_rows| bad_rows.staged.values_mut()));
        all
    }

    fn batches_mut(&mut self) -> Vec<&mut Sealed> {
        self.all_staged().into_iter().flat_map(Staged::batches_mut).collect()
    }

    /// Whether there is anything to publish.
    pub fn holds_staged(&self) -> bool {
        let mut others = self.bad_rows.iter().flat_map(|bad_rows| bad_rows.staged.values());
        !self.staged.is_empty() || others.any(|staged| !staged.is_empty())
    }

    /// Saves the checkpoint in `slot` again without its staged rows, which must be published.
    pub fn shed(store: &Store, slot: usize) -> Result<()> {
        let Some(mut state) = Self::load(store, slot)? else { return Ok(()) };
        state.all_staged().into_iter().for_each(Staged::clear);
        state.save(store, slot)
    }

    pub fn load(store: &Store, slot: usize) -> Result<Option<Self>> {
        let Some((mut state, records)) = store.load::<Self>(Slot::Sink(slot))? else {
            return Ok(None);
        };
        let batches = state.batches_mut();
        if batches.len() != records.len() {
            return Err(Error::corrupt(
                "the checkpoint is damaged: it lacks batches that it lists",
            ));
        }
        batches.into_iter().zip(records).for_each(|(batch, records)| batch.records = records);
        Ok(Some(state))
    }

    pub fn save(&mut self, store: &Store, slot: usize) -> Result<()> {
        let records: Vec<_> =
            self.batches_mut().iter().map(|batch| batch.records.clone()).collect();
        // A release that reads only format 1 would lose the error sinks' rows, so it must refuse.
        let format =
            if self.operators.is_some() { 3 } else { 1 + u32::from(self.bad_rows.is_some()) };
        let slot = Slot::Sink(slot);
        let drafts: Vec<_> = self.all_staged().iter().flat_map(|staged| staged.drafts()).collect();
        store.save_beside(slot, format, &*self, &records, || {
            let journal = self.operators.iter().map(|it| it.journal.extent(&store.path(slot)));
            let mut companions: Vec<_> = journal.collect();
            // Those of a local sink are not here, but beside its files.
            for draft in drafts {
                for file in files_at(&store.dir().join(draft))? {
                    let length = file.metadata()?.len();
                    companions.push((file, length));
                }
            }
            Ok(companions)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn format_1_stays_readable() {
        let dir =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/checkpoint/job-v1");
        let store = Store::inspect(&dir, "the job");
        let mut state = Saved::load(&store, 0).unwrap().unwrap();
        let split = serde_json::to_value(&state.positions[0].splits()[0]).unwrap();
        assert_eq!((&split["position"]["offset"], &split["end"]), (&120.into(), &"never".into()));
        let [batch] = state.staged.batches_mut() else { panic!("one batch") };
        assert_eq!(
            (batch.bucket.index, batch.rows, &batch.records[..]),
            (2, 3, "records".as_bytes())
        );
        let files = Saved::load(&store, 1).unwrap().unwrap();
        assert!(matches!(files.staged, Staged::Files { from: 4, to: 6, .. }));
        assert!(Saved::load(&store, 2).unwrap().unwrap().finished);
    }

    #[test]
    fn format_2_stays_readable_and_can_shed_its_rows() {
        let dir =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/checkpoint/job-v2");
        let mut state = Saved::load(&Store::inspect(&dir, "the job"), 0).unwrap().unwrap();
        let records: Vec<_> = state.batches_mut().iter().map(|b| b.records.clone()).collect();
        assert_eq!(records, ["records", "bad records"]);
        let BadRows { tally, staged } = state.bad_rows.as_ref().unwrap();
        assert_eq!((tally.read, tally.bad), (120, [1, 2]));
        let files = &staged["localfile(path=/bad, file_format_type=parquet)"];
        assert!(matches!(files, Staged::Files { from: 0, to: 1, .. }));

        let copy = tempfile::tempdir().unwrap();
        let store = Store::inspect(copy.path(), "the job");
        state.save(&store, 0).unwrap();
        Saved::shed(&store, 0).unwrap();
        let shed = Saved::load(&store, 0).unwrap().unwrap();
        assert!(state.holds_staged() && !shed.holds_staged());
        assert_eq!(shed.positions, state.positions);
    }
}
