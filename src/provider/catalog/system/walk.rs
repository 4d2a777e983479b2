//! Surveying the tables that a query can match, for the facts that its columns need.

use fluss_client::format::TableName;
use fluss_client::meta::Client;
use fluss_client::survey::{Survey, Wants};
use fluss_core::error::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::columns::Column;
use super::names::NameFilter;
use super::surveyed::{Grain, Row};

/// How many tables are looked at together. The survey limits their requests.
const TABLES_AT_ONCE: usize = 8;

pub(super) async fn rows(
    client: &Client,
    grain: Grain,
    columns: &[&Column<Row>],
    filter: &NameFilter,
    limit: Option<usize>,
) -> Result<Vec<Row>> {
    let wants = columns.iter().fold(grain.wants(), |wants, column| wants.and(column.1));
    let survey = Survey::new(client, wants);
    let mut databases = survey.databases().await?;
    filter.retain(&mut databases, |name| [Some(name.clone())]);
    let mut names = survey.tables(&databases).await?;
    filter.retain(&mut names, |name| [Some(name.database.clone()), Some(name.table.clone())]);

    let of_table = |name: TableName| of_table(&survey, grain, wants, filter, name).boxed();
    let mut tables = stream::iter(names).map(of_table).buffered(TABLES_AT_ONCE).boxed();
    let mut rows = Vec::new();
    while limit.is_none_or(|limit| rows.len() < limit)
        && let Some(more) = tables.try_next().await?
    {
        rows.extend(more);
    }
    Ok(rows)
}

async fn of_table(
    survey: &Survey<'_>,
    grain: Grain,
    wants: Wants,
    filter: &NameFilter,
    name: TableName,
) -> Result<Vec<Row>> {
    let Some(table) = survey.table(&name).await?.filter(|table| grain.covers(table)) else {
        return Ok(Vec::new());
    };
    if !wants.has(Wants::PARTS) {
        return Ok(grain.rows(&table, Vec::new()));
    }
    let Some(mut parts) = survey.parts(&table).await? else { return Ok(Vec::new()) };
    filter.retain(&mut parts, |part| {
        let partition = part.partition.as_ref().map(|partition| partition.name.clone());
        [Some(name.database.clone()), Some(name.table.clone()), partition]
    });
    let parts = survey.fill(&table, parts).await?;
    Ok(parts.map(|parts| grain.rows(&table, parts)).unwrap_or_default())
}
