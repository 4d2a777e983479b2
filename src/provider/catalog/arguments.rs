//! The arguments of a scan function, which DataFusion's own table functions cannot take by name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{CreateExternalTable, Expr, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::parse_timestamp;

use crate::rules::meaning::session_zone;

/// Each argument as text, or as the expression that gives it. A list of values is a list of these.
#[derive(Debug, Default)]
pub struct Arguments<T = String> {
    pub unnamed: Vec<T>,
    pub named: BTreeMap<String, T>,
}

impl Arguments<Expr> {
    pub(super) fn parse(
        given: &[FunctionArg],
        names: &[&str],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Self> {
        let mut plan = |expr: &ast::Expr| {
            context.sql_to_expr(expr.clone(), &DFSchema::empty()).map_err(|_| not_constant())
        };
        let mut arguments = Self::default();
        for argument in given {
            let (name, value) = match argument {
                FunctionArg::Unnamed(value) => (None, value),
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                    (Some(name.value.to_lowercase()), arg)
                }
                FunctionArg::ExprNamed { name: ast::Expr::Value(name), arg, .. }
                    if name.value == ast::Value::Null =>
                {
                    (Some("null".to_owned()), arg)
                }
                FunctionArg::ExprNamed { name, .. } => {
                    return Err(Error::invalid(format!("{name} is not the name of an argument")));
                }
            };
            let FunctionArgExpr::Expr(value) = value else {
                return Err(Error::invalid("an argument cannot be *"));
            };
            match (name, value) {
                (None, ast::Expr::Array(list)) => {
                    for item in &list.elem {
                        arguments.unnamed.push(plan(item)?);
                    }
                }
                (None, value) => arguments.unnamed.push(plan(value)?),
                (Some(name), _) if !names.contains(&name.as_str()) => {
                    let hint = did_you_mean(&name, names.iter().copied());
                    let known =
                        if names.is_empty() { "none by name".to_owned() } else { names.join(", ") };
                    return Err(Error::invalid(format!(
                        "unknown argument '{name}'. It takes {known}.{hint}"
                    )));
                }
                (Some(name), value) => {
                    let value = plan(value).map_err(|e| e.context(&name))?;
                    if arguments.named.insert(name.clone(), value).is_some() {
                        return Err(Error::invalid(format!("argument '{name}' is given twice")));
                    }
                }
            }
        }
        Ok(arguments)
    }

    pub(super) fn vary(&self) -> bool {
        self.unnamed.iter().chain(self.named.values()).any(varies)
    }

    pub(super) fn evaluate(&self, context: SimplifyContext) -> Result<Arguments> {
        let config = Arc::clone(context.config_options());
        let simplifier = ExprSimplifier::new(context);
        let mut arguments = Arguments::<String>::default();
        let text = |expr| constant(expr, &simplifier)?.ok_or_else(not_constant);
        for expr in &self.unnamed {
            arguments.unnamed.push(text(expr)?);
        }
        for (name, expr) in &self.named {
            let text = text(expr).map_err(|e| e.context(name))?;
            arguments.named.insert(name.clone(), in_session_zone(name, text, &config)?);
        }
        Ok(arguments)
    }
}

/// Whether a function such as `now()` can give `expr` another value in the next query.
pub(super) fn varies(expr: &Expr) -> bool {
    let varies = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
    expr.exists(|part| Ok(varies(part))).unwrap_or(false)
}

fn not_constant() -> Error {
    Error::invalid("an argument must be a constant other than NULL. Put names in single quotes.")
}

/// The value of an expression such as `'earliest'`, `true` or `now() - INTERVAL '1 hour'`, unless that
/// is NULL or no constant.
pub(super) fn constant(expr: &Expr, simplifier: &ExprSimplifier) -> Result<Option<String>> {
    match simplifier.simplify(simplifier.coerce(expr.clone(), &DFSchema::empty())?)?.unalias() {
        Expr::Literal(value, _) => match value.cast_to(&DataType::Utf8)? {
            ScalarValue::Utf8(text) => Ok(text),
            _ => Ok(None),
        },
        _ => Ok(None),
    }
}

/// The value of the option `name`. A cursor's time that names no zone is given the session's.
fn in_session_zone(name: &str, text: String, config: &ConfigOptions) -> Result<String> {
    match name {
        "start" | "start_mode" | "stop" => with_zone(name, text, config),
        _ => Ok(text),
    }
}

/// `text`, in the session's zone if it is a time that names none. Errors call it `name`.
pub(super) fn with_zone(name: &str, text: String, config: &ConfigOptions) -> Result<String> {
    let is_time = || parse_timestamp(&text).is_some();
    let Some(zone) = session_zone(config).filter(|_| is_time()) else { return Ok(text) };
    match string_to_datetime(&zone.parse::<Tz>()?, text.trim()) {
        Ok(time) => Ok(time.to_utc().to_rfc3339()),
        Err(_) => Err(Error::invalid(format!(
            "{name}: the clocks of {zone} skip or repeat '{text}'. Add an offset such as +01:00."
        ))),
    }
}

/// An external table's declaration with its cursors in the session's time zone.
pub(super) fn with_session_zone<'a>(
    command: &'a CreateExternalTable,
    config: &ConfigOptions,
) -> Result<Cow<'a, CreateExternalTable>> {
    let mut command = Cow::Borrowed(command);
    if session_zone(config).is_some() {
        for (key, value) in &mut command.to_mut().options {
            let name = key.strip_prefix("format.").unwrap_or(key);
            *value = in_session_zone(name, std::mem::take(value), config)?;
        }
    }
    Ok(command)
}
