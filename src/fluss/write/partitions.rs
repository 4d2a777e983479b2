//! The partitions that rows go to: finding them, creating them, and replacing a dropped one.

use std::collections::{BTreeSet, HashMap};

use chrono::Utc;
use fluss_core::error::{Error, Result};

use crate::meta::{AutoPartitions, Bucket, Client, Partition, TableInfo};
use crate::wire::code;

/// The partitions that a writer knows, by their values.
///
/// A name keeps its first id even if the partition is re-created, so that the rows of one bucket
/// stay in one sequence. [`Place::successor`] leads from that id to the present one.
#[derive(Debug, Default)]
pub(super) struct Partitions(HashMap<Vec<String>, Partition>);

impl Partitions {
    pub(super) fn get(&self, values: &[String]) -> Option<&Partition> {
        self.0.get(values)
    }

    /// Learns the table's partitions, unless all of `wanted` are known.
    pub(super) async fn learn(
        &mut self,
        client: &Client,
        table: &TableInfo,
        wanted: &BTreeSet<Vec<String>>,
    ) -> Result<()> {
        if self.first_missing(wanted).is_some() {
            for partition in client.partitions(table).await? {
                self.0.entry(partition.values.clone()).or_insert(partition);
            }
        }
        Ok(())
    }

    pub(super) fn first_missing(&self, wanted: &BTreeSet<Vec<String>>) -> Option<String> {
        wanted.iter().find(|values| self.get(values).is_none()).map(|values| values.join("$"))
    }

    /// Readies `wanted` for new rows. All of them are checked before the first is created.
    pub(super) async fn provide(
        &mut self,
        client: &Client,
        table: &TableInfo,
        wanted: &BTreeSet<Vec<String>>,
    ) -> Result<()> {
        self.learn(client, table, wanted).await?;
        if let Some(automatic) = AutoPartitions::of(table) {
            for values in wanted {
                automatic.check(values, self.get(values).is_some(), Utc::now())?;
            }
        }
        if client.options().create_partitions {
            for values in wanted {
                if self.get(values).is_none() {
                    client.create_partition(table, values, true).await.map_err(|e| {
                        let name = values.join("$");
                        e.context(format_args!("cannot create partition {name} of {}", table.name))
                    })?;
                }
            }
            self.learn(client, table, wanted).await?;
        }
        match self.first_missing(wanted) {
            Some(name) => Err(Error::not_found(format!(
                "{} has no partition {name}. Add it with ALTER TABLE.",
                table.name
            ))),
            None => Ok(()),
        }
    }
}

/// Where a batch goes.
#[derive(Debug, Clone)]
pub(super) struct Place {
    pub(super) bucket: Bucket,
    pub(super) bucket_count: i32,
    /// The values of the partition, if the rows may go to a new one when it is dropped.
    pub(super) partition: Vec<String>,
}

pub(super) fn is_dropped(error: &Error) -> bool {
    error.code() == Some(code::PARTITION_NOT_EXIST)
}

impl Place {
    /// The bucket that takes over, if `error` says that the partition was dropped. Otherwise it
    /// gives `error` back.
    pub(super) async fn successor(
        &self,
        client: &Client,
        table: &TableInfo,
        error: Error,
    ) -> Result<Bucket> {
        if !is_dropped(&error) || self.partition.is_empty() {
            return Err(error);
        }
        let mut partitions = Partitions::default();
        partitions.provide(client, table, &BTreeSet::from([self.partition.clone()])).await?;
        match partitions.get(&self.partition).filter(|now| Some(now.id) != self.bucket.partition) {
            None => Err(error),
            Some(now) if now.buckets != self.bucket_count => Err(Error::invalid(format!(
                "partition {} of {} was re-created with another number of buckets while rows were \
                 on their way to it. Write them again",
                now.name, table.name
            ))),
            Some(now) => Ok(Bucket { partition: Some(now.id), ..self.bucket }),
        }
    }
}
