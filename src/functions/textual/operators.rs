//! Rewrites the expressions that have a syntax of their own.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Subscript, UnaryOperator, Value, ValueWithSpan,
};

use super::patterns::like_pattern;
use super::tokens::IS_JSON;
use crate::syntax::{as_text, call, called, nested, number, take, take_arguments, text};

pub(super) fn rewrite(expr: &mut Expr, is_flink: bool) -> Result<()> {
    *expr = match expr {
        Expr::Substring { expr: text, substring_from, substring_for, .. }
            if is_flink && (substring_from.is_some() || substring_for.is_some()) =>
        {
            let start = substring_from.take().map_or(number(1), |start| *start);
            call(
                "flink_substring",
                [take(text), start].into_iter().chain(substring_for.take().map(|it| *it)),
            )
        }
        Expr::Overlay { expr: text, overlay_what, overlay_from, overlay_for } if is_flink => {
            let args = [text, overlay_what, overlay_from].map(|arg| take(arg));
            call("flink_overlay", args.into_iter().chain(overlay_for.take().map(|it| *it)))
        }
        Expr::Like { pattern, escape_char, any: false, .. } => {
            return like(pattern, escape_char, is_flink);
        }
        Expr::SimilarTo { negated, expr: value, pattern, escape_char } => {
            let escape = escape_char.as_ref().and_then(one_character);
            // DataFusion refuses an escape character here, and reports a malformed one.
            if escape.is_none() && (!is_flink || escape_char.is_some()) {
                return Ok(());
            }
            let args = [take(value), take(pattern)].into_iter().chain(escape.map(text));
            negate(call("flink_similar_to", args), *negated)
        }
        Expr::BinaryOp { left, op, right }
            if called(right).is_some_and(|it| it.eq_ignore_ascii_case(IS_JSON)) =>
        {
            let Some([kind]) = take_arguments(right) else { return Ok(()) };
            negate(call("is_json", [take(left), kind]), *op == BinaryOperator::NotEq)
        }
        Expr::AtTimeZone { timestamp, time_zone: key } => {
            let Expr::AtTimeZone { timestamp: json, time_zone: marker } = &mut **timestamp else {
                return Ok(());
            };
            match &**marker {
                Expr::Identifier(arrow) if arrow.value == "->" => {
                    call("json_get_json", [take(json), take(key)])
                }
                Expr::Identifier(arrow) if arrow.value == "->>" => {
                    call("json_as_text", [take(json), take(key)])
                }
                _ => return Ok(()),
            }
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            access(take(root), std::mem::take(access_chain), is_flink)
        }
        _ => return Ok(()),
    };
    Ok(())
}

fn negate(expr: Expr, is_negated: bool) -> Expr {
    if is_negated {
        nested(Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) })
    } else {
        expr
    }
}

fn one_character(literal: &ValueWithSpan) -> Option<char> {
    let Value::SingleQuotedString(text) = &literal.value else { return None };
    text.parse().ok()
}

/// DataFusion's escape character is always the backslash, and Flink has none unless one is given.
/// A literal pattern stays a literal, so that a scan can use its prefix.
fn like(pattern: &mut Expr, clause: &mut Option<ValueWithSpan>, is_flink: bool) -> Result<()> {
    let escape = clause.as_ref().and_then(one_character);
    let is_native = match (escape, as_text(pattern)) {
        (None, _) => !is_flink || clause.is_some(),
        (Some('\\'), _) => true,
        // DataFusion runs these despite the clause, which is then part of the column's name.
        (Some(escape), Some(literal)) => literal == "%" || !literal.contains(['%', '_', escape]),
        (Some(_), None) => false,
    };
    if !is_native {
        *pattern = match as_text(pattern) {
            Some(literal) => text(like_pattern(literal, escape)?),
            None => call("like_pattern", std::iter::once(take(pattern)).chain(escape.map(text))),
        };
        *clause = None;
    }
    Ok(())
}

/// DataFusion knows `.field` only in a column's name, and counts a negative position from the end.
fn access(mut root: Expr, chain: Vec<AccessExpr>, is_flink: bool) -> Expr {
    let (mut kept, mut is_name) = (Vec::new(), matches!(root, Expr::Identifier(_)));
    for step in chain {
        is_name &= matches!(step, AccessExpr::Dot(Expr::Identifier(_)));
        match step {
            AccessExpr::Dot(Expr::Identifier(field)) if !is_name => {
                kept.push(AccessExpr::Subscript(Subscript::Index { index: text(field.value) }));
            }
            AccessExpr::Subscript(Subscript::Index { index }) if is_flink && !is_plain(&index) => {
                root = call("flink_subscript", [accessed(root, std::mem::take(&mut kept)), index]);
            }
            step => kept.push(step),
        }
    }
    accessed(root, kept)
}

/// Whether a subscript is a literal that both engines read alike.
fn is_plain(index: &Expr) -> bool {
    matches!(index, Expr::Value(literal) if !matches!(literal.value, Value::Placeholder(_) | Value::Null))
}

fn accessed(root: Expr, access_chain: Vec<AccessExpr>) -> Expr {
    match access_chain.is_empty() {
        true => root,
        false => Expr::CompoundFieldAccess { root: Box::new(root), access_chain },
    }
}
