//! The sink `Assert`, which fails a job whose rows break its rules.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, is_not_null};
use arrow::datatypes::{DataType, Float64Type, Schema};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_functions::seatunnel::java_texts;
use fluss_live::Changes;
use fluss_live::sink::{Sink, SinkContext, Staged, foreign_state};
use futures::future::{BoxFuture, FutureExt};
use serde_json::Value;

use crate::placeholders::TablePath;
use crate::plugin::{INPUT, Plugin};
use crate::values;

const RULES: &[&str] = &["row_rules.", "field_rules.", "catalog_table_rule.column_rule."];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    NotNull,
    Null,
    Min,
    Max,
    MinLength,
    MaxLength,
    MinRow,
    MaxRow,
}

const KINDS: [(&str, Kind); 8] = [
    ("NOT_NULL", Kind::NotNull),
    ("NULL", Kind::Null),
    ("MIN", Kind::Min),
    ("MAX", Kind::Max),
    ("MIN_LENGTH", Kind::MinLength),
    ("MAX_LENGTH", Kind::MaxLength),
    ("MIN_ROW", Kind::MinRow),
    ("MAX_ROW", Kind::MaxRow),
];

#[derive(Clone, Copy)]
struct Rule(Kind, f64);

#[derive(Clone)]
struct FieldRules {
    name: String,
    data_type: Option<DataType>,
    rules: Vec<Rule>,
    equals: Vec<Value>,
}

/// The rules for one table.
#[derive(Clone, Default)]
pub(super) struct Rules {
    rows: Vec<Rule>,
    fields: Vec<FieldRules>,
}

impl Rule {
    fn new(block: &Plugin, kinds: &[(&str, Kind)]) -> Result<Option<Self>> {
        let number = |text: &str| {
            text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a number")))
        };
        Ok(match block.choice("rule_type", kinds)? {
            Some(kind @ (Kind::NotNull | Kind::Null)) => Some(Self(kind, 0.0)),
            Some(kind) => Some(Self(kind, number(block.require("rule_value")?)?)),
            None => None,
        })
    }

    fn admits(self, measure: Option<f64>) -> bool {
        match self.0 {
            Kind::NotNull => measure.is_some(),
            Kind::Null => measure.is_none(),
            Kind::Min | Kind::MinLength | Kind::MinRow => measure.is_some_and(|it| it >= self.1),
            Kind::Max | Kind::MaxLength | Kind::MaxRow => measure.is_some_and(|it| it <= self.1),
        }
    }

    fn broken(self, by: &str) -> String {
        let name = KINDS.iter().find(|(_, kind)| *kind == self.0).map_or("", |(name, _)| name);
        match self.0 {
            Kind::NotNull | Kind::Null => format!("{by} breaks the rule {name}"),
            _ => format!("{by} breaks the rule {name} {}", self.1),
        }
    }

    /// What the rule looks at in each of `values`.
    fn measures(self, values: &ArrayRef) -> Result<Vec<Option<f64>>> {
        Ok(match self.0 {
            Kind::Min | Kind::Max => {
                cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().iter().collect()
            }
            Kind::MinLength | Kind::MaxLength => java_texts(values)?
                .iter()
                .map(|text| Some(text.map_or(0, |text| text.chars().count()) as f64))
                .collect(),
            _ => is_not_null(values)?.values().iter().map(|it| it.then_some(0.0)).collect(),
        })
    }
}

/// Checks that the tables which the rules name are among `tables`.
pub(super) fn check_tables(plugin: &Plugin, tables: &[String]) -> Result<()> {
    let mut named = plugin.names("rules.table-names");
    for table in plugin.items("rules.tables_configs")? {
        named.push(table.require("table_path")?.to_owned());
    }
    match named.iter().find(|name| !tables.contains(name)) {
        Some(name) => Err(Error::invalid(format!(
            "its rules name the table '{name}', and it is fed by: {}",
            tables.join(", ")
        ))),
        None => Ok(()),
    }
}

impl Rules {
    pub(super) fn new(plugin: &Plugin, table: Option<&TablePath>) -> Result<Self> {
        plugin.allow(&[INPUT, &["rules.", "multi_table_sink_replica"]])?;
        let (block, mut rules) = (plugin.block("rules."), Self::default());
        if block.options.is_empty() {
            return Err(Error::invalid("option 'rules' is missing"));
        }
        block.allow(&[RULES, &["table-names", "tables_configs."]])?;
        rules.add(&block)?;
        for own in block.items("tables_configs")? {
            own.allow(&[RULES, &["table_path"]])?;
            if table.is_some_and(|table| Some(table.to_string().as_str()) == own.text("table_path"))
            {
                rules.add(&own)?;
            }
        }
        Ok(rules)
    }

    fn add(&mut self, block: &Plugin) -> Result<()> {
        for rule in block.items("row_rules")? {
            rule.allow(&[&["rule_type", "rule_value"]])?;
            self.rows.extend(Rule::new(&rule, &KINDS[6..])?);
        }
        for column in block.items("catalog_table_rule.column_rule")? {
            column.allow(&[&["name", "type", "type."]])?;
            let (name, data_type) =
                (column.require("name")?.to_owned(), values::type_in(&column, "type")?);
            self.fields.push(FieldRules { name, data_type, rules: Vec::new(), equals: Vec::new() });
        }
        for field in block.items("field_rules")? {
            field.allow(&[&["field_name", "field_type", "field_type.", "field_value."]])?;
            let (mut rules, mut equals) = (Vec::new(), Vec::new());
            for rule in field.items("field_value")? {
                rule.allow(&[&["rule_type", "rule_value", "equals_to", "equals_to."]])?;
                rules.extend(Rule::new(&rule, &KINDS[..6])?);
                equals.extend(rule.value("equals_to"));
            }
            let (name, data_type) =
                (field.require("field_name")?.to_owned(), values::type_in(&field, "field_type")?);
            self.fields.push(FieldRules { name, data_type, rules, equals });
        }
        Ok(())
    }

