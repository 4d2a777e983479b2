//! Paimon's buckets as groups of files.
//!
//! A bucket of a primary-key table is a log-structured merge tree. Its sorted runs are each file of
//! level 0, and each higher level. A row replaces those with its key in older runs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::new_null_array;
use fluss_core::error::{Error, Result};
use paimon::spec::{BinaryRow, DataFileMeta, TableSchema};
use paimon::{DataSplit, Table};

use super::foreign::Splits;
use super::statistics::{FileStatistics, value};
use crate::files::{
    Bucket, Builder, Column, Columns, Deletes, File, Group, Shadow, Stored, Vector, convert,
};
use crate::source::Description;

/// Options that change how rows are merged or stored, each with the value that changes nothing.
const PLAIN: [(&str, &str); 6] = [
    ("merge-engine", "deduplicate"),
    ("sequence.field", ""),
    ("ignore-delete", "false"),
    ("deduplicate.ignore-delete", "false"),
    ("data-evolution.enabled", "false"),
    ("pk-clustering-override", "false"),
];

pub(super) struct Groups<'a> {
    pub(super) description: &'a Description,
    /// The table at the snapshot.
    pub(super) table: Arc<Table>,
    /// The schemas that its files were written with.
    pub(super) versions: HashMap<i64, Arc<TableSchema>>,
}

impl Groups<'_> {
    pub(super) fn list(&self, splits: Vec<DataSplit>) -> Result<Builder> {
        let schema = self.table.schema();
        let mut builder = Builder::new(Columns {
            ids: schema.fields().iter().map(|f| (f.name().to_owned(), f.id())).collect(),
            partition_key: schema.partition_keys().iter().cloned().collect(),
        });
        let column = |name: &String| {
            let field = self.description.field(name).ok_or_else(|| {
                Error::unsupported(format!("its key '{name}' is not a column of the Fluss table"))
            })?;
            Ok(builder.columns().get(&field).finest())
        };
        let key: Arc<[Column]> =
            schema.trimmed_primary_keys().iter().map(column).collect::<Result<_>>()?;
        let mut buckets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for split in splits {
            let partition = self.partition(split.partition())?;
            buckets.entry((partition, split.bucket())).or_default().push(split);
        }
        for ((partition, _), splits) in buckets {
            builder.add(partition, self.group(splits, &key)?);
        }
        Ok(builder)
    }

    fn partition(&self, row: &BinaryRow) -> Result<Vec<String>> {
        let stored = self.table.schema().partition_fields();
        let fields = self.description.fields(&self.description.partition_key);
        let values = fields.iter().map(|field| {
            let name = field.name();
            let place = stored.iter().position(|stored| stored.name() == name);
            let place = place
                .ok_or_else(|| Error::unsupported(format!("it is not partitioned by '{name}'")))?;
            value(row, place, &stored[place])
                .map_or_else(|| Ok(new_null_array(field.data_type(), 1)), |v| convert(&v, field))
        });
        Ok((self.description.naming)(&values.collect::<Result<Vec<_>>>()?))
    }

    fn option(&self, key: &str) -> Option<String> {
        self.table.schema().options().get(key).map(|value| value.trim().to_lowercase())
    }

    /// The group of one bucket's `splits`.
    fn group(&self, splits: Vec<DataSplit>, key: &Arc<[Column]>) -> Result<Group> {
        let metas: Vec<&DataFileMeta> = splits.iter().flat_map(DataSplit::data_files).collect();
        let ranks = (!key.is_empty()).then(|| ranks(&metas));
        let is_plain =
            PLAIN.iter().all(|(key, plain)| self.option(key).is_none_or(|v| v == *plain))
                && metas.iter().all(|meta| meta.file_name.ends_with(".parquet"))
                && !matches!(ranks, Some(None));
        // Deletion vectors already hold the rows that the higher levels replace.
        let has_vectors = self.option("deletion-vectors.enabled").as_deref() == Some("true");
        let (mut files, mut deletes) = (Vec::new(), Deletes::default());
        for split in &splits {
            for (index, meta) in split.data_files().iter().enumerate() {
                let rank = ranks.as_ref().and_then(|ranks| Some(ranks.as_ref()?[files.len()]));
                let file = Arc::new(self.file(split, meta, rank)?);
                deletes.vectors.extend(split.deletion_file_for_data_file_index(index).map(|at| {
                    Vector {
                        data_file: file.path.clone(),
                        path: at.path().to_owned(),
                        offset: at.offset() as u64,
                        // The length leaves out the checksum and itself, or in 64 bits does not.
                        bytes: (at.length() as u64).saturating_add(8),
                    }
                }));
                if !key.is_empty() && meta.delete_row_count != Some(0) {
                    deletes.retracting.push(Arc::clone(&file));
                }
                if rank > Some(0) && (meta.level == 0 || !has_vectors) {
                    deletes.shadows.push(Shadow { file: Arc::clone(&file), key: Arc::clone(key) });
                }
                files.push(file);
            }
        }
        let bucket = splits.first().and_then(|split| {
            let of = Some(split.total_buckets()).filter(|count| *count > 0)?;
            // A table without buckets keeps all files in bucket 0.
            let is_bucketed = self.table.schema().core_options().bucket() > 0;
            is_bucketed.then_some(Bucket { index: split.bucket(), of: Some(of) })
        });
        let stored = match is_plain {
            true => Stored::Parquet(deletes),
            false => Stored::Foreign(Arc::new(Splits::new(Arc::clone(&self.table), splits))),
        };
        Ok(Group { bucket, files, stored })
    }

    fn file(&self, split: &DataSplit, meta: &DataFileMeta, rank: Option<i64>) -> Result<File> {
        let damaged = || Error::corrupt(format!("the entry of {} is damaged", meta.file_name));
        let schema = self.versions.get(&meta.schema_id).ok_or_else(damaged)?;
        let created = meta.creation_time.map_or(0, |time| time.timestamp_millis());
        Ok(File {
            path: split.data_file_path(meta),
            bytes: meta.file_size.try_into().map_err(|_| damaged())?,
            rows: meta.row_count.try_into().map_err(|_| damaged())?,
            sequence: rank.unwrap_or(created),
            statistics: Box::new(FileStatistics::new(meta, Arc::clone(schema))),
        })
    }
}

/// For each file, how many runs are older than its own. `None` if two runs overlap in time, so that
/// only the sequence numbers of single rows can tell which is newer.
fn ranks(files: &[&DataFileMeta]) -> Option<Vec<i64>> {
    let run = |index: usize| (files[index].level, (files[index].level == 0).then_some(index));
    let mut spans = HashMap::new();
    for (index, file) in files.iter().enumerate() {
        let (min, max) = spans.entry(run(index)).or_insert((i64::MAX, i64::MIN));
        (*min, *max) = (file.min_sequence_number.min(*min), file.max_sequence_number.max(*max));
    }
    let mut ordered: Vec<_> = spans.values().copied().collect();
    ordered.sort_unstable();
    let rank = |index| ordered.partition_point(|span| *span < spans[&run(index)]) as i64;
    ordered.is_sorted_by(|a, b| a.1 < b.0).then(|| (0..files.len()).map(rank).collect())
}
