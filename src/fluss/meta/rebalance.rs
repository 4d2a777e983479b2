//! Tagging servers, and moving buckets between them.

use fluss_core::error::{Error, Result};
use serde::Serialize;

use super::client::Client;
use super::codes::Codes;
use super::release::Release;
use crate::wire::Request;
use crate::wire::operations::{
    AddServerTag, BucketMove, CancelRebalance, ListRebalance, ListRebalanceResponse,
    RemoveServerTag, StartRebalance,
};

const TAGS: Codes =
    Codes { what: "server tag", first: 0, words: &["PERMANENT_OFFLINE", "TEMPORARY_OFFLINE"] };
const GOALS: Codes = Codes {
    what: "goal",
    first: 0,
    words: &["REPLICA_DISTRIBUTION", "LEADER_DISTRIBUTION", "RACK_AWARE"],
};
const STATUSES: Codes = Codes {
    what: "status",
    first: 0,
    words: &["NOT_STARTED", "REBALANCING", "FAILED", "COMPLETED", "CANCELED", "TIMEOUT"],
};
/// A move with this status or a later one has ended.
const FAILED: i32 = 2;

/// How far a rebalance has come. Its fields have the names of the JSON that Flink shows.
#[derive(Debug, Serialize)]
pub struct Rebalance {
    #[serde(rename = "rebalance_id")]
    pub id: String,
    rebalance_status: i32,
    /// The share of its moves that have ended, such as `12.5%`, or `NONE` if it has no moves.
    pub progress: String,
    progress_for_buckets: Vec<Move>,
}

#[derive(Debug, Serialize)]
struct Move {
    table_id: i64,
    bucket_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_id: Option<i64>,
    original_leader: Option<i32>,
    new_leader: Option<i32>,
    origin_replicas: Vec<i32>,
    new_replicas: Vec<i32>,
    rebalance_status: i32,
}

impl Rebalance {
    pub fn status(&self) -> String {
        STATUSES.word(self.rebalance_status)
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::other)
    }

    fn of(answer: ListRebalanceResponse) -> Option<Self> {
        let mut moves = Vec::new();
        for table in answer.tables {
            moves.extend(table.buckets.into_iter().map(|BucketMove { plan, status }| Move {
                table_id: table.table_id,
                bucket_id: plan.bucket,
                partition_id: plan.partition_id,
                original_leader: plan.old_leader,
                new_leader: plan.new_leader,
                origin_replicas: plan.old_replicas,
                new_replicas: plan.new_replicas,
                rebalance_status: status,
            }));
        }
        moves.sort_by_key(|it| (it.table_id, it.partition_id, it.bucket_id));
        let ended = moves.iter().filter(|it| it.rebalance_status >= FAILED).count();
        let progress = match moves.len() {
            0 => "NONE".to_owned(),
            all => format!("{}%", (1e4 * ended as f64 / all as f64).round_ties_even() / 100.0),
        };
        Some(Self {
            id: answer.id?,
            rebalance_status: answer.status?,
            progress,
            progress_for_buckets: moves,
        })
    }
}

impl Client {
    async fn balancing<R: Request>(&self, feature: &str, request: R) -> Result<R::Response> {
        self.require(vec![(Release::V0_9, feature.to_owned())]).await?;
        self.command(&request).await
    }

    pub async fn add_server_tag(&self, servers: Vec<i32>, tag: &str) -> Result<()> {
        let request = AddServerTag { servers, tag: TAGS.code(tag)? };
        self.balancing("a server tag", request).await.map(drop)
    }

    pub async fn remove_server_tag(&self, servers: Vec<i32>, tag: &str) -> Result<()> {
        let request = RemoveServerTag { servers, tag: TAGS.code(tag)? };
        self.balancing("a server tag", request).await.map(drop)
    }

    /// Starts to move buckets, and returns the id of the rebalance. The first goal counts most.
    pub async fn start_rebalance(&self, goals: &[&str]) -> Result<String> {
        let goals = goals.iter().map(|goal| GOALS.code(goal)).collect::<Result<_>>()?;
        Ok(self.balancing("rebalancing", StartRebalance { goals }).await?.id)
    }

    /// The latest rebalance, which is the only one that a cluster remembers.
    pub async fn rebalance(&self, id: Option<String>) -> Result<Option<Rebalance>> {
        self.balancing("rebalancing", ListRebalance { id }).await.map(Rebalance::of)
    }

    pub async fn cancel_rebalance(&self, id: Option<String>) -> Result<()> {
        self.balancing("rebalancing", CancelRebalance { id }).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::operations::TableMoves;

    #[test]
    fn progress_is_the_share_of_moves_that_have_ended() {
        for (statuses, expected) in
            [(&[][..], "NONE"), (&[0, 1], "0%"), (&[3, 1, 2], "66.67%"), (&[4, 5], "100%")]
        {
            let moved = |&status: &i32| BucketMove { status, ..Default::default() };
            let tables =
                vec![TableMoves { table_id: 1, buckets: statuses.iter().map(moved).collect() }];
            let answer = ListRebalanceResponse { id: Some(String::new()), status: Some(1), tables };
            assert_eq!(Rebalance::of(answer).unwrap().progress, expected);
        }
    }
}
