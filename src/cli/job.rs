//! `fluss-sql job`: runs or checks a job file. `fluss-sql refresh`: keeps materialized tables current.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_job::{Job, Outcome};

use crate::args::Global;
use crate::console::{Flow, Stop};
use crate::{console, signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job file: a .sql script, or SeaTunnel's format
    #[arg(value_name = "FILE")]
    job_file: PathBuf,

    /// A folder or a URL, such as s3://bucket/job, to keep checkpoints in [default: FILE.checkpoints]
    #[arg(long, value_name = "DIR")]
    checkpoint_dir: Option<PathBuf>,

    /// Check the file, its tables and its checkpoints, and run nothing
    #[arg(long)]
    check: bool,

    /// A file with the options that each metadata_datasource_id stands for
    #[arg(long, value_name = "FILE")]
    datasources: Option<PathBuf>,

    /// A value for a variable in the file; may repeat
    #[arg(short = 'i', long, value_name = "NAME=VALUE")]
    variable: Vec<String>,

    #[command(flatten)]
    metrics: Metrics,
}

#[derive(clap::Args)]
pub(crate) struct RefreshArgs {
    /// The materialized tables
    #[arg(value_name = "DB.TABLE", required = true)]
    tables: Vec<String>,

    /// Where to keep checkpoints [default: fluss-sql/refresh in your directory for local data]
    #[arg(long, value_name = "DIR")]
    checkpoint_dir: Option<PathBuf>,

    /// Catch up with the present, table by table, and exit
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    metrics: Metrics,
}

#[derive(clap::Args)]
struct Metrics {
    /// Serve Prometheus metrics here; a port alone is on loopback, and 0 picks a free one
    #[arg(long, value_name = "[HOST:]PORT")]
    metrics_listen: Option<String>,
}

fn speaker(global: &Global) -> impl Fn(&str) + Copy + use<> {
    let quiet = global.quiet();
    move |line| {
        if !quiet {
            console::note(line);
        }
    }
}

pub(crate) async fn refresh(args: &RefreshArgs, global: &Global) -> Flow {
    let default = || Some(dirs::data_local_dir()?.join("fluss-sql").join("refresh"));
    let dir = args.checkpoint_dir.clone().or_else(default);
    let dir =
        dir.ok_or_else(|| Error::invalid("you have no home directory: give --checkpoint-dir"))?;
    let job = if args.once {
        Job::refresh_once(&args.tables, dir)
    } else {
        Job::refresh(&args.tables, dir)
    };
    let outcome = supervise(connected(job, global)?, &args.metrics, global).await?;
    speaker(global)(if outcome == Outcome::Finished {
        "The tables have caught up."
    } else {
        "The refresh has stopped."
    });
    Ok(())
}

pub(crate) async fn run(args: &Args, global: &Global) -> Flow {
    let (say, job) = (speaker(global), connected(configure(args)?, global)?);
    if args.check {
        match job.check().await {
            Ok(()) => say(&format!("{} is valid.", args.job_file.display())),
            Err(e) if e.kind() == ErrorKind::Unavailable => {
                log::warn!(
                    "the file's options are valid, but its tables and queries were not checked: {e}"
                );
            }
            Err(e) => return Err(e.into()),
        }
        return Ok(());
    }
    say(match supervise(job, &args.metrics, global).await? {
        Outcome::Finished => "The job has finished.",
        Outcome::AlreadyFinished => {
            "The job has already finished. A run with another --checkpoint-dir starts anew, and appends its rows again to log tables and files."
        }
        _ => "The job has stopped.",
    });
    Ok(())
}

/// Runs `job` until it ends or a signal stops it.
async fn supervise(mut job: Job, args: &Metrics, global: &Global) -> Result<Outcome, Stop> {
    let say = speaker(global);
    if let Some(address) = &args.metrics_listen {
        let address =
            if address.contains(':') { address.clone() } else { format!("127.0.0.1:{address}") };
        let failed = |e: std::io::Error| {
            Error::invalid(format!("--metrics-listen: cannot listen on {address}: {e}"))
        };
        let listener = TcpListener::bind(address.as_str()).map_err(failed)?;
        say(&format!("Metrics are at http://{}/metrics", listener.local_addr().map_err(failed)?));
        job = job.serve_metrics(listener);
    }

    // A second Ctrl-C does not wait for the last checkpoint.
    let mut interrupts = signals::Listener::interrupts();
    let impatience = async {
        interrupts.next().await;
        interrupts.next().await;
    };
    let job = job.on_progress(move |progress| say(&progress.to_string()));
    tokio::select! {
        outcome = job.run(signals::shutdown()) => Ok(outcome?),
        () = impatience => Err(Stop::Interrupted),
    }
}

fn configure(args: &Args) -> Result<Job> {
    let mut job = Job::from_file(&args.job_file)?;
    if let Some(dir) = &args.checkpoint_dir {
        job = job.checkpoint_dir(dir);
    }
    job = args.datasources.iter().fold(job, Job::datasources);
    for variable in &args.variable {
        let (name, value) = variable
            .split_once('=')
            .ok_or_else(|| Error::invalid("-i takes NAME=VALUE as one argument"))?;
        job = job.variable(name.trim(), value);
    }
    Ok(job)
}

/// `job` with the memory limit and the client options of the command line.
fn connected(job: Job, global: &Global) -> Result<Job> {
    let mut job = job.memory_pool(Arc::clone(&global.runtime_env()?.memory_pool));
    job = global.dialect().into_iter().fold(job, Job::dialect);
    if let Some(servers) = global.bootstrap_servers() {
        job = job.client_option("bootstrap.servers", servers);
    }
    Ok(global.conf().iter().fold(job, |job, (key, value)| job.client_option(key, value)))
}
