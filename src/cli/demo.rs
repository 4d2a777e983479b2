//! `fluss-sql demo`: a cluster, sample tables, a few queries and then the shell.

use std::io::{IsTerminal, stdin, stdout};
use std::time::{Duration, Instant};

use fluss_client::format::TableName;
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use fluss_sql::FlussSession;

use crate::args::Global;
use crate::console::Flow;
use crate::local::{DEFAULT_PORT, Place};
use crate::shell::Shell;
use crate::{console, shell};

const ORDER_COLUMNS: &str = "(order_id BIGINT NOT NULL, customer STRING, amount DECIMAL(10, 2), \
     status STRING, PRIMARY KEY (order_id) NOT ENFORCED)";

/// A table of `shop`, and the statements that fill it.
struct Sample {
    name: &'static str,
    columns: &'static str,
    rows: &'static [&'static str],
}

const SAMPLES: [Sample; 3] = [
    Sample {
        name: "clicks",
        columns: "(click_id BIGINT, customer STRING, page STRING, clicked_at TIMESTAMP(3))",
        rows: &["INSERT INTO shop.clicks SELECT value, \
             CASE value % 3 WHEN 0 THEN 'Ada' WHEN 1 THEN 'Grace' ELSE 'Linus' END, \
             CASE WHEN value % 10 = 0 THEN '/checkout' WHEN value % 4 = 0 THEN '/cart' \
                  WHEN value % 2 = 0 THEN '/search' ELSE '/home' END, \
             to_timestamp_millis(1767225600000 + value * 1500) \
             FROM generate_series(1, 1000)"],
    },
    Sample {
        name: "orders",
        columns: ORDER_COLUMNS,
        rows: &[
            "INSERT INTO shop.orders VALUES (1, 'Ada', 25.00, 'placed'), \
             (2, 'Grace', 120.50, 'placed'), (3, 'Linus', 9.99, 'placed'), \
             (4, 'Ada', 64.00, 'placed'), (5, 'Grace', 18.25, 'placed')",
            "UPDATE shop.orders SET status = 'shipped' WHERE order_id <= 2",
            "DELETE FROM shop.orders WHERE order_id = 3",
        ],
    },
    Sample { name: "orders_copy", columns: ORDER_COLUMNS, rows: &[] },
];

const TOUR: [(&str, &str); 3] = [
    ("A table's name means its current rows.", "SELECT * FROM shop.orders ORDER BY order_id;"),
    (
        "Its log holds every change: +I inserts, -U and +U update, -D deletes.",
        "SELECT * FROM shop.orders$log;",
    ),
    (
        "A log table only grows.",
        "SELECT page, count(*) AS clicks FROM shop.clicks GROUP BY page ORDER BY clicks DESC;",
    ),
];

/// A table that is tiered. Its older partition is then dropped from Fluss, as an expiry would do.
const SALES: [&str; 2] = [
    "CREATE TABLE shop.sales (sale_id BIGINT NOT NULL, amount DECIMAL(10, 2), year STRING NOT NULL, \
     PRIMARY KEY (sale_id, year) NOT ENFORCED) PARTITIONED BY (year) WITH ('bucket.num' = '2', \
     'table.datalake.enabled' = 'true', 'table.datalake.freshness' = '5s')",
    "INSERT INTO shop.sales SELECT value, value % 90 + 10, \
     CASE WHEN value <= 600 THEN '2025' ELSE '2026' END FROM generate_series(1, 1000)",
];
const SALES_ROWS: u64 = 1000;
const LATER_SALES: [&str; 2] = [
    "ALTER TABLE shop.sales DROP PARTITION (year = '2025')",
    "INSERT INTO shop.sales VALUES (1001, 500.00, '2026'), (1002, 250.00, '2026')",
];
const TIERING_LIMIT: Duration = Duration::from_secs(120);

const LAKE_TOUR: [(&str, &str); 3] = [
    (
        "Fluss holds only the recent partitions of shop.sales.",
        "SELECT partition FROM shop.sales$partitions;",
    ),
    (
        "Its lake has the history, up to a few seconds ago.",
        "SELECT year, count(*), sum(amount) FROM shop.sales$lake GROUP BY year ORDER BY year;",
    ),
    (
        "The table is both: the history and the last second.",
        "SELECT year, count(*), sum(amount) FROM shop.sales GROUP BY year ORDER BY year;",
    ),
];

const BASKETS: &str = "CREATE TABLE shop.baskets \
     (basket_id BIGINT, city STRING, items BIGINT, PRIMARY KEY (basket_id) NOT ENFORCED)";
const SHOPPING: &str = "INSERT INTO shop.baskets SELECT CAST(random() * 500 AS BIGINT), \
     (['Lagos', 'Lima', 'Oslo', 'Pune', 'Quito'])[1 + CAST(random() * 5 AS INT)], \
     CAST(random() * 9 AS BIGINT) FROM generate_series(1, 20)";
