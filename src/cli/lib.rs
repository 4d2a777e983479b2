//! The `fluss-sql` command: its arguments, its subcommands and its exit status.

mod args;
mod board;
#[cfg(feature = "ballista")]
mod cluster;
mod completion;
mod console;
mod demo;
mod display;
mod editor;
mod job;
mod local;
mod memory;
mod printer;
mod progress;
mod script;
#[cfg(feature = "flight")]
mod serve;
mod shell;
mod signals;
mod stores;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use fluss_core::error::Error;

use self::args::Global;
use self::console::{Flow, INTERRUPTED, Stop};

const NAME: &str = "fluss-sql";

/// SQL over Apache Fluss, on DataFusion.
///
/// With no subcommand, it runs each -c and -f in order, or else a script piped to it, or else an
/// interactive shell.
#[derive(clap::Parser)]
#[command(name = NAME, version)]
struct Cli {
    #[command(flatten)]
    global: Global,

    #[command(flatten)]
    shell: shell::Args,

    #[command(subcommand)]
    subcommand: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a local cluster, load sample tables, run a few queries and open the shell
    Demo(demo::Args),
    /// Start, stop or inspect a one-node Fluss on this machine
    Local(local::Args),
    /// Run a SQL script or a SeaTunnel job file, exactly once
    Job(job::Args),
    /// Keep materialized tables current
    Refresh(job::RefreshArgs),
    /// Serve SQL over Arrow Flight SQL
    #[cfg(feature = "flight")]
    Serve(serve::Args),
    /// Run a Ballista scheduler
    #[cfg(feature = "ballista")]
    Scheduler(cluster::SchedulerArgs),
    /// Run a Ballista executor
    #[cfg(feature = "ballista")]
    Executor(cluster::ExecutorArgs),
    /// Print a completion script for a shell
    Completions {
        #[arg(value_enum)]
        shell: clap_complete::Shell,
    },
}

/// Runs `fluss-sql` with this process's arguments.
#[doc(hidden)]
pub fn main() -> ExitCode {
    start_logging();
    match parse_and_run() {
        Ok(()) | Err(Stop::Quit) => ExitCode::SUCCESS,
        Err(Stop::Interrupted) => ExitCode::from(INTERRUPTED),
        Err(Stop::Failed(error)) => {
            console::report(&error);
            ExitCode::FAILURE
        }
    }
}

fn command() -> clap::Command {
    args::with_conf(Cli::command())
}

fn parse_and_run() -> Flow {
    let matches = match command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => {
            // After `--conf KEY VALUE`, clap would quote the value, which may be a password.
            let words: Vec<_> = std::env::args_os().collect();
            for pair in words.windows(2) {
                if let [flag, text] = pair
                    && flag.to_str() == Some("--conf")
                {
                    args::parse_conf(&text.to_string_lossy())?;
                }
            }
            error.exit()
        }
    };
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    memory::restart_sparing(cli.global.given_memory_limit());
    cli.global.read_conf(&matches)?;

    memory::allow_spill_files();
    memory::keep_returning_memory();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(8 << 20) // Deep plans poll deep stacks of streams.
        .build()
        .map_err(|error| Error::other(format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(Box::pin(dispatch(cli, &matches)));
    // A blocking task, such as a slow name look-up, must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

async fn dispatch(cli: Cli, matches: &ArgMatches) -> Flow {
    let Cli { global, shell, subcommand } = cli;
    let Some(subcommand) = subcommand else {
        return shell::run(&shell, matches, &global).await;
    };
    if shell.has_scripts() {
        return Err(Error::invalid("-c and -f cannot be combined with a subcommand").into());
    }
    #[cfg(feature = "ballista")]
    if shell.cluster.is_given() && !matches!(subcommand, Command::Demo(_)) {
        return Err(Error::invalid("--scheduler belongs after the subcommand").into());
    }
    match subcommand {
        Command::Demo(args) => demo::run(&args, &shell, &global).await?,
        Command::Job(args) => job::run(&args, &global).await?,
        Command::Refresh(args) => job::refresh(&args, &global).await?,
        Command::Local(args) => local::run(&args, &global)?,
        #[cfg(feature = "flight")]
        Command::Serve(args) => serve::run(&args, &shell.rc, &global).await?,
        #[cfg(feature = "ballista")]
        Command::Scheduler(args) => cluster::scheduler(&args, &global).await?,
        #[cfg(feature = "ballista")]
        Command::Executor(args) => cluster::executor(&args, &global).await?,
        Command::Completions { shell } => completions(shell)?,
    }
    Ok(())
}

fn completions(shell: clap_complete::Shell) -> Flow {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), NAME, &mut script);
    console::print(script)
}

fn start_logging() {
    let filter = env_logger::Env::default().default_filter_or("datafusion_fluss=warn");
    env_logger::Builder::from_env(filter)
        .format(|out, record| match record.level() {
            log::Level::Error => writeln!(out, "error: {}", record.args()),
            log::Level::Warn => writeln!(out, "warning: {}", record.args()),
            level => {
                let now = chrono::Utc::now().format("%FT%TZ");
                writeln!(out, "{now} {level} {}: {}", record.target(), record.args())
            }
        })
        .init();
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_do_not_clash() {
        super::command().debug_assert();
    }
}
