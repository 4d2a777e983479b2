//! Runs statements and backslash commands, from scripts or from the prompt.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use arrow::util::pretty::pretty_format_batches;
use clap::ArgMatches;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::command::Command;
use datafusion_cli::functions::{
    Function, ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc,
};
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use fluss_client::{ClientOptions, FlussConnection};
use fluss_core::error::{Error, Result};
use fluss_sql::{FlussSession, FlussSessionBuilder, Output, StatementKind, is_quit};
use futures::StreamExt;

use crate::args::Global;
use crate::board::Board;
use crate::console::{Flow, INTERRUPTED, Stop};
use crate::display::Display;
use crate::editor::Editor;
use crate::printer::Printer;
use crate::progress::Progress;
use crate::script::{Instruction, Script, is_help};
use crate::signals::Listener;
use crate::{console, stores};

const MAX_INCLUDE_DEPTH: usize = 16;

const HELP: &str = r"Statements end with a semicolon. Ctrl-C cancels one, and Tab completes a word.
\d                   list tables
\d NAME              describe a table
\i FILE              run a script
\h [STATEMENT]       help on DataFusion's SQL
\x [on|off]          show a line for each value
\timing [on|off]     show how long each statement takes
\pset format FORMAT  print as table, csv, tsv, json or nd-json
\pset pager [on|off] show a large table in $PAGER
\quiet [true|false]  leave out row counts, timing and progress
\q, quit, exit       leave
";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run these statements and exit; may repeat, and mix with -f
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run these scripts and exit; may repeat, and mix with -c
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    file: Vec<PathBuf>,

    /// Run these scripts first [default: ~/.fluss-sqlrc, for the interactive shell only]
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    pub(crate) rc: Vec<PathBuf>,

    /// How to print results
    #[arg(long, value_enum, ignore_case = true, default_value_t = PrintFormat::Table)]
    format: PrintFormat,

    /// The most rows that the table format shows, or inf; other formats print every row
    #[arg(long, value_name = "N", default_value = "40")]
    maxrows: MaxRows,

    #[cfg(feature = "ballista")]
    #[command(flatten)]
    pub(crate) cluster: crate::cluster::ClientArgs,

    /// Rows per batch [default: 8192]
    #[arg(short, long, value_name = "ROWS")]
    batch_size: Option<NonZeroUsize>,

    /// The directory that relative paths start from
    #[arg(short = 'p', long, value_name = "DIR")]
    data_path: Option<PathBuf>,

    /// Highlight SQL in the editor
    #[arg(long)]
    color: bool,
}

impl Args {
    pub(crate) fn has_scripts(&self) -> bool {
        !self.command.is_empty() || !self.file.is_empty()
    }

    /// Each `-c` and `-f`, in the order given.
    fn scripts(&self, matches: &ArgMatches) -> Result<Vec<Script>> {
        if self.command.iter().any(|text| text.trim().is_empty()) {
            return Err(Error::invalid("-c must not be blank"));
        }
        let places = |id: &str| matches.indices_of(id).into_iter().flatten().collect::<Vec<_>>();
        let typed = self.command.iter().map(|text| Script::typed(text));
        let files = self.file.iter().map(|path| Script::file(path));
        let mut scripts: Vec<_> = places("command").into_iter().zip(typed).collect();
        scripts.extend(places("file").into_iter().zip(files));
        scripts.sort_by_key(|(place, _)| *place);
        scripts.into_iter().map(|(_, script)| script).collect()
    }

    /// The scripts that run before all else.
    fn rc_scripts(&self, interactive: bool) -> Result<Vec<Script>> {
        let default = dirs::home_dir()
            .map(|home| home.join(".fluss-sqlrc"))
            .filter(|path| interactive && self.rc.is_empty() && path.is_file());
        self.rc.iter().chain(&default).map(|path| Script::file(path)).collect()
    }
}

/// `fluss-sql` without a subcommand.
pub(crate) async fn run(args: &Args, matches: &ArgMatches, global: &Global) -> Flow {
    let mut shell = Shell::new(args, global, global.client_options()?)?;
    let outcome = if args.has_scripts() {
        shell.run_all(args, args.scripts(matches)?).await
    } else if stdin().is_terminal() {
        shell.interact(args).await
    } else {
        shell.run_all(args, vec![Script::stdin()?]).await
    };
    shell.session.close().await;
    outcome
}

