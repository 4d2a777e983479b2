//! Named subscriptions, and the jobs that read through them.

use std::fs;

use serde_json::json;

use super::{IDS, backlogs, follow, inserts, publish, scan};
use crate::support::pulsar::broker;
use crate::support::{Db, eventually, fluss_sql, sorted, take};

#[tokio::test]
async fn subscription_is_acknowledged_only_by_a_commit() {
    for kind in ["exclusive", "failover", "shared", "key_shared"] {
        publish(broker(), kind, 0..30);
        let table = follow(broker(), kind)
            .option("subscription", "s")
            .option("subscription_type", kind)
            .build()
            .await
            .unwrap();
        let mut stream = table.changes(None).await.unwrap();
        assert_eq!(take(&mut stream, 30).await, inserts(0..30));
        assert_ne!(backlogs(kind)["s"], 0);
        table.commit(&stream.checkpoint()).await.unwrap();
        eventually(kind, || backlogs(kind)["s"] == 0).await;
    }
}

#[tokio::test]
async fn key_ranges_divide_a_topic_as_the_broker_does() {
    let db = Db::new().await;
    let ranges = ["0-9999,40000-65535", "10000-39999"];
    let values: Vec<_> = (0..200).map(|id| json!({"id": id})).collect();
    broker().send("ranged", json!({"values": values[..150], "spread": true}));
    broker().send("ranged", json!({"values": values[150..]}));
    let mut all = Vec::new();
    for (name, ranges) in ["a", "b"].into_iter().zip(ranges) {
        let from = scan("ranged", &format!("{IDS}, key_ranges => '{ranges}'"));
        let rows = db.rows(&format!("SELECT * FROM {from}")).await;
        assert!(rows.len() > 50, "{rows:?}");
        let table =
            follow(broker(), "ranged").option("key_ranges", ranges).option("subscription", name);
        let table = table.option("subscription_type", "key_shared").build().await.unwrap();
        assert_eq!(take(&mut table.changes(None).await.unwrap(), rows.len()).await, rows);
        all.extend(rows);
    }
    assert_eq!(sorted(all), inserts(0..200));
    let overlapping = scan("ranged", ", key_ranges => '0-10, 10-20'");
    db.refuses(&format!("SELECT * FROM {overlapping}"), "overlap").await;
}

#[tokio::test]
async fn each_sink_of_a_source_gets_every_message() {
    for kind in ["exclusive", "failover", "shared", "key_shared"] {
        let (db, topic) = (Db::new().await, &format!("forked-{kind}"));
        db.run("CREATE TABLE a (id BIGINT); CREATE TABLE b (id BIGINT)").await;
        broker().call("create", topic, json!({"partitions": 2}));
        let sink = |table| json!({"plugin_name": "Fluss", "bootstrap.servers": db.bootstrap(), "database": db.name, "table": table});
        let job = json!({
            "env": {"job.mode": "STREAMING", "checkpoint.interval": 100},
            "source": [{
                "plugin_name": "Pulsar", "topic": topic, "client.service-url": broker().url,
                "subscription.name": "s", "subscription.type": kind,
                "auth.params": format!("token:{}", broker().token), "schema": {"fields": {"id": "bigint"}},
            }],
            "sink": [sink("a"), sink("b")],
        });
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("job.conf");
        fs::write(&file, job.to_string()).unwrap();
        for rows in [1000, 2000] {
            publish(broker(), topic, rows - 1000..rows);
            let mut job = fluss_sql().arg("job").arg(&file).spawn().unwrap();
            for table in ["a", "b"] {
                db.until(&format!("SELECT count(DISTINCT id) = {rows} FROM {table}")).await;
                db.check(&format!("SELECT count(*) FROM {table}"), &[&rows.to_string()]).await;
            }
            for partition in 0..2 {
                eventually(kind, || backlogs(&format!("{topic}-partition-{partition}"))["s"] == 0)
                    .await;
            }
            job.kill().unwrap();
            job.wait().unwrap();
        }
    }
}

