//! One read of a table's past: whether the time can be had, and where it lies in each log.

use std::fmt::Display;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::options::parse_duration;
use fluss_core::runtime::Backoff;
use fluss_core::source::SplitId;
use tokio::sync::OnceCell;

use super::partitions::{Expired, expired};
use crate::meta::{Bucket, OffsetKind, Partition, TableInfo};
use crate::read::cursor::StartCursor;
use crate::read::moment::Marks;
use crate::read::planning::{Ids, Planning};
use crate::read::tables::FlussSource;
use crate::wire::code;
use crate::wire::messages::GetTableInfo;

pub(in crate::read) const LEAVE_OUT: &str =
    "An earlier time may do if WHERE leaves that partition out.";

/// For how long a time that has come by this machine's clock is awaited on the cluster's.
const SKEW: Duration = Duration::from_secs(2);
/// A longer duration is read as this one.
const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub(in crate::read) struct Travel<'a> {
    pub(super) source: &'a FlussSource,
    pub(in crate::read) table: &'a TableInfo,
    /// The read has what was committed before this time.
    pub(in crate::read) millis: i64,
    altered: OnceCell<i64>,
}

/// A time as `FOR SYSTEM_TIME AS OF` takes it in every time zone.
pub(in crate::read) fn show_time(millis: i64) -> String {
    let time = DateTime::from_timestamp_millis(millis).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

impl FlussSource {
    pub(in crate::read) async fn plan_past(
        &self,
        table: &TableInfo,
        millis: i64,
    ) -> Result<Planning> {
        let travel = Travel { source: self, table, millis, altered: OnceCell::new() };
        if millis < table.created {
            return Err(travel.gone("it was created later", Some(table.created)));
        }
        if table.has_primary_key() && table.value_layout()?.rows_expire() {
            return Err(Error::unsupported(format!(
                "{} cannot be read as of a time, as its rows expire without a record in its log",
                table.name
            )));
        }
        let mut backoff = Backoff::new(SKEW);
        loop {
            let planned = match table.has_lake() {
                true => self.unite_past(&travel).await,
                false => travel.without_lake().await,
            };
            match planned {
                Err(e) if e.code() == Some(code::INVALID_TIMESTAMP) && travel.has_come_here() => {
                    backoff.after(e).await?;
                }
                planned => return planned,
            }
        }
    }
}

impl Travel<'_> {
    async fn without_lake(&self) -> Result<Planning> {
        let Ids { wanted, pruned, partitions } = self.source.ids(self.table).await?;
        let mut marks = self.source.marks(self.table, &wanted, &StartCursor::Full).await?;
        self.locate(wanted.iter().zip(&mut marks).collect()).await?;
        self.check_retention(&partitions)?;
        let (splits, rows) = self.splits(wanted.iter().zip(&marks).collect()).await?;
        Ok(Planning { splits, pruned, rows, ..Planning::default() })
    }

    /// `now()` is rounded up to the next millisecond.
    fn has_come_here(&self) -> bool {
        self.millis <= Utc::now().timestamp_millis() + 1
    }

    /// Sets [`Marks::past`] in each bucket whose log still tells where the time lies.
    pub(in crate::read) async fn locate(&self, buckets: Vec<(&SplitId, &mut Marks)>) -> Result<()> {
        let to_come = || {
            let message = format!(
                "{} cannot be read as of {}, which is still to come by the cluster's clock",
                self.table.name,
                show_time(self.millis)
            );
            Error::invalid(message).with_code(code::INVALID_TIMESTAMP)
        };
        if buckets.is_empty() && !self.has_come_here() {
            return Err(to_come());
        }
        // A time that is found at the start of what is left of a log may lie anywhere before that.
        let mut at_start = Vec::new();
        for (id, marks) in buckets {
            let offset = marks.at(self.millis).ok_or_else(to_come)?;
            match marks.earliest == 0 || offset > marks.earliest {
                true => marks.past = Some(offset),
                false => at_start.push((Bucket::from(id), marks)),
            }
        }
        let Some(ttl) = self.ttl().filter(|_| !at_start.is_empty()) else { return Ok(()) };
        if self.millis < self.altered().await? {
            return Ok(());
        }
        // It does lie there if nothing from that time can have expired yet, by the leader's clock.
        let buckets: Vec<_> = at_start.iter().map(|(bucket, _)| *bucket).collect();
        let expiry = OffsetKind::At(self.millis.saturating_add(ttl));
        let found = self.source.client().try_offsets(self.table, &buckets, expiry).await?;
        for ((_, marks), found) in at_start.into_iter().zip(found) {
            marks.past = found.is_none().then_some(marks.earliest);
        }
        Ok(())
    }

    /// For how many milliseconds the log keeps a record at least.
    pub(super) fn ttl(&self) -> Option<i64> {
        let ttl = self.table.definition.properties.get("table.log.ttl");
        let ttl = parse_duration(ttl.map_or("7d", String::as_str)).ok();
        ttl.filter(|ttl| *ttl < YEAR).map(|ttl| ttl.as_millis() as i64)
    }

    /// When the table was last altered. Its log may have had another TTL until then.
    pub(super) async fn altered(&self) -> Result<i64> {
        let request = GetTableInfo { path: (&self.table.name).into() };
        let ask = || async { Ok(self.source.client().ask(&request).await?.modified) };
        self.altered.get_or_try_init(ask).await.copied()
    }

    /// Fails if the servers have since dropped for its age a partition that can hold a match.
    fn check_retention(&self, present: &[Partition]) -> Result<()> {
        let Self { source, table, millis, .. } = *self;
        let is_missed = |Expired { key, value, .. }: &Expired| {
            // The values before another key's are not known.
            let values = if *key == 0 { std::slice::from_ref(value) } else { &[] };
            present.iter().all(|partition| partition.values.get(*key) != Some(value))
                && source.narrowing.keeps_partition(table, source.layout(), values)
        };
        let missed = expired(table, millis, Utc::now().timestamp_millis()).find(is_missed);
        let Some(Expired { value, gone, .. }) = missed else { return Ok(()) };
        let why = format!("if it had a partition '{value}', that has expired since");
        Err(self.gone(why, Some(gone)).with_advice(LEAVE_OUT))
    }

    /// The error for history that is gone. `reach` is the earliest time that can be read.
    pub(in crate::read) fn gone(&self, why: impl Display, reach: Option<i64>) -> Error {
        let reach = match reach {
            Some(reach) => format!("Its history reaches back to '{}'", show_time(reach)),
            None => "Its history does not reach back to any time that can be told".to_owned(),
        };
        let (name, time) = (&self.table.name, show_time(self.millis));
        let message = format!("{name} cannot be read as of {time}: {why}. {reach}.");
        Error::new(ErrorKind::OffsetOutOfRange, message)
    }
}
