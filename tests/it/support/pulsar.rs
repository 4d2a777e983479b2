//! A real Pulsar broker on loopback, from Maven, and its official Java client through
//! `tests/peers/PulsarPeer.java`. The broker wants a token, and has a plain and a TLS listener.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::free_ports;
use super::peer::jdk_tool;

const VERSION: &str = "4.2.4";
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/PulsarPeer.java");
/// The broker takes this certificate in place of a token.
pub const CLIENT_CERTIFICATE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tls/cert.pem");
const JVM: [&str; 3] = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
const OPENED: [&str; 7] = [
    "java.base/sun.net",
    "java.base/java.nio",
    "java.base/java.io",
    "java.base/java.util.zip",
    "java.base/jdk.internal.misc",
    "java.base/jdk.internal.platform",
    "java.management/sun.management",
];

/// Runs a command until the shell's input closes, as it does however this process ends. Then it
/// deletes the directory in `$0`, unless it was sent a line.
const WATCHDOG: &str =
    r#""$@" & read -r keep; kill -s KILL $!; wait; [ -n "$keep" ] || rm -rf "$0""#;

/// The broker of all tests that do not disturb it.
pub fn broker() -> &'static Broker {
    static BROKER: LazyLock<Broker> = LazyLock::new(Broker::start);
    &BROKER
}

/// The class path of the broker and all it depends on, which includes the client.
static CLASS_PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let group = format!("<groupId>org.apache.pulsar</groupId><version>{VERSION}</version>");
    let dependencies = format!(
        "<dependencyManagement><dependencies><dependency>{group}<artifactId>pulsar</artifactId>\
         <type>pom</type><scope>import</scope></dependency></dependencies></dependencyManagement><dependencies>\
         <dependency>{group}<artifactId>pulsar-broker</artifactId></dependency></dependencies>"
    );
    class_path(&format!("pulsar-{VERSION}"), &dependencies)
});

/// The jars that a POM with these `dependencies` needs. They are kept under `name`.
pub fn class_path(name: &str, dependencies: &str) -> PathBuf {
    let home = dirs::cache_dir().unwrap().join("datafusion-fluss");
    let lib = home.join(name);
    if !lib.is_dir() {
        fs::create_dir_all(&home).unwrap();
        let work = tempfile::tempdir_in(&home).unwrap();
        let pom = format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>peer</artifactId>\
             <version>0</version>{dependencies}</project>"
        );
        fs::write(work.path().join("pom.xml"), pom).unwrap();
        run(
            work.path(),
            "mvn".into(),
            "-B -q dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=lib",
        );
        // Another process may have been quicker.
        assert!(fs::rename(work.path().join("lib"), &lib).is_ok() || lib.is_dir());
    }
    lib.join("*")
}

fn run(dir: &Path, program: PathBuf, arguments: &str) {
    let output =
        Command::new(program).args(arguments.split(' ')).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
}

pub struct Broker {
    pub url: String,
    pub tls_url: String,
    pub token: String,
    dir: PathBuf,
    watchdog: Child,
    peer: Mutex<(Child, BufReader<ChildStdout>)>,
}

impl Broker {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap().keep();
        let [plain, tls, web] = free_ports(3)[..] else { panic!("no free ports") };
        fs::write(dir.join("secret"), rand::random::<[u8; 32]>()).unwrap();
        let keytool = |arguments: &str| {
            run(
                &dir,
                jdk_tool("keytool"),
                &format!("{arguments} -keystore keys.p12 -storepass password"),
            )
        };
        keytool("-genkeypair -alias broker -keyalg EC -dname CN=broker -ext san=ip:127.0.0.1");
        keytool("-exportcert -alias broker -rfc -file ca.pem");
        fs::copy(CLIENT_CERTIFICATE, dir.join("client.pem")).unwrap();
        keytool("-importcert -noprompt -alias client -file client.pem");

        let url = format!("pulsar://127.0.0.1:{plain}");
        let mut peer = Command::new(jdk_tool("java"));
        peer.args(JVM).arg("-cp").arg(&*CLASS_PATH).args([
            PEER,
            &url,
            &format!("http://127.0.0.1:{web}"),
            "secret",
        ]);
        peer.current_dir(&dir).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut peer = peer.spawn().unwrap();
        let answers = BufReader::new(peer.stdout.take().unwrap());
        let peer = Mutex::new((peer, answers));
        let token = ask(&peer, &json!({"op": "token"}))["ok"].as_str().unwrap().to_owned();

