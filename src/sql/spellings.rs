//! Flink's and the standard's ways to say what DataFusion knows by other words.

use std::ops::ControlFlow;

use datafusion::config::ConfigOptions;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArguments, Ident, LimitClause, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, SetOperator, Statement, TableFactor, Value, VisitMut,
    VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_core::error::{Error, Result};
use fluss_core::types::{Tokens, is_word};

/// Respells the beginning of a statement that sqlparser could not read.
pub(crate) fn respell(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let mut head = Tokens::new(tokens);
    let new = if head.words("EXPLAIN PLAN FOR") {
        vec![Token::make_keyword("EXPLAIN")]
    } else if head.words("TABLE") {
        vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
    } else if head.words("EXPLAIN") {
        return match head.any(&[
            "CHANGELOG_MODE",
            "ESTIMATED_COST",
            "JSON_EXECUTION_PLAN",
            "PLAN_ADVICE",
        ]) {
            true => Err(Error::unsupported(
                "EXPLAIN takes none of Flink's details. Leave them out, or use EXPLAIN ANALYZE.",
            )),
            false => Ok(()),
        };
    } else {
        if head.any(&["CREATE VIEW", "CREATE TEMPORARY VIEW"]) {
            drop_comment(tokens);
        }
        return Ok(());
    };
    let taken = tokens.len() - head.rest().len();
    tokens.splice(..taken, new.into_iter().map(TokenWithSpan::wrap));
    Ok(())
}

/// A view ends with its session, and nothing shows its comment.
fn drop_comment(tokens: &mut Vec<TokenWithSpan>) {
    let head = tokens.iter().position(|it| is_word(&it.token, "AS")).unwrap_or(0);
    let mut before =
        (0..head).rev().filter(|at| !matches!(tokens[*at].token, Token::Whitespace(_)));
    if let (Some(text), Some(word)) = (before.next(), before.next())
        && matches!(tokens[text].token, Token::SingleQuotedString(_))
        && is_word(&tokens[word].token, "COMMENT")
    {
        tokens.drain(word..=text);
    }
}

pub(crate) fn rewrite(syntax: &mut impl VisitMut, config: &ConfigOptions) -> Result<()> {
    syntax.visit(&mut Spellings(config)).break_value().map_or(Ok(()), Err)
}

struct Spellings<'a>(&'a ConfigOptions);

impl VisitorMut for Spellings<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr
            && list.args.is_empty()
        {
            let current = match parts(name).concat().as_str() {
                "database" | "current_database" | "current_schema" => {
                    &self.0.catalog.default_schema
                }
                _ => return ControlFlow::Continue(()),
            };
            *expr = Expr::value(Value::SingleQuotedString(current.clone()));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        minus_as_except(&mut query.body);
        let Some(fetch) = query.fetch.take_if(|fetch| !fetch.with_ties && !fetch.percent) else {
            return ControlFlow::Continue(());
        };
        let none = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
        match query.limit_clause.get_or_insert(none) {
            LimitClause::LimitOffset { limit: limit @ None, .. } => {
                *limit = fetch.quantity.or(Some(Expr::value(Value::Number("1".to_owned(), false))));
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Break(Error::invalid("give LIMIT or FETCH, not both")),
        }
    }

    /// DataFusion takes `t.*` only with all the parts that the table's name has in `FROM`.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if !select.connect_by.is_empty() {
            return ControlFlow::Break(Error::unsupported(
                "CONNECT BY is not supported. Use WITH RECURSIVE.",
            ));
        }
        let factors = || {
            let from = select.from.iter();
            from.flat_map(|it| {
                [&it.relation].into_iter().chain(it.joins.iter().map(|join| &join.relation))
            })
        };
        for item in &mut select.projection {
            let SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(short),
                _,
            ) = item
            else {
                continue;
            };
            let mut meant = factors()
                .filter_map(|factor| match factor {
                    TableFactor::Table { alias: Some(alias), .. }
                    | TableFactor::Derived { alias: Some(alias), .. } => {
                        Some(ObjectName::from(vec![alias.name.clone()]))
                    }
                    TableFactor::Table { name, args: None, .. } => Some(name.clone()),
                    _ => None,
                })
                .filter(|name| parts(name).ends_with(&parts(short)));
            if let (Some(whole), None) = (meant.next(), meant.next()) {
                *short = whole;
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        ControlFlow::Break(Error::unsupported(match factor {
            // DataFusion would ignore the clause, and give all rows.
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => {
                "TABLESAMPLE is not supported. For about a hundredth of the rows, write WHERE random() < 0.01."
            }
            TableFactor::MatchRecognize { .. } => {
                "MATCH_RECOGNIZE is not supported. Compare neighbouring rows with lag() and lead(), or use a SESSION window."
            }
            TableFactor::Function { name, .. }
                if name.to_string().eq_ignore_ascii_case("TABLE") =>
            {
                "LATERAL TABLE(…) is not supported. Make an array, and use CROSS JOIN UNNEST(array)."
            }
            _ => return ControlFlow::Continue(()),
        }))
    }
}

/// The parts of a name as a query reads them.
fn parts(name: &ObjectName) -> Vec<String> {
    let read = |part: &Ident| match part.quote_style {
        Some(_) => part.value.clone(),
        None => part.value.to_ascii_lowercase(),
    };
    name.0.iter().filter_map(|part| part.as_ident()).map(read).collect()
}

fn minus_as_except(body: &mut SetExpr) {
    let mut open = vec![body];
    while let Some(next) = open.pop() {
        if let SetExpr::SetOperation { op, left, right, .. } = next {
            if *op == SetOperator::Minus {
                *op = SetOperator::Except;
            }
            open.extend([&mut **left, &mut **right]);
        }
    }
}

/// Takes `IF NOT EXISTS` out of a `CREATE VIEW`, since DataFusion refuses it, and gives the view's name.
pub(crate) fn take_optional_view(statement: &mut Statement) -> Option<ObjectName> {
    let Statement::CreateView(view) = statement else { return None };
    std::mem::take(&mut view.if_not_exists).then(|| view.name.clone())
}
