//! What Tab offers: keywords, functions, databases, tables, and the columns of the tables in the entry.

use std::collections::BTreeSet;
use std::time::Duration;

use arrow::array::AsArray;
use fluss_core::runtime;
use fluss_core::types::quote_name;
use fluss_sql::FlussSession;

/// The prompt is dead while it waits, so a cluster that does not answer gives no names.
const PATIENCE: Duration = Duration::from_secs(2);

const KEYWORDS: &str = "ADD ALL ALTER ANALYZE AND ARRAY AS ASC BETWEEN BIGINT BOOLEAN BY BYTES CALL \
    CASCADE CASE CAST CATALOG CATALOGS COLUMN COMMENT CONFLICT COPY CREATE CROSS CURRENT DATABASE \
    DATABASES DATE DECIMAL DELETE DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END ENFORCED EXCEPT EXISTS \
    EXPLAIN EXTENDED EXTERNAL FALSE FILTER FLOAT FOR FROM FULL FUNCTIONS GROUP HAVING ILIKE IN INNER \
    INSERT INT INTERSECT INTERVAL INTO IS JOIN KEY LEFT LIKE LIMIT LOCATION MATCHED MATERIALIZED MERGE \
    NOT NULL OFFSET ON OPTIONS OR ORDER OUTER OVER PARTITION PARTITIONED PARTITIONS PRIMARY QUALIFY \
    RECURSIVE REPLACE RESET RIGHT SELECT SET SHOW SMALLINT STORED STRING SYSTEM_TIME TABLE TABLES THEN \
    TIME TIMESTAMP TIMESTAMP_LTZ TINYINT TO TRUE TRUNCATE UNION UNNEST UPDATE USE USING VALUES VIEW \
    VIEWS WATERMARK WHEN WHERE WINDOW WITH";

/// The words after which a table's name stands.
const BEFORE_TABLE: [&str; 11] = [
    "FROM", "JOIN", "INTO", "UPDATE", "TABLE", "USING", "DESCRIBE", "DESC", "EXTENDED", "COPY",
    r"\d",
];

const COMMANDS: [&str; 9] =
    [r"\d", r"\h", r"\i", r"\pset", r"\q", r"\quiet", r"\timing", r"\x", r"\?"];

fn is_part(c: char) -> bool {
    c.is_alphanumeric() || "_$.\\`\"".contains(c)
}

fn precedes_table(word: &str) -> bool {
    BEFORE_TABLE.iter().any(|it| it.eq_ignore_ascii_case(word))
}

/// Where the word before `cursor` starts, and the words that it can become.
pub(crate) fn complete(session: &FlussSession, entry: &str, cursor: usize) -> (usize, Vec<String>) {
    let before = entry[..cursor].trim_end_matches(is_part);
    let typed = &entry[before.len()..cursor];
    let (qualifier, word) =
        typed.rsplit_once('.').map_or((None, typed), |(it, word)| (Some(it), word));
    let previous = before.split_whitespace().next_back().unwrap_or_default();
    let names = match qualifier {
        None if word.starts_with('\\') => COMMANDS.map(str::to_owned).to_vec(),
        None if previous.eq_ignore_ascii_case("USE") => {
            listed(session, "SHOW DATABASES".to_owned())
        }
        None if precedes_table(previous) => {
            let current =
                session.context().copied_config().options().catalog.default_schema.clone();
            let databases =
                listed(session, "SHOW DATABASES".to_owned()).into_iter().map(|it| it + ".");
            let functions = ["fluss_scan"].into_iter().chain(fluss_files::FUNCTIONS);
            let functions = functions.filter(|_| !word.is_empty()).map(|it| format!("{it}("));
            tables(session, &quote_name(&current))
                .into_iter()
                .chain(databases)
                .chain(functions)
                .collect()
        }
        Some(database) if precedes_table(previous) => tables(session, database),
        Some(qualifier) => match columns(session, entry, Some(qualifier)) {
            none if none.is_empty() => tables(session, qualifier),
            columns => columns,
        },
        None if word.is_empty() => columns(session, entry, None),
        None => {
            [columns(session, entry, None), words(session, word, before.trim().is_empty())].concat()
        }
    };
    let plain = |text: &str| text.replace(['`', '"'], "").to_lowercase();
    let names: BTreeSet<_> =
        names.into_iter().filter(|name| plain(name).starts_with(&plain(word))).collect();
    (cursor - word.len(), names.into_iter().collect())
}

/// Keywords in the case of what is `typed`, and functions unless the word opens the statement.
fn words(session: &FlussSession, typed: &str, is_first: bool) -> Vec<String> {
    let cased = |word: &str| {
        if typed.contains(char::is_uppercase) { word.to_uppercase() } else { word.to_lowercase() }
    };
    let state = session.context().state();
    let functions = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
    let functions = functions.chain(state.window_functions().keys());
    // The planner's own functions are not for users.
    let functions =
        functions.filter(|it| !is_first && !it.starts_with("flink_") && !it.starts_with("fluss_"));
    KEYWORDS.split(' ').map(cased).chain(functions.map(|it| cased(it) + "(")).collect()
}

fn tables(session: &FlussSession, database: &str) -> Vec<String> {
    listed(session, format!("SHOW TABLES FROM {database}"))
}

/// The columns of the tables that `entry` names, or of the one that goes by `qualifier`.
fn columns(session: &FlussSession, entry: &str, qualifier: Option<&str>) -> Vec<String> {
    let words: Vec<_> = entry
        .split(|c| !is_part(c))
        .filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case("AS"))
        .collect();
    let is_meant = |at: &usize| {
        let names = [words[*at].rsplit('.').next(), Some(words[*at]), words.get(at + 1).copied()];
        qualifier
            .is_none_or(|it| names.into_iter().flatten().any(|name| name.eq_ignore_ascii_case(it)))
    };
    let tables = (1..words.len()).filter(|at| precedes_table(words[at - 1])).filter(is_meant);
    let queries: Vec<_> = tables.map(|at| format!("SELECT * FROM {}", words[at])).collect();
    let session = session.clone();
    wait(async move {
        let mut names = Vec::new();
        for query in queries {
            if let Ok(statement) = session.prepare(&query).await {
                names.extend(statement.schema().fields().iter().map(|field| field.name().clone()));
            }
        }
        Some(names)
    })
}

/// The first column of what a `SHOW` gives.
fn listed(session: &FlussSession, show: String) -> Vec<String> {
    let session = session.clone();
    wait(async move {
        let batches = session.sql(&show).await.ok()?.collect_batches().await.ok()?;
        let columns =
            batches.iter().filter_map(|batch| batch.columns().first()?.as_string_opt::<i32>());
        Some(columns.flatten().flatten().map(str::to_owned).collect())
    })
}

/// The names that `find` gives in time, each in quotes if it needs them.
fn wait(find: impl Future<Output = Option<Vec<String>>> + Send + 'static) -> Vec<String> {
    // The catalog blocks its thread while it lists tables, so the work cannot go to the I/O threads.
    let found = tokio::spawn(find);
    let names = runtime::block_on(async { Ok(runtime::within(PATIENCE, found).await) });
    let spelled = |name: String| {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '_')
            && !name.starts_with(|c: char| c.is_ascii_digit())
            && !["from", "order", "group", "select", "table"].contains(&name.as_str());
        if is_plain { name } else { quote_name(&name) }
    };
    names.ok().flatten().and_then(Result::ok).flatten().into_iter().flatten().map(spelled).collect()
}
