//! The public handle to a cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fluss_core::error::Result;
use fluss_core::runtime;

use crate::cache::Cache;
use crate::meta::Client;
use crate::options::ClientOptions;

/// A handle to a Fluss cluster, with its pooled connections and its cache.
///
/// It is cheap to clone, connects on first need and works on any executor. Make one for each
/// user of a cluster, and share it.
#[derive(Clone)]
pub struct FlussConnection {
    client: Client,
    cache: Arc<Cache>,
}

impl FlussConnection {
    /// A handle that connects when it is first used.
    pub fn new(options: ClientOptions) -> Self {
        Self { cache: Cache::new(&options), client: Client::new(options) }
    }

    /// Connects at once, with default options, to a comma-separated list of `HOST:PORT`.
    pub async fn connect(bootstrap_servers: &str) -> Result<Self> {
        let connection = Self::new(ClientOptions::new(bootstrap_servers)?);
        connection.client.reach().await?;
        Ok(connection)
    }

    /// The options that it was made with.
    pub fn options(&self) -> &ClientOptions {
        self.client.options()
    }

    /// Waits, for two seconds at most, until the snapshot leases of finished queries are given
    /// back. Call it before the process exits; otherwise they are left to expire.
    pub async fn close(&self) {
        let clean_up = self.client.clean_up();
        clean_up.close();
        runtime::within(Duration::from_secs(2), clean_up.wait()).await;
    }

    /// The cluster's requests, for the other crates of this workspace.
    #[doc(hidden)]
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Says that the next statement is the process's last, so that filling the cache in memory would
    /// only slow it down.
    #[doc(hidden)]
    pub fn expect_last_statement(&self) {
        self.cache.end_soon();
    }

    /// A handle with other client options. It is this handle if they change nothing. This one's
    /// password and keys go to this one's cluster, and nowhere else.
    #[doc(hidden)]
    pub fn derive(&self, options: &BTreeMap<&str, &str>) -> Result<Self> {
        let ours = self.options();
        let base = match options.get("bootstrap.servers") {
            Some(servers) if *servers != ours.bootstrap_servers() => ours.anonymous(),
            _ => ours.clone(),
        };
        let derived = options.iter().try_fold(base, |all, (key, value)| all.with(key, value))?;
        Ok(if derived == *ours { self.clone() } else { Self::new(derived) })
    }

    /// Whether `other` is a clone of this handle.
    #[doc(hidden)]
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cache, &other.cache)
    }

    pub(crate) fn cache(&self) -> &Arc<Cache> {
        &self.cache
    }
}

impl fmt::Debug for FlussConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FlussConnection({})", self.options().bootstrap_servers())
    }
}
