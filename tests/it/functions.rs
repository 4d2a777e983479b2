//! Flink's functions, here in the Flink dialect and on Flink itself.
//!
//! Each file in tests/functions is a list of cases. Both engines evaluate each case, and the values
//! must be equal as Flink's client spells them. A line is one of these:
//!
//! | Line | Meaning |
//! |---|---|
//! | `-- …`, or none | A comment |
//! | `FROM (VALUES (1, 'a'), (2, 'b')) AS t (id, s)` | The rows for the cases below it, up to the next `FROM`. The first column is `id`, which is unique and gives their order. A line that starts with a space continues the line before |
//! | `UPPER(s)` | An expression, evaluated for each row. Above the first `FROM` there is one row |
//! | `GROUP BY g` | The cases below, up to the next `FROM`, are aggregates |
//! | `SELECT …` | A whole query, whose rows are compared in their order |
//! | `SET 'table.local-time-zone' = 'Asia/Tokyo'` | A setting, up to the end of the file |
//! | `! CAST('a' AS INT)` | An expression that fails on both |
//!
//! The expressions under one `FROM` are one statement for Flink, which takes about a second, and so
//! does each `SELECT` and `!`. Flink folds constants with other code than it runs on columns, so a
//! function needs cases of both kinds.
//!
//! `FLUSS_FUNCTIONS=text` runs only the files whose names contain `text`. Editing a list needs no build.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::SessionContext;

use crate::support::{Db, files_below};

const NULL: &str = "<NULL>";
const UTC: &str = "SET 'table.local-time-zone' = 'UTC'";

/// The functions that Flink lacks, by how their names start. Files in tests/slt test them.
const BEYOND_FLINK: [&str; 5] = ["date_diff", "arg_", "to_json", "json_get_json", "json_as_text"];

/// Rows, or the message of an error.
type Answer = Result<Vec<Vec<String>>, String>;

/// One statement for Flink.
enum Step {
    Set(String),
    Query(String),
    Failure(String),
    Expressions { key: String, list: Vec<String>, source: String },
}

impl Step {
    fn sql(&self) -> String {
        match self {
            Self::Set(sql) | Self::Query(sql) | Self::Failure(sql) => sql.clone(),
            Self::Expressions { key, list, source } => {
                format!("SELECT {key}, {} {source}", list.join(", "))
            }
        }
    }
}

fn read(file: &Path) -> Vec<Step> {
    let text = fs::read_to_string(file).unwrap().replace("\n ", " ");
    let (mut key, mut source) = ("0 AS id".to_owned(), String::new());
    let mut steps = vec![Step::Set(UTC.to_owned())];
    // Where the expressions of the present rows and settings are collected.
    let mut open = None;
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
        if line.starts_with("FROM ") {
            // Without the limit, Flink would fold each expression into each row of VALUES. It may
            // read those rows as a union, in any order, which `RAND(5)` and `LISTAGG` would show.
            source = format!("FROM (SELECT * {line} ORDER BY id LIMIT 1000) AS t");
            (key, open) = ("id".to_owned(), None);
        } else if let Some(group) = line.strip_prefix("GROUP BY ") {
            (key, source, open) = (group.to_owned(), format!("{source} {line}"), None);
        } else if line.starts_with("SET ") {
            steps.push(Step::Set(line.to_owned()));
            open = None;
        } else if line.starts_with("SELECT ") {
            steps.push(Step::Query(line.to_owned()));
        } else if let Some(expr) = line.strip_prefix("! ") {
            steps.push(Step::Failure(format!("SELECT {expr} {source}")));
        } else if let Some(Step::Expressions { list, .. }) = open.map(|at| &mut steps[at]) {
            list.push(line.to_owned());
        } else {
            open = Some(steps.len());
            let list = vec![line.to_owned()];
            steps.push(Step::Expressions { key: key.clone(), list, source: source.clone() });
        }
    }
    steps
}

/// Flink, at work on a list of statements.
struct Flink {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Flink {
    fn start(db: &Db, steps: &[&Step]) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        // With both streams in one file, each statement's rows come before the line on its outcome.
        let file = File::create(output.path()).unwrap();
        let mut child = Command::new(root().join("benches/peers/flink/run"))
            .args([&db.bootstrap(), "batch", "1"])
            .env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
            .stdin(Stdio::piped())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        let script: String = steps.iter().map(|step| step.sql() + ";\n").collect();
        child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
        Self { child, output }
    }

