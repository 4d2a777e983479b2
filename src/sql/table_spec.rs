//! A table as DDL describes it, and its conversion to and from Fluss's table definition.

use std::collections::{BTreeMap, HashSet};

use fluss_client::format::{Aggregate, Column, TableDefinition, TableName};
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::types::{quote_name, quote_text, render};
use fluss_live::tables::Declared;

use crate::properties::{ALWAYS_SHOWN, Materialized, ONLY_KEY};

const BUCKET_COUNT: &str = "bucket.num";
const BUCKET_KEY: &str = "bucket.key";
const AUTO_INCREMENT: &str = "auto-increment.fields";
const FUNCTIONS: &str = "sum product max min last_value last_value_ignore_nulls first_value \
                         first_value_ignore_nulls listagg string_agg bool_and bool_or rbm32 rbm64";

/// Prefixes of properties that a server adds to its answers, and refuses in a new table.
const SERVER_OWNED: [&str; 4] = [
    "table.datalake.paimon.",
    "table.datalake.iceberg.",
    "table.datalake.lance.",
    "table.datalake.hudi.",
];

/// What `LIKE` can leave out of its model.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Feature {
    Constraints,
    Generated,
    Options,
    Partitions,
    Watermarks,
}

#[derive(Clone, Default)]
pub(crate) struct TableSpec {
    pub(crate) columns: Vec<Column>,
    pub(crate) primary_key: Vec<String>,
    pub(crate) partition_keys: Vec<String>,
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) comment: Option<String>,
    pub(crate) declared: Declared,
    /// Whether some computed columns were declared as `METADATA`.
    pub(crate) has_metadata: bool,
}

/// The index of the column called `name`. A name in another case counts if only one column has it.
pub(crate) fn position<'a>(name: &str, columns: impl Iterator<Item = &'a String>) -> Result<usize> {
    let columns: Vec<_> = columns.map(String::as_str).collect();
    let mut alike =
        columns.iter().enumerate().filter(|(_, column)| column.eq_ignore_ascii_case(name));
    match (columns.iter().position(|column| *column == name), alike.next(), alike.next()) {
        (Some(index), ..) | (None, Some((index, _)), None) => Ok(index),
        _ => Err(Error::invalid(format!(
            "there is no column '{name}'.{}",
            did_you_mean(name, columns.iter().copied())
        ))),
    }
}

/// Refuses to alter an option that stands for part of the table's shape. The server would store
/// it as a custom property, and change nothing.
pub(crate) fn check_alterable(table: &TableName, key: &str, value: Option<&str>) -> Result<()> {
    if !key.starts_with("bucket.") && !key.starts_with("fields.") && key != AUTO_INCREMENT {
        return Ok(());
    }
    let name = |suffix| {
        format!(
            "{}.{}",
            quote_name(&table.database),
            quote_name(&format!("{}{suffix}", table.table))
        )
    };
    let (old, new) = (name(""), name("_new"));
    let create = match value {
        Some(value) => format!(
            "CREATE TABLE {new} WITH ({} = {}) LIKE {old}",
            quote_text(key),
            quote_text(value)
        ),
        None => format!("what SHOW CREATE TABLE {old} gives, for {new} and without that option"),
    };
    Err(Error::unsupported(format!(
        "'{key}' is fixed when a table is created. For a copy with the same keys, partitions and other \
         options, run: {create}; INSERT INTO {new} SELECT * FROM {old}"
    )))
}

impl TableSpec {
    pub(crate) fn of(table: &TableDefinition) -> Self {
        let mut options = table.custom_properties.clone();
        options.extend(table.properties.clone());
        let declared = Declared::of(&options);
        let own = declared.properties();
        options.retain(|key, _| !own.contains_key(key) && !key.starts_with("schema.datafusion."));
        options.retain(|key, _| {
            !key.starts_with("bucket.") && !SERVER_OWNED.iter().any(|owned| key.starts_with(owned))
        });
        options
            .extend(table.bucket_count.map(|count| (BUCKET_COUNT.to_owned(), count.to_string())));
        for (key, names) in
            [(BUCKET_KEY, &table.bucket_keys), (AUTO_INCREMENT, &table.auto_increment)]
        {
            if !names.is_empty() {
                options.insert(key.to_owned(), names.join(","));
            }
        }
        let mut columns = table.columns.clone();
        for column in &mut columns {
            if let Some(Aggregate { function, parameters }) = column.aggregate.take() {
                let (name, function) = (&column.name, function.to_lowercase());
                options.extend(
                    parameters
                        .into_iter()
                        .map(|(key, value)| (format!("fields.{name}.{function}.{key}"), value)),
                );
                options.insert(format!("fields.{name}.agg"), function);
            }
        }
        let (primary_key, partition_keys) =
            (table.primary_key.clone(), table.partition_keys.clone());
        Self {
            has_metadata: false,
            columns,
            primary_key,
            partition_keys,
            options,
            comment: table.comment.clone(),
            declared,
        }
    }

