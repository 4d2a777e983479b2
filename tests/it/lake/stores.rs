//! Warehouses and catalogs that are not on the local file system.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use datafusion_fluss::local::{LakeFormat, maven_jars};

use super::model::{Kind, Model, lake_cluster, lake_db};
use crate::support::peer::jdk_tool;
use crate::support::s3::{ACCESS_KEY, BUCKET, S3, SECRET_KEY};
use crate::support::{Db, files_below, fluss_sql};

const JARS: [&str; 9] = [
    "org.apache.fluss:fluss-lake-iceberg:0.9.1-incubating",
    "org.apache.hadoop:hadoop-client-api:3.3.6",
    "org.apache.hadoop:hadoop-client-runtime:3.3.6",
    "org.apache.hadoop:hadoop-client-minicluster:3.3.6",
    "commons-logging:commons-logging:1.2",
    "org.slf4j:slf4j-api:1.7.36",
    "org.slf4j:slf4j-nop:1.7.36",
    "ch.qos.reload4j:reload4j:1.2.22",
    "junit:junit:4.13.2",
];

/// A run of `LakePeer.java`. It ends when its input closes.
pub struct Engine(Child);

pub fn engine(arguments: &[&str]) -> Engine {
    let mut command = Command::new(jdk_tool("java"));
    command.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true", "-cp"]);
    command.arg(env::join_paths(maven_jars(&JARS).unwrap()).unwrap());
    command
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers/LakePeer.java"))
        .args(arguments);
    Engine(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
}

impl Engine {
    /// The one line that it prints.
    pub fn answer(&mut self) -> String {
        let mut lines = BufReader::new(self.0.stdout.take().unwrap()).lines();
        lines.next().expect("the Java peer has failed").unwrap()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A primary-key table with a partition that only its lake has.
async fn needing_its_lake(db: &Db) -> Model {
    let mut table = Model::create(db, "t", Kind::Keyed, true, "").await;
    for _ in 0..2 {
        table.change(100).await;
        table.tiered().await;
    }
    table.freeze().await;
    db.run("ALTER TABLE t DROP PARTITION (p = 'a')").await;
    table
}

/// Paimon's paths are relative, so a copy of its warehouse is a warehouse.
#[tokio::test(flavor = "multi_thread")]
async fn warehouse_is_read_from_s3_and_hdfs() {
    let db = lake_db(LakeFormat::Paimon).await;
    let table = needing_its_lake(&db).await;
    let (s3, warehouse) = (S3::start(), lake_cluster(LakeFormat::Paimon).warehouse_dir());
    for file in files_below(&table.folder(LakeFormat::Paimon)) {
        let copy = s3.bucket_dir().join("w").join(file.strip_prefix(&warehouse).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    let endpoint = s3.endpoint();
    // COS and OBS speak S3's protocol, under options of their own.
    for (scheme, prefix) in
        [("s3a", "client.lake.s3"), ("cosn", "client.fs.cos"), ("obs", "client.lake.fs.obs")]
    {
        let keys = ["endpoint", "access-key", "secret-key"].map(|key| format!("{prefix}.{key}"));
        let url = format!("{scheme}://{BUCKET}/w/");
        let options = |secret| {
            [
                ("client.lake.warehouse", &*url),
                (&keys[0], &endpoint),
                (&keys[1], ACCESS_KEY),
                (&keys[2], secret),
            ]
        };
        let reader = db.reconnect(&options(SECRET_KEY)).await;
        table.check(&reader, "").await;
        reader.check("SELECT count(*) > 1 FROM t$lake$snapshots", &["true"]).await;
        let message = db.reconnect(&options("wrong-secret")).await.error("SELECT * FROM t").await;
        assert!(message.contains("client.lake.") && !message.contains("wrong-secret"), "{message}");
    }

    let home = tempfile::tempdir().unwrap();
    let profiles = home.path().join("credentials");
    fs::write(
        &profiles,
        format!("[lake]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"),
    )
    .unwrap();
    let count_with = |option: &str| {
        let mut command = fluss_sql();
        command.env_clear().env("HOME", home.path()).env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("AWS_SHARED_CREDENTIALS_FILE", &profiles).env("AWS_PROFILE", "lake");
        command.args(["--bootstrap-servers", &db.bootstrap(), "--format", "csv", "-q"]);
        for option in
            [&format!("warehouse=s3://{BUCKET}/w"), &format!("s3.endpoint={endpoint}"), option]
        {
            command.args(["--conf", &format!("client.lake.{option}")]);
        }
        let output = command
            .args(["-c", &format!("SELECT count(v) AS n FROM {}", db.table("t"))])
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for option in ["s3.profile=lake", "s3.credentials=environment"] {
        assert_eq!(count_with(option), format!("n\n{}\n", table.rows.len()));
    }
    let unasked = count_with("s3.region=us-east-1");
    assert!(unasked.contains("there are no keys"), "{unasked}");

    let copy = s3.bucket_dir().join("w");
    let mut hdfs =
        engine(&["hdfs", &copy.to_string_lossy(), &home.path().join("hdfs").to_string_lossy()]);
    let reader = db.reconnect(&[("client.lake.warehouse", &hdfs.answer())]).await;
    table.check(&reader, "").await;
    table.check(&reader, "$lake").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rest_catalog_is_asked_with_the_users_secret() {
    let db = lake_db(LakeFormat::Iceberg).await;
    let table = needing_its_lake(&db).await;
    let warehouse = lake_cluster(LakeFormat::Iceberg).warehouse_dir();
    let mut catalog =
        engine(&["rest", &warehouse.to_string_lossy(), "id", "right-secret", "right-token"]);
    let uri = catalog.answer();
    let reader = async |secret: (&str, &str)| {
        db.reconnect(&[("client.lake.type", "rest"), ("client.lake.uri", &uri), secret]).await
    };
    for secret in
        [("client.lake.token", "right-token"), ("client.lake.credential", "id:right-secret")]
    {
        table.check(&reader(secret).await, "").await;
    }
    for secret in [("client.lake.token", "wrong-one"), ("client.lake.credential", "id:wrong-one")] {
        let message = reader(secret).await.error("SELECT * FROM t").await;
        assert!(message.contains(&uri) && message.contains("client.lake.token"), "{message}");
        assert!(!message.contains("wrong-one"), "{message}");
    }
}
