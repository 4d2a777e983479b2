//! A cluster that requires SASL/PLAIN.

use std::fs;

use datafusion_fluss::{ErrorKind, FlussSession};

use crate::support::{Db, cluster_builder, connect, fluss_sql, since, within};

const PASSWORD: &str = "right-horse-battery";
const SASL: (&str, &str) = ("client.security.protocol", "SASL");
const USER: (&str, &str) = ("client.security.sasl.username", "admin");

#[tokio::test]
async fn only_the_right_password_opens_the_cluster_and_none_is_shown() {
    let package = if since(0, 8) { "org.apache.fluss" } else { "com.alibaba.fluss" };
    let module = format!("{package}.security.auth.sasl.plain.PlainLoginModule");
    let cluster = cluster_builder()
        .config("security.protocol.map", "FLUSS:SASL")
        .config("security.sasl.enabled.mechanisms", "PLAIN")
        .config(
            "security.sasl.plain.jaas.config",
            format!("{module} required user_admin=\"{PASSWORD}\";"),
        )
        .start()
        .unwrap();
    let db = Db::on(&cluster, &[SASL, USER, ("client.security.sasl.password", PASSWORD)]).await;
    db.run(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED); INSERT INTO t VALUES (1), (2);
         CREATE TABLE copied AS SELECT * FROM t",
    )
    .await;
    db.check("SELECT * FROM copied", &["1", "2"]).await;
    db.check("SELECT * FROM t WHERE k = 2", &["2"]).await;
    assert!(!db.explain("SELECT * FROM t").await.contains(PASSWORD));
    assert!(!format!("{:?}", db.connection).contains(PASSWORD));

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
