//! What the Flink dialect changes in a query as a whole: the names of columns, and where NULLs go.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, Ident, NamedWindowExpr, OrderByExpr,
    OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, WindowType,
};

use super::literals::{is_exact, make_decimal, make_int};
use crate::syntax::{called, take};

/// NULL is the lowest value in Flink, and the highest in DataFusion.
fn place_nulls(order: &mut [OrderByExpr]) {
    for OrderByExpr { options, .. } in order {
        options.nulls_first.get_or_insert(options.asc != Some(false));
    }
}

pub(super) fn place_nulls_in_call(function: &mut Function) {
    if let Some(WindowType::WindowSpec(window)) = &mut function.over {
        place_nulls(&mut window.order_by);
    }
    if let FunctionArguments::List(list) = &mut function.args {
        for clause in &mut list.clauses {
            if let FunctionArgumentClause::OrderBy(order) = clause {
                place_nulls(order);
            }
        }
    }
    place_nulls(&mut function.within_group);
}

/// Runs after the query's expressions have been rewritten.
pub(crate) fn rewrite_query(query: &mut Query) {
    if let Some(OrderByKind::Expressions(order)) = query.order_by.as_mut().map(|it| &mut it.kind) {
        place_nulls(order);
    }
    // In a UNION the literal may meet a double.
    if let SetExpr::Select(select) = &mut *query.body {
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, .. } = item {
                make_decimal(expr);
            }
        }
    }
}

/// Runs before the expressions of `select` are rewritten.
pub(crate) fn rewrite_select(select: &mut Select) {
    for window in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
            place_nulls(&mut window.order_by);
        }
    }
    for (place, item) in select.projection.iter_mut().enumerate() {
        if let SelectItem::UnnamedExpr(expr) = item
            && !has_name(expr)
        {
            let alias = Ident::with_quote('"', format!("EXPR${place}"));
            *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
        }
    }
}

fn has_name(expr: &Expr) -> bool {
    match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => true,
        Expr::Nested(inner) => has_name(inner),
        // It may stand for several columns.
        _ => called(expr).is_some_and(|name| name == "unnest"),
    }
}

/// Gives the numbers of `FROM (VALUES …)` Flink's types. Those that may meet a double stay doubles.
pub(crate) fn rewrite_table(table: &mut TableFactor) {
    let TableFactor::Derived { subquery, .. } = table else { return };
    let SetExpr::Values(values) = &mut *subquery.body else { return };
    for column in 0..values.rows.first().map_or(0, |row| row.content.len()) {
        if values.rows.iter().all(|row| row.content.get(column).is_some_and(is_exact)) {
            values.rows.iter_mut().for_each(|row| make_decimal(&mut row.content[column]));
        }
    }
    values.rows.iter_mut().flat_map(|row| &mut row.content).for_each(make_int);
}