const DASHBOARD: &str = "SET 'execution.runtime-mode' = 'streaming';
SELECT city, count(*) AS baskets, sum(items) AS items FROM shop.baskets GROUP BY city ORDER BY items DESC;";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,

    /// In place of the tour, keep a query current on a table that is being written, until Ctrl-C
    #[arg(long)]
    dashboard: bool,
}

pub(crate) async fn run(args: &Args, shell_args: &shell::Args, global: &Global) -> Flow {
    let mut options = global.client_options()?;
    let mut farewell = None;
    if !global.names_cluster() {
        let servers = args.place.start(global.quiet())?.bootstrap_servers();
        options = options.with("bootstrap.servers", &servers)?;
        let flag = match servers.ends_with(&format!(":{DEFAULT_PORT}")) {
            true => String::new(),
            false => format!(" --bootstrap-servers {servers}"),
        };
        farewell = Some(format!(
            "Fluss keeps running at {servers}.\nQuery it with: fluss-sql{flag}\nStop it with:  {}",
            args.place.command("down")
        ));
    }

    let mut shell = Shell::new(shell_args, global, options)?;
    let outcome = match args.dashboard {
        true => dashboard(&mut shell).await,
        false => show(&mut shell, shell_args, args.place.lake.is_some()).await,
    };
    shell.connection().close().await;
    if let Some(farewell) = farewell {
        console::note(format_args!("\n{farewell}"));
    }
    outcome
}

async fn show(shell: &mut Shell, shell_args: &shell::Args, has_lake: bool) -> Flow {
    load(shell).await?;
    if has_lake {
        load_sales(shell).await?;
    }
    for (lesson, sql) in TOUR.into_iter().chain(LAKE_TOUR.into_iter().filter(|_| has_lake)) {
        shell.note(format!("\n-- {lesson}\n{sql}"));
        shell.run_text(sql).await?;
    }
    if stdin().is_terminal() && stdout().is_terminal() {
        shell.note("\n-- Try: SELECT * FROM fluss_scan('shop.orders', stop => 'never');");
        shell.note("-- For a query that stays current, run the demo with --dashboard.\n");
        shell.interact(shell_args).await?;
    }
    Ok(())
}

/// It writes to a table of its own, which it drops at the end.
async fn dashboard(shell: &mut Shell) -> Flow {
    let own =
        |sql: &str| sql.replace("shop.baskets", &format!("shop.baskets_{}", std::process::id()));
    let (shoppers, query) =
        (FlussSession::builder(shell.connection().clone()).build()?, own(DASHBOARD));
    let run = async |sql: &str| shoppers.sql(&own(sql)).await?.row_count().await;
    run("CREATE DATABASE IF NOT EXISTS shop").await?;
    run(BASKETS).await?;
    let shop = async {
        loop {
            run(SHOPPING).await?;
            runtime::sleep(Duration::from_millis(100)).await;
        }
    };
    shell.note(format!("\n-- Baskets change ten times a second, and the answer follows.\n{query}"));
    let outcome = tokio::select! {
        outcome = shell.run_text(&query) => outcome,
        failure = shop => failure,
    };
    let dropped = run("DROP TABLE shop.baskets").await;
    outcome.and(dropped.map(drop).map_err(Into::into))
}

/// Creates and fills the sample tables that are missing. An existing table is left alone, because
/// the user may have changed it.
async fn load(shell: &mut Shell) -> Flow {
    shell.run_statement("CREATE DATABASE IF NOT EXISTS shop", false).await?;
    let existing = shell.connection().client().tables("shop").await?;
    for Sample { name, columns, rows } in SAMPLES {
        if existing.iter().any(|table| table == name) {
            continue;
        }
        shell.note(format!("Creating shop.{name}"));
        let create = format!("CREATE TABLE shop.{name} {columns} WITH ('bucket.num' = '2')");
        shell.run_statement(&create, false).await?;
        for sql in rows {
            shell.run_statement(sql, false).await?;
        }
    }
    Ok(())
}

async fn load_sales(shell: &mut Shell) -> Flow {
    if shell.connection().client().tables("shop").await?.iter().any(|table| table == "sales") {
        return Ok(());
    }
    shell.note("Creating shop.sales, and waiting for the tiering job to copy it into the lake");
    for sql in SALES {
        shell.run_statement(sql, false).await?;
    }
    await_tiering(shell).await?;
    for sql in LATER_SALES {
        shell.run_statement(sql, false).await?;
    }
    Ok(())
}

async fn await_tiering(shell: &Shell) -> Result<()> {
    let (client, began) = (shell.connection().client(), Instant::now());
    let table = client.table(&TableName::new("shop", "sales")).await?;
    while client.tiered(&table).await?.map_or(0, |tiered| tiered.offsets()) < SALES_ROWS {
        if began.elapsed() > TIERING_LIMIT {
            return Err(Error::unavailable(format!(
                "shop.sales was not tiered within {TIERING_LIMIT:?}. See the tiering job's log."
            )));
        }
        runtime::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