        let settings = format!(
            "clusterName=standalone bindAddress=127.0.0.1 advertisedAddress=127.0.0.1 brokerServicePort={plain} \
             brokerServicePortTls={tls} webServicePort={web} managedLedgerDefaultEnsembleSize=1 \
             managedLedgerDefaultWriteQuorum=1 managedLedgerDefaultAckQuorum=1 allowLoopback=true listeningInterface=lo \
             diskUsageThreshold=0.999 diskUsageWarnThreshold=0.99 defaultRetentionTimeInMinutes=-1 \
             defaultRetentionSizeInMB=-1 brokerDeleteInactiveTopicsEnabled=false transactionCoordinatorEnabled=true tlsEnabledWithKeyStore=true \
             tlsKeyStoreType=PKCS12 tlsKeyStore=keys.p12 tlsKeyStorePassword=password authenticationEnabled=true \
             tlsTrustStoreType=PKCS12 tlsTrustStore=keys.p12 tlsTrustStorePassword=password \
             authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken,\
             org.apache.pulsar.broker.authentication.AuthenticationProviderTls \
             tokenSecretKey=file://{secret} brokerClientAuthenticationParameters=token:{token} \
             brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken",
            secret = dir.join("secret").display()
        );
        fs::write(dir.join("standalone.conf"), settings.replace(' ', "\n")).unwrap();
        let broker = Self {
            url,
            tls_url: format!("pulsar+ssl://127.0.0.1:{tls}"),
            token,
            watchdog: launch(&dir),
            dir,
            peer,
        };
        broker.await_start();
        broker.call("brief", "public/brief", json!({}));
        broker
    }

    fn await_start(&self) {
        let began = Instant::now();
        while ask(&self.peer, &json!({"op": "topics"}))["ok"].is_null() {
            let log = || fs::read_to_string(self.dir.join("log")).unwrap();
            assert!(
                began.elapsed() < Duration::from_secs(240),
                "the broker did not start: {}",
                log()
            );
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Kills the broker, and starts it again on the same files.
    pub fn restart(&mut self) {
        self.watchdog.stdin.as_mut().unwrap().write_all(b"keep\n").unwrap();
        self.watchdog.wait().unwrap();
        self.watchdog = launch(&self.dir);
        self.await_start();
    }

    /// The certificate of the TLS listener.
    pub fn ca_file(&self) -> String {
        self.dir.join("ca.pem").display().to_string()
    }

    /// Sends a request that `PulsarPeer.java` knows.
    pub fn call(&self, op: &str, topic: &str, mut request: Value) -> Value {
        (request["op"], request["topic"]) = (json!(op), json!(topic));
        let mut answer = ask(&self.peer, &request);
        assert!(answer["error"].is_null(), "Java peer, {op} {topic}: {answer}");
        answer["ok"].take()
    }

    /// Publishes the request's `values`, and gives their ids.
    pub fn send(&self, topic: &str, request: Value) -> Vec<String> {
        serde_json::from_value(self.call("send", topic, request)).unwrap()
    }
}

fn ask(peer: &Mutex<(Child, BufReader<ChildStdout>)>, request: &Value) -> Value {
    let (child, answers) = &mut *peer.lock();
    child.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
    let mut line = String::new();
    answers.read_line(&mut line).unwrap();
    serde_json::from_str(&line).expect("the Java peer has exited")
}

fn launch(dir: &Path) -> Child {
    let log = File::create(dir.join("log")).unwrap();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", WATCHDOG]).arg(dir).arg(jdk_tool("java")).args(JVM);
    command.args(OPENED.map(|package| format!("--add-opens={package}=ALL-UNNAMED")));
    command.arg("-cp").arg(&*CLASS_PATH).arg("org.apache.pulsar.PulsarStandaloneStarter");
    command.args(["--config", "standalone.conf", "-nfw", "-nss"]).current_dir(dir);
    command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
    // Ctrl-C must not reach the watchdog before it has done its work.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command.spawn().unwrap()
}

impl Drop for Broker {
    fn drop(&mut self) {
        // `wait` closes a child's input first.
        let _ = self.peer.get_mut().0.wait();
        let _ = self.watchdog.wait();
    }
}
