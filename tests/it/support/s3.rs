//! A real S3 server on loopback: S3Proxy, which comes from Maven and checks signatures.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use datafusion_fluss::local::{LocalClusterBuilder, maven_jars};
use tempfile::TempDir;

use super::peer::jdk_tool;

pub const BUCKET: &str = "fluss";
pub const REGION: &str = "us-east-1";
pub const ACCESS_KEY: &str = "test-access";
pub const SECRET_KEY: &str = "test-secret";

const SERVER: &str = "org.gaul:s3proxy:2.9.0:jar:jar-with-dependencies";
/// The release of Fluss and of its S3 plugin, which is known to obey the STS endpoint's option.
const FLUSS: &str = "0.9.1-incubating";

/// Runs a command until the shell's input closes, as it does however this process ends, and then
/// deletes the directory in `$0`.
const WATCHDOG: &str = r#""$@" & read -r line; kill -s KILL $!; wait; rm -rf "$0""#;

/// A server with one empty bucket, [`BUCKET`]. Clients must use path-style addresses.
pub struct S3 {
    port: u16,
    watchdog: Child,
    dir: TempDir,
}

impl S3 {
    pub fn start() -> Self {
        let jar = maven_jars(&[SERVER]).unwrap().remove(0);
        let dir = tempfile::tempdir().unwrap();
        // Below the range of outgoing connections, which could take the port meanwhile.
        let port = std::iter::repeat_with(|| rand::random_range(15_000..19_000_u16))
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
            .unwrap();
        let settings = format!(
            "s3proxy.endpoint=http://127.0.0.1:{port}\n\
             s3proxy.authorization=aws-v2-or-v4\n\
             s3proxy.identity={ACCESS_KEY}\n\
             s3proxy.credential={SECRET_KEY}\n\
             s3proxy.ignore-unknown-headers=true\n\
             jclouds.provider=filesystem\n\
             jclouds.filesystem.basedir=data\n"
        );
        fs::write(dir.path().join("s3.conf"), settings).unwrap();
        fs::create_dir_all(dir.path().join("data").join(BUCKET)).unwrap();
        let log_path = dir.path().join("server.log");
        let log = File::create(&log_path).unwrap();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHDOG]).arg(dir.path()).arg(jdk_tool("java"));
        command.args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-jar"]).arg(jar);
        command.args(["--properties", "s3.conf"]).current_dir(dir.path());
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        // Ctrl-C must not reach the watchdog before it has done its work.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let server = Self { port, watchdog: command.spawn().unwrap(), dir };

        let began = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(
                began.elapsed() < Duration::from_secs(90),
                "the S3 server did not start: {}",
                fs::read_to_string(&log_path).unwrap()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
        server
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The folder that holds the bucket's objects, each as a file under its key.
    pub fn bucket_dir(&self) -> PathBuf {
        self.dir.path().join("data").join(BUCKET)
    }

    /// Makes a cluster keep its snapshots and tiered segments under `s3://fluss/remote`.
    ///
    /// Fluss's requests for temporary credentials come here too, instead of going to AWS, and are
    /// refused. So a client needs the keys. The cluster's release is fixed to match the plugin.
    pub fn configure(&self, cluster: LocalClusterBuilder) -> LocalClusterBuilder {
        let keys_only = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider";
        let plugin = format!("org.apache.fluss:fluss-fs-s3:{FLUSS}");
        cluster
            .version(FLUSS)
            .jar(maven_jars(&[plugin.as_str()]).unwrap().remove(0))
            .config("remote.data.dir", format!("s3://{BUCKET}/remote"))
            .config("s3.endpoint", self.endpoint())
            .config("s3.assumed.role.sts.endpoint", self.endpoint())
            .config("s3.region", REGION)
            .config("s3.access-key", ACCESS_KEY)
            .config("s3.secret-key", SECRET_KEY)
            .config("s3.path-style-access", "true")
            .config("s3.aws.credentials.provider", keys_only)
            .config("s3.change.detection.mode", "none")
            // Otherwise Hadoop follows each upload by deleting the markers of all folders above
            // it, and S3Proxy stalls when asked to delete a folder that holds files.
            .config("s3.directory.marker.retention", "keep")
            .config("s3.buffer.dir", self.dir.path().join("buffer").display().to_string())
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        // `wait` closes the watchdog's input first.
        let _ = self.watchdog.wait();
    }
}