    /// Adds what `LIKE model` brings. This table's own keys and options override the model's.
    pub(crate) fn inherit(&mut self, mut model: Self, excluded: &[Feature]) {
        for feature in excluded {
            match feature {
                Feature::Constraints => model.primary_key.clear(),
                Feature::Generated => model.declared.computed.clear(),
                Feature::Options => model.options.clear(),
                Feature::Partitions => model.partition_keys.clear(),
                Feature::Watermarks => model.declared.watermark = None,
            }
        }
        self.has_metadata |= model.has_metadata && !model.declared.computed.is_empty();
        let before = model.columns.len() + model.declared.computed.len();
        let own = std::mem::replace(&mut self.declared.computed, model.declared.computed);
        self.declared
            .computed
            .extend(own.into_iter().map(|(place, computed)| (before + place, computed)));
        self.declared.watermark = self.declared.watermark.take().or(model.declared.watermark);
        model.columns.append(&mut self.columns);
        self.columns = model.columns;
        if self.primary_key.is_empty() {
            self.primary_key = model.primary_key;
        }
        if self.partition_keys.is_empty() {
            self.partition_keys = model.partition_keys;
        }
        model.options.append(&mut self.options);
        self.options = model.options;
    }

    /// Reads the options as Fluss's Flink catalog does.
    pub(crate) fn into_definition(self) -> Result<TableDefinition> {
        let Self {
            mut columns, primary_key, partition_keys, mut options, comment, declared, ..
        } = self;
        options.extend(declared.properties());
        options.extend(
            (!declared.computed.is_empty()).then(|| (ALWAYS_SHOWN.to_owned(), "true".to_owned())),
        );
        if columns.is_empty() {
            return Err(Error::invalid(
                "a table needs columns: list them, or add AS SELECT or LIKE",
            ));
        }
        let mut seen = HashSet::new();
        if let Some(twice) = columns.iter().find(|column| !seen.insert(column.name.clone())) {
            return Err(Error::invalid(format!(
                "two columns are called '{}': rename one",
                twice.name
            )));
        }
        let listed = |clause: &str, names: Option<&String>| {
            let names: Vec<_> = names
                .iter()
                .flat_map(|names| names.split(','))
                .map(|name| name.trim().to_owned())
                .collect();
            resolve(clause, &names, &columns)
        };
        let mut table = TableDefinition {
            primary_key: resolve("PRIMARY KEY", &primary_key, &columns)?,
            partition_keys: resolve("PARTITIONED BY", &partition_keys, &columns)?,
            bucket_keys: listed(BUCKET_KEY, options.remove(BUCKET_KEY).as_ref())?,
            auto_increment: listed(AUTO_INCREMENT, options.get(AUTO_INCREMENT))?,
            bucket_count: options.remove(BUCKET_COUNT).as_deref().map(bucket_count).transpose()?,
            comment,
            ..TableDefinition::default()
        };
        settle_keys(&mut table)?;
        for column in &mut columns {
            if table.primary_key.contains(&column.name) {
                column.data_type = column.data_type.as_non_nullable();
            }
            column.aggregate = take_aggregate(&column.name, &mut options)?;
        }
        for (key, value) in options {
            if key.starts_with("bucket.") {
                let hint = did_you_mean(&key, [BUCKET_COUNT, BUCKET_KEY]);
                return Err(Error::invalid(format!("unknown option '{key}'.{hint}")));
            } else if let Some(name) =
                key.strip_prefix("fields.").and_then(|key| key.strip_suffix(".agg"))
            {
                let hint = did_you_mean(name, columns.iter().map(|column| column.name.as_str()));
                return Err(Error::invalid(format!(
                    "option '{key}': there is no column '{name}'.{hint}"
                )));
            } else if key == "connector" && value != "fluss" {
                return Err(Error::unsupported(format!(
                    "the connector '{value}' is Flink's. A table here is a Fluss table; for another connector, use CREATE TEMPORARY TABLE, and to read files, CREATE EXTERNAL TABLE."
                )));
            } else if key.starts_with("table.") {
                table.properties.insert(key, value);
            } else {
                table.custom_properties.insert(key, value);
            }
        }
        if columns.iter().any(|column| column.aggregate.is_some())
            && !table.has_property("table.merge-engine", "aggregation")
        {
            return Err(Error::invalid(
                "'fields.<column>.agg' needs 'table.merge-engine' = 'aggregation'",
            ));
        }
        table.columns = columns;
        Ok(table)
    }