/// A session, and how its results are shown.
pub(crate) struct Shell {
    session: FlussSession,
    display: Display,
    /// Whether the user named no cluster, so that the default address is in use.
    guessed_cluster: bool,
    /// `None` until the first statement, so that Ctrl-C still ends a process that waits for stdin.
    interrupts: Option<Listener>,
    include_depth: usize,
}

impl Shell {
    pub(crate) fn new(args: &Args, global: &Global, options: ClientOptions) -> Result<Self> {
        if let Some(dir) = &args.data_path {
            std::env::set_current_dir(dir).map_err(|error| {
                Error::invalid(format!("cannot use --data-path '{}': {error}", dir.display()))
            })?;
        }
        let mut config = SessionConfig::from_env()?
            .with_information_schema(true)
            .with_extension(Arc::new(fluss_files::Stdin::default()));
        if let Some(rows) = args.batch_size {
            config = config.with_batch_size(rows.get());
        }
        if std::env::var_os("DATAFUSION_FORMAT_NULL").is_none() {
            config.options_mut().format.null = "NULL".to_owned();
        }
        let builder = FlussSession::builder(FlussConnection::new(options));
        let builder = global.dialect().into_iter().fold(builder, FlussSessionBuilder::dialect);
        let session = builder.config(config).runtime(global.runtime_env()?).build()?;
        #[cfg(feature = "ballista")]
        let session = args.cluster.attach(session);
        register_functions(session.context());
        Ok(Self {
            session,
            display: Display {
                format: args.format,
                max_rows: args.maxrows,
                is_expanded: false,
                is_quiet: global.quiet(),
                timing: None,
                pages: false,
            },
            guessed_cluster: !global.names_cluster(),
            interrupts: None,
            include_depth: 0,
        })
    }

    pub(crate) fn connection(&self) -> &FlussConnection {
        self.session.connection()
    }

    async fn run_all(&mut self, args: &Args, scripts: Vec<Script>) -> Flow {
        let first = args.rc_scripts(false)?;
        // A second Ctrl-C ends the process, because a statement that is blocked on a full pipe
        // cannot notice the first.
        let mut interrupts = Listener::interrupts();
        tokio::spawn(async move {
            interrupts.next().await;
            interrupts.next().await;
            std::process::exit(INTERRUPTED.into());
        });
        self.interrupts = Some(Listener::interrupts());
        let mut all = first.iter().chain(&scripts).flat_map(Script::steps).peekable();
        while let Some((script, instruction)) = all.next() {
            // A command may include a script.
            if all.peek().is_none() && !instruction.text.starts_with('\\') {
                self.connection().expect_last_statement();
            }
            self.run_instruction(script, instruction).await?;
        }
        Ok(())
    }

    /// Prompts until the user quits.
    pub(crate) async fn interact(&mut self, args: &Args) -> Flow {
        let servers = self.connection().options().bootstrap_servers();
        self.note(format!("fluss-sql {}, for Fluss at {servers}", env!("CARGO_PKG_VERSION")));
        self.display.pages = true;
        for script in args.rc_scripts(true)? {
            carry_on(self.run_script(&script).await)?;
        }
        let mut editor = Editor::new(self.session.clone(), args.color)?;
        while let Some(entry) = editor.read()? {
            // A Ctrl-C from before this entry must not cancel it.
            self.interrupts = None;
            carry_on(self.run_text(&entry).await)?;
        }
        Ok(())
    }

    pub(crate) async fn run_text(&mut self, text: &str) -> Flow {
        self.run_script(&Script::typed(text)?).await
    }

    async fn run_script(&mut self, script: &Script) -> Flow {
        for instruction in &script.instructions {
            self.run_instruction(script, instruction).await?;
        }
        Ok(())
    }

    async fn run_instruction(&mut self, script: &Script, instruction: &Instruction) -> Flow {
        let outcome = match instruction.text.strip_prefix('\\') {
            Some(command) => self.run_command(command).await,
            None if is_quit(&instruction.text) => Err(Stop::Quit),
            None if is_help(&instruction.text) => console::print(HELP),
            None => self.run_statement(&instruction.text, true).await,
        };
        outcome.map_err(|stop| stop.map_error(|error| script.locate(instruction, error)))
    }

