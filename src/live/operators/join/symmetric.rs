//! The join of two relations that change. Each side keeps its rows by key, and a change of one is
//! joined with the rows of the other.
//!
//! A side whose rows also count by themselves notes with each row how many rows match it.

use arrow::array::{ArrayRef, RecordBatch};
use fluss_core::error::Result;

use super::shape::{Lone, Shape};
use crate::calc::{Expr, evaluate, evaluate_all};
use crate::codec::{Arena, Codec, Distinct, Encoded, split_time, time_key};
use crate::delta::{Delta, pick};
use crate::operators::closing::Agenda;
use crate::operators::context::{Context, Operator};
use crate::operators::partitions::Keys;
use crate::state::{Counts, State, Table};
use crate::time::{Role, Timing, millis};

/// Rows that are only dropped, and not emitted then, are dropped at multiples of this time.
const SWEEP_MILLIS: i64 = 1000;

pub(crate) struct Side {
    pub(crate) key: Keys,
    pub(crate) codec: Codec,
    /// `None` if the other side is complete before this side's first row comes.
    pub(crate) rows: Option<Table>,
    pub(crate) deadline: Option<Deadline>,
}

/// When the rows of one side can no longer be matched: in an interval join, or a join of windows.
/// Such a row is stored after its time, and what it is without a match is emitted when it goes.
pub(crate) struct Deadline {
    /// The latest time of the other side's rows that match a row.
    pub(crate) time: Expr,
    /// The timing of `time` itself, by which a row is late.
    pub(crate) own: Timing,
    /// The timing by which the other side has no more rows up to `time`.
    pub(crate) other: Timing,
    pub(crate) agenda: Agenda,
}

pub(crate) struct Join {
    pub(crate) shape: Shape,
    pub(crate) sides: [Side; 2],
    /// Whether rows are forgotten after the time to live.
    pub(crate) expires: bool,
}

/// Pairs that have equal keys and are yet to be tested.
#[derive(Default)]
struct Candidates {
    /// The row of the batch, and the other side's item with its counts.
    rows: Vec<u32>,
    items: Arena,
    counts: Vec<Counts>,
}

/// What a batch has found among the other side's rows.
#[derive(Default)]
struct Found {
    /// For each row of the batch, how many rows match it.
    matches: Vec<i64>,
    /// The other side's rows whose count of matches changes, as their key and their item.
    others: Distinct,
    /// For each of those, the length of its key, its counts, and that change.
    changes: Vec<(usize, Counts, i64)>,
}

/// Rows of one side that wait to be emitted by themselves.
#[derive(Default)]
struct Alone {
    items: Arena,
    rows: Vec<(i64, bool)>,
}

impl Side {
    fn decode(&self, items: &Arena) -> Result<Vec<ArrayRef>> {
        let skip = if self.deadline.is_some() { 8 } else { 0 };
        self.codec.decode(items.iter().map(|item| &item[skip..]))
    }
}

impl Join {
    /// Whether what a row of `side` is by itself waits for the row's deadline.
    fn defers(&self, side: usize) -> bool {
        self.sides[side].deadline.is_some() && self.shape.lone[side].awaits()
    }

    /// Counts late rows, drops those of closed windows, and gives the deadline of each that is left.
    fn admit(&self, side: usize, delta: Delta, cx: &mut Context<'_>) -> Result<(Delta, Vec<i64>)> {
        let Some(deadline) = &self.sides[side].deadline else { return Ok((delta, Vec::new())) };
        let times = millis(&evaluate(&deadline.time, &delta.rows)?)?;
        let mut times: Vec<_> = times.iter().map(|time| time.unwrap_or(i64::MIN)).collect();
        let is_window = deadline.own.role == Role::WindowEnd;
        let first = deadline.own.passed(&cx.shared.before).saturating_add(is_window.into());
        let is_late = |time: &i64| *time < first && *time != i64::MIN;
        cx.count_late(times.iter().filter(|time| is_late(time)).count());
        if !is_window {
            return Ok((delta, times));
        }
        let delta = delta.retain(|row| !is_late(&times[row]))?;
        times.retain(|time| !is_late(time));
        Ok((delta, times))
    }

