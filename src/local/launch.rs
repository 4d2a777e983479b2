//! Starts servers and waits until they are ready; stops them and waits until they are gone.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use fluss_core::error::{Error, Result};

use crate::files::cannot;
use crate::process::{Leash, Process, Signal};
use crate::state::{Node, Server, State};
use crate::{lake, probe};

const START_LIMIT: Duration = Duration::from_secs(180);
const STOP_LIMIT: Duration = Duration::from_secs(20);
const LOG: &str = "server.log";

const COMMON_FLAGS: &[&str] = &[
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-Dfile.encoding=UTF-8",
    "-Djava.net.preferIPv4Stack=true",
    // A distribution logs through Log4j, which otherwise prints errors only.
    "-Dlog4j2.level=INFO",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
    "-Dzookeeper.admin.enableServer=false",
    "-Dzookeeper.jmx.log4j.disable=true",
    "-Dzookeeper.preAllocSize=1024",
];
/// For ZooKeeper and the coordinator, which handle no rows and so need little memory or speed.
const SMALL_FLAGS: &[&str] = &["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
const TABLET_FLAGS: &[&str] = &["-Xms64m", "-Xmx3g"];
const TIERING_FLAGS: &[&str] = &[
    "-Xmx2g",
    "-XX:+UseSerialGC",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
];

/// Starts `servers`, none of which may be running. If one fails, all of them are killed.
///
/// Returns the leashes that keep them alive: none for a detached cluster.
pub(crate) fn start(
    dir: &Path,
    state: &mut State,
    servers: &[Server],
    progress: &dyn Fn(&str),
) -> Result<Vec<Leash>> {
    let mut leashes = Vec::new();
    if let Err(error) = bring_up(dir, state, servers, progress, &mut leashes) {
        for node in state.nodes.iter().filter(|node| servers.contains(&node.server)) {
            let _ = kill(node);
        }
        return Err(error);
    }
    if state.detached {
        leashes.drain(..).for_each(Leash::release);
    }
    Ok(leashes)
}

fn bring_up(
    dir: &Path,
    state: &mut State,
    servers: &[Server],
    progress: &dyn Fn(&str),
    leashes: &mut Vec<Leash>,
) -> Result<()> {
    for &server in servers {
        if let Some(port) = state.node(server)?.ports().find(|port| !probe::is_free(*port)) {
            return Err(Error::unavailable(format!(
                "cannot start the local Fluss ({server}): port {port} of 127.0.0.1 is taken or \
                 not allowed. Stop the program that uses it, or choose another port."
            )));
        }
    }
    let fluss: Vec<Server> = servers
        .iter()
        .copied()
        .filter(|s| ![Server::ZooKeeper, Server::Tiering].contains(s))
        .collect();
    if servers.contains(&Server::ZooKeeper) {
        progress("Starting ZooKeeper");
        leashes.push(spawn(dir, state, Server::ZooKeeper)?);
    }
    let zookeeper = state.node(Server::ZooKeeper)?;
    if !servers.contains(&Server::ZooKeeper) && !is_awake(zookeeper) {
        return Err(Error::unavailable(
            "the local ZooKeeper is stopped or paused, and Fluss cannot start without it. \
             Restart or resume it first.",
        ));
    }
    await_all(dir, &[zookeeper], |_| probe::unregister(zookeeper.port, &fluss).is_ok())?;

    for &server in &fluss {
        progress(&format!("Starting Fluss {} {server}", state.runtime.version));
        leashes.push(spawn(dir, state, server)?);
    }
    let started = fluss.iter().map(|server| state.node(*server)).collect::<Result<Vec<_>>>()?;
    await_cluster(dir, state, &started)?;

    if servers.contains(&Server::Tiering) {
        progress("Starting the tiering job");
        leashes.push(spawn(dir, state, Server::Tiering)?);
        let log = Server::Tiering.home(dir).join(LOG);
        let has_started = |_: &Node| {
            fs::read(&log).is_ok_and(|log| String::from_utf8_lossy(&log).contains(lake::STARTED))
        };
        await_all(dir, &[state.node(Server::Tiering)?], has_started)?;
    }
    Ok(())
}

fn is_awake(node: &Node) -> bool {
    node.running().is_some_and(|process| !process.is_paused())
}

/// Waits until the coordinator has told each started server about every tablet server.
fn await_cluster(dir: &Path, state: &State, started: &[&Node]) -> Result<()> {
    let is_ready = |node: &Node| {
        let expected =
            |node: &&Node| started.iter().any(|s| s.server == node.server) || is_awake(node);
        let awake: Vec<Server> = state.nodes.iter().filter(expected).map(|n| n.server).collect();
        // Only the coordinator announces tablet servers, so expect none while it is down.
        let tablets: Vec<u32> = awake
            .iter()
            .filter_map(|server| match server {
                Server::Tablet(id) if awake.contains(&Server::Coordinator) => Some(*id),
                _ => None,
            })
            .collect();
        node.internal_port.is_some_and(|port| probe::knows(port, &tablets).unwrap_or(false))
    };
    await_all(dir, started, is_ready)
}

/// Waits until all `nodes` are ready, and fails as soon as one of them has exited.
fn await_all(dir: &Path, nodes: &[&Node], is_ready: impl Fn(&Node) -> bool) -> Result<()> {
    // A process has no command line for an instant while it starts, so look more than once.
    let has_exited =
        |node: &Node| !wait_until(Duration::from_millis(500), || node.running().is_some());
    let mut failure = None;
    wait_until(START_LIMIT, || {
        if let Some(node) = nodes.iter().find(|node| has_exited(node)) {
            failure = Some((node.server, "exited while starting".to_owned()));
            return true;
        }
        let late = nodes.iter().find(|node| !is_ready(node));
        failure = late.map(|node| (node.server, format!("was not ready in {START_LIMIT:?}")));
        failure.is_none()
    });
    let Some((server, what)) = failure else { return Ok(()) };
    let path = server.home(dir).join(LOG);
    let log = fs::read(&path).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let cause = decisive_line(&log).map(|line| format!(": {line}")).unwrap_or_default();
    Err(Error::unavailable(format!(
        "the local {server} {what}{}. Its log is '{}'.",
        cause.trim_end_matches('.'),
        path.display()
    )))
}

/// The line of a Java log that best says why the process failed: the last error's root cause.
fn decisive_line(log: &str) -> Option<&str> {
    let lines: Vec<&str> =
        log.lines().filter(|line| !line.is_empty() && !line.starts_with([' ', '\t'])).collect();
    let is_error =
        |line: &&str| line.contains(" ERROR ") || line.starts_with("Exception in thread");
    let is_message = |line: &&str| !line.contains(" INFO ") && !line.contains(" WARN ");
    let start = lines.iter().rposition(is_error).unwrap_or(0);
    let report: Vec<&str> = lines.into_iter().skip(start).take_while(is_message).collect();
    let cause = report.iter().rev().find_map(|line| line.strip_prefix("Caused by: "));
    let thrown = report.iter().copied().skip(1).find(|line| line.contains("Exception"));
    cause.or(thrown).or(report.first().copied())
}

/// Starts one JVM, and records it at once so that `stop` can always find it.
fn spawn(dir: &Path, state: &mut State, server: Server) -> Result<Leash> {
    let (process, leash) = spawn_java(&server.home(dir), state, server)?;
    if let Some(node) = state.nodes.iter_mut().find(|node| node.server == server) {
        node.process = Some(process);
    }
    state.save(dir)?;
    Ok(leash)
}

fn spawn_java(home: &Path, state: &State, server: Server) -> Result<(Process, Leash)> {
    let runtime = &state.runtime;
    let (flags, main, arguments): (_, _, &[&str]) = match server {
        Server::ZooKeeper => (
            SMALL_FLAGS,
            runtime.class("shaded.zookeeper3.org.apache.zookeeper.server.ZooKeeperServerMain"),
            &["./zoo.cfg"],
        ),
        Server::Coordinator => (
            SMALL_FLAGS,
            runtime.class("server.coordinator.CoordinatorServer"),
            &["--configDir", "."],
        ),
        Server::Tablet(_) => {
            (TABLET_FLAGS, runtime.class("server.tablet.TabletServer"), &["--configDir", "."])
        }
        Server::Tiering => (TIERING_FLAGS, lake::PROGRAM.0.to_owned(), &["job.yaml"]),
    };
    let lake = state.lake.as_ref().filter(|_| server == Server::Tiering);
    let classpath =
        std::env::join_paths(lake.map_or(&runtime.jars, |lake| &lake.jars)).map_err(|_| {
            Error::invalid("Java cannot load a jar whose path has a ':'. Move the jar.")
        })?;

    // A killed JVM leaves its unpacked native libraries behind.
    let scratch = home.join("tmp");
    let _ = fs::remove_dir_all(&scratch);
    fs::create_dir_all(&scratch).map_err(cannot("create", &scratch))?;

    let path = home.join(LOG);
    let _ = fs::rename(&path, home.join("previous.log"));
    let log = File::create(&path).map_err(cannot("create", &path))?;
    let errors = log.try_clone().map_err(cannot("open", &path))?;

    Process::spawn(&runtime.java, |command| {
        command.args(COMMON_FLAGS).args(flags);
        command.arg(format!("-Djava.io.tmpdir={}", scratch.display()));
        command.arg("-cp").arg(classpath).arg(main).args(arguments);
        command.current_dir(home).stdout(log).stderr(errors);
        // Java takes the encoding of file names from the locale.
        if cfg!(target_os = "linux") {
            command.env("LC_ALL", "C.UTF-8");
        }
    })
    .map_err(cannot("run", &runtime.java))
}

/// Stops the tiering job, the tablet servers, the coordinator and ZooKeeper, because each depends on
/// the next. A server that takes too long is killed.
pub(crate) fn stop(state: &State) -> Result<()> {
    for node in &state.nodes {
        let _ = signal(node, Signal::Resume);
    }
    let mut outcome = Ok(());
    for node in state.nodes.iter().rev().filter(|node| node.running().is_some()) {
        if signal(node, Signal::Terminate).is_ok() {
            wait_until(STOP_LIMIT, || node.running().is_none());
        }
        outcome = outcome.and(kill(node));
        await_ports(node);
    }
    outcome
}

/// Ends a server at once, and waits until it is gone.
pub(crate) fn kill(node: &Node) -> Result<()> {
    let Some(process) = node.running() else { return Ok(()) };
    signal(node, Signal::Kill)?;
    if !wait_until(STOP_LIMIT, || !process.is_running()) {
        let (server, pid) = (node.server, process.pid);
        return Err(Error::other(format!("the local {server} (process {pid}) survived SIGKILL")));
    }
    await_ports(node);
    Ok(())
}

/// Waits until a server's ports are free. A dying process loses its command line, and so counts as
/// gone, a moment before its sockets close.
fn await_ports(node: &Node) {
    wait_until(Duration::from_secs(5), || node.ports().all(probe::is_free));
}

pub(crate) fn signal(node: &Node, signal: Signal) -> Result<()> {
    let Some(process) = &node.process else { return Ok(()) };
    process.signal(signal).map_err(|error| {
        let (server, pid) = (node.server, process.pid);
        Error::other(format!("cannot signal the local {server} (process {pid}): {error}"))
    })
}

/// Polls `done` until it holds or `limit` has passed, and says whether it held.
fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !done() {
        if began.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_is_explained_by_its_root_cause() {
        let log = "[main] INFO a.B - Starting\n\
                   [main] ERROR a.B - Could not start TabletServer.\n\
                   a.FlussException: Failed to start the TabletServer.\n\
                   \tat a.B.start(B.java:1)\n\
                   Caused by: java.net.BindException: Address already in use\n\
                   \t... 3 more\n\
                   [hook] INFO a.B - Shutting down\n";
        assert_eq!(decisive_line(log), Some("java.net.BindException: Address already in use"));
    }

    #[test]
    fn failure_of_the_jvm_is_quoted_and_a_quiet_log_is_not() {
        let log = "Unrecognized option: -x\nError: Could not create the Java Virtual Machine.\n";
        assert_eq!(decisive_line(log), Some("Unrecognized option: -x"));
        assert_eq!(decisive_line("[main] INFO a.B - Starting\n"), None);
    }
}