    async fn run_command(&mut self, text: &str) -> Flow {
        let text = match text.trim_end_matches(';').trim().split_once(char::is_whitespace) {
            Some((name, argument)) => format!("{name} {}", argument.trim()),
            None => text.trim_end_matches(';').trim().to_owned(),
        };
        if self.display.command(&text.split_whitespace().collect::<Vec<_>>())? {
            return Ok(());
        }
        let unknown = || Error::invalid(format!(r"'\{text}' is not a command. \? lists them."));
        match text.parse::<Command>().map_err(|()| unknown())? {
            Command::Quit => return Err(Stop::Quit),
            Command::Help => console::print(HELP)?,
            Command::ListTables => self.run_statement("SHOW TABLES", true).await?,
            Command::DescribeTableStmt(name) => {
                self.run_statement(&format!("DESCRIBE {name}"), true).await?;
            }
            Command::Include(None) => return Err(Error::invalid(r"\i needs a file").into()),
            Command::Include(Some(path)) => self.include(Path::new(&path)).await?,
            Command::ListFunctions => {
                datafusion_cli::functions::display_all_functions().map_err(Error::from)?;
            }
            Command::SearchFunctions(name) => {
                let topic = name.parse::<Function>().map_err(|()| {
                    Error::invalid(format!(r"there is no help on '{name}'. \h lists the topics."))
                })?;
                console::print(format!("{}\n", topic.function_details().map_err(Error::from)?))?;
            }
            Command::QuietMode(Some(quiet)) => self.display.is_quiet = quiet,
            Command::QuietMode(None) => {
                console::note(format!("Quiet mode is {}.", self.display.is_quiet))
            }
            Command::OutputFormat(_) | Command::ObjectStoreProfileMode(_) => {
                return Err(unknown().into());
            }
        }
        Ok(())
    }

    async fn include(&mut self, path: &Path) -> Flow {
        if self.include_depth == MAX_INCLUDE_DEPTH {
            return Err(Error::invalid("scripts include each other without end").into());
        }
        let script = Script::file(path)?;
        self.include_depth += 1;
        let outcome = Box::pin(self.run_script(&script)).await;
        self.include_depth -= 1;
        outcome
    }

    /// Runs one statement until it ends or Ctrl-C cancels it, and prints its result if `show`.
    pub(crate) async fn run_statement(&mut self, sql: &str, show: bool) -> Flow {
        let mut interrupts = self.interrupts.take().unwrap_or_else(Listener::interrupts);
        let outcome = match described(sql).filter(|_| show && self.display.is_table()) {
            Some(table) => self.describe(sql, table, &mut interrupts).await,
            None => self.execute(sql, show, &mut interrupts).await,
        };
        self.interrupts = Some(interrupts);
        outcome.map_err(|stop| stop.map_error(|error| self.advise(error)))
    }

    /// A terminal gets Fluss's types and keys. A program gets DataFusion's columns, and the rest as a note.
    async fn describe(&self, sql: &str, table: &str, interrupts: &mut Listener) -> Flow {
        let extended = format!("DESCRIBE EXTENDED {table}");
        if stdout().is_terminal() && self.session.prepare(&extended).await.is_ok() {
            return self.execute(&extended, true, interrupts).await;
        }
        self.execute(sql, true, interrupts).await?;
        if !self.display.is_quiet
            && let Ok(output) = self.session.sql(&extended).await
        {
            let table =
                pretty_format_batches(&output.collect_batches().await?).map_err(Error::from)?;
            console::note(format!(
                "With SQL's types and the keys, as DESCRIBE EXTENDED shows it:\n{table}"
            ));
        }
        Ok(())
    }

    async fn execute(&self, sql: &str, show: bool, interrupts: &mut Listener) -> Flow {
        let began = Instant::now();
        stores::register(self.session.context(), sql).map_err(Error::from)?;
        let mut output = tokio::select! {
            biased;
            () = interrupts.next() => return Err(Stop::Interrupted),
            output = self.session.sql(sql) => output?,
        };
        if !show {
            return tokio::select! {
                () = interrupts.next() => Err(Stop::Interrupted),
                count = output.row_count() => count.map(drop).map_err(Stop::from),
            };
        }
        let (summary, rest) = self.print(&mut output, sql, interrupts).await?;
        let elapsed = began.elapsed();
        self.display.page(&rest)?;
        self.display.footer(&summary, elapsed.as_secs_f64()).into_iter().for_each(console::note);
        Ok(())
    }