    fn answers(mut self, count: usize) -> Vec<Answer> {
        self.child.wait().unwrap();
        let text = String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned();
        let (mut answers, mut rows) = (Vec::new(), Vec::new());
        for line in text.split('\n').filter(|line| !line.ends_with("\tstart-up")) {
            if let Some(row) = line.strip_prefix("+I\t") {
                rows.push(row.split('\t').map(str::to_owned).collect());
            } else if line.starts_with("-- ") {
                let rows = std::mem::take(&mut rows);
                answers
                    .push(line.split_once("\tERROR ").map_or(Ok(rows), |(_, it)| Err(it.into())));
            }
        }
        assert_eq!(answers.len(), count, "{text}");
        answers
    }
}

impl Drop for Flink {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

/// A job of Flink's can fail for no fault of its statement, so one that should succeed gets a second try.
fn flinks_answers(db: &Db, steps: &[Step]) -> Vec<Answer> {
    let ask = |steps: Vec<&Step>| Flink::start(db, &steps).answers(steps.len());
    let mut answers = ask(steps.iter().collect());
    let has_failed = |at: &usize| answers[*at].is_err() && !matches!(steps[*at], Step::Failure(_));
    if (0..steps.len()).any(|at| has_failed(&at)) {
        let is_setting = |at: &usize| matches!(steps[*at], Step::Set(_));
        let again: Vec<_> =
            (0..steps.len()).filter(|at| has_failed(at) || is_setting(at)).collect();
        for (at, answer) in again.iter().zip(ask(again.iter().map(|at| &steps[*at]).collect())) {
            answers[*at] = answer;
        }
    }
    answers
}

fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
}

/// A value as Flink's client spells it, but for the digits of floats.
fn spell(array: &dyn Array, row: usize) -> String {
    // Inside a collection, NULL has no brackets.
    let inner = |array: &dyn Array, at| spell(array, at).replace(NULL, "NULL");
    let listed =
        |array: &dyn Array| (0..array.len()).map(|at| inner(array, at)).collect::<Vec<_>>();
    let stamp = match array.data_type() {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => return NULL.into(),
        DataType::List(_) => {
            return format!("[{}]", listed(&array.as_list::<i32>().value(row)).join(", "));
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry =
                |at| format!("{}={}", inner(entries.column(0), at), inner(entries.column(1), at));
            return format!("{{{}}}", (0..entries.len()).map(entry).collect::<Vec<_>>().join(", "));
        }
        DataType::Struct(_) => {
            let fields: Vec<_> =
                array.as_struct().columns().iter().map(|it| inner(it, row)).collect();
            return format!("({})", fields.join(", "));
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => "%F %T%.3f",
        DataType::Timestamp(TimeUnit::Microsecond, _) => "%F %T%.6f",
        DataType::Timestamp(TimeUnit::Nanosecond, _) => "%F %T%.9f",
        _ => "%F %T",
    };
    let options = FormatOptions::new()
        .with_timestamp_format(Some(stamp))
        .with_timestamp_tz_format(Some(stamp));
    let text = ArrayFormatter::try_new(array, &options).unwrap().value(row).to_string();
    match array.data_type() {
        DataType::Boolean => text.to_uppercase(),
        DataType::Binary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            format!("x'{text}'")
        }
        _ => text.replace('\\', "\\\\").replace('\t', "\\t").replace('\n', "\\n"),
    }
}

/// What this engine gives, and the type of each column.
async fn ours(
    db: &Db,
    sql: &str,
    plans: &mut String,
) -> Result<(Vec<Vec<String>>, Vec<DataType>), String> {
    let statement = db.session.prepare(sql).await.map_err(|error| error.to_string())?;
    plans.extend(statement.logical_plan().map(|plan| plan.display_indent().to_string()));
    let batches = async { statement.execute(Vec::new()).await?.collect_batches().await };
    let batches = crate::support::within(sql, batches).await.map_err(|error| error.to_string())?;
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| batch.columns().iter().map(|it| spell(it, row)).collect())
    });
    let types = statement.schema().fields().iter().map(|it| it.data_type().clone()).collect();
    Ok((rows.collect(), types))
}

/// Java's and the C library's functions of floats may differ in the last digits.
fn is_same(ours: &str, flinks: &str, data_type: &DataType) -> bool {
    let is_near = |(a, b): (f64, f64)| match data_type {
        DataType::Float32 => a as f32 == b as f32,
        DataType::Float64 => a == b || (a - b).abs() <= 1e-14 * a.abs().min(b.abs()),
        _ => false,
    };
    ours == flinks || ours.parse().ok().zip(flinks.parse().ok()).is_some_and(is_near)
}

