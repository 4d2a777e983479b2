//! Procedures that change a cluster.

use datafusion_fluss::FlussSession;
use serde_json::{Value, json};

use crate::support::{Db, cells, cluster_builder, since, within};

const RATE: &str = "kv.rocksdb.shared-rate-limiter.bytes-per-sec";

#[tokio::test]
async fn cluster_is_run_in_sql() {
    let cluster = cluster_builder().tablet_servers(2).start().unwrap();
    let db = Db::on(&cluster, &[]).await;
    settings_change_only_when_a_call_runs(&db).await;
    rebalance_empties_a_tagged_server(&db).await;
    database_called_sys_keeps_its_names(&db).await;
}

async fn settings_change_only_when_a_call_runs(db: &Db) {
    if !db.run_since(0, 8, "CALL sys.get_cluster_configs()").await {
        return;
    }
    let key = if since(0, 9) { RATE } else { "datalake.paimon.target-file-size" };
    let get = format!("CALL sys.get_cluster_configs(config_keys => '{key}', 'no.such.key')");
    let set = format!("CALL fluss.sys.set_cluster_configs(config_pairs => '{key}', '200MB')");
    let statement = db.session.prepare(&set).await.unwrap();
    db.check(&get, &[]).await;
    drop(within(&set, statement.execute(Vec::new())).await.unwrap());
    let changed = format!("{key}|200MB|DYNAMIC_SERVER_CONFIG");
    db.check(&get, &[&changed]).await;
    db.check("SELECT * FROM sys.cluster_configs WHERE config_source LIKE 'DYN%'", &[&changed])
        .await;

    let reset = format!("Successfully deleted (reset to default) configuration '{key}'. ");
    db.check(&format!("CALL sys.reset_cluster_configs('{key}')"), &[&reset]).await;
    let refused = format!("CALL sys.set_cluster_configs('{key}', '1MB', 'remote.data.dir', 'x')");
    db.refuses(&refused, "remote.data.dir is not allowed to be changed").await;
    db.check(&get, &[]).await;
    if !since(1, 0) {
        db.refuses("CALL sys.append_cluster_configs('a', 'b')", "needs Fluss 1.0 or later").await;
    }
}

async fn rebalance_empties_a_tagged_server(db: &Db) {
    db.run(
        "CREATE TABLE t (n BIGINT) WITH ('bucket.num' = '2', 'bucket.key' = 'n');
         INSERT INTO t SELECT * FROM range(10)",
    )
    .await;
    if !db.run_since(0, 9, "CALL sys.add_server_tag('1', 'permanent_offline')").await {
        return;
    }
    db.refuses("CALL sys.add_server_tag('0, 7', 'PERMANENT_OFFLINE')", "Server 7").await;
    db.check("CALL sys.list_rebalance()", &[]).await;
    let bucket: i32 =
        db.rows("SELECT bucket FROM t$buckets WHERE leader = 1").await[0].parse().unwrap();
    let id = db.rows("CALL sys.rebalance('REPLICA_DISTRIBUTION')").await.remove(0);
    let list = format!("CALL sys.list_rebalance(rebalanceId => '{id}')");
    let row = within(&list, async {
        loop {
            let row = cells(&db.batches(&list).await).remove(0);
            if row[1] == "COMPLETED" {
                return row;
            }
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    })
    .await;
    assert_eq!([&row[0], &row[2]], [&id, "100%"]);
    let moved = &serde_json::from_str::<Value>(&row[3]).unwrap()["progress_for_buckets"][0];
    let fields = ["bucket_id", "origin_replicas", "new_replicas"].map(|name| &moved[name]);
    assert_eq!(json!(fields), json!([bucket, [1], [0]]));
    db.until("SELECT count(*) = 2 FROM sys.buckets WHERE leader = 0 AND replicas = [0]").await;
    db.check("SELECT count(*), sum(n) FROM t", &["10|45"]).await;

    db.refuses("CALL sys.cancel_rebalance('another')", &id).await;
    db.check("CALL sys.cancel_rebalance()", &["success"]).await;
    db.refuses("CALL sys.add_server_tag('1', 'TEMPORARY_OFFLINE')", "already exists").await;
    db.run(
        "CALL sys.remove_server_tag(serverTag => 'PERMANENT_OFFLINE', tabletServers => '1');
         CALL sys.add_server_tag('1', 'TEMPORARY_OFFLINE')",
    )
    .await;
}

async fn database_called_sys_keeps_its_names(db: &Db) {
    db.check("SHOW DATABASES", &[&db.name, "fluss"]).await;
    db.run("CREATE DATABASE sys").await;
    db.refuses("SELECT * FROM sys.tables", "the system table is sys$.tables").await;
    db.run("CREATE TABLE sys.tables (n INT); INSERT INTO sys.tables VALUES (7)").await;
    db.check("SELECT * FROM sys.tables", &["7"]).await;
    db.check("SHOW TABLES FROM sys", &["tables"]).await;
    db.check("SELECT row_count FROM sys$.tables WHERE database_name = 'sys'", &["1"]).await;
    db.run("DROP DATABASE sys CASCADE").await;
    db.check("SELECT table_name FROM sys.tables", &["t"]).await;
}

#[tokio::test]
async fn guarded_sessions_look_and_do_not_change() {
    let db = Db::new().await;
    let builder = || FlussSession::builder(db.connection.clone());
    let reader =
        db.through(builder().read_only(true).external_access(false).build().unwrap()).await;
    let contained = db.through(builder().external_access(false).build().unwrap()).await;
    let settings = [
        "set_cluster_configs('a', 'b')",
        "reset_cluster_configs('a')",
        "append_cluster_configs('a', 'b')",
        "subtract_cluster_configs('a', 'b')",
    ];
    let others = [
        "add_acl('cluster', 'ALLOW', 'User:a', 'READ')",
        "drop_acl('cluster', 'ALLOW', 'User:a', 'READ')",
        "add_server_tag('9', 'TEMPORARY_OFFLINE')",
        "remove_server_tag('9', 'TEMPORARY_OFFLINE')",
        "rebalance('REPLICA_DISTRIBUTION')",
        "cancel_rebalance()",
        "drop_kv_snapshot_lease('a')",
    ];
    for call in settings.iter().chain(&others) {
        reader.refuses(&format!("CALL sys.{call}"), "read-only").await;
    }
    for call in settings {
        contained.refuses(&format!("CALL sys.{call}"), "external access is off").await;
    }
    reader.run_since(0, 8, "CALL sys.get_cluster_configs()").await;
    reader.run_since(0, 9, "CALL sys.list_rebalance()").await;
    reader.refuses("CALL sys.list_acl('ANY')", "authorizer.enabled").await;
    reader.check("SELECT role FROM sys.servers", &["coordinator", "tablet"]).await;
}
