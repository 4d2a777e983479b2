//! The transform plugins. Each changes the columns of a table's rows, or which table those belong to.

mod columns;
mod json_path;
mod names;
mod sql;
mod transform;

use std::sync::Arc;

use fluss_core::error::{Error, Result};
use regex::Regex;

use self::columns::Change;
use self::names::{Renaming, whole};
pub(crate) use self::transform::Transform;
use crate::placeholders::TablePath;
use crate::plugin::{INPUT, OUTPUT, Plugin, unknown_plugin};

const NAMES: [&str; 15] = [
    "Sql",
    "Copy",
    "FieldMapper",
    "FieldRename",
    "Filter",
    "FilterRowKind",
    "JsonPath",
    "Metadata",
    "RegexExtract",
    "Replace",
    "RowKindExtractor",
    "Split",
    "TableFilter",
    "TableMerge",
    "TableRename",
];
const PER_TABLE: &str = "table_transform";
const MATCHING: &str = "table_match_regex";

/// A transform's plugin.
pub(crate) struct Step {
    /// What it does to the tables with these names.
    named: Vec<(String, Action)>,
    /// What it does to the others, or to those that match.
    general: Option<Action>,
    matching: Option<Regex>,
}

enum Action {
    Edit(Edit),
    /// It needs the table's name.
    Metadata(Plugin),
    Rename(Renaming),
    Merge(TablePath),
    Filter {
        patterns: [Option<Regex>; 3],
        excludes: bool,
    },
}

/// A change to the rows of one table.
#[derive(Clone)]
pub(crate) struct Edit {
    name: String,
    pub(crate) identity: String,
    kind: EditKind,
}

#[derive(Clone)]
enum EditKind {
    Sql(String),
    Columns(Arc<Change>),
}

impl Edit {
    fn of_columns(plugin: &Plugin, change: Box<Change>) -> Self {
        Self {
            name: plugin.name.clone(),
            identity: plugin.describe_all(),
            kind: EditKind::Columns(change.into()),
        }
    }

    pub(crate) async fn apply(&self, transform: &mut Transform) -> Result<()> {
        let outcome = match &self.kind {
            EditKind::Sql(query) => sql::apply(transform, query).await,
            EditKind::Columns(change) => change(transform),
        };
        outcome.map_err(|e| e.context(format_args!("transform {}", self.name)))
    }
}

impl Action {
    fn new(plugin: &Plugin) -> Result<Self> {
        let change = match plugin.name.to_lowercase().as_str() {
            "sql" => {
                plugin.allow(&[&["query", "engine"]])?;
                plugin.ignore(&["engine"]);
                let query = plugin.require("query")?;
                let identity =
                    query.lines().map(str::trim).collect::<Vec<_>>().join(" ").trim().to_owned();
                return Ok(Self::Edit(Edit {
                    name: "Sql".to_owned(),
                    identity,
                    kind: EditKind::Sql(query.to_owned()),
                }));
            }
            "metadata" => {
                return columns::metadata(plugin, None).map(|_| Self::Metadata(plugin.clone()));
            }
            "tablerename" => return Renaming::new(plugin, &[]).map(Self::Rename),
            "tablemerge" => {
                plugin.allow(&[&["database", "schema", "table"]])?;
                let [database, schema] = [plugin.get("database")?, plugin.get("schema")?]
                    .map(|it| it.map(str::to_owned));
                return Ok(Self::Merge(TablePath {
                    database,
                    schema,
                    table: plugin.require("table")?.to_owned(),
                }));
            }
            "tablefilter" => {
                let keys = ["database_pattern", "schema_pattern", "table_pattern"];
                plugin.allow(&[&keys, &["pattern_mode"]])?;
                let [database, schema, table] = keys.map(|key| plugin.parse(key, whole));
                let excludes = plugin
                    .choice("pattern_mode", &[("INCLUDE", false), ("EXCLUDE", true)])?
                    == Some(true);
                return Ok(Self::Filter { patterns: [database?, schema?, table?], excludes });
            }
            "copy" => columns::copy(plugin),
            "fieldmapper" => columns::field_mapper(plugin),
            "fieldrename" => columns::field_rename(plugin),
            "filter" => columns::filter(plugin),
            "filterrowkind" => columns::filter_row_kind(plugin),
            "jsonpath" => json_path::json_path(plugin),
            "regexextract" => columns::regex_extract(plugin),
            "replace" => columns::replace(plugin),
            "rowkindextractor" => columns::row_kind_extractor(plugin),
            "split" => columns::split(plugin),
            _ => Err(unknown_plugin(plugin, &NAMES)),
        };
        Ok(Self::Edit(Edit::of_columns(plugin, change?)))
    }
}

impl Step {
    pub(crate) fn new(plugin: &Plugin) -> Result<Self> {
        plugin.ignore(&["parallelism"]);
        let own = [INPUT, OUTPUT, &[PER_TABLE, MATCHING]]
            .concat()
            .iter()
            .fold(plugin.clone(), |own, key| own.without(key));
        let mut named = Vec::new();
        for table in plugin.items(PER_TABLE)? {
            let path = table.require("table_path")?.trim().to_owned();
            let action =
                Action::new(&Plugin { name: plugin.name.clone(), ..table.without("table_path") });
            named
                .push((path.clone(), action.map_err(|e| e.context(format_args!("table {path}")))?));
        }
        let general =
            (named.is_empty() || !own.options.is_empty()).then(|| Action::new(&own)).transpose()?;
        Ok(Self { named, general, matching: plugin.parse(MATCHING, whole)? })
    }

    /// Whether what it does depends on a table's name.
    pub(crate) fn tells_tables(&self) -> bool {
        !self.named.is_empty()
            || self.matching.is_some()
            || !matches!(self.general, Some(Action::Edit(_)))
    }

    /// Adds what it does to the rows of `table`, and gives that its new name. Returns whether the table stays.
    pub(crate) fn bind(
        &self,
        table: &mut Option<TablePath>,
        edits: &mut Vec<Edit>,
    ) -> Result<bool> {
        let name = table.as_ref().map(ToString::to_string).unwrap_or_default();
        let general = self
            .general
            .as_ref()
            .filter(|_| self.matching.as_ref().is_none_or(|it| it.is_match(&name)));
        let own = self.named.iter().find(|(path, _)| *path == name).map(|(_, action)| action);
        match (own.or(general), table) {
            (None, _) => {}
            (Some(Action::Edit(edit)), _) => edits.push(edit.clone()),
            (Some(Action::Metadata(plugin)), table) => {
                edits.push(Edit::of_columns(plugin, columns::metadata(plugin, table.as_ref())?))
            }
            (Some(Action::Merge(target)), table) => *table = Some(target.clone()),
            (Some(Action::Rename(renaming)), Some(table)) => {
                table
                    .database
                    .iter_mut()
                    .chain(&mut table.schema)
                    .for_each(|name| *name = renaming.cased(name));
                table.table = renaming.apply(&table.table);
            }
            (Some(Action::Filter { patterns, excludes }), Some(table)) => {
                let parts =
                    [table.database.as_deref(), table.schema.as_deref(), Some(&table.table)];
                let fits = |(pattern, part): (&Option<Regex>, Option<&str>)| {
                    pattern.as_ref().is_none_or(|it| it.is_match(part.unwrap_or_default()))
                };
                return Ok(patterns.iter().zip(parts).all(fits) != *excludes);
            }
            (Some(_), None) => {
                return Err(Error::invalid(
                    "a transform needs the table's name: give the source a 'table_path'",
                ));
            }
        }
        Ok(true)
    }
}
