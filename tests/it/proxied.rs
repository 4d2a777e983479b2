//! A cluster whose servers are all reached through proxies, which count and rewrite its calls.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use datafusion_fluss::FlussConnection;
use datafusion_fluss::local::{LocalCluster, LocalClusterBuilder, Server};
use prost::Message;
use tokio::sync::{Mutex, MutexGuard};

use crate::support::proxy::{Answer, Proxy};
use crate::support::{Db, brisk_builder, files_below, free_ports};

pub const NO_CACHE: (&str, &str) = ("client.scanner.cache.memory-size", "0");

/// The keys of the protocol's calls.
pub mod api {
    pub const VERSIONS: i16 = 1000;
    pub const TABLE_INFO: i16 = 1007;
    pub const PARTITIONS: i16 = 1009;
    pub const METADATA: i16 = 1012;
    pub const FETCH: i16 = 1015;
    pub const LOOKUP: i16 = 1017;
    pub const OFFSETS: i16 = 1021;
    pub const SNAPSHOTS: i16 = 1023;
    pub const SNAPSHOT_FILES: i16 = 1024;
    pub const ACQUIRE_LEASE: i16 = 1056;
    pub const SCAN_KV: i16 = 1061;
}

#[derive(Clone, PartialEq, Message)]
struct Versions {
    #[prost(message, repeated, tag = "1")]
    calls: Vec<Call>,
}

#[derive(Clone, PartialEq, Message)]
struct Call {
    #[prost(int32, tag = "1")]
    key: i32,
}

pub struct Proxied {
    pub cluster: LocalCluster,
    pub tablets: Vec<Proxy>,
    coordinator: Proxy,
}

impl Proxied {
    pub fn start(builder: LocalClusterBuilder, tablet_servers: usize) -> Self {
        let ports = free_ports(tablet_servers + 1);
        let mut tablets: Vec<_> =
            ports.iter().map(|port| Proxy::framed(format!("127.0.0.1:{port}"))).collect();
        let mut builder = builder.port(ports[0]).tablet_ports(&ports[1..]);
        let servers = [Server::Coordinator].into_iter().chain((0..).map(Server::Tablet));
        for (server, proxy) in servers.zip(&tablets) {
            let listener = format!("FLUSS://{}", proxy.address());
            builder = builder.server_config(server, "advertised.listeners", listener);
        }
        let coordinator = tablets.remove(0);
        Self { cluster: builder.start().unwrap(), tablets, coordinator }
    }

    /// A cluster that tests take turns on. It snapshots and tiers within seconds.
    pub async fn shared() -> MutexGuard<'static, Self> {
        static SHARED: LazyLock<Mutex<Proxied>> =
            LazyLock::new(|| Mutex::new(Proxied::start(brisk_builder(), 1)));
        let shared = SHARED.lock().await;
        shared.rewrite(|_| {});
        shared
    }

    /// A new database, reached with these client options.
    pub async fn db(&self, options: &[(&str, &str)]) -> Db {
        Db::at(&self.coordinator.address(), options).await
    }

    fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.tablets.iter().chain([&self.coordinator])
    }

    /// Passes every server's answers through `rewrite`, in place of any earlier one.
    pub fn rewrite(&self, rewrite: impl Fn(&mut Answer) + Clone + Send + 'static) {
        self.proxies().for_each(|proxy| proxy.rewrite(rewrite.clone()));
    }

    /// Whether any server lists this call in its handshake. It ends any rewriting.
    pub async fn offers(&self, key: i16) -> bool {
        let offered = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&offered);
        self.rewrite(move |answer| {
            if answer.key == api::VERSIONS {
                let calls = Versions::decode(&answer.body[..]).unwrap().calls;
                let listed = calls.iter().any(|call| call.key == i32::from(key));
                count.fetch_add(usize::from(listed), Ordering::SeqCst);
            }
        });
        for proxy in self.proxies() {
            FlussConnection::connect(&proxy.address()).await.unwrap();
        }
        self.rewrite(|_| {});
        offered.load(Ordering::SeqCst) > 0
    }

    /// The requests so far that have this key, or any.
    pub fn requests(&self, key: Option<i16>) -> usize {
        self.proxies().map(|proxy| proxy.requests(key)).sum()
    }

    /// The connections so far, closed ones included.
    pub fn connections(&self) -> usize {
        self.proxies().map(Proxy::connections).sum()
    }

    pub fn live_connections(&self) -> usize {
        self.proxies().map(Proxy::live_connections).sum()
    }

    /// The leases that the coordinator holds: it keeps a file for each table of each.
    pub fn leases(&self) -> usize {
        let files = files_below(&self.cluster.remote_data_dir().join("lease"));
        files.iter().filter(|file| file.extension().is_some_and(|end| end == "metadata")).count()
    }
}
