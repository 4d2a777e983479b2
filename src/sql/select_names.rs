//! Lets the query of an `INSERT` give the same expression twice.
//!
//! DataFusion refuses two columns of one name, although an `INSERT` goes by position.

use std::collections::HashSet;

use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, SelectItem, SetExpr, Statement};

/// Gives each column of an `INSERT`'s query a name of its own, where it may repeat an earlier one.
pub(crate) fn name_apart(statement: &mut Ast) {
    if let Some(query) = inserted(statement) {
        in_body(&mut query.body);
    }
}

/// The query of an `INSERT`, which may be explained or prepared.
pub(crate) fn inserted(statement: &mut Ast) -> Option<&mut Query> {
    fn within(statement: &mut Statement) -> Option<&mut Query> {
        match statement {
            Statement::Insert(insert) => insert.source.as_deref_mut(),
            Statement::Prepare { statement, .. } | Statement::Explain { statement, .. } => {
                within(statement)
            }
            _ => None,
        }
    }
    match statement {
        Ast::Statement(statement) => within(statement),
        Ast::Explain(explain) => inserted(&mut explain.statement),
        _ => None,
    }
}

fn in_body(body: &mut SetExpr) {
    match body {
        SetExpr::Select(select) => in_list(&mut select.projection),
        SetExpr::Query(query) => in_body(&mut query.body),
        SetExpr::SetOperation { left, right, .. } => {
            in_body(left);
            in_body(right);
        }
        _ => {}
    }
}

fn in_list(items: &mut [SelectItem]) {
    let is_wildcard = |item: &SelectItem| {
        matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
    };
    let has_wildcard = items.iter().any(is_wildcard);
    let mut seen = HashSet::new();
    for (position, item) in items.iter_mut().enumerate() {
        let is_unnamed = matches!(item, SelectItem::UnnamedExpr(_));
        let (expr, name) = match &*item {
            SelectItem::UnnamedExpr(expr) => (expr, column_name(expr)),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
            _ => continue,
        };
        // A computed column has no name that the query could refer to, so it can always get one.
        let may_repeat = match name {
            Some(name) => !seen.insert(name) || (has_wildcard && is_unnamed),
            None => true,
        };
        if may_repeat {
            let alias = Ident::new(format!("__column{}", position + 1));
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}

/// The name that DataFusion gives a column which is perhaps qualified, cast or in parentheses.
fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.to_lowercase()),
        Expr::Cast { expr, .. } | Expr::Nested(expr) => column_name(expr),
        _ => None,
    }
}