    /// The statement that makes this table.
    pub(crate) fn to_sql(&self, name: &TableName, materialized: Option<&Materialized>) -> String {
        let names = |names: &[String]| {
            names.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ")
        };
        let comment = |before: &str, text: &Option<String>| {
            text.as_deref()
                .map(|text| format!("{before}COMMENT {}", quote_text(text)))
                .unwrap_or_default()
        };
        let column = |c: &Column| {
            format!("{} {}{}", quote_name(&c.name), render(&c.data_type), comment(" ", &c.comment))
        };
        let mut elements: Vec<_> =
            self.columns.iter().map(column).filter(|_| materialized.is_none()).collect();
        for (place, it) in &self.declared.computed {
            let element =
                format!("{} AS {}{}", quote_name(&it.name), it.expr, comment(" ", &it.comment));
            elements.insert(elements.len().min(*place), element);
        }
        elements.extend(
            self.declared
                .watermark
                .iter()
                .map(|it| format!("WATERMARK FOR {} AS {}", quote_name(&it.column), it.expr)),
        );
        let is_derived = materialized.is_some() && self.primary_key == [ONLY_KEY];
        if !self.primary_key.is_empty() && !is_derived {
            elements.push(format!("PRIMARY KEY ({}) NOT ENFORCED", names(&self.primary_key)));
        }
        let (database, table) = (quote_name(&name.database), quote_name(&name.table));
        let mut sql = format!(
            "CREATE {}TABLE {database}.{table}{}{}",
            if materialized.is_some() { "MATERIALIZED " } else { "" },
            if elements.is_empty() {
                String::new()
            } else {
                format!(" (\n  {}\n)", elements.join(",\n  "))
            },
            comment("\n", &self.comment)
        );
        if !self.partition_keys.is_empty() {
            sql += &format!("\nPARTITIONED BY ({})", names(&self.partition_keys));
        }
        let options: Vec<_> = self
            .options
            .iter()
            .map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value)))
            .collect();
        if !options.is_empty() {
            sql += &format!("\nWITH (\n  {}\n)", options.join(",\n  "));
        }
        if let Some(Materialized { freshness, query, .. }) = materialized {
            sql += &format!(
                "\nFRESHNESS = INTERVAL '{}' SECOND\nAS {query}",
                freshness.as_secs().max(1)
            );
        }
        sql
    }
}

/// The columns that a clause names, spelled as they were declared.
fn resolve(clause: &str, names: &[String], columns: &[Column]) -> Result<Vec<String>> {
    let mut resolved = Vec::new();
    for name in names {
        let index = position(name, columns.iter().map(|column| &column.name))
            .map_err(|e| e.context(clause))?;
        let name = columns[index].name.clone();
        if resolved.contains(&name) {
            return Err(Error::invalid(format!("{clause}: column '{name}' is named twice")));
        }
        resolved.push(name);
    }
    Ok(resolved)
}

fn bucket_count(text: &str) -> Result<i32> {
    let count = text.trim().parse::<i32>().ok().filter(|count| *count > 0);
    count.ok_or_else(|| {
        Error::invalid(format!("'{BUCKET_COUNT}' must be a whole number above 0, not '{text}'"))
    })
}

/// Checks that the primary, partition and bucket keys agree, and fills in the default bucket key.
fn settle_keys(table: &mut TableDefinition) -> Result<()> {
    let TableDefinition { primary_key, partition_keys, bucket_keys, .. } = table;
    if let Some(name) = bucket_keys.iter().find(|name| partition_keys.contains(name)) {
        return Err(Error::invalid(format!(
            "'{name}' is a partition key, so it cannot be in '{BUCKET_KEY}'"
        )));
    }
    if primary_key.is_empty() {
        return Ok(());
    }
    if let Some(name) =
        partition_keys.iter().chain(bucket_keys.iter()).find(|name| !primary_key.contains(name))
    {
        return Err(Error::invalid(format!(
            "'{name}' is a partition or bucket key, so it must be in the primary key"
        )));
    }
    if bucket_keys.is_empty() {
        bucket_keys
            .extend(primary_key.iter().filter(|name| !partition_keys.contains(name)).cloned());
    }
    if bucket_keys.is_empty() {
        return Err(Error::invalid("the primary key needs a column that is not a partition key"));
    }
    Ok(())
}

fn take_aggregate(
    column: &str,
    options: &mut BTreeMap<String, String>,
) -> Result<Option<Aggregate>> {
    let Some(function) = options.remove(&format!("fields.{column}.agg")) else { return Ok(None) };
    let function = function.trim().to_lowercase().replace('-', "_");
    if !FUNCTIONS.split(' ').any(|known| known == function) {
        let hint = did_you_mean(&function, FUNCTIONS.split(' '));
        return Err(Error::invalid(format!(
            "column '{column}': unknown aggregation function '{function}'.{hint}"
        )));
    }
    let prefix = format!("fields.{column}.{function}.");
    let mut parameters = BTreeMap::new();
    options.retain(|key, value| {
        let parameter = key.strip_prefix(&prefix);
        parameters.extend(parameter.map(|name| (name.to_owned(), value.clone())));
        parameter.is_none()
    });
    Ok(Some(Aggregate { function, parameters }))
}
