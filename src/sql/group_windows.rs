//! Flink's older form of windows, `GROUP BY TUMBLE(ts, …)` with `TUMBLE_START(ts, …)`, rewritten as
//! a window table function.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, Query, Select, SetExpr, TableFactor, VisitMut, VisitorMut,
    visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use fluss_core::error::{Error, Result};

use crate::flink::arguments_of;

const PARTS: [(&str, &str); 4] = [
    ("start", "window_start"),
    ("end", "window_end"),
    ("rowtime", "window_time"),
    ("proctime", "window_time"),
];

pub(crate) fn rewrite(statement: &mut Ast) -> Result<()> {
    struct Selects;
    impl VisitorMut for Selects {
        type Break = Error;

        fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
            in_body(&mut query.body).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        }
    }
    match statement {
        Ast::Statement(statement) => {
            statement.visit(&mut Selects).break_value().map_or(Ok(()), Err)
        }
        Ast::Explain(explain) => rewrite(&mut explain.statement),
        _ => Ok(()),
    }
}

fn in_body(body: &mut SetExpr) -> Result<()> {
    match body {
        SetExpr::Select(select) => in_select(select),
        SetExpr::SetOperation { left, right, .. } => in_body(left).and_then(|()| in_body(right)),
        _ => Ok(()),
    }
}

fn in_select(select: &mut Select) -> Result<()> {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok(()) };
    let find = |(at, key): (usize, &Expr)| {
        ["tumble", "hop", "session"].into_iter().find_map(|name| {
            let arguments: Vec<_> =
                arguments_of(key, name)?.iter().map(ToString::to_string).collect();
            Some((
                at,
                name,
                arguments
                    .split_first()
                    .map(|(time, lengths)| (time.clone(), lengths.join(", ")))?,
            ))
        })
    };
    let Some((at, function, (time, lengths))) = keys.iter().enumerate().find_map(find) else {
        return Ok(());
    };
    keys.remove(at);
    let ([from], true) = (&mut select.from[..], !lengths.is_empty()) else {
        return Err(misused(function));
    };
    let (true, TableFactor::Table { .. } | TableFactor::Derived { .. }) =
        (from.joins.is_empty(), &from.relation)
    else {
        return Err(misused(function));
    };
    let others: Vec<_> =
        keys.iter().map(ToString::to_string).filter(|_| function == "session").collect();
    let others = if others.is_empty() {
        String::new()
    } else {
        format!(", partition_by({})", others.join(", "))
    };
    let call = format!(
        "{function}((SELECT * FROM {}){others}, descriptor({time}), {lengths})",
        from.relation
    );
    from.relation = Parser::new(&GenericDialect)
        .try_with_sql(&call)
        .and_then(|mut it| it.parse_table_factor())
        .map_err(Error::invalid)?;
    keys.extend(
        ["window_start", "window_end", "window_time"]
            .map(|name| Expr::Identifier(Ident::new(name))),
    );
    let _ = visit_expressions_mut(select, |expr| {
        if let Some((_, column)) = PARTS
            .iter()
            .find(|(part, _)| arguments_of(expr, &format!("{function}_{part}")).is_some())
        {
            *expr = Expr::Identifier(Ident::new(*column));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(())
}

fn misused(function: &str) -> Error {
    Error::invalid(format!(
        "GROUP BY {}(time, interval) needs one table, view or subquery after FROM. Put a join in a subquery.",
        function.to_uppercase()
    ))
}