    /// Prints a result as it arrives, and returns a summary such as "3 rows" and the text that is left to print.
    async fn print(
        &self,
        output: &mut Output,
        sql: &str,
        interrupts: &mut Listener,
    ) -> Result<(String, Vec<u8>), Stop> {
        let writes = matches!(output.kind(), StatementKind::Write);
        let live = output.is_unbounded() && !writes;
        let max_rows = if describes(sql) { MaxRows::Unlimited } else { self.display.max_rows };
        let display = self.session.context().copied_config().options().format.clone();
        if let Some(order) =
            output.updating_order().filter(|_| self.display.is_table() && stdout().is_terminal())
        {
            let board = Board::new(&output.schema(), order, max_rows, display)?;
            self.note("The table is kept current. Ctrl-C stops the query.");
            return Ok((board.show(output, interrupts).await?, Vec::new()));
        }
        let mut printer = Printer::new(&self.display, output.schema(), live, max_rows, display);
        let watched = !self.display.is_quiet && stderr().is_terminal();
        let shares_screen = stdout().is_terminal();
        let mut progress = Progress::new(output.plan().filter(|_| watched && !live));
        if watched && live {
            console::note("Rows print as they arrive. Ctrl-C stops the query.");
        }

        let mut written = 0;
        console::print(printer.begin()?)?;
        loop {
            let next = tokio::select! {
                biased;
                () = interrupts.next() => {
                    drop(progress);
                    if writes {
                        console::note("Cancelled. Rows that were written already stay written.");
                    } else {
                        console::print(printer.cancel()?)?;
                    }
                    return Err(Stop::Interrupted);
                }
                () = progress.tick() => continue,
                next = output.next() => next,
            };
            let Some(batch) = next.transpose()? else { break };
            if writes {
                written += count(&batch);
            }
            let text = printer.push(&batch)?;
            if shares_screen && !text.is_empty() {
                progress.hide();
            }
            console::print(text)?;
        }
        drop(progress);
        let rest = printer.end()?;

        let rows = |n: u64| format!("{n} row{}", if n == 1 { "" } else { "s" });
        let summary = match (output.kind(), printer.cut_at()) {
            (StatementKind::Command, _) => "OK".to_owned(),
            (StatementKind::Write, _) => format!("{} written", rows(written)),
            (_, None) => rows(printer.rows() as u64),
            (_, Some(shown)) => {
                format!("{}, the first {shown} shown; see --maxrows", rows(printer.rows() as u64))
            }
        };
        Ok((summary, rest))
    }

    /// Suggests `fluss-sql local up` if the user named no cluster and the default does not answer.
    fn advise(&self, error: Error) -> Error {
        let servers = self.connection().options().bootstrap_servers();
        let unreachable = format!("cannot reach Fluss at {servers}");
        if self.guessed_cluster && error.to_string().contains(&unreachable) {
            let hint = "Start one with `fluss-sql local up`, or name one with --bootstrap-servers.";
            return Error::new(error.kind(), format!("{error} {hint}"));
        }
        error
    }

    /// Writes a line to stderr, unless the shell is quiet.
    pub(crate) fn note(&self, line: impl std::fmt::Display) {
        if !self.display.is_quiet {
            console::note(line);
        }
    }
}

/// Reports an error or an interruption and goes on, because only quitting ends the prompt.
fn carry_on(outcome: Flow) -> Flow {
    match outcome {
        Err(Stop::Failed(error)) => console::report(&error),
        Err(Stop::Interrupted) => console::note(""),
        other => return other,
    }
    Ok(())
}

/// Whether a statement's result is a description, which `--maxrows` leaves whole.
fn describes(sql: &str) -> bool {
    let code = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
    let keyword = code.flat_map(str::split_whitespace).next().unwrap_or_default();
    matches!(keyword.to_lowercase().as_str(), "show" | "explain" | "describe" | "desc")
}

/// The table that a statement describes, if it is `DESCRIBE` and one word.
fn described(sql: &str) -> Option<&str> {
    let [verb, table] = sql.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    ["describe", "desc"].iter().any(|it| it.eq_ignore_ascii_case(verb)).then_some(table)
}

/// The number in a write's result.
fn count(batch: &RecordBatch) -> u64 {
    let counts = batch.columns().first().and_then(|column| column.as_primitive_opt::<UInt64Type>());
    counts.map_or(0, |counts| counts.iter().flatten().sum())
}

fn register_functions(context: &SessionContext) {
    let caches = || Arc::clone(&context.runtime_env().cache_manager);
    context.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    context.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
    context.register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(caches())));
    context.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches())));
}
