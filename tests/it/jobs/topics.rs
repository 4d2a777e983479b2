//! Jobs that read Pulsar: its formats, and subscriptions that several jobs have between them.

use std::ops::Range;
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;

use super::{Job, Run};
use crate::support::pulsar::broker;
use crate::support::{Db, eventually};

fn source(options: &str) -> String {
    format!(
        "source {{ Pulsar {{ client.service-url = \"{}\", auth.params = \"token:{}\"\n{options} }} }}\n",
        broker().url,
        broker().token
    )
}

/// A streaming job from `topic` into the table `dst`.
fn copy(db: &Db, topic: &str, options: &str) -> Job {
    let source = source(&format!(
        "topic = {topic}, subscription.name = s, schema.fields.id = bigint, {options}"
    ));
    Job::new(
        db,
        &format!(
            "env {{ job.mode = STREAMING }}\n{source}sink {{ Fluss {{ FLUSS, table = dst }} }}"
        ),
    )
}

fn publish(topic: &str, ids: Range<i64>) {
    let values: Vec<_> = ids.map(|id| json!({"id": id})).collect();
    broker().send(topic, json!({"values": values, "batch": 5, "spread": true}));
}

async fn assert_once(db: &Db, topic: &str, rows: i64) {
    let all_there = format!("SELECT count(DISTINCT id) = {rows} FROM dst");
    // Only the broker can tell whether it holds the missing messages back, and for whom.
    let explain_stall = async {
        tokio::time::sleep(Duration::from_secs(70)).await;
        for number in 0..2 {
            let partition = format!("{topic}-partition-{number}");
            println!("{partition}: {}", broker().call("stats", &partition, json!({})));
        }
        std::future::pending().await
    };
    tokio::select! {
        () = db.until(&all_there) => {}
        () = explain_stall => {}
    }
    let backlog = |number| {
        broker().call("backlogs", &format!("{topic}-partition-{number}"), json!({}))["s"] == 0
    };
    eventually("the acknowledgements", || (0..2).all(backlog)).await;
    db.check("SELECT count(*) FROM dst", &[&rows.to_string()]).await;
}

async fn target(topic: &str) -> Db {
    let db = Db::new().await;
    db.run("CREATE TABLE dst (id BIGINT)").await;
    broker().call("create", topic, json!({"partitions": 2}));
    db
}

#[tokio::test]
async fn shared_subscription_is_exactly_once_through_kills_and_unloads() {
    let in_transactions = ", transactions = true, transaction_timeout = 20s";
    for (kind, more, consumers) in
        [("shared", "", 1), ("shared", in_transactions, 2), ("key_shared", in_transactions, 2)]
    {
        let topic = &format!("once-{kind}-{consumers}");
        let db = target(topic).await;
        let jobs: Vec<_> = (0..consumers)
            .map(|_| copy(&db, topic, &format!("subscription.type = {kind}{more}")))
            .collect();
        let (mut rng, mut runs) = (StdRng::seed_from_u64(8), Vec::new());
        for job in &jobs {
            runs.push(job.start(&[]).await);
        }
        for round in 0..12 {
            publish(topic, round * 500..round * 500 + 500);
            tokio::time::sleep(Duration::from_millis(rng.random_range(0..40))).await;
            let at = rng.random_range(0..consumers);
            runs[at].assert_alive();
            if round % 3 == 0 {
                broker().call("unload", topic, json!({}));
            } else {
                drop(runs.remove(at));
                runs.insert(at, jobs[at].start(&[]).await);
            }
        }
        println!("{topic}");
        assert_once(&db, topic, 6000).await;
        runs.iter_mut().for_each(Run::assert_alive);
    }
}

#[tokio::test]
async fn standby_waits_and_goes_on_where_the_active_job_left_off() {
    let db = target("pair").await;
    let jobs = [(); 2].map(|()| {
        copy(&db, "pair", "subscription.type = failover, cursor.startup.mode = SUBSCRIPTION")
    });
    let mut active = jobs[0].start(&[]).await;
    publish("pair", 0..100);
    assert_once(&db, "pair", 100).await;
    let mut standby = jobs[1].start(&[]).await;
    standby.until("its wait", |run| run.stderr().matches("stands by").count() == 2).await;
    publish("pair", 100..200);
    assert_once(&db, "pair", 200).await;
    active.terminate().await;
    publish("pair", 200..300);
    assert_once(&db, "pair", 300).await;
    standby.terminate().await;
    let _back = jobs[0].start(&[]).await;
    publish("pair", 300..400);
    assert_once(&db, "pair", 400).await;
}

