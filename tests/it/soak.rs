//! A stream, a steady writer and short queries, for `FLUSS_SOAK_SECONDS`: nothing piles up.

use std::pin::pin;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use datafusion_fluss::FlussConnection;
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::proxied::{Proxied, api};
use crate::support::{Db, cluster_builder, eventually, sorted, take};

const NAME: &str = "soak::tasks_connections_and_leases_stay_flat";
/// Set in the process that runs nothing but the soak.
const ALONE: &str = "FLUSS_SOAK_ALONE";
const KEYS: usize = 500;
/// A client has eight connections to a server at most, and there are two servers.
const CONNECTIONS: usize = 16;

/// Other tests would add to the tasks and the memory, so this one runs itself in a new process.
#[tokio::test]
async fn tasks_connections_and_leases_stay_flat() {
    if env::var_os(ALONE).is_some() {
        return Box::pin(soak()).await;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", NAME, "--nocapture"]).env(ALONE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    println!("{report}");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(report.contains("1 passed"), "no test is named {NAME}");
}

/// The crate's I/O runtime, which is private, but is the current one where it wakes a caller.
async fn io_runtime(bootstrap: &str) -> Handle {
    struct Witness(OnceLock<Handle>);
    impl Wake for Witness {
        fn wake(self: Arc<Self>) {
            if thread::current().name() == Some("fluss-io") {
                self.0.get_or_init(Handle::current);
            }
        }
    }
    let witness = Arc::new(Witness(OnceLock::new()));
    let waker = Waker::from(Arc::clone(&witness));
    let mut connecting = pin!(FlussConnection::connect(bootstrap));
    assert!(connecting.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    eventually("a call from the I/O runtime", || witness.0.get().is_some()).await;
    witness.0.get().unwrap().clone()
}

/// This process's resident memory in MiB, where the system tells.
fn resident() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok().map(|kib: usize| kib >> 10)
}

/// One of the short pieces of work, in turn.
async fn short_work(db: &Db, turn: usize) {
    let key = turn % KEYS + 1;
    let from = |table: &str, start: &str| {
        format!(
            "SELECT id FROM fluss_scan('{}', start => '{start}', stop => 'never')",
            db.table(table)
        )
    };
    match turn % 7 {
        0 => db.check("SELECT count(id) FROM plain", &[&KEYS.to_string()]).await,
        1 => {
            db.run(&format!("INSERT INTO keyed VALUES ({key}, {turn})")).await;
            db.check(&format!("SELECT n FROM keyed WHERE id = {key}"), &[&turn.to_string()]).await;
        }
        2 => db.check("SELECT count(n + id) FROM keyed", &[&KEYS.to_string()]).await,
        3 => drop(take(&mut db.start(&from("plain", "earliest")).await, 1).await),
        4 => {
            // Left unread for long enough to take a lease.
            let unread = db.start("SELECT * FROM keyed").await;
            sleep(Duration::from_millis(300)).await;
            drop(unread);
        }
        5 => drop(take(&mut db.start(&from("keyed", "full")).await, 1).await),
        _ => {
            db.refuses("SELECT * FROM absent", "absent").await;
            db.refuses("SELECT 1 / (id - id) FROM keyed", "zero").await;
        }
    }
}

async fn soak() {
    let seconds = env::var("FLUSS_SOAK_SECONDS").map_or(10, |text| text.parse().unwrap());
    let length = Duration::from_secs(seconds);
    let fluss = Proxied::start(cluster_builder().config("kv.snapshot.interval", "2s"), 1);
    let has_leases = fluss.offers(api::ACQUIRE_LEASE).await;
    // A small cache is full early, so that it does not pass for a leak.
    let db = fluss.db(&[("client.scanner.cache.memory-size", "4mb")]).await;
    let io = io_runtime(&db.bootstrap()).await;
    // Each connection has a task of its own.
    let tasks = || io.metrics().num_alive_tasks().saturating_sub(fluss.live_connections());
    db.run(&format!(
        "CREATE TABLE events (id BIGINT) WITH ('bucket.num' = '2');
         CREATE TABLE plain (id BIGINT) WITH ('bucket.num' = '2');
         CREATE TABLE keyed (id BIGINT PRIMARY KEY NOT ENFORCED, n BIGINT) WITH ('bucket.num' = '1');
         INSERT INTO plain SELECT * FROM generate_series(1, {KEYS});
         INSERT INTO keyed SELECT value, 0 FROM generate_series(1, {KEYS})"
    ))
    .await;
    db.await_snapshots("keyed").await;
    let opened = fluss.connections();
    let sql = format!("SELECT id FROM fluss_scan('{}', stop => 'never')", db.table("events"));
    let mut stream = db.start(&sql).await;

    println!("\nseconds  turns  resident MiB  other tasks  connections  leases");
    let (began, mut turn, mut memory) = (Instant::now(), 0, Vec::new());
    for sample in 1..=10 {
        loop {
            let working = Instant::now();
            let (first, last) = (turn * 20, turn * 20 + 19);
            db.run(&format!("INSERT INTO events SELECT * FROM generate_series({first}, {last})"))
                .await;
            assert_eq!(take(&mut stream, 20).await, sorted(first..=last));
            short_work(&db, turn).await;
            turn += 1;
            // Resting keeps the load to a fraction of a core.
            sleep((working.elapsed() * 10).min(length / 10)).await;
            if began.elapsed() >= length * sample / 10 {
                break;
            }
        }
        let (tasks, connections, leases) = (tasks(), fluss.live_connections(), fluss.leases());
        let (elapsed, mib) = (began.elapsed().as_secs(), resident().unwrap_or(0));
        println!("{elapsed:7}  {turn:5}  {mib:12}  {tasks:11}  {connections:11}  {leases:6}");
        assert!(tasks <= 32 && connections <= CONNECTIONS && leases <= 4, "they pile up");
        memory.push(mib);
    }

    // Even one task or lease that was left behind shows here.
    drop(stream);
    eventually("the end of all tasks", || tasks() == 0).await;
    eventually("the return of all leases", || fluss.leases() == 0).await;
    let (taken, opened) = (fluss.requests(Some(api::ACQUIRE_LEASE)), fluss.connections() - opened);
    println!("{taken} leases were taken, and {opened} connections opened");
    assert_eq!(taken > 0, has_leases);
    assert!(opened <= CONNECTIONS, "connections are not reused");
    if length >= Duration::from_secs(600) {
        assert!(memory[9] <= memory[2] + memory[2] / 10 + 8, "memory grows: {memory:?} MiB");
    }
}
