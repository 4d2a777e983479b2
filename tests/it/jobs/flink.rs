//! The example scripts, here and on Flink. Each engine runs on tables that the other has created.

use std::io::Write;
use std::process::Stdio;

use super::scripts::until_equal;
use super::*;

/// Starts Flink on `sql`.
fn flink(db: &Db, sql: &str) -> Run {
    let logs = tempfile::tempdir().unwrap();
    let mut child = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/flink/run"))
        .args([&db.bootstrap(), "streaming", "1"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(File::create(logs.path().join("err")).unwrap())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(sql.as_bytes()).unwrap();
    Run { child, logs }
}

/// Runs the example `name` on both engines. After each of `writes`, each of `answers` must hold.
async fn compare(name: &str, writes: [&str; 2], answers: &[(&str, &str)]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/jobs").join(name);
    let (text, here, there) = (fs::read_to_string(path).unwrap(), Db::new().await, Db::new().await);
    let script = |db: &Db| text.replace("shop", &db.name);
    let definitions = |db: &Db| {
        let script = script(db);
        let all = script.split_inclusive(";\n").filter(|it| it.contains("CREATE TABLE"));
        format!("USE {};\n{}", db.name, all.collect::<String>())
    };
    there.run(&definitions(&there)).await;
    let mut peer = flink(&here, &definitions(&here));
    assert!(peer.child.wait().unwrap().success(), "{}", peer.stderr());

    for db in [&here, &there] {
        db.run(writes[0]).await;
    }
    let job = Job::of(&here, &["job", name]);
    fs::write(job.path(name), script(&here)).unwrap();
    let (_ours, mut peer) = (job.start(&[]).await, flink(&there, &script(&there)));
    for write in ["SELECT 1", writes[1]] {
        for db in [&here, &there] {
            db.run(write).await;
        }
        for (table, query) in answers {
            assert!(!here.rows(query).await.is_empty(), "{query}");
            until_equal(&here, table, query).await;
            let failure = async {
                while peer.child.try_wait().unwrap().is_none() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            };
            tokio::select! {
                () = until_equal(&there, table, query) => {}
                () = failure => panic!("Flink has ended: {}", peer.stderr()),
            }
            let all = format!("SELECT * FROM {table}");
            assert_eq!(here.rows(&all).await, there.rows(&all).await);
        }
    }
}

#[tokio::test]
async fn example_scripts_give_the_same_tables_on_flink() {
    compare(
        "dashboard.sql",
        [
            "INSERT INTO orders SELECT value, 'c' || (value % 7), value * 1.25, 's' || (value % 3) FROM generate_series(1, 200)",
            "DELETE FROM orders WHERE customer = 'c4' OR status = 's0'; UPDATE orders SET status = 'sent', amount = 1 WHERE order_id > 180",
        ],
        &[
            ("totals", "SELECT status, count(*), count(DISTINCT customer), sum(amount) FROM orders GROUP BY status"),
            (
                "best_customers",
                "SELECT row_number() OVER (ORDER BY spent DESC, customer) AS place, customer, spent
                 FROM (SELECT customer, sum(amount) AS spent FROM orders GROUP BY customer) ORDER BY place LIMIT 3",
            ),
        ],
    )
    .await;
    let visits = |seconds: &str| {
        format!(
            "INSERT INTO visits (customer, page, visited_at)
             SELECT 'c' || (value % 11), '/' || (value % 4), to_timestamp_seconds(value) FROM generate_series({seconds})"
        )
    };
    compare(
        "windows.sql",
        [
            &format!("INSERT INTO pages VALUES ('/0', 'a'), ('/1', 'a'), ('/2', 'b'); {}", visits("0, 150")),
            &visits("151, 330"),
        ],
        &[(
            "traffic",
            "SELECT date_trunc('minute', visited_at) AS starts, section, count(*), count(DISTINCT customer)
             FROM visits LEFT JOIN pages USING (page)
             WHERE visited_at < (SELECT date_trunc('minute', max(visited_at)) FROM visits) GROUP BY starts, section",
        )],
    )
    .await;
}
