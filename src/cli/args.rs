//! The flags that every subcommand shares.

use std::num::NonZeroUsize;
use std::sync::Arc;

use clap::{Arg, ArgAction, ArgMatches};
use datafusion::execution::memory_pool::{FairSpillPool, TrackConsumersPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion_cli::pool_type::PoolType;
use fluss_client::ClientOptions;
use fluss_core::error::{Error, Result};
use fluss_core::options::parse_size;
use fluss_sql::Dialect;

use crate::memory::{self, Limit};

const CONF: &str = "conf";
const TOP_CONSUMERS: NonZeroUsize = NonZeroUsize::new(5).unwrap();

// No `Debug`: `conf` may hold a password.
#[derive(Clone, clap::Args)]
pub(crate) struct Global {
    /// The Fluss cluster [default: 127.0.0.1:9123]
    #[arg(long, global = true, env = "FLUSS_BOOTSTRAP_SERVERS", value_name = "HOST:PORT[,…]")]
    bootstrap_servers: Option<String>,

    #[arg(skip)]
    conf: Vec<(String, String)>,

    /// The memory that queries may use, such as 2g, or none for no limit [default: three quarters
    /// of the machine's or the container's; for an executor, 70%]
    #[arg(short, long, global = true, value_name = "MEMORY", value_parser = Limit::parse)]
    memory_limit: Option<Limit>,

    /// How operators share the memory limit: greedy or fair
    #[arg(long, value_name = "TYPE", default_value_t = PoolType::Greedy)]
    mem_pool_type: PoolType,

    /// The disk space that queries may spill to [default: 100g]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    disk_limit: Option<usize>,

    /// Whose meaning a name has where DataFusion and another system differ; seatunnel is for job files
    /// [default: flink in a .sql job and in a materialized table, and otherwise datafusion]
    #[arg(long, global = true, value_enum, ignore_case = true)]
    dialect: Option<DialectName>,

    /// Print only results, warnings and errors
    #[arg(short, long, global = true)]
    quiet: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DialectName {
    Datafusion,
    Flink,
    Seatunnel,
}

impl Global {
    pub(crate) fn dialect(&self) -> Option<Dialect> {
        self.dialect.map(|name| match name {
            DialectName::Datafusion => Dialect::DataFusion,
            DialectName::Flink => Dialect::Flink,
            DialectName::Seatunnel => Dialect::SeaTunnel,
        })
    }

    /// The options that `--bootstrap-servers` and then each `--conf` describe.
    pub(crate) fn client_options(&self) -> Result<ClientOptions> {
        let options = match self.bootstrap_servers() {
            Some(servers) => ClientOptions::new(servers)?,
            None => ClientOptions::default(),
        };
        self.conf().iter().try_fold(options, |options, (key, value)| options.with(key, value))
    }

    /// Each `--conf`, in the order given.
    pub(crate) fn conf(&self) -> &[(String, String)] {
        &self.conf
    }

    /// `--bootstrap-servers`, or the variable that stands in for it.
    pub(crate) fn bootstrap_servers(&self) -> Option<&str> {
        self.bootstrap_servers.as_deref()
    }

    /// Whether the user has named a cluster in any way.
    pub(crate) fn names_cluster(&self) -> bool {
        self.bootstrap_servers.is_some()
            || self.conf.iter().any(|(key, _)| key == "bootstrap.servers")
    }

    pub(crate) fn quiet(&self) -> bool {
        self.quiet
    }

    /// The memory limit, if `--memory-limit` gives one.
    pub(crate) fn given_memory_limit(&self) -> Option<usize> {
        match self.memory_limit {
            Some(Limit::Bytes(bytes)) => Some(bytes),
            Some(Limit::Unlimited) | None => None,
        }
    }

    /// Whether `--memory-limit` is `none`.
    #[cfg(feature = "ballista")]
    pub(crate) fn is_unlimited(&self) -> bool {
        matches!(self.memory_limit, Some(Limit::Unlimited))
    }

    /// A runtime with the memory and disk limits that were asked for, or their defaults.
    pub(crate) fn runtime_env(&self) -> Result<Arc<RuntimeEnv>> {
        let mut builder = RuntimeEnvBuilder::new();
        let limit = match self.memory_limit {
            Some(_) => self.given_memory_limit(),
            None => memory::default_limit(),
        };
        if let Some(limit) = limit {
            builder = match self.mem_pool_type {
                PoolType::Greedy => builder.with_memory_limit(limit, 1.0),
                PoolType::Fair => {
                    let pool = TrackConsumersPool::new(FairSpillPool::new(limit), TOP_CONSUMERS);
                    builder.with_memory_pool(Arc::new(pool))
                }
            };
        }
        if let Some(limit) = self.disk_limit {
            builder = builder.with_max_temp_directory_size(limit as u64);
        }
        Ok(builder.build_arc()?)
    }

    /// Gathers `--conf` from before and after each subcommand.
    pub(crate) fn read_conf(&mut self, matches: &ArgMatches) -> Result<()> {
        let levels = std::iter::successors(Some(matches), |&level| Some(level.subcommand()?.1));
        let given = levels.filter_map(|level| level.get_many::<String>(CONF)).flatten();
        self.conf = given.map(|text| parse_conf(text)).collect::<Result<_>>()?;
        Ok(())
    }
}

/// Gives a command and its subcommands `--conf`.
///
/// It is not one of clap's global flags, because values after a subcommand would then replace the
/// values before it.
pub(crate) fn with_conf(command: clap::Command) -> clap::Command {
    let conf = Arg::new(CONF)
        .long(CONF)
        .value_name("KEY=VALUE")
        .action(ArgAction::Append)
        .help("A client option, such as client.request-timeout=10s; may repeat");
    command.arg(conf).mut_subcommands(with_conf)
}

/// Splits `KEY=VALUE`. The error quotes nothing, since any part may be a password.
pub(crate) fn parse_conf(text: &str) -> Result<(String, String)> {
    let is_key = |key: &str| {
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match text.split_once('=') {
        Some((key, value)) if is_key(key.trim()) => Ok((key.trim().to_owned(), value.to_owned())),
        _ => Err(Error::invalid(
            "--conf takes KEY=VALUE as one argument, such as --conf client.request-timeout=10s",
        )),
    }
}
