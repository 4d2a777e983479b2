//! `fluss-sql local`: starts, stops and inspects the cluster on this machine.

use std::path::PathBuf;

use fluss_core::error::{Error, Result};
use fluss_local::{LakeFormat, LocalCluster};

use crate::args::Global;
use crate::console;
use crate::console::Flow;

pub(crate) const DEFAULT_PORT: u16 = 9123;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the cluster, unless it runs already, and print its address
    Up,
    /// Stop the cluster, and keep its data
    Down,
    /// List the servers; fails unless all of them run
    Status,
}

// Where the local cluster keeps its files, and where it listens.
#[derive(clap::Args)]
pub(crate) struct Place {
    /// The local cluster's directory [default: $FLUSS_LOCAL_DIR, or one in your data directory]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,

    /// Its port on 127.0.0.1, or 0 for any that is free [default: 9123]
    #[arg(long, global = true)]
    port: Option<u16>,

    /// Give it a lake, and run Fluss's tiering job: paimon or iceberg
    #[arg(long, global = true, value_name = "FORMAT")]
    pub(crate) lake: Option<LakeFormat>,
}

impl Place {
    fn dir(&self) -> Result<PathBuf> {
        self.dir.clone().map_or_else(LocalCluster::default_dir, Ok)
    }

    /// Starts whichever servers are missing. They outlive this process.
    pub(crate) fn start(&self, quiet: bool) -> Result<LocalCluster> {
        let dir = self.dir()?;
        let alive = LocalCluster::open(&dir)?.as_ref().is_some_and(has_process);
        let mut builder = LocalCluster::builder(&dir).detached(true);
        // A cluster that runs keeps its port.
        if let Some(port) = self.port.or((!alive).then_some(DEFAULT_PORT)) {
            builder = builder.port(port);
        }
        if let Some(format) = self.lake {
            builder = builder.lake(format);
        }
        if !quiet {
            builder = builder.progress(|step| console::note(format_args!("{step} …")));
        }
        builder.start()
    }

    /// The command that does `action` to this cluster, ready to be pasted into a shell.
    pub(crate) fn command(&self, action: &str) -> String {
        let dir = self.dir.as_ref().map(|dir| dir.display().to_string().replace('\'', r"'\''"));
        let flag = dir.map(|dir| format!(" --dir '{dir}'")).unwrap_or_default();
        format!("fluss-sql local {action}{flag}")
    }
}

fn has_process(cluster: &LocalCluster) -> bool {
    cluster.status().iter().any(|server| server.pid.is_some())
}

pub(crate) fn run(args: &Args, global: &Global) -> Flow {
    let Args { action, place } = args;
    let note = |line: String| {
        if !global.quiet() {
            console::note(line);
        }
    };
    let dir = place.dir()?;
    match action {
        Action::Up => {
            let cluster = place.start(global.quiet())?;
            note(format!("Fluss is up. Stop it with: {}", place.command("down")));
            console::print(format!("{}\n", cluster.bootstrap_servers()))?;
        }
        Action::Down => match LocalCluster::open(&dir)? {
            Some(cluster) => {
                cluster.stop()?;
                note(format!("Fluss is down. Its data stays in '{}'.", dir.display()));
            }
            None => note(format!("There is no local Fluss in '{}'.", dir.display())),
        },
        Action::Status => {
            let cluster = LocalCluster::open(&dir)?.filter(has_process);
            for status in cluster.iter().flat_map(LocalCluster::status) {
                let state = status.pid.map_or("down".to_owned(), |pid| format!("up, pid {pid}"));
                let server = status.server.to_string();
                let address = Some(status.port).filter(|port| *port != 0);
                let address = address.map(|port| format!("127.0.0.1:{port}")).unwrap_or_default();
                console::print(format!("{server:<16} {address:<16} {state}\n"))?;
            }
            if !cluster.as_ref().is_some_and(LocalCluster::is_running) {
                let state = if cluster.is_some() { "partly down" } else { "down" };
                let (dir, up) = (dir.display(), place.command("up"));
                let message = format!("the local Fluss in '{dir}' is {state}. Start it with: {up}");
                return Err(Error::unavailable(message).into());
            }
        }
    }
    Ok(())
}