    pub(super) fn open(&self, context: SinkContext<'_>) -> Result<Assert> {
        let rows = match context.stored {
            None => 0,
            Some(Staged::Count(rows)) => *rows,
            Some(_) => return Err(foreign_state()),
        };
        let checks = self.fields.iter().map(|field| {
            Check::new(field, &context.schema)
                .map_err(|e| e.context(format_args!("column '{}'", field.name)))
        });
        Ok(Assert { checks: checks.collect::<Result<_>>()?, row_rules: self.rows.clone(), rows })
    }
}

/// Whether SeaTunnel has one name for both types.
fn is_alike(one: &DataType, other: &DataType) -> bool {
    use DataType::*;
    match (one, other) {
        (Timestamp(_, one), Timestamp(_, other)) => one.is_some() == other.is_some(),
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) | (_, Null) => true,
        (List(one), List(other)) | (Map(one, _), Map(other, _)) => {
            is_alike(one.data_type(), other.data_type())
        }
        (Struct(one), Struct(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .zip(other)
                    .all(|(one, other)| is_alike(one.data_type(), other.data_type()))
        }
        _ => one == other || (one.is_binary() && other.is_binary()),
    }
}

/// A value as text, in which a map's entries are sorted.
fn spelled(values: &dyn Array, row: usize) -> Result<String> {
    let all = |values: &dyn Array| {
        (0..values.len()).map(|at| spelled(values, at)).collect::<Result<Vec<_>>>()
    };
    Ok(match values.data_type() {
        _ if values.is_null(row) => "NULL".to_owned(),
        DataType::List(_) => format!("[{}]", all(&values.as_list::<i32>().value(row))?.join(", ")),
        DataType::Map(..) => {
            let mut entries = all(&values.as_map().value(row))?;
            entries.sort();
            format!("{{{}}}", entries.join(", "))
        }
        DataType::Struct(_) => {
            let fields = values.as_struct().columns().iter().map(|field| spelled(field, row));
            format!("({})", fields.collect::<Result<Vec<_>>>()?.join(", "))
        }
        DataType::Utf8 => Value::from(values.as_string::<i32>().value(row)).to_string(),
        _ => array_value_to_string(values, row)?,
    })
}

struct Check {
    name: String,
    column: usize,
    rules: Vec<Rule>,
    equals: Vec<String>,
}

impl Check {
    fn new(field: &FieldRules, input: &Schema) -> Result<Self> {
        let (column, own) = input.column_with_name(&field.name).ok_or_else(|| {
            let hint =
                did_you_mean(&field.name, input.fields().iter().map(|field| field.name().as_str()));
            Error::invalid(format!("its input has none of that name.{hint}"))
        })?;
        let own = own.data_type();
        if let Some(wanted) = field.data_type.as_ref().filter(|wanted| !is_alike(wanted, own)) {
            let [own, wanted] = [own, wanted].map(values::type_name);
            return Err(Error::invalid(format!("it is of type {own}, and the rules say {wanted}")));
        }
        let equals = field.equals.iter().map(|value| spelled(&values::array(&[value], own)?, 0));
        Ok(Self {
            name: field.name.clone(),
            column,
            rules: field.rules.clone(),
            equals: equals.collect::<Result<_>>()?,
        })
    }

    fn run(&self, values: &ArrayRef) -> Result<()> {
        for rule in &self.rules {
            if let Some(row) =
                rule.measures(values)?.into_iter().position(|measure| !rule.admits(measure))
            {
                return Err(Error::invalid(
                    rule.broken(&format!("{:.200}", spelled(values, row)?)),
                ));
            }
        }
        for (wanted, row) in
            self.equals.iter().flat_map(|wanted| (0..values.len()).map(move |row| (wanted, row)))
        {
            let value = spelled(values, row)?;
            if value != *wanted {
                return Err(Error::invalid(format!(
                    "{value:.200} breaks the rule equals_to {wanted:.200}"
                )));
            }
        }
        Ok(())
    }
}

pub(super) struct Assert {
    checks: Vec<Check>,
    row_rules: Vec<Rule>,
    rows: u64,
}

impl Assert {
    fn check_count(&self, is_final: bool) -> Result<()> {
        let mut due = self.row_rules.iter().filter(|rule| is_final || rule.0 == Kind::MaxRow);
        let broken = due.find(|rule| !rule.admits(Some(self.rows as f64)));
        broken.map_or(Ok(()), |rule| {
            Err(Error::other(rule.broken(&format!("a count of {} rows", self.rows))))
        })
    }
}

#[async_trait]
impl Sink for Assert {
    async fn write(&mut self, Changes { rows, .. }: Changes) -> Result<()> {
        for check in &self.checks {
            check
                .run(rows.column(check.column))
                .map_err(|e| e.context(format_args!("column '{}'", check.name)))?;
        }
        self.rows += rows.num_rows() as u64;
        self.check_count(false)
    }

    fn finish(&self) -> Result<()> {
        self.check_count(true)
    }

    async fn stage(&mut self) -> Result<Staged> {
        Ok(Staged::Count(self.rows))
    }

    fn publish(&self, _: Staged) -> BoxFuture<'static, Result<()>> {
        futures::future::ok(()).boxed()
    }
}
