//! Servers and links that fail under scans, streams and writes: the exact answer or a clear error.
//!
//! `FLUSS_FAULT_ROUNDS` sets the length of the seeded run; `--nocapture` shows its tally.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use datafusion_fluss::local::{LocalCluster, Server};
use datafusion_fluss::{Error, ErrorKind};
use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::support::proxy::Proxy;
use crate::support::{Db, cluster_builder, free_ports, lines, sorted, within};

const ROWS: usize = 3000;
const NO_CACHE: (&str, &str) = ("client.scanner.cache.memory-size", "0");

/// A cluster whose tablet servers are reached through a proxy each.
fn proxied(servers: usize) -> (LocalCluster, Vec<Proxy>) {
    let ports = free_ports(servers);
    let proxies: Vec<_> =
        ports.iter().map(|port| Proxy::start(format!("127.0.0.1:{port}"))).collect();
    let mut builder = cluster_builder()
        .tablet_ports(&ports)
        .config("default.replication.factor", servers.to_string())
        .config("log.replica.max-lag-time", "5s")
        .config("kv.snapshot.interval", "5s");
    for (id, proxy) in (0..).zip(&proxies) {
        let listener = format!("FLUSS://{}", proxy.address());
        builder = builder.server_config(Server::Tablet(id), "advertised.listeners", listener);
    }
    (builder.start().unwrap(), proxies)
}

