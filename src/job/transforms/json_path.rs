//! The `JsonPath` transform: columns from the values at paths in JSON.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::execution::FunctionRegistry;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf, lit, when};
use fluss_core::error::{Error, Result};
use serde_json::Value;

use super::columns::{Change, spelled};
use super::transform::Transform;
use crate::plugin::Plugin;
use crate::values;

/// What becomes of a row without a value at the path.
#[derive(Clone, Copy, PartialEq)]
enum Miss {
    Fail,
    Null,
    SkipRow,
}

struct Extraction {
    source: String,
    path: String,
    name: String,
    data_type: DataType,
    miss: Miss,
}

pub(super) fn json_path(plugin: &Plugin) -> Result<Box<Change>> {
    plugin.allow(&[&["columns.", "row_error_handle_way"]])?;
    let of_rows =
        plugin.choice("row_error_handle_way", &[("FAIL", Miss::Fail), ("SKIP", Miss::SkipRow)])?;
    let mut all = Vec::new();
    for column in plugin.items("columns")? {
        column.allow(&[&[
            "src_field",
            "path",
            "dest_field",
            "dest_type",
            "dest_type.",
            "column_error_handle_way",
        ]])?;
        let choices = [("FAIL", Miss::Fail), ("SKIP", Miss::Null), ("SKIP_ROW", Miss::SkipRow)];
        let miss =
            column.choice("column_error_handle_way", &choices)?.or(of_rows).unwrap_or(Miss::Fail);
        let (paths, names) = (column.list("path"), column.list("dest_field"));
        let types = match column.value("dest_type") {
            Some(Value::Array(_)) => column
                .list("dest_type")
                .iter()
                .map(|name| values::type_named(name))
                .collect::<Result<_>>()?,
            _ => {
                vec![values::type_in(&column, "dest_type")?.unwrap_or(DataType::Utf8); names.len()]
            }
        };
        if names.is_empty() || paths.len() != names.len() || types.len() != names.len() {
            return Err(Error::invalid(
                "each 'path' needs a 'dest_field', and may have a 'dest_type'",
            ));
        }
        let source = column.require("src_field")?;
        let each = paths.into_iter().zip(names).zip(types);
        all.extend(each.map(|((path, name), data_type)| Extraction {
            source: source.to_owned(),
            path,
            name,
            data_type,
            miss,
        }));
    }
    if all.is_empty() {
        return Err(Error::invalid("option 'columns' is missing"));
    }
    Ok(Box::new(move |transform| {
        let mut columns = Vec::new();
        for Extraction { source, path, name, data_type, miss } in &all {
            let (json, mode) =
                (json(transform, source)?, if *miss == Miss::Fail { "strict" } else { "lax" });
            let found = transform.call("json_path", [json.clone(), lit(path), lit(mode)])?;
            if *miss == Miss::SkipRow {
                transform.filter_over(
                    &json.is_null().or(found.clone().is_not_null()),
                    &transform.input()?,
                )?;
            }
            columns.push((name.clone(), typed(found, data_type.clone())));
        }
        transform.set(columns)
    }))
}

/// The column `name` as JSON text. A row is the list of its fields.
fn json(transform: &Transform, name: &str) -> Result<Expr> {
    let to_json = transform.state.udf("to_json")?;
    match transform.column(name)? {
        (row, DataType::Struct(fields)) => {
            let fields = fields.iter().map(|field| {
                coalesce(vec![to_json.call(vec![row.clone().field(field.name())]), lit("null")])
            });
            let fields = transform
                .call("concat_ws", [lit(",")].into_iter().chain(fields).collect::<Vec<_>>())?;
            Ok(when(row.is_not_null(), transform.call("concat", [lit("["), fields, lit("]")])?)
                .end()?)
        }
        (column, nested) if nested.is_nested() => Ok(to_json.call(vec![column])),
        _ => spelled(transform, name),
    }
}

fn typed(json: Expr, data_type: DataType) -> Expr {
    // Functions of one name count as the same.
    let (name, to) = (format!("from_json_as_{data_type}"), data_type.clone());
    let convert = move |args: &[ColumnarValue]| {
        let texts = ColumnarValue::values_to_arrays(args)?;
        let value = |text: Option<&str>| match text {
            // An object keeps the order of its members.
            Some(text) if to == DataType::Utf8 && text.starts_with(['{', '[']) => Ok(text.into()),
            _ => serde_json::from_str(text.unwrap_or("null")).map_err(Error::invalid),
        };
        let all = texts
            .iter()
            .flat_map(|texts| texts.as_string::<i32>())
            .map(value)
            .collect::<Result<Vec<Value>>>()?;
        Ok(ColumnarValue::Array(values::array(&all.iter().collect::<Vec<_>>(), &to)?))
    };
    create_udf(&name, vec![DataType::Utf8], data_type, Volatility::Immutable, Arc::new(convert))
        .call(vec![json])
}
