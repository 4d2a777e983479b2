//! Text, JSON and collections.

mod arrays;
mod calls;
mod encodings;
mod extremes;
mod java_regex;
mod json;
mod lists;
mod maps;
mod operators;
mod patterns;
mod strings;
mod texts;
mod tokens;
mod url;

use datafusion::error::Result;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::sql::sqlparser::ast::Expr;

pub(crate) use self::java_regex::Pattern;
pub(crate) use self::json::json_at;
pub(crate) use self::lists::{Runs, element_type, list_type};
pub(crate) use self::maps::MapSubscripts;
pub(crate) use self::strings::integer_or;
pub(crate) use self::texts::{Texts, strings, texts};
pub(crate) use self::tokens::respell;
use crate::dialect::Dialect;

pub(crate) fn scalar_functions() -> Vec<ScalarUDF> {
    let groups = [
        strings::functions(),
        patterns::functions(),
        encodings::functions(),
        vec![url::function()],
        json::functions(),
        arrays::functions(),
        maps::functions(),
    ];
    crate::udf::all(groups.into_iter().flatten())
}

pub(crate) fn aggregate_functions() -> Vec<AggregateUDF> {
    extremes::functions()
}

pub(crate) fn rewrite(expr: &mut Expr, dialect: Dialect) -> Result<()> {
    match expr {
        Expr::Function(_) => calls::rewrite(expr, dialect == Dialect::Flink),
        _ => operators::rewrite(expr, dialect == Dialect::Flink),
    }
}