#[tokio::test]
async fn changes_of_canal_and_debezium_reach_their_tables() {
    let db = Db::new().await;
    db.run("CREATE TABLE a (id INT, price DECIMAL(20, 2), PRIMARY KEY (id) NOT ENFORCED); CREATE TABLE b (id INT, raw BYTES, PRIMARY KEY (id) NOT ENFORCED)").await;
    let price = "123456789012345678.90";
    let canal = json!([
        {"type": "INSERT", "data": [{"id": "1", "price": "1"}, {"id": "2", "price": "2"}, {"id": "3", "price": null}]},
        {"type": "ALTER", "isDdl": true, "data": null},
        {"type": "UPDATE", "data": [{"id": "4", "price": price}], "old": [{"id": "1", "price": "1"}]},
        {"type": "DELETE", "data": [{"id": "2", "price": "2"}]},
    ]);
    let debezium = json!([
        {"op": "r", "after": {"id": 1}},
        {"schema": {}, "payload": {"op": "c", "after": {"id": 2}}},
        {"op": "u", "before": {"id": 2}, "after": {"id": 2, "raw": "AQID"}},
        {"op": "d", "before": {"id": 1}},
        null,
    ]);
    broker().send("canal", json!({"values": canal}));
    broker().send("debezium", json!({"values": debezium}));
    let tables = r#"cursor.startup.mode = EARLIEST, tables_configs = [
        { table_path = x.a, topic = canal, format = canal_json, schema.fields { id = int, price = "decimal(20, 2)" } }
        { table_path = x.b, topic = debezium, format = debezium_json, schema.columns = [{ name = id, type = int }, { name = raw, type = bytes }] }]"#;
    Job::new(
        &db,
        &format!("{}sink {{ Fluss {{ FLUSS, table = \"${{table_name}}\" }} }}", source(tables)),
    )
    .succeeds(&[])
    .await;
    db.check("SELECT * FROM a", &["3|NULL", &format!("4|{price}")]).await;
    db.check("SELECT * FROM b", &["2|010203"]).await;
}

#[tokio::test]
async fn seatunnels_defaults_need_its_dialect_and_are_warned_of_otherwise() {
    let db = Db::new().await;
    for (topic, time) in [("dial-a", 1000), ("dial-ab", 1000), ("dial-a", 3000)] {
        broker()
            .send(topic, json!({"values": [format!("{topic}|{time}")], "key": "k", "time": time}));
    }
    let job = |options: &str| {
        let options = format!(
            "format = text, field_delimiter = \"|\", schema.fields {{ name = string, time = int }}, {options}"
        );
        Job::new(&db, &format!("{}sink {{ Console {{}} }}", source(&options)))
    };
    let (early, late, other) = ("+I[dial-a, 1000]", "+I[dial-a, 3000]", "+I[dial-ab, 1000]");
    let from = "cursor.startup.mode = EARLIEST";
    for (options, ours, theirs, words) in [
        (
            "topic = dial-a, topic-pattern = \"\"".to_owned(),
            vec![early, late],
            vec![],
            "SeaTunnel at the latest",
        ),
        (
            format!("{from}, topic-pattern = \"ial-a\\\\b|dial-ab$\""),
            vec![other],
            vec![early, late, other],
            "a whole name",
        ),
        (
            format!(
                "{from}, topic = dial-a, cursor.stop.mode = TIMESTAMP, cursor.stop.timestamp = 2000"
            ),
            vec![],
            vec![early],
            "by event time",
        ),
    ] {
        let run = job(&options).succeeds(&[]).await;
        assert!(
            run.stdout() == ours && run.stderr().contains(words),
            "{options}: {:?} {}",
            run.stdout(),
            run.stderr()
        );
        assert_eq!(
            job(&options).succeeds(&["--dialect", "seatunnel"]).await.stdout(),
            theirs,
            "{options}"
        );
    }
}
