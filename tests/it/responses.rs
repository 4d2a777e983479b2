//! A real server's answers, damaged on their way. `FLUSS_FUZZ_SEEDS` sets how often each is.

use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion_fluss::ErrorKind;
use prost::Message;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::proxied::{NO_CACHE, Proxied, api};
use crate::support::{lines, since, sorted};

/// Changes the first answer to `key` for which `change` says that it did. The flag tells of that.
fn change_once(
    fluss: &Proxied,
    key: i16,
    change: impl Fn(&mut Vec<u8>) -> bool + Clone + Send + 'static,
) -> Arc<AtomicBool> {
    let changed = Arc::new(AtomicBool::new(false));
    let done = Arc::clone(&changed);
    fluss.rewrite(move |answer| {
        if answer.key == key
            && !answer.failed
            && !done.load(Ordering::SeqCst)
            && change(&mut answer.body)
        {
            done.store(true, Ordering::SeqCst);
        }
    });
    changed
}

#[tokio::test]
async fn damaged_batch_never_gives_a_wrong_answer() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[NO_CACHE]).await;
    for format in ["ARROW", "INDEXED"].into_iter().chain(since(0, 9).then_some("COMPACTED")) {
        db.run(&format!(
            "CREATE TABLE t_{format}
             WITH ('table.log.format' = '{format}', 'table.log.arrow.compression.type' = 'NONE')
             AS SELECT value AS id FROM generate_series(1, 2000)"
        ))
        .await;
        let sql = format!("SELECT id FROM t_{format}");
        let changed = change_once(&fluss, api::FETCH, |body| {
            let middle = body.len() / 2;
            if middle > 2000 {
                body[middle] ^= 0xff;
            }
            middle > 2000
        });
        match db.try_batches(&sql).await {
            Ok(batches) => assert!(lines(&batches) == sorted(1..=2000), "{format}: wrong rows"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
                assert!(error.to_string().contains(&db.name), "{error}");
            }
        }
        assert!(changed.load(Ordering::SeqCst), "{format}: no batch was damaged");
        assert_eq!(db.rows(&sql).await.len(), 2000);
    }
}

#[derive(Clone, PartialEq, Message)]
struct Servers {
    #[prost(bytes = "vec", repeated, tag = "1")]
    coordinator: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    tablets: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct SnapshotFiles {
    #[prost(message, repeated, tag = "2")]
    files: Vec<SnapshotFile>,
}

#[derive(Clone, PartialEq, Message)]
struct SnapshotFile {
    #[prost(bytes = "vec", tag = "1")]
    path: Vec<u8>,
}

/// The servers and files that an answer sends the client to. One that is malformed names none.
fn places(key: i16, body: &[u8]) -> Vec<Vec<u8>> {
    match key {
        api::METADATA => {
            let servers = Servers::decode(body).unwrap_or_default();
            [servers.coordinator, servers.tablets].concat()
        }
        api::SNAPSHOT_FILES => {
            let files = SnapshotFiles::decode(body).unwrap_or_default().files;
            files.into_iter().map(|file| file.path).collect()
        }
        _ => Vec::new(),
    }
}

/// Damages an answer, but never so that it names a server or a file outside this test's cluster.
fn damage(key: i16, body: &[u8], seed: u64) -> Vec<u8> {
    let (mut rng, known) = (StdRng::seed_from_u64(seed), places(key, body));
    loop {
        let mut bytes = body.to_vec();
        // Most of a long answer is rows, and its structure is at the start.
        let reach = if rng.random_bool(0.5) { bytes.len().min(100) } else { bytes.len() };
        let at = rng.random_range(0..reach);
        match rng.random_range(0..6_u8) {
            0 => bytes.truncate(at),
            1 => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
            2 => bytes[at] = rng.random(),
            _ => bytes[at] ^= 1 << rng.random_range(0..8_u32),
        }
        if places(key, &bytes).iter().all(|place| known.contains(place)) {
            return bytes;
        }
    }
}

/// Only batches and files have checksums, so other damage can go unnoticed: rows are not compared.
#[tokio::test]
async fn damaged_answer_never_causes_a_panic_or_a_hang() {
    let seeds: u64 = env::var("FLUSS_FUZZ_SEEDS").map_or(8, |text| text.parse().unwrap());
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[NO_CACHE]).await;
    db.run(
        "CREATE TABLE plain (id BIGINT, v STRING, p STRING) PARTITIONED BY (p) WITH ('bucket.num' = '2');
         CREATE TABLE keyed (id BIGINT PRIMARY KEY NOT ENFORCED, v STRING) WITH ('bucket.num' = '2');
         INSERT INTO plain SELECT value, 'text', 'a' FROM generate_series(1, 20);
         INSERT INTO keyed SELECT value, 'text' FROM generate_series(1, 20)",
    )
    .await;
    db.await_snapshots("keyed").await;
    let (plain, keyed) = ("SELECT * FROM plain", "SELECT * FROM keyed");
    let cases = [
        (api::METADATA, plain),
        (api::TABLE_INFO, keyed),
        (api::PARTITIONS, plain),
        (api::OFFSETS, plain),
        (api::OFFSETS, keyed),
        (api::FETCH, plain),
        // The server cuts the other columns out, which voids the checksum.
        (api::FETCH, "SELECT v FROM plain"),
        (api::LOOKUP, "SELECT * FROM keyed WHERE id IN (1, 2, 3)"),
        (api::SNAPSHOTS, keyed),
        (api::SNAPSHOT_FILES, keyed),
    ];
    for (case, (key, sql)) in (0_u64..).zip(cases) {
        let mut damaged = 0;
        for seed in 0..seeds {
            fluss.rewrite(|_| {});
            let client = db.reconnect(&[NO_CACHE, ("client.request-timeout", "2s")]).await;
            let changed = change_once(&fluss, key, move |body| {
                if body.is_empty() {
                    return false;
                }
                *body = damage(key, body, (case << 32) + seed);
                true
            });
            if let Err(error) =
                client.try_batches(&format!("{sql} /* call {key}, seed {seed} */")).await
            {
                // The panic of a background task comes back as an error.
                assert!(!error.to_string().contains("panic"), "call {key}, seed {seed}: {error}");
            }
            damaged += usize::from(changed.load(Ordering::SeqCst));
        }
        assert!(damaged > 0, "{sql}: no answer to call {key} was damaged");
    }
    fluss.rewrite(|_| {});
    for sql in [plain, keyed] {
        assert_eq!(db.rows(sql).await.len(), 20);
    }
}