#[tokio::test]
async fn damaged_response_never_gives_a_wrong_answer() {
    let (cluster, proxies) = proxied(1);
    let db = Db::on(&cluster, &[NO_CACHE]).await;
    for format in ["ARROW", "INDEXED", "COMPACTED"] {
        db.run(&format!(
            "CREATE TABLE t_{format}
             WITH ('table.log.format' = '{format}', 'table.log.arrow.compression.type' = 'NONE')
             AS SELECT value AS id FROM generate_series(1, 5000)"
        ))
        .await;
        let sql = format!("SELECT id FROM t_{format}");
        let before = proxies[0].bytes_down();
        proxies[0].corrupt_next(10_000);
        match db.try_batches(&sql).await {
            Ok(batches) => assert!(lines(&batches) == sorted(1..=5000), "{format}: wrong rows"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
                assert!(error.to_string().contains(&db.name), "{error}");
            }
        }
        assert!(proxies[0].bytes_down() - before > 10_000, "the scan bypassed the proxy");
        assert_eq!(db.rows(&sql).await.len(), 5000);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillLeader,
    KillCoordinator,
    Pause,
    StallAndCut,
}

impl Fault {
    /// Causes the fault, and mends it a while later.
    fn strike(self, cluster: &LocalCluster, proxies: &[Proxy], leader: u32) {
        let (server, wait) =
            (Server::Tablet(leader), |ms| std::thread::sleep(Duration::from_millis(ms)));
        match self {
            Self::KillLeader => cluster.restart(server).unwrap(),
            Self::KillCoordinator => cluster.restart(Server::Coordinator).unwrap(),
            Self::Pause => {
                cluster.pause(server).unwrap();
                wait(3000);
                cluster.resume(server).unwrap();
            }
            Self::StallAndCut => {
                proxies[leader as usize].stall(true);
                wait(2000);
                proxies[leader as usize].stall(false);
                for _ in 0..5 {
                    proxies.iter().for_each(Proxy::cut);
                    wait(150);
                }
            }
        }
    }
}

/// Follows a stream until it has yielded `ROWS` rows.
async fn follow(db: &Db, sql: &str) -> Result<Vec<String>, Error> {
    let mut stream = db.session.sql(sql).await?;
    let mut rows = Vec::<String>::new();
    while rows.len() < ROWS {
        rows.extend(lines(&[stream.try_next().await?.expect("the stream has ended")]));
    }
    Ok(sorted(rows))
}

/// Whether an outcome is the expected rows. Otherwise it must be an error about an outage.
fn is_exact(what: &str, outcome: Result<Vec<String>, Error>, expected: &[String]) -> bool {
    match outcome {
        Ok(rows) => assert!(rows == expected, "{what}: {} wrong rows", rows.len()),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Unavailable, "{what}: {error}");
            return false;
        }
    }
    true
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn faults_end_in_the_exact_answer_or_a_clear_error() {
    let rounds: usize = env::var("FLUSS_FAULT_ROUNDS").map_or(4, |text| text.parse().unwrap());
    let (cluster, proxies) = proxied(3);
    let calm = Db::on(&cluster, &[NO_CACHE, ("client.request-timeout", "60s")]).await;
    // Small requests over slow links keep the work in flight until the fault strikes.
    let db = calm
        .reconnect(&[
            NO_CACHE,
            ("client.request-timeout", "20s"),
            ("client.writer.batch-size", "1kb"),
            ("client.scanner.log.fetch.max-bytes-for-bucket", "1kb"),
        ])
        .await;
    db.run("SET datafusion.execution.batch_size = 100").await;
    let fill =
        |table: &str| format!("INSERT INTO {table} SELECT * FROM generate_series(1, {ROWS})");
    let create = |table: &str, key: &str| {
        format!("CREATE TABLE {table} (id BIGINT {key}) WITH ('bucket.num' = '3')")
    };
    let key = "PRIMARY KEY NOT ENFORCED";
    calm.run(&[create("plain", ""), create("keyed", key)].join(";")).await;
    db.run(&[fill("plain"), fill("keyed")].join(";")).await;
    for proxy in &proxies {
        proxy.delay(Duration::from_millis(20));
    }

    let (all, count) = (sorted(1..=ROWS), [ROWS.to_string()]);
    let mut rng = StdRng::seed_from_u64(1);
    let mut faults = [Fault::KillLeader, Fault::StallAndCut, Fault::KillCoordinator, Fault::Pause];
    let mut tally: BTreeMap<_, [usize; 2]> = BTreeMap::new();
    for round in 0..rounds {
        if round > 0 && round.is_multiple_of(faults.len()) {
            faults.shuffle(&mut rng);
        }
        let fault = faults[round % faults.len()];
        let table = format!("t{round}");
        calm.run(&create(&table, if rng.random_bool(0.3) { key } else { "" })).await;
        let leaders = calm.rows(&format!("SELECT leader FROM {table}$buckets")).await;
        let leader: u32 = leaders[rng.random_range(0..leaders.len())].parse().unwrap();

        let start = |sql: String| {
            let db = db.clone();
            tokio::spawn(async move { db.try_batches(&sql).await.map(|batches| lines(&batches)) })
        };
        let sql = format!("SELECT id FROM fluss_scan('{}', stop => 'never')", db.table(&table));
        let follower = db.clone();
        let stream = tokio::spawn(async move { follow(&follower, &sql).await });
        let write = start(fill(&table));
        let scans = ["plain", "keyed"].map(|table| start(format!("SELECT id FROM {table}")));
        sleep(Duration::from_millis(rng.random_range(100..600))).await;
        block_in_place(|| fault.strike(&cluster, &proxies, leader));

        let mut judge = |work: &'static str, outcome, expected: &[String]| {
            let exact = is_exact(&format!("round {round}, {fault:?}, {work}"), outcome, expected);
            tally.entry((fault, work)).or_default()[usize::from(!exact)] += 1;
            exact
        };
        for scan in scans {
            judge("scan", scan.await.unwrap(), &all);
        }
        let written = judge("write", write.await.unwrap(), &count);
        let stored = calm.rows(&format!("SELECT id FROM {table}$log")).await;
        if written {
            assert!(stored == all, "round {round}, {fault:?}: {} rows stored", stored.len());
            judge("stream", within("the stream", stream).await.unwrap(), &all);
        } else {
            assert!(
                stored.windows(2).all(|pair| pair[0] != pair[1]),
                "round {round}: doubled rows"
            );
            stream.abort();
        }
        calm.run(&format!("DROP TABLE {table}")).await;
    }
    for ((fault, work), [exact, errors]) in &tally {
        println!("{fault:?}, {work}: {exact} exact, {errors} clear errors");
    }
    assert!(tally.values().any(|[exact, _]| *exact > 0), "nothing survived any fault");
}
