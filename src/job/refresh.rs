//! Keeping materialized tables current.

use std::path::Path;
use std::time::Duration;

use fluss_client::format::TableName;
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use fluss_core::types::quote_name;
use fluss_live::run::{Outcome, Store};
use fluss_sql::{FlussSession, Materialized};

use crate::script::Checked;
use crate::supervisor::Supervisor;

/// How far a table is current is stored with it at half its freshness, but within these bounds,
/// since each time is a write to the cluster's metadata.
const RECORDED_EVERY: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

/// Without a `supervisor`, the tables and their checkpoints are only checked.
pub(crate) async fn run(
    names: &[String],
    once: bool,
    session: &FlussSession,
    dir: &Path,
    supervisor: Option<&Supervisor<'_>>,
) -> Result<Outcome> {
    let (client, mut all, mut tables) = (session.connection().client(), Vec::new(), Vec::new());
    for name in names {
        let table = client.find_table(&TableName::parse(name, "fluss")?).await?;
        let name = &table.name;
        let definition = Materialized::of(&table.definition.custom_properties)
            .map_err(|e| e.context(name))?
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{name} is not a materialized table. SHOW MATERIALIZED TABLES lists those."
                ))
            })?;
        if tables.iter().any(|(known, _)| known == name) {
            continue;
        }
        // A table that is created again is another table, and starts afresh.
        let own = dir.join(format!("{name}-{}-{}", table.id, table.created));
        let store = Store::open(
            &own,
            "",
            supervisor.is_some(),
            session.connection().options().file_system(),
        )
        .await?;
        let checked = Checked::new(
            session.refresh(&table, &definition, once).await.map_err(|e| e.context(name))?,
            &store,
            0,
        )
        .await?;
        let any_row = format!(
            "SELECT * FROM {}.{} LIMIT 1",
            quote_name(&name.database),
            quote_name(&name.table)
        );
        if checked.stored.is_none() && session.sql(&any_row).await?.row_count().await? > 0 {
            return Err(Error::invalid(format!(
                "{name} has rows, and there is no checkpoint of it in {}. Give the --checkpoint-dir that it was refreshed with. \
                 If its sources still hold all their rows, you can also TRUNCATE it or create it again.",
                dir.display()
            )));
        }
        all.push(checked);
        tables.push((name.clone(), definition.freshness));
    }
    let Some(supervisor) = supervisor else { return Ok(Outcome::Stopped) };
    // A table that reads another must find that one caught up.
    let groups: Vec<Vec<_>> =
        if once { all.into_iter().map(|one| vec![one]).collect() } else { vec![all] };
    let running = async {
        for group in groups {
            let open = async {
                let mut pipelines = Vec::new();
                for checked in group {
                    pipelines.push(
                        checked
                            .open(supervisor, session.settings().checkpoint_interval, true)
                            .await?,
                    );
                }
                Ok(pipelines)
            };
            if supervisor.run(open).await? == Outcome::Stopped {
                return Ok(Outcome::Stopped);
            }
        }
        Ok(Outcome::Finished)
    };
    let record = async || {
        for ((name, _), meter) in tables.iter().zip(supervisor.meters()) {
            if let Some(time) = meter.current_at()
                && let Err(error) = Materialized::record(client, name, time).await
            {
                log::warn!("cannot store how far {name} is current: {error}");
            }
        }
    };
    let freshness = tables.iter().map(|(_, freshness)| *freshness).min().unwrap_or_default();
    let recording = async {
        runtime::sleep(RECORDED_EVERY[0] / 2).await;
        loop {
            record().await;
            runtime::sleep((freshness / 2).clamp(RECORDED_EVERY[0], RECORDED_EVERY[1])).await;
        }
    };
    let outcome = tokio::select! { outcome = running => outcome, outcome = recording => outcome };
    if outcome.is_ok() {
        record().await;
    }
    outcome
}
