//! The cluster's servers, and whether they answer.

use fluss_core::error::{Error, Result};

use super::client::Client;
use crate::wire::messages::{ApiVersions, Metadata};

#[derive(Debug, Clone)]
pub struct Server {
    /// `None` for the coordinator, whose own number a tablet server can have too.
    pub id: Option<i32>,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
    address: String,
}

impl Client {
    /// The coordinator, then the tablet servers that it takes to be alive.
    pub async fn list_servers(&self) -> Result<Vec<Server>> {
        let answer = self.ask(&Metadata::default()).await?;
        let tablets = answer.tablet_servers.into_iter().map(|node| (Some(node.id), node));
        let nodes = answer.coordinator.map(|node| (None, node)).into_iter().chain(tablets);
        let mut servers = Vec::new();
        for (id, node) in nodes {
            let address = node.address();
            servers.push(Server { id, host: node.host, port: node.port, rack: node.rack, address });
        }
        servers.sort_by_key(|server| server.id);
        Ok(servers)
    }

    /// Why `server` does not answer, if it does not.
    pub async fn trouble_with(&self, server: &Server) -> Option<Error> {
        self.pool(&server.address).call(&ApiVersions::of(self.options())).await.err()
    }
}
