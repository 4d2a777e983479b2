//! Taking apart and building expressions of the syntax tree.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, Value, visit_expressions,
};

/// The name of the function that `expr` calls, in lower case, unless it is qualified.
pub(crate) fn called(expr: &Expr) -> Option<String> {
    let Expr::Function(function) = expr else { return None };
    let [name] = function.name.0.as_slice() else { return None };
    Some(name.as_ident()?.value.to_lowercase())
}

/// The arguments of a call, if all are plain expressions.
pub(crate) fn arguments(expr: &mut Expr) -> Option<Vec<&mut Expr>> {
    let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    let plain = list.args.iter_mut().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

/// Takes the arguments out of a call that has `N` plain ones and no clause such as `OVER`,
/// `DISTINCT` or `FILTER`. The caller then replaces `expr`. Any other `expr` is left as it is.
pub(crate) fn take_arguments<const N: usize>(expr: &mut Expr) -> Option<[Expr; N]> {
    let Expr::Function(Function {
        args: FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group,
        ..
    }) = expr
    else {
        return None;
    };
    if list.duplicate_treatment.is_some() || !list.clauses.is_empty() || !within_group.is_empty() {
        return None;
    }
    Some(<[&mut Expr; N]>::try_from(arguments(expr)?).ok()?.map(take))
}

/// Moves `expr` out, and leaves NULL.
pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

/// A second `expr`, for a rewrite that needs it twice. Such rewrites double a tree at each level
/// of nesting, so its size is limited.
pub(crate) fn copy(expr: &Expr) -> Result<Expr> {
    const MOST_PARTS: usize = 10_000;
    let mut parts = 0;
    let _ = visit_expressions(expr, |_| {
        parts += 1;
        if parts > MOST_PARTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    if parts > MOST_PARTS {
        return plan_err!(
            "an expression is too large to evaluate twice: compute it in a subquery, and use its column"
        );
    }
    Ok(expr.clone())
}

/// Makes a call one of the function `name`, with the same arguments and clauses.
pub(crate) fn rename(expr: &mut Expr, name: &str) {
    if let Expr::Function(function) = expr {
        function.name = ObjectName::from(vec![Ident::new(name)]);
    }
}

/// Adds a last argument to a call.
pub(crate) fn push_argument(expr: &mut Expr, argument: Expr) {
    if let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = expr {
        list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)));
    }
}

/// `name(args)`.
pub(crate) fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)));
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The text of a string literal.
pub(crate) fn as_text(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) => Some(text),
            _ => None,
        },
        Expr::Nested(inner) => as_text(inner),
        _ => None,
    }
}

pub(crate) fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(crate) fn number(number: impl ToString) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub(crate) fn null() -> Expr {
    Expr::value(Value::Null)
}

/// `(left op right)`. The tree may be printed and read again, so operands keep their parentheses.
pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    let (left, right) = (Box::new(nested(left)), Box::new(nested(right)));
    nested(Expr::BinaryOp { left, op, right })
}

/// `expr`, in parentheses if an operator could take it apart.
pub(crate) fn nested(expr: Expr) -> Expr {
    match expr {
        Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Value(_)
        | Expr::Function(_)
        | Expr::Nested(_) => expr,
        _ => Expr::Nested(Box::new(expr)),
    }
}

/// `CAST(expr AS data_type)`.
pub(crate) fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

/// `CASE WHEN condition THEN result ELSE otherwise END`.
pub(crate) fn case(condition: Expr, result: Expr, otherwise: Expr) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen { condition, result }],
        else_result: Some(Box::new(otherwise)),
    }
}
