//! The transforms that pick, rename and add columns. Each function reads a plugin's options.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, lit, when};
use fluss_core::error::{Error, Result};
use fluss_core::options::parse_bool;
use fluss_core::source::RowKind;

use super::names::Renaming;
use super::transform::Transform;
use crate::fake::KINDS;
use crate::placeholders::TablePath;
use crate::plugin::Plugin;

pub(super) type Change = dyn Fn(&mut Transform) -> Result<()> + Send + Sync;

fn pairs(plugin: &Plugin, key: &str) -> Result<Vec<(String, String)>> {
    let pairs = plugin.block(&format!("{key}.")).options;
    if pairs.is_empty() {
        Err(Error::invalid(format!("option '{key}' is missing")))
    } else {
        Ok(pairs)
    }
}

fn names(plugin: &Plugin, key: &str) -> Result<Vec<String>> {
    Some(plugin.names(key))
        .filter(|names| !names.is_empty())
        .ok_or_else(|| Error::invalid(format!("option '{key}' is missing")))
}

/// An option that may be blank.
fn text(plugin: &Plugin, key: &str) -> Result<String> {
    plugin
        .text(key)
        .map(str::to_owned)
        .ok_or_else(|| Error::invalid(format!("option '{key}' is missing")))
}

/// The names in one of two options, and whether that is the second.
fn one_of(plugin: &Plugin, first: &str, second: &str) -> Result<(Vec<String>, bool)> {
    match (plugin.names(first), plugin.names(second)) {
        (names, others) if names.is_empty() == others.is_empty() => {
            Err(Error::invalid(format!("give either '{first}' or '{second}'")))
        }
        (names, others) => Ok(if others.is_empty() { (names, false) } else { (others, true) }),
    }
}

/// The column `name` as text.
pub(super) fn spelled(transform: &Transform, name: &str) -> Result<Expr> {
    match transform.column(name)? {
        (column, DataType::Utf8) => Ok(column),
        (column, _) => transform.call("cast", [column, lit(ScalarValue::Utf8(None))]),
    }
}

pub(super) fn field_mapper(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["field_mapper."]])?;
    let names = pairs(plugin, "field_mapper")?;
    Ok(Box::new(move |transform| transform.rename(names.clone())))
}

pub(super) fn field_rename(plugin: &Plugin) -> Result<Box<Change>> {
    let (renaming, mut specific) = (Renaming::new(plugin, &["specific."])?, Vec::new());
    for item in plugin.items("specific")? {
        item.allow(&[&["field_name", "target_name"]])?;
        specific.push((
            item.require("field_name")?.to_owned(),
            item.require("target_name")?.to_owned(),
        ));
    }
    Ok(Box::new(move |transform| {
        let pair = |old: String| {
            specific
                .iter()
                .find(|it| it.0 == old)
                .cloned()
                .unwrap_or_else(|| (old.clone(), renaming.apply(&old)))
        };
        transform.rename(transform.names().into_iter().map(pair).collect())
    }))
}

pub(super) fn filter(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["include_fields", "exclude_fields", "fields"]])?;
    let included = if plugin.text("fields").is_some() { "fields" } else { "include_fields" };
    let (names, excludes) = one_of(plugin, included, "exclude_fields")?;
    Ok(Box::new(move |transform| {
        names.iter().try_for_each(|name| transform.column(name).map(drop))?;
        let others: Vec<_> =
            transform.names().into_iter().filter(|name| !names.contains(name)).collect();
        transform.select(if excludes { &others } else { &names })
    }))
}

pub(super) fn copy(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["fields.", "src_field", "dest_field"]])?;
    let copies = match plugin.get("src_field")? {
        Some(source) if plugin.below("fields.").is_empty() => {
            vec![(plugin.require("dest_field")?.to_owned(), source.to_owned())]
        }
        _ => pairs(plugin, "fields")?,
    };
    Ok(Box::new(move |transform| {
        let columns = copies.iter().map(|(new, old)| Ok((new.clone(), transform.column(old)?.0)));
        transform.set(columns.collect::<Result<_>>()?)
    }))
}

pub(super) fn filter_row_kind(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["include_kinds", "exclude_kinds"]])?;
    let (names, excludes) = one_of(plugin, "include_kinds", "exclude_kinds")?;
    if let Some(name) =
        names.iter().find(|name| !KINDS.iter().any(|(known, _)| known.eq_ignore_ascii_case(name)))
    {
        return Err(Error::invalid(format!(
            "'{name}' is not INSERT, UPDATE_BEFORE, UPDATE_AFTER or DELETE"
        )));
    }
    let is_kept =
        |known: &str| names.iter().any(|name| name.eq_ignore_ascii_case(known)) != excludes;
    let kinds: Vec<RowKind> =
        KINDS.iter().filter(|(name, _)| is_kept(name)).map(|(_, kind)| *kind).collect();
    Ok(Box::new(move |transform| transform.keep_kinds(&kinds)))
}

