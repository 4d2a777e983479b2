//! JSON text: reading values from it, and writing values as it.

mod clauses;
mod path;
mod read;
mod write;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::{Int64, Utf8};
use arrow::datatypes::Int64Type;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use datafusion_functions_json::udfs::{json_as_text_udf, json_get_json_udf};

pub(crate) use self::read::json_at;
use crate::args::Args;
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    // The library's own definitions would give dictionaries and an extension type, which a table's
    // columns do not have.
    let member = |name, kernel| Udf::fixed(name, &[&[Utf8, Utf8], &[Utf8, Int64]], Utf8, kernel);
    let operators = [
        member("json_get_json", |args| member_by(args, &json_get_json_udf())),
        member("json_as_text", |args| member_by(args, &json_as_text_udf())),
    ];
    read::functions().into_iter().chain(write::functions()).chain(operators).collect()
}

fn member_by(args: &Args, function: &ScalarUDF) -> Result<ArrayRef> {
    if let Ok(index) = args.number::<Int64Type>(1)
        && let Some(index) = (0..args.rows()).filter_map(index).find(|index| *index < 0)
    {
        return exec_err!(
            "-> and ->> count from 0. From the end, use JSON_VALUE(json, '$[{index}]')"
        );
    }
    args.delegate(function)
}