    /// Tests the candidates, emits the pairs that pass, and counts them as matches.
    fn resolve(
        &self,
        (side, rows, keys, weights): (usize, &RecordBatch, &Encoded, &[i64]),
        candidates: &mut Candidates,
        found: &mut Found,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        let Candidates { rows: picks, items, counts } = candidates;
        let (shape, mut passes, mut key_and_item) = (&self.shape, None, Vec::new());
        if shape.emits_pairs() || shape.filter.is_some() {
            let own = pick(rows.columns(), picks.clone())?;
            let pairs = Shape::pair(side, own, self.sides[1 - side].decode(items)?);
            passes = shape.test(&pairs, picks.len())?;
            if shape.emits_pairs() {
                let weights =
                    picks.iter().zip(&*counts).map(|(row, it)| weights[*row as usize] * it.weight);
                let pairs = Delta::new(&shape.schema, pairs, weights.collect())?;
                cx.emit(
                    pairs.retain(|pair| passes.as_ref().is_none_or(|passes| passes.value(pair)))?,
                )?;
            }
        }
        for pair in
            (0..picks.len()).filter(|pair| passes.as_ref().is_none_or(|passes| passes.value(*pair)))
        {
            let row = picks[pair] as usize;
            found.matches[row] += if shape.emits_pairs() { counts[pair].weight } else { 1 };
            if shape.lone[1 - side] != Lone::Nothing {
                keys.get(row).clone_into(&mut key_and_item);
                key_and_item.extend_from_slice(items.get(pair));
                match found.changes.get_mut(found.others.number(&key_and_item)) {
                    Some((.., change)) => *change += weights[row],
                    None => found.changes.push((keys.get(row).len(), counts[pair], weights[row])),
                }
            }
        }
        picks.clear();
        items.clear();
        counts.clear();
        Ok(())
    }

    fn probe(
        &self,
        batch: (usize, &RecordBatch, &Encoded, &[i64]),
        is_matchable: impl Fn(usize) -> bool,
        cx: &mut Context<'_>,
    ) -> Result<Found> {
        let (side, _, keys, weights) = batch;
        let mut found = Found { matches: vec![0; weights.len()], ..Found::default() };
        let Some(table) = self.sides[1 - side].rows else { return Ok(found) };
        let mut candidates = Candidates::default();
        for row in (0..weights.len()).filter(|row| weights[*row] != 0 && is_matchable(*row)) {
            let mut after = None::<Vec<u8>>;
            loop {
                cx.state().scan(table, keys.get(row), after.as_deref(), |item, counts| {
                    candidates.rows.push(row as u32);
                    candidates.items.push(item);
                    candidates.counts.push(counts);
                    !candidates.items.is_full()
                })?;
                if !candidates.items.is_full() {
                    break;
                }
                after = candidates.items.last().map(<[u8]>::to_vec);
                self.resolve(batch, &mut candidates, &mut found, cx)?;
            }
        }
        if !candidates.rows.is_empty() {
            self.resolve(batch, &mut candidates, &mut found, cx)?;
        }
        Ok(found)
    }

    /// Notes the new counts of matches of the rows of `side`, and emits what those change.
    fn recount(&self, side: usize, found: &Found, cx: &mut Context<'_>) -> Result<()> {
        let Some(table) = self.sides[side].rows else { return Ok(()) };
        let mut alone = Alone::default();
        for (both, (length, Counts { weight, note }, change)) in
            found.others.all.iter().zip(&found.changes)
        {
            let ((key, item), new) = (both.split_at(*length), (note + change).max(0));
            cx.state().annotate(table, key, item, new)?;
            if (*note > 0) != (new > 0) && !self.defers(side) {
                self.tell(side, item, (-weight, *note > 0), &mut alone, cx)?;
                self.tell(side, item, (*weight, new > 0), &mut alone, cx)?;
            }
        }
        self.emit(side, &mut alone, cx)
    }

    fn tell(
        &self,
        side: usize,
        item: &[u8],
        row: (i64, bool),
        alone: &mut Alone,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        if self.shape.lone[side].shows(row.1) {
            alone.items.push(item);
            alone.rows.push(row);
        }
        if alone.items.is_full() { self.emit(side, alone, cx) } else { Ok(()) }
    }