/// Describes each way in which this engine's answer to `step` is not Flink's.
async fn differences(db: &Db, step: &Step, flinks: Answer, plans: &mut String) -> Vec<String> {
    let sql = step.sql();
    let (mut flinks, (mut rows, types)) = match (step, flinks, ours(db, &sql, plans).await) {
        (Step::Failure(_), Err(_), Err(_)) | (Step::Set(_), Ok(_), Ok(_)) => return Vec::new(),
        (Step::Query(_) | Step::Expressions { .. }, Ok(flinks), Ok(ours)) => (flinks, ours),
        (Step::Expressions { key, list, source }, Ok(flinks), Err(_)) if list.len() > 1 => {
            let mut all = vec![format!("{sql:.100} fails here")];
            for (at, expr) in list.iter().enumerate() {
                let (key, list, source) = (key.clone(), vec![expr.clone()], source.clone());
                let column =
                    flinks.iter().map(|row| vec![row[0].clone(), row[at + 1].clone()]).collect();
                let alone = Step::Expressions { key, list, source };
                all.extend(Box::pin(differences(db, &alone, Ok(column), plans)).await);
            }
            return all;
        }
        (_, flinks, ours) => {
            return vec![format!(
                "{sql:.200}\n   here: {:?}\n  Flink: {flinks:?}",
                ours.map(|it| it.0)
            )];
        }
    };
    if matches!(step, Step::Expressions { .. }) {
        rows.sort();
        flinks.sort();
    }
    assert!(!flinks.is_empty(), "{sql} gives no rows");
    let differing = types.iter().enumerate().filter_map(|(at, data_type)| {
        let column =
            |rows: &[Vec<String>]| rows.iter().map(|row| row[at].clone()).collect::<Vec<_>>();
        let (ours, flinks) = (column(&rows), column(&flinks));
        let are_same = ours.len() == flinks.len()
            && ours.iter().zip(&flinks).all(|(ours, flinks)| is_same(ours, flinks, data_type));
        let case = match step {
            Step::Expressions { list, .. } if at > 0 => &list[at - 1],
            _ => &sql,
        };
        (!are_same)
            .then(|| format!("{case}\n   here: {}\n  Flink: {}", ours.join("|"), flinks.join("|")))
    });
    differing.collect()
}

/// The functions that a session has beyond DataFusion's and the engine's own, and that no case calls.
fn untested(db: &Db, plans: &str) -> Vec<String> {
    let names = |context: &SessionContext| {
        let state = context.state();
        let scalars = state.scalar_functions().values().map(|it| it.name().to_owned());
        scalars
            .chain(state.aggregate_functions().values().map(|it| it.name().to_owned()))
            .collect::<BTreeSet<_>>()
    };
    let files = files_below(&root().join("tests/slt"));
    let others: String = files.iter().filter_map(|file| fs::read_to_string(file).ok()).collect();
    let is_called = |name: &str| {
        let text = if BEYOND_FLINK.iter().any(|it| name.starts_with(it)) { &others } else { plans };
        let is_start =
            |at: usize| !text[..at].ends_with(|it: char| it.is_alphanumeric() || it == '_');
        text.match_indices(&format!("{name}(")).any(|(at, _)| is_start(at))
    };
    let added = &names(db.session.context()) - &names(&SessionContext::new());
    added
        .into_iter()
        .filter(|name| !is_called(name))
        .map(|name| format!("{name} has no case"))
        .collect()
}

#[tokio::test]
async fn functions_give_the_same_values_as_on_flink() {
    let wanted = std::env::var("FLUSS_FUNCTIONS").unwrap_or_default();
    let mut files = files_below(&root().join("tests/functions"));
    files.retain(|file| file.file_name().unwrap().to_string_lossy().contains(&wanted));
    files.sort();
    assert!(!files.is_empty());
    let steps: Vec<_> = files.iter().flat_map(|file| read(file)).collect();

    let db = Db::new().await;
    db.run("SET 'table.sql-dialect' = 'flink'").await;
    let answers = flinks_answers(&db, &steps);
    let (mut found, mut plans) = (Vec::new(), String::new());
    for (step, answer) in steps.iter().zip(answers) {
        found.extend(differences(&db, step, answer, &mut plans).await);
    }
    if wanted.is_empty() {
        found.extend(untested(&db, &plans));
    }
    assert!(found.is_empty(), "{} differences:\n{}", found.len(), found.join("\n"));
}
