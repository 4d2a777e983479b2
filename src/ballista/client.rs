//! Attaches a session to a scheduler.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use fluss_client::FlussConnection;
use fluss_core::error::Result;

use crate::address::SchedulerAddress;
use crate::placement::Placement;
use crate::{broadcast, placement};

/// A Ballista cluster, as its clients see it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Cluster {
    pub(crate) scheduler: SchedulerAddress,
    shared_files: bool,
}

impl Cluster {
    /// The cluster whose scheduler is at `df://HOST:PORT`. It is first contacted by a query that
    /// needs it.
    pub fn new(scheduler: &str) -> Result<Self> {
        Ok(Self { scheduler: SchedulerAddress::parse(scheduler)?, shared_files: false })
    }

    /// Whether every executor sees this machine's files under the same paths, and so may scan
    /// them and write the files of a Parquet export. Off by default.
    pub fn shared_files(self, shared_files: bool) -> Self {
        Self { shared_files, ..self }
    }

    /// Makes `ctx` run its bounded scans through `connection` on the cluster, with as much of each
    /// query as can go with them. The rest, and all writing to Fluss, stays in this process.
    ///
    /// Call it after adding any other physical optimizer rule. It turns off what needs one
    /// process: dynamic filters and round-robin repartitioning.
    pub fn attach(&self, ctx: &SessionContext, connection: &FlussConnection) {
        let state = ctx.state_ref();
        let mut state = state.write();
        placement::configure(state.config_mut().options_mut());
        let mut rules = state.physical_optimizers().to_vec();
        // A shuffle would send all of a batch's strings with each slice of its views.
        let dropped = [placement::NAME, broadcast::NAME, fluss_provider::STRING_VIEWS];
        rules.retain(|rule| !dropped.contains(&rule.name()));
        let joins = rules.iter().position(|rule| rule.name() == "join_selection");
        rules.insert(joins.map_or(0, |at| at + 1), Arc::new(broadcast::Broadcasts));
        rules.push(Arc::new(Placement {
            scheduler: self.scheduler.clone(),
            shared_files: self.shared_files,
            connection: connection.clone(),
        }));
        *state = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().to_owned())
            .with_physical_optimizer_rules(rules)
            .build();
    }
}
