//! A cluster that requires SASL/PLAIN, and checks rights.

use std::fs;
use std::sync::LazyLock;

use datafusion_fluss::local::LocalCluster;
use datafusion_fluss::{ErrorKind, FlussSession};

use crate::support::{Db, cluster_builder, connect, fluss_sql, since, within};

pub const PASSWORD: &str = "right-horse-battery";
const SASL: (&str, &str) = ("client.security.protocol", "SASL");
const USER: (&str, &str) = ("client.security.sasl.username", "admin");
const LOGIN: (&str, &str) = ("client.security.sasl.password", PASSWORD);

/// `admin` may do anything, and `ann` and `cy` what they are granted.
fn cluster() -> &'static LocalCluster {
    static CLUSTER: LazyLock<LocalCluster> = LazyLock::new(|| {
        let package = if since(0, 8) { "org.apache.fluss" } else { "com.alibaba.fluss" };
        let module = format!("{package}.security.auth.sasl.plain.PlainLoginModule");
        let users =
            format!("user_admin=\"{PASSWORD}\" user_ann=\"{PASSWORD}\" user_cy=\"{PASSWORD}\"");
        cluster_builder()
            .config("security.protocol.map", "FLUSS:SASL")
            .config("security.sasl.enabled.mechanisms", "PLAIN")
            .config("security.sasl.plain.jaas.config", format!("{module} required {users};"))
            .config("authorizer.enabled", "true")
            .config("super.users", "User:admin")
            .start()
            .unwrap()
    });
    &CLUSTER
}

/// Held by a test that grants rights, since one of them lists all that the cluster has.
pub static GRANTS: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub async fn admin() -> Db {
    Db::on(cluster(), &[SASL, USER, LOGIN]).await
}

#[tokio::test]
async fn only_the_right_password_opens_the_cluster_and_none_is_shown() {
    let db = admin().await;
    db.run(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED); INSERT INTO t VALUES (1), (2);
         CREATE TABLE copied AS SELECT * FROM t",
    )
    .await;
    db.check("SELECT * FROM copied", &["1", "2"]).await;
    db.check("SELECT * FROM t WHERE k = 2", &["2"]).await;
    assert!(!db.explain("SELECT * FROM t").await.contains(PASSWORD));
    assert!(!format!("{:?}", db.connection).contains(PASSWORD));
    if since(0, 8) {
        for sql in ["CALL sys.get_cluster_configs()", "SELECT * FROM sys.cluster_configs"] {
            let settings = db.rows(sql).await.join("\n");
            assert!(settings.contains("jaas.config|******") && !settings.contains(PASSWORD));
        }
    }

    let sql = format!("SELECT count(*) AS n FROM {}.t", db.name);
    let wrong = [SASL, USER, ("client.security.sasl.password", "wrong-horse")];
    for (options, advice) in [(&wrong[..], "admin"), (&[][..], "client.security.protocol")] {
        let session = FlussSession::new(connect(&db.bootstrap(), options)).unwrap();
        let error = within(&sql, session.sql(&sql)).await.unwrap_err();
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Denied, "{message}");
        assert!(message.contains(advice) && !message.contains("horse"), "{message}");
    }

    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("password");
    fs::write(&file, format!("{PASSWORD}\r\n")).unwrap();
    let from_file = ("client.security.sasl.password-file", file.to_str().unwrap());
    db.reconnect(&[SASL, USER, from_file]).await.check(&sql, &["2"]).await;

    let mut shell = fluss_sql();
    shell.env("FLUSS_PASSWORD", PASSWORD).env("RUST_LOG", "datafusion_fluss=trace");
    for (key, value) in [SASL, USER] {
        shell.args(["--conf", &format!("{key}={value}")]);
    }
    shell.args(["--bootstrap-servers", &db.bootstrap(), "--format", "csv", "-c", &sql]);
    let output = shell.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(String::from_utf8_lossy(&output.stdout), "n\n2\n", "{log}");
    assert!(!log.contains(PASSWORD));
}

#[tokio::test]
async fn user_sees_and_does_what_she_is_granted() {
    let (_alone, admin) = (GRANTS.lock().await, admin().await);
    let name = &admin.name;
    for table in ["open", "listed", "hidden"] {
        admin
            .run(&format!(
                "CREATE TABLE {table} (k INT, p STRING, PRIMARY KEY (k, p) NOT ENFORCED) PARTITIONED BY (p);
                 INSERT INTO {table} VALUES (1, 'a')"
            ))
            .await;
    }
    let connection = connect(&admin.bootstrap(), &[SASL, (USER.0, "ann"), LOGIN]);
    let ann = Db { session: FlussSession::new(connection).unwrap(), ..admin.clone() };
    let sees_nothing = async || {
        for table in ["tables", "partitions", "buckets", "snapshots", "lake_lag", "acls"] {
            ann.check(&format!("SELECT * FROM sys.{table}"), &[]).await;
        }
    };
    sees_nothing().await;
    ann.refuses("CALL sys.add_acl('cluster', 'ALLOW', 'User:ann', 'ALL')", "ann").await;
    if since(0, 9) {
        ann.refuses("SELECT * FROM sys.cluster_configs", "DESCRIBE").await;
    }

    admin
        .run(&format!(
            "CALL sys.add_acl('{name}.listed', 'allow', 'User:ann', 'describe');
             CALL sys.add_acl('cluster.{name}.hidden', 'ALLOW', 'User:bob', 'ALL', '127.0.0.2');
             CALL sys.add_acl(principal => 'User:ann', operation => 'READ',
                              resource => 'cluster.{name}.open', permission => 'ALLOW')"
        ))
        .await;
    ann.until("SELECT count(latest_write) = 1 FROM sys.buckets").await;
    let buckets =
        "SELECT table_name, latest_offset, latest_write IS NULL, problem FROM sys.buckets";
    ann.check(buckets, &["listed|1|true|NULL", "open|1|false|NULL"]).await;
    ann.check("SELECT table_name FROM sys.tables", &["listed", "open"]).await;
    ann.check("SELECT table_name, operation FROM sys.acls", &["listed|DESCRIBE", "open|READ"])
        .await;
    ann.check(&format!("SELECT k FROM {name}.open"), &["1"]).await;

    let bobs = format!(
        r#"resource="cluster.{name}.hidden";permission="ALLOW";principal="User:bob";operation="ALL";host="127.0.0.2""#
    );
    admin.check("CALL sys.list_acl('ANY', principal => 'User:bob')", &[]).await;
    admin.check("CALL sys.list_acl('ANY', principal => 'User:bob', host => 'ANY')", &[&bobs]).await;
    admin.check("CALL sys.drop_acl('ANY', 'ANY', 'User:ann', 'ANY', 'ANY')", &["success"]).await;
    admin.check("CALL sys.list_acl(host => 'ANY')", &[&bobs]).await;
    sees_nothing().await;
}
