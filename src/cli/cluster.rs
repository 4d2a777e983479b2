//! `fluss-sql scheduler`, `fluss-sql executor`, and the flags that attach a session to them.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use fluss_ballista::{Cluster, Executor, Scheduler};
use fluss_client::FlussConnection;
use fluss_sql::FlussSession;

use crate::args::Global;
use crate::console::Flow;
use crate::{console, signals};

#[derive(Clone, clap::Args)]
pub(crate) struct ClientArgs {
    /// Run queries on the Ballista cluster with this scheduler
    #[arg(long, value_name = "df://HOST:PORT", value_parser = Cluster::new)]
    scheduler: Option<Cluster>,

    /// Let executors scan files and write Parquet exports; they must see the same paths
    #[arg(long, requires = "scheduler")]
    shared_files: bool,
}

impl ClientArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.scheduler.is_some()
    }

    /// Attaches `session` to the scheduler, if one was named.
    pub(crate) fn attach(&self, session: FlussSession) -> FlussSession {
        if let Some(cluster) = self.scheduler.clone() {
            cluster.shared_files(self.shared_files).attach(session.context(), session.connection());
        }
        session
    }
}

#[derive(clap::Args)]
pub(crate) struct SchedulerArgs {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    listen: String,

    /// The name under which executors reach this machine [default: the host of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct ExecutorArgs {
    /// The scheduler to work for
    #[arg(long, value_name = "df://HOST:PORT", value_parser = Cluster::new)]
    scheduler: Cluster,

    /// Where to listen; port 0 picks a free one, and a second port is always picked
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    listen: String,

    /// The name under which others reach this machine [default: the host of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,

    /// How many partitions to run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroUsize>,

    /// Where shuffles and spills go [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
}

pub(crate) async fn scheduler(args: &SchedulerArgs, global: &Global) -> Flow {
    let connection = FlussConnection::new(global.client_options()?);
    let mut scheduler = Scheduler::new(&connection).listen(&args.listen);
    if let Some(host) = &args.advertise {
        scheduler = scheduler.advertise(host);
    }
    let signal = signals::shutdown();
    let outcome = tokio::select! {
        outcome = Box::pin(scheduler.run(|address| announce("df", address))) => outcome,
        () = signal => Ok(()),
    };
    connection.close().await;
    Ok(outcome?)
}

pub(crate) async fn executor(args: &ExecutorArgs, global: &Global) -> Flow {
    let connection = FlussConnection::new(global.client_options()?);
    let mut executor = Executor::new(&connection, &args.scheduler).listen(&args.listen);
    if let Some(host) = &args.advertise {
        executor = executor.advertise(host);
    }
    if let Some(slots) = args.slots {
        executor = executor.slots(slots);
    }
    if let Some(dir) = &args.work_dir {
        executor = executor.work_dir(dir);
    }
    // Ballista takes 0 for no limit, and has a default of its own.
    if let Some(bytes) = global.given_memory_limit().or(global.is_unlimited().then_some(0)) {
        executor = executor.memory_limit(bytes);
    }
    let outcome = Box::pin(executor.run(|address| announce("grpc", address))).await;
    connection.close().await;
    Ok(outcome?)
}

fn announce(scheme: &str, address: SocketAddr) {
    // A closed stdout is no reason to stop serving.
    let _ = console::print(format!("Listening on {scheme}://{address}\n"));
    if !address.ip().is_loopback() {
        log::warn!(
            "anyone who can reach {address} can run plans with the executors' rights: keep it on a private network"
        );
    }
}