#[tokio::test]
async fn killed_job_moves_a_topic_into_fluss_exactly_once() {
    let db = Db::new().await;
    db.run("CREATE TABLE moved (id BIGINT)").await;
    broker().call("create", "job", json!({"partitions": 2}));
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("job.conf");
    let job = json!({
        "env": {"job.mode": "STREAMING"},
        "source": [{
            "plugin_name": "Pulsar", "topic": "job", "client.service-url": broker().url, "subscription.name": "mover",
            "auth.params": format!("token:{}", broker().token), "schema": {"fields": {"id": "bigint"}},
        }],
        "sink": [{"plugin_name": "Fluss", "bootstrap.servers": db.bootstrap(), "database": db.name, "table": "moved"}],
    });
    fs::write(&file, job.to_string()).unwrap();
    for round in 0..4 {
        publish(broker(), "job", round * 2000..round * 2000 + 1000);
        let mut job = fluss_sql().arg("job").arg(&file).spawn().unwrap();
        db.until(&format!("SELECT count(*) > {} FROM moved", round * 2000)).await;
        publish(broker(), "job", round * 2000 + 1000..round * 2000 + 2000);
        if round == 3 {
            db.until("SELECT count(DISTINCT id) = 8000 FROM moved").await;
        }
        job.kill().unwrap();
        job.wait().unwrap();
    }
    db.check("SELECT count(*), count(DISTINCT id) FROM moved", &["8000|8000"]).await;
}

#[tokio::test]
async fn query_that_commits_by_itself_goes_on_from_its_subscription() {
    let db = Db::new().await;
    let options = format!(
        "{IDS}, subscription => 's', start => 'subscription', auto_commit_interval => '1s'"
    );
    for ids in [0..30, 30..40] {
        publish(broker(), "by-itself", ids.clone());
        assert_eq!(
            db.rows(&format!("SELECT * FROM {}", scan("by-itself", &options))).await,
            inserts(ids)
        );
    }
    assert_eq!(backlogs("by-itself")["s"], 0);
}

#[tokio::test]
async fn java_clients_options_reach_the_broker_or_are_refused() {
    publish(broker(), "optioned", 0..30);
    let table = datafusion_fluss::PulsarTable::builder(&broker().url, "optioned")
        .stop(datafusion_fluss::PulsarStop::Never)
        .option("schema", "id BIGINT")
        .option("pulsar.client.authParams", &broker().token)
        .option(
            "pulsar.client.authPluginClassName",
            "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        )
        .option("pulsar.client.numIoThreads", "4")
        .option("pulsar.consumer.consumerName", "me")
        .option("pulsar.consumer.receiverQueueSize", "3")
        .option("pulsar.consumer.properties.team", "a,b");
    let mut stream = table.build().await.unwrap().changes(None).await.unwrap();
    assert_eq!(take(&mut stream, 30).await, inserts(0..30));
    assert_eq!(broker().call("consumers", "optioned", json!({})), json!({"me": {"team": "a,b"}}));
    let refused =
        follow(broker(), "optioned").option("pulsar.consumer.deadLetterPolicy", "x").build().await;
    assert!(refused.unwrap_err().to_string().contains("cannot be obeyed"));
}

#[tokio::test]
async fn event_times_close_windows() {
    let db = Db::new().await;
    for (id, time) in [(1, 1000), (2, 9000), (4, 11_000), (8, 25_000)] {
        broker().send("timed-windows", json!({"values": [{"id": id}], "key": "k", "time": time}));
    }
    db.run(&format!(
        "SET 'execution.runtime-mode' = 'streaming';
         CREATE TEMPORARY TABLE t (id BIGINT, at TIMESTAMP_LTZ(3) METADATA FROM 'event_time' VIRTUAL, WATERMARK FOR at AS at)
         WITH ('connector' = 'pulsar', 'service-url' = '{}', 'token' = '{}', 'topics' = 'timed-windows')",
        broker().url,
        broker().token
    ))
    .await;
    let windows = "SELECT sum(id) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(at), INTERVAL '10' SECOND)) GROUP BY window_start, window_end";
    db.check(&format!("{windows} LIMIT 2"), &["3|+I", "4|+I"]).await;
    db.check("SELECT * FROM t LIMIT 1", &["1|1970-01-01T00:00:01Z|+I"]).await;
}