pub(super) fn row_kind_extractor(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["custom_field_name", "transform_type"]])?;
    let name = plugin.get("custom_field_name")?.unwrap_or("row_kind").to_owned();
    let is_full =
        plugin.choice("transform_type", &[("SHORT", false), ("FULL", true)])? == Some(true);
    Ok(Box::new(move |transform| {
        if transform.column(&name).is_ok() {
            return Err(Error::invalid(format!(
                "its input has a column '{name}' already. Set 'custom_field_name'."
            )));
        }
        transform.with_kinds(|transform, kind| {
            let mut spelled = kind.clone();
            for (full, short) in KINDS.iter().filter(|_| is_full) {
                spelled =
                    when(kind.clone().eq(lit(short.as_str())), lit(*full)).otherwise(spelled)?;
            }
            transform.set(vec![(name.clone(), spelled)])
        })?;
        transform.make_inserts();
        Ok(())
    }))
}

pub(super) fn metadata(plugin: &Plugin, table: Option<&TablePath>) -> Result<Box<Change>> {
    plugin.allow(&[&["metadata_fields."]])?;
    let mut fields = Vec::new();
    for (key, name) in pairs(plugin, "metadata_fields")? {
        let value = match key.to_lowercase().as_str() {
            "database" => Some(table.and_then(|table| table.database.clone())),
            "table" => Some(table.map(|table| table.table.clone())),
            "rowkind" => None,
            _ => {
                return Err(Error::unsupported(format!(
                    "it has Database, Table and RowKind, and not '{key}'. For times and places, set the source's 'metadata'."
                )));
            }
        };
        fields.push((name, value.map(|text| lit(ScalarValue::Utf8(text)))));
    }
    Ok(Box::new(move |transform| {
        transform.with_kinds(|transform, kind| {
            transform.set(
                fields
                    .iter()
                    .map(|(name, value)| (name.clone(), value.clone().unwrap_or(kind.clone())))
                    .collect(),
            )
        })
    }))
}

pub(super) fn replace(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&[
        "replace_field",
        "replace_fields",
        "pattern",
        "replacement",
        "is_regex",
        "replace_first",
    ]])?;
    let fields = names(plugin, plugin.spelling("replace_field", "replace_fields")?)?;
    let (pattern, replacement) = (text(plugin, "pattern")?, text(plugin, "replacement")?);
    let function =
        match (plugin.parse("is_regex", parse_bool)?, plugin.parse("replace_first", parse_bool)?) {
            (Some(true), Some(true)) => "replace_first",
            (Some(true), _) => "regexp_replace",
            _ => "replace",
        };
    Ok(Box::new(move |transform| {
        let column = |name: &String| {
            Ok((
                name.clone(),
                transform.call(
                    function,
                    [spelled(transform, name)?, lit(&pattern), lit(&replacement)],
                )?,
            ))
        };
        transform.set(fields.iter().map(column).collect::<Result<_>>()?)
    }))
}

/// The last field takes the rest.
pub(super) fn split(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["separator", "split_field", "output_fields"]])?;
    let (separator, source) =
        (text(plugin, "separator")?, plugin.require("split_field")?.to_owned());
    let outputs = names(plugin, "output_fields")?;
    Ok(Box::new(move |transform| {
        let (source, cuts) = (spelled(transform, &source)?, outputs.len() as i64 - 1);
        let column = |(name, index): (&String, i64)| {
            Ok((
                name.clone(),
                transform
                    .call("split_part", [source.clone(), lit(&separator), lit(cuts), lit(index)])?,
            ))
        };
        transform.set(outputs.iter().zip(0..).map(column).collect::<Result<_>>()?)
    }))
}

pub(super) fn regex_extract(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["source_field", "regex_pattern", "output_fields", "default_values"]])?;
    let (source, pattern) =
        (plugin.require("source_field")?.to_owned(), text(plugin, "regex_pattern")?);
    let (outputs, defaults) = (names(plugin, "output_fields")?, plugin.list("default_values"));
    if !defaults.is_empty() && defaults.len() != outputs.len() {
        return Err(Error::invalid("'default_values' needs a value for each of 'output_fields'"));
    }
    Ok(Box::new(move |transform| {
        let (source, mut columns) = (spelled(transform, &source)?, Vec::new());
        for (index, name) in outputs.iter().enumerate() {
            let args = [
                source.clone(),
                lit(&pattern),
                lit(1_i64),
                lit(1_i64),
                lit(""),
                lit(index as i64 + 1),
            ];
            let found = transform.call("regexp_substr", args)?;
            columns.push((
                name.clone(),
                defaults
                    .get(index)
                    .map_or(found.clone(), |default| coalesce(vec![found, lit(default)])),
            ));
        }
        transform.set(columns)
    }))
}
