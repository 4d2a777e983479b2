//! The 22 TPC-H queries on live tables, beside Parquet files.

use std::fmt::Write;

use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_fluss::FlussSession;

use crate::data::{Cluster, LINEITEM, LOG, PK, TPCH};
use crate::measure::{Cost, LARGE_CACHE, NO_CACHE, SMALL_CACHE, cells, count, fetched, session};
use crate::report::{costs, sizes};
use crate::{Bench, Result, queries};

/// Each variant's name, database and cache size.
const VARIANTS: [(&str, &str, &str); 3] =
    [("log", LOG, NO_CACHE), ("pk", PK, NO_CACHE), ("cached", LOG, LARGE_CACHE)];

pub enum Engine {
    Fluss(FlussSession),
    Parquet(SessionContext),
}

impl Engine {
    /// The cost of a query, planning included. Each run's answer is checked.
    pub async fn cost(&self, bench: &Bench, servers: &[u32], query: i32) -> Result<Cost> {
        let sql = queries::text(query)?;
        let run = async |()| {
            let batches = match self {
                Self::Fluss(session) => session.sql(&sql).await?.collect_batches().await?,
                Self::Parquet(context) => context.sql(&sql).await?.collect().await?,
            };
            queries::check(query, &cells(&batches)?)
        };
        bench.cost((None, servers), 1, async || Ok(()), run).await
    }

    /// The median seconds of a query.
    pub async fn time(&self, bench: &Bench, query: i32) -> Result<f64> {
        Ok(self.cost(bench, &[], query).await?.seconds)
    }
}

/// The costs of one variant, by query.
pub struct Series {
    name: String,
    engine: Engine,
    costs: Vec<Option<Cost>>,
}

impl Series {
    pub fn new(name: &str, session: FlussSession) -> Self {
        Self { name: name.to_owned(), engine: Engine::Fluss(session), costs: Vec::new() }
    }
}

pub async fn run(bench: &Bench) -> Result {
    let cluster = Cluster::main()?;
    let mut series = Vec::new();
    for (name, database, cache) in VARIANTS {
        if bench.wants(name) {
            cluster.load_tpch(database, &TPCH).await?;
            series.push(Series::new(name, session(&cluster.servers, cache, database)?));
        }
    }
    if !series.is_empty() {
        let baseline = compare(bench, &cluster, &mut series).await?;
        if let Some(path) = &bench.plot {
            std::fs::write(path, plot(&bench.queries(), &series, &baseline)?)?;
        }
    }
    if bench.wants("range") {
        cluster.load_tpch(LOG, &[LINEITEM]).await?;
        let range = "WHERE l_orderkey BETWEEN 2000001 AND 2060000";
        let rows =
            count(&cluster.session, &format!("SELECT * FROM {} {range}", LINEITEM.file().await?))
                .await?;
        // This cache cannot hold the table, so the saving comes from skipping ranges.
        let reader = session(&cluster.servers, SMALL_CACHE, LOG)?;
        let sql = format!("SELECT * FROM lineitem {range}");
        let first = fetched(&reader, &sql, rows).await;
        let again = fetched(&reader, &sql, rows).await;
        sizes("Bytes fetched for a 1% range, repeated", &again, "the first time", &first);
    }
    Ok(())
}

/// Times each of `series` beside Parquet, and gives Parquet's costs.
pub async fn compare(
    bench: &Bench,
    cluster: &Cluster,
    series: &mut [Series],
) -> Result<Vec<Option<Cost>>> {
    let context = SessionContext::new();
    for table in TPCH {
        context
            .register_parquet(table.name, table.parquet().await?, ParquetReadOptions::default())
            .await?;
    }
    let (parquet, mut baseline) = (Engine::Parquet(context), Vec::new());
    let servers = cluster.pids();
    for query in bench.queries() {
        let peer = parquet.cost(bench, &servers, query).await;
        for one in series.iter_mut() {
            let ours = one.engine.cost(bench, &servers, query).await;
            costs(&format!("Q{query}, {}", one.name), &ours, "Parquet", &peer);
            one.costs.push(ours.ok());
        }
        baseline.push(peer.ok());
    }
    for one in series.iter() {
        costs(&format!("All, {}", one.name), &summary(&one.costs), "Parquet", &summary(&baseline));
    }
    Ok(baseline)
}

/// The geometric mean of the times, and the mean of the CPU times.
pub fn summary(costs: &[Option<Cost>]) -> Result<Cost> {
    let costs: Vec<_> = costs.iter().copied().collect::<Option<_>>().ok_or("a query failed")?;
    let mean = |of: fn(&Cost) -> f64| costs.iter().map(of).sum::<f64>() / costs.len() as f64;
    let seconds = mean(|cost| cost.seconds.ln()).exp();
    Ok(Cost { seconds, own_cpu: mean(|c| c.own_cpu), server_cpu: mean(|c| c.server_cpu) })
}

pub fn geometric_mean(seconds: &[f64]) -> Result<f64> {
    let mean = (seconds.iter().map(|time| time.ln()).sum::<f64>() / seconds.len() as f64).exp();
    if mean.is_nan() { Err("a query failed".into()) } else { Ok(mean) }
}

/// A bar for each query and variant: its time as a multiple of Parquet's.
fn plot(queries: &[i32], series: &[Series], baseline: &[Option<Cost>]) -> Result<String> {
    const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#009e73"];
    const FLOOR: f64 = 250.0;
    let ratios = |one: &Series| -> Vec<f64> {
        let seconds = |cost: &Option<Cost>| cost.map_or(f64::NAN, |cost| cost.seconds);
        one.costs.iter().zip(baseline).map(|(ours, peer)| seconds(ours) / seconds(peer)).collect()
    };
    let top = series.iter().flat_map(ratios).fold(1.0, f64::max).ceil();
    let (unit, width) = (210.0 / top, (50 + 36 * queries.len()).max(480));
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="275" font-family="sans-serif" font-size="11">"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    writeln!(svg, r#"<text x="40" y="20">TPC-H SF1: time ÷ Parquet's (lower is better)</text>"#)?;
    for line in (0..=top as usize).step_by((top as usize).div_ceil(8)) {
        let (y, colour) =
            (FLOOR - unit * line as f64, if line == 1 { "black" } else { "lightgray" });
        writeln!(
            svg,
            r#"<path d="M36 {y:.1}H{width}" stroke="{colour}"/><text x="10" y="{y:.1}">{line}×</text>"#
        )?;
    }
    for (place, query) in queries.iter().enumerate() {
        writeln!(svg, r#"<text x="{}" y="266">Q{query}</text>"#, 44 + 36 * place)?;
    }
    for (index, (one, colour)) in series.iter().zip(COLOURS).enumerate() {
        writeln!(
            svg,
            r#"<text x="{}" y="20" fill="{colour}">■ {}</text>"#,
            310 + 50 * index,
            one.name
        )?;
        for (place, ratio) in ratios(one).into_iter().enumerate().filter(|bar| bar.1.is_finite()) {
            let (x, height) = (42 + 36 * place + 9 * index, unit * ratio);
            writeln!(svg, r#"<path d="M{x} {FLOOR}v-{height:.1}h8V{FLOOR}z" fill="{colour}"/>"#)?;
        }
    }
    Ok(svg + "</svg>\n")
}
