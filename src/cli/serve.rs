//! `fluss-sql serve`: the Flight SQL server.

use std::env::{self, VarError};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion::prelude::SessionConfig;
use fluss_client::FlussConnection;
use fluss_core::error::{Error, Result};
use fluss_core::options::{parse_duration, parse_size};
use fluss_flight::{FlightServer, FlightServerBuilder};

use crate::args::Global;
use crate::console::Flow;
use crate::{console, signals};

const PASSWORD: &str = "FLUSS_SERVE_PASSWORD";
const TOKEN: &str = "FLUSS_SERVE_TOKEN";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051")]
    listen: String,

    #[cfg(feature = "ballista")]
    #[command(flatten)]
    cluster: crate::cluster::ClientArgs,

    /// The user name that goes with the password [default: fluss]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// Require the password in this file, which FLUSS_SERVE_PASSWORD can hold instead
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Require the bearer token in this file, which FLUSS_SERVE_TOKEN can hold instead
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Log each client in to Fluss with its own user name and password, so that the cluster's ACLs apply
    #[arg(long, conflicts_with_all = ["user", "password_file", "allow_unauthenticated"])]
    fluss_logins: bool,

    /// Run these scripts at the start of each session, such as views to share
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    rc: Vec<PathBuf>,

    /// Listen beyond loopback even with no password or token
    #[arg(long)]
    allow_unauthenticated: bool,

    /// Speak only TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Refuse every write and all DDL
    #[arg(long)]
    read_only: bool,

    /// Let clients read and write this machine's files, and reach other clusters
    #[arg(long)]
    allow_external_access: bool,

    /// The longest statement
    #[arg(long, value_name = "SIZE", default_value = "1m", value_parser = parse_size)]
    max_statement_size: usize,

    /// How many statements may run at once
    #[arg(long, value_name = "N", default_value_t = 128)]
    max_queries: usize,

    /// How many sessions may be open
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_sessions: usize,

    /// How long a session may stay idle
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    session_timeout: Duration,

    /// How long a shutdown waits for bounded statements
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    shutdown_grace: Duration,
}

/// `rc` are the scripts that were given before the subcommand.
pub(crate) async fn run(args: &Args, rc: &[PathBuf], global: &Global) -> Flow {
    let connection = FlussConnection::new(global.client_options()?);
    let signal = signals::shutdown();
    let mut builder = configure(args, global, connection.clone())?;
    for path in rc.iter().chain(&args.rc) {
        builder = builder.setup_script(path.display().to_string(), read(path)?);
    }
    let server = builder.bind(&args.listen).await?;
    let scheme = if args.tls_cert.is_some() { "grpc+tls" } else { "grpc" };
    console::print(format!("Listening on {scheme}://{}\n", server.local_addr()))?;
    let outcome = server.serve(signal).await;
    connection.close().await;
    Ok(outcome?)
}

fn configure(
    args: &Args,
    global: &Global,
    connection: FlussConnection,
) -> Result<FlightServerBuilder> {
    let (config, dialect) = (SessionConfig::from_env()?, global.dialect());
    #[cfg(feature = "ballista")]
    let cluster = args.cluster.clone();
    let mut builder = FlightServer::builder(connection)
        .runtime(global.runtime_env()?)
        .sessions(move |session| {
            let session =
                dialect.into_iter().fold(session, fluss_sql::FlussSessionBuilder::dialect);
            let session = session.config(config.clone()).build()?;
            #[cfg(feature = "ballista")]
            let session = cluster.attach(session);
            Ok(session)
        })
        .allow_unauthenticated(args.allow_unauthenticated)
        .fluss_logins(args.fluss_logins)
        .read_only(args.read_only)
        .external_access(args.allow_external_access)
        .max_statement_size(args.max_statement_size)
        .max_queries(args.max_queries)
        .max_sessions(args.max_sessions)
        .session_timeout(args.session_timeout)
        .shutdown_grace(args.shutdown_grace);
    match secret(args.password_file.as_deref(), PASSWORD)? {
        Some(password) => {
            builder = builder.password(args.user.as_deref().unwrap_or("fluss"), password)
        }
        None if args.user.is_some() => {
            return Err(Error::invalid(format!(
                "--user needs a password: set {PASSWORD} or give --password-file"
            )));
        }
        None => {}
    }
    if let Some(token) = secret(args.token_file.as_deref(), TOKEN)? {
        builder = builder.token(token);
    }
    if let (Some(certificates), Some(key)) = (&args.tls_cert, &args.tls_key) {
        builder = builder.tls(read(certificates)?, read(key)?);
    }
    Ok(builder)
}

/// The secret in `file`, without its line ending, or else in the environment.
fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    if let Some(file) = file {
        return Ok(Some(read(file)?.trim_end_matches(['\r', '\n']).to_owned()));
    }
    match env::var(variable) {
        Ok(secret) => Ok(Some(secret)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error::invalid(format!("{variable} is not UTF-8"))),
    }
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file)
        .map_err(|error| Error::storage(format!("cannot read {}: {error}", file.display())))
}