    fn emit(&self, side: usize, alone: &mut Alone, cx: &mut Context<'_>) -> Result<()> {
        let Alone { items, rows } = std::mem::take(alone);
        if rows.is_empty() {
            return Ok(());
        }
        cx.emit(self.shape.alone(side, self.sides[side].decode(&items)?, &rows)?)
    }
}

impl Operator for Join {
    fn push(&mut self, side: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let (Delta { rows, mut weights }, times) = self.admit(side, delta, cx)?;
        let (own, lone, defers) = (&self.sides[side], self.shape.lone[side], self.defers(side));
        let key_columns = evaluate_all(&own.key.exprs, &rows)?;
        let (keys, matchable) =
            (own.key.codec.encode_key(&key_columns)?, self.shape.matchable(&key_columns));
        let is_matchable = |row| matchable.as_ref().is_none_or(|keys| keys.is_valid(row));

        let mut items = Arena::default();
        if let Some(table) = own.rows {
            let (encoded, mut item) = (own.codec.encode(rows.columns())?, Vec::new());
            for row in 0..weights.len() {
                // An update that changes no column of these does nothing.
                if weights[row] < 0
                    && weights.get(row + 1) == Some(&-weights[row])
                    && encoded.get(row) == encoded.get(row + 1)
                {
                    weights[row..row + 2].fill(0);
                }
                item.clear();
                times.get(row).iter().for_each(|time| item.extend_from_slice(&time_key(**time)));
                item.extend_from_slice(encoded.get(row));
                if lone != Lone::Nothing {
                    items.push(&item);
                }
                if weights[row] == 0 || !(is_matchable(row) || defers) {
                    continue;
                }
                let before = cx.state().add(table, keys.get(row), &item, weights[row])?;
                weights[row] = match lone == Lone::Nothing && !self.shape.emits_pairs() {
                    // Only whether the row is there matters, so its copies need not be joined again.
                    true => {
                        i64::from(before.weight + weights[row] > 0) - i64::from(before.weight > 0)
                    }
                    false => weights[row].max(-before.weight),
                };
                if let Some(deadline) = &own.deadline {
                    let rest = if defers {
                        0
                    } else {
                        (-(times[row] % SWEEP_MILLIS)).rem_euclid(SWEEP_MILLIS)
                    };
                    deadline.agenda.add(
                        cx.state(),
                        times[row].saturating_add(rest),
                        keys.get(row),
                    )?;
                }
            }
        }

        let found = self.probe((side, &rows, &keys, &weights), is_matchable, cx)?;
        if lone != Lone::Nothing {
            let (mut picks, mut alone) = (Vec::new(), Vec::new());
            for (row, (weight, matches)) in weights.iter().zip(&found.matches).enumerate() {
                if let Some(table) = own.rows.filter(|_| *matches > 0) {
                    cx.state().annotate(table, keys.get(row), items.get(row), *matches)?;
                }
                if *weight != 0 && !defers && lone.shows(*matches > 0) {
                    picks.push(row as u32);
                    alone.push((*weight, *matches > 0));
                }
            }
            cx.emit(self.shape.alone(side, pick(rows.columns(), picks)?, &alone)?)?;
        }
        self.recount(1 - side, &found, cx)
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        for (side, own) in self.sides.iter().enumerate() {
            let (Some(deadline), Some(table)) = (&own.deadline, own.rows) else { continue };
            let (passed, mut alone, mut gone) =
                (deadline.other.passed(&cx.shared.now), Alone::default(), Vec::new());
            deadline.agenda.take_due(passed, cx, |key, cx| {
                cx.state().scan(table, key, None, |item, counts| {
                    let is_due = split_time(item).0 <= passed;
                    gone.extend(is_due.then(|| (item.to_vec(), counts)));
                    is_due
                })?;
                for (item, Counts { weight, note }) in gone.drain(..) {
                    cx.state().add(table, key, &item, -weight)?;
                    if self.defers(side) {
                        self.tell(side, &item, (weight, note > 0), &mut alone, cx)?;
                    }
                }
                Ok(())
            })?;
            self.emit(side, &mut alone, cx)?;
        }
        Ok(())
    }

    fn expire(&self, time: i64, state: &mut State) -> Result<()> {
        let mut tables = self.sides.iter().filter_map(|side| side.rows).filter(|_| self.expires);
        tables.try_for_each(|table| state.expire(&[table], time))
    }
}
