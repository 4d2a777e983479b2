//! Walking a cluster's databases, tables and partitions, and finding where their buckets are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime::Backoff;

use super::facts::{BucketFacts, Part, Wants};
use super::requests::{Survey, each, no_leader};
use crate::format::TableName;
use crate::meta::TableInfo;
use crate::wire::messages::{Metadata, MetadataResponse};

/// About how many buckets one request is about. The coordinator does nothing else while it answers.
const GROUP_BUCKETS: usize = 512;
/// For how long an unknown error is retried. A server fails in all manner of ways if it is asked
/// about something as that is dropped.
const RACE: Duration = Duration::from_secs(3);

impl Survey<'_> {
    pub async fn databases(&self) -> Result<Vec<String>> {
        self.client.databases_with_rights().await
    }

    pub async fn tables(&self, databases: &[String]) -> Result<Vec<TableName>> {
        let mut listings = Vec::new();
        for database in databases {
            listings.push(self.seen(move || self.client.tables(database)));
        }
        let mut names = Vec::new();
        for (database, tables) in databases.iter().zip(each(listings).await) {
            let tables = tables?.into_iter().flatten();
            names.extend(tables.map(|table| TableName::new(database, table)));
        }
        Ok(names)
    }

    pub async fn table(&self, name: &TableName) -> Result<Option<Arc<TableInfo>>> {
        self.seen(|| self.client.table(name)).await
    }

    /// Its parts, still without their buckets.
    pub async fn parts(&self, table: &TableInfo) -> Result<Option<Vec<Part>>> {
        if !table.is_partitioned() {
            return Ok(Some(vec![Part::new(None)]));
        }
        let partitions = self.seen(|| self.client.partitions(table)).await?;
        Ok(partitions.map(|all| all.into_iter().map(Some).map(Part::new).collect()))
    }

    /// The answer to `request`, or `None` if its subject is gone, unfinished or hidden from this user.
    async fn seen<T, F: Future<Output = Result<T>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<Option<T>> {
        let mut backoff = Backoff::new(RACE);
        loop {
            let error = match self.in_turn(request()).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::TableChanged => return Ok(None),
                // A refusal without a code is a failure to log in.
                ErrorKind::Denied if error.code().is_some() => return Ok(None),
                // A table that is being created is listed before its definition is stored.
                ErrorKind::Other if error.to_string().contains("No content to map") => {
                    return Ok(None);
                }
                ErrorKind::Other => backoff.after(error).await?,
                _ => return Err(error),
            }
        }
    }

    /// Gives `parts` their buckets, with the facts that are wanted. `None` if the table is gone.
    pub async fn fill(&self, table: &TableInfo, parts: Vec<Part>) -> Result<Option<Vec<Part>>> {
        if !self.wants.has(Wants::BUCKETS) {
            return Ok(Some(parts));
        }
        // The lake is asked before the leaders, so that it is never ahead of them.
        let tiered = match self.wants.has(Wants::LAKE) {
            true => Some(self.in_turn(self.client.tiered(table)).await),
            false => None,
        };
        let (mut done, mut parts) = (Vec::new(), parts.into_iter().peekable());
        while parts.peek().is_some() {
            let (mut group, mut buckets) = (Vec::new(), 0);
            while let Some(mut part) = parts.next_if(|_| buckets < GROUP_BUCKETS) {
                let (partition, siblings) = (part.id(), part.bucket_count(table));
                let new = |index| BucketFacts { partition, siblings, index, ..Default::default() };
                part.buckets = (0..siblings).map(new).collect();
                buckets += part.buckets.len();
                group.push(part);
            }
            if self.wants.has(Wants::PLACEMENT) && !self.place(table, &mut group).await? {
                return Ok(None);
            }
            self.note_bases(table, tiered.as_ref(), &mut group).await;
            if self.wants.has(Wants::OFFSETS) {
                self.note_logs_by_leader(table, &mut group).await;
            }
            done.extend(group);
        }
        let stands =
            !done.iter().any(Part::is_troubled) || self.keep_standing(table, &mut done).await?;
        Ok(stands.then_some(done))
    }

    /// Removes the parts that have been dropped. False if the table has been.
    async fn keep_standing(&self, table: &TableInfo, parts: &mut Vec<Part>) -> Result<bool> {
        if self.table(&table.name).await?.is_none_or(|now| now.id != table.id) {
            return Ok(false);
        }
        let Some(standing) = self.parts(table).await? else { return Ok(false) };
        let standing: HashSet<_> = standing.iter().map(Part::id).collect();
        parts.retain(|part| standing.contains(&part.id()));
        Ok(true)
    }

    /// Notes the leader and the replicas of each bucket. False if the table is gone.
    async fn place(&self, table: &TableInfo, group: &mut Vec<Part>) -> Result<bool> {
        loop {
            let partition_ids = group.iter().filter_map(Part::id).collect();
            let request = Metadata { tables: vec![(&table.name).into()], partition_ids };
            let error = match self.in_turn(self.client.ask(&request)).await {
                Ok(answer) => {
                    self.client.learn_servers(&answer, None);
                    note_placement(table, &answer, group);
                    return Ok(true);
                }
                Err(e) if e.kind() == ErrorKind::Unavailable => return Err(e),
                Err(e) => e,
            };
            // One dropped partition fails the request for all.
            let asked = group.len();
            if !self.keep_standing(table, group).await? {
                return Ok(false);
            }
            if group.len() == asked {
                let buckets = group.iter_mut().flat_map(|part| &mut part.buckets);
                buckets.for_each(|facts| facts.problem = Some(Error::clone(&error)));
                return Ok(true);
            }
        }
    }

    async fn note_logs_by_leader(&self, table: &TableInfo, group: &mut [Part]) {
        let mut led: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for facts in group.iter_mut().flat_map(|part| &mut part.buckets) {
            if let Some(leader) = facts.leader {
                led.entry(leader).or_default().push(facts);
            }
        }
        let mut work = Vec::new();
        for (leader, buckets) in led {
            work.push(self.note_logs(table, leader, buckets));
        }
        each(work).await;
    }
}

fn note_placement(table: &TableInfo, answer: &MetadataResponse, group: &mut [Part]) {
    let whole =
        answer.tables.iter().filter(|it| it.table_id == table.id).map(|it| (None, &it.buckets));
    let parts = answer.partitions.iter().map(|it| (Some(it.partition_id), &it.buckets));
    let mut places = HashMap::new();
    for (partition, buckets) in whole.chain(parts) {
        places.extend(buckets.iter().map(|place| ((partition, place.bucket), place)));
    }
    let is_alive = |id: &i32| answer.tablet_servers.iter().any(|server| server.id == *id);
    for facts in group.iter_mut().flat_map(|part| &mut part.buckets) {
        if let Some(place) = places.get(&(facts.partition, facts.index)) {
            facts.leader = place.leader.filter(is_alive);
            facts.replicas = Some(place.replicas.clone());
            facts.in_sync = place.epoch.map(|_| place.in_sync.clone());
        }
        facts.problem = facts.leader.is_none().then(no_leader);
    }
}
