//! Flink's window table functions and `FOR SYSTEM_TIME AS OF`, which DataFusion's parser does not
//! know. Their tokens are rewritten into calls of table functions, and those are planned here.
//!
//! ```text
//! TABLE(SESSION(TABLE t PARTITION BY k, …))  ─▶  session((SELECT * FROM t), partition_by(k), …)
//! t FOR SYSTEM_TIME AS OF x                  ─▶  as_of((SELECT * FROM t), x)
//! ```

use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, TableFactor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_core::error::{Error, Result};
use fluss_core::types::is_word;
use fluss_live::tables::as_of;
use fluss_live::windows::{Grid, Windows, length, windowed};
use fluss_provider::travel;

/// Each window function, with the names of its lengths. The last may be left out if it is `offset`.
pub(crate) const WINDOWS: [(&str, &[&str]); 4] = [
    ("tumble", &["size", "offset"]),
    ("hop", &["slide", "size", "offset"]),
    ("cumulate", &["step", "size", "offset"]),
    ("session", &["gap"]),
];
pub(crate) const AS_OF: &str = "as_of";

type Tokens = Vec<TokenWithSpan>;

fn sees(tokens: &[TokenWithSpan], at: usize, words: &str) -> bool {
    words.split(' ').enumerate().all(|(ahead, word)| {
        tokens.get(at + ahead).is_some_and(|it| {
            is_word(&it.token, word)
                || (!matches!(it.token, Token::Word(_)) && it.token.to_string() == word)
        })
    })
}

fn spelled(text: &str) -> impl Iterator<Item = TokenWithSpan> {
    text.split(' ').map(|word| {
        TokenWithSpan::wrap(match word {
            "(" => Token::LParen,
            ")" => Token::RParen,
            "," => Token::Comma,
            "*" => Token::Mul,
            word => Token::make_word(word, None),
        })
    })
}

/// The index of the parenthesis that closes the one at `open`.
fn closing(tokens: &[TokenWithSpan], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|at| {
        depth += isize::from(tokens[*at].token == Token::LParen)
            - isize::from(tokens[*at].token == Token::RParen);
        depth == 0
    })
}

/// The expression that `tokens` begin with, and how many of them it takes.
fn expression(tokens: &[TokenWithSpan]) -> Result<(Expr, usize)> {
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens.to_vec());
    let expr = parser.parse_expr().map_err(|e| Error::invalid(format!("syntax error: {e}")))?;
    Ok((expr, parser.index().min(tokens.len())))
}

pub(crate) fn rewrite(mut tokens: Tokens) -> Result<Tokens> {
    let is_clue =
        |it: &TokenWithSpan| is_word(&it.token, "DESCRIPTOR") || is_word(&it.token, "SYSTEM_TIME");
    if !tokens.iter().any(is_clue) {
        return Ok(tokens);
    }
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    let mut at = 0;
    while at < tokens.len() {
        let is_window =
            |at| WINDOWS.iter().any(|(name, _)| sees(&tokens, at, &format!("{name} (")));
        if sees(&tokens, at, "TABLE (")
            && is_window(at + 2)
            && let Some(end) = closing(&tokens, at + 1)
        {
            tokens.remove(end);
            tokens.drain(at..at + 2);
            continue;
        } else if is_window(at) {
            let data = if sees(&tokens, at + 2, "DATA =>") { at + 4 } else { at + 2 };
            if sees(&tokens, data, "TABLE") {
                rewrite_table(&mut tokens, data);
            }
        } else if at > 0 && sees(&tokens, at, "FOR SYSTEM_TIME AS OF") {
            let (end, mut start) = (at + 4 + expression(&tokens[at + 4..])?.1, at - 1);
            while start >= 2 && tokens[start - 1].token == Token::Period {
                start -= 2;
            }
            check_place(&tokens[..=start])?;
            tokens.splice(end..end, spelled(")"));
            tokens.splice(at..at + 4, spelled(") ,"));
            tokens.splice(start..start, spelled("as_of ( ( SELECT * FROM"));
        }
        at += 1;
    }
    Ok(tokens)
}

/// Refuses `FOR SYSTEM_TIME AS OF` after the name that `tokens` end with, unless that is of a table
/// which is read.
fn check_place(tokens: &[TokenWithSpan]) -> Result<()> {
    let follows = |words: &str| {
        let at = tokens.len().checked_sub(words.split(' ').count() + 1);
        at.is_some_and(|at| sees(tokens, at, words))
    };
    if ["DELETE FROM", "UPDATE", "INTO", "TRUNCATE", "TRUNCATE TABLE"].into_iter().any(follows) {
        return Err(Error::invalid(
            "a table's past cannot be changed: FOR SYSTEM_TIME AS OF is for the tables that a statement reads",
        ));
    }
    let is_name = tokens.last().is_some_and(|it| matches!(it.token, Token::Word(_)));
    if !is_name || !["FROM", "JOIN", "USING", ",", "("].into_iter().any(follows) {
        return Err(Error::invalid(
            "FOR SYSTEM_TIME AS OF goes right after the name of a table or a view, before its alias: \
             FROM orders FOR SYSTEM_TIME AS OF TIMESTAMP '2024-02-29 12:00:00' AS o",
        ));
    }
    Ok(())
}

/// Rewrites the argument `TABLE name [PARTITION BY keys]` that begins at `at`.
fn rewrite_table(tokens: &mut Tokens, at: usize) {
    tokens.remove(at);
    if !sees(tokens, at, "(") {
        let mut end = tokens.len().min(at + 1);
        while sees(tokens, end, ".") {
            end = tokens.len().min(end + 2);
        }
        tokens.splice(end..end, spelled(")"));
        tokens.splice(at..at, spelled("( SELECT * FROM"));
    }
    let Some(keys) =
        closing(tokens, at).map(|end| end + 1).filter(|keys| sees(tokens, *keys, "PARTITION BY"))
    else {
        return;
    };
    let is_end =
        |end: &usize| sees(tokens, *end, ", DESCRIPTOR") || sees(tokens, *end, ", TIMECOL");
    if let Some(end) = (keys..tokens.len()).find(is_end) {
        tokens.splice(end..end, spelled(")"));
        tokens.splice(keys..keys + 2, spelled(", partition_by ("));
    }
}

/// The arguments of `expr`, if it is a call of `name`.
pub(crate) fn arguments_of<'a>(expr: &'a Expr, name: &str) -> Option<Vec<&'a Expr>> {
    let Expr::Function(call) = expr else { return None };
    let (FunctionArguments::List(list), true) =
        (&call.args, call.name.to_string().eq_ignore_ascii_case(name))
    else {
        return None;
    };
    list.args.iter().map(|argument| Some(named(argument)?.1)).collect()
}

fn named(argument: &FunctionArg) -> Option<(Option<String>, &Expr)> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some((None, expr)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => {
            Some((Some(name.value.to_lowercase()), expr))
        }
        _ => None,
    }
}

fn rows(
    query: &Expr,
    context: &mut dyn RelationPlannerContext,
) -> datafusion::error::Result<LogicalPlan> {
    let Expr::Subquery(subquery) = query else {
        return Err(Error::invalid("the first argument of a window function must be TABLE and a name, or a query in parentheses").into());
    };
    context.plan(TableFactor::Derived {
        lateral: false,
        subquery: subquery.clone(),
        alias: None,
        sample: None,
    })
}

#[derive(Debug)]
pub(crate) struct FlinkRelations;

impl RelationPlanner for FlinkRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::error::Result<RelationPlanning> {
        let TableFactor::Table { name, alias, args: Some(given), .. } = &relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let (name, given) = (
            name.to_string().to_lowercase(),
            given.args.iter().map(named).collect::<Option<Vec<_>>>(),
        );
        let window = WINDOWS.iter().find(|(known, _)| *known == name);
        let plan = match (given.as_deref(), window) {
            (Some([(_, table @ Expr::Subquery(_)), (_, time)]), _) if name == AS_OF => {
                let table = rows(table, context)?;
                match (column(time, context), arguments_of(time, "proctime")) {
                    (None, None) => travel(table, time, context)?,
                    (column, _) => as_of(table, column)?,
                }
            }
            (Some([(_, table @ Expr::Subquery(_)), rest @ ..]), Some(window)) => {
                plan_windows(rows(table, context)?, *window, rest, context)?
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}

/// The column that `time` is, which makes the clause that of a lookup.
fn column(time: &Expr, context: &dyn RelationPlannerContext) -> Option<Column> {
    match time {
        Expr::Identifier(name) => Some(Column::new_unqualified(&name.value)),
        Expr::CompoundIdentifier(parts) if parts.len() > 1 => {
            let table =
                TableReference::bare(context.normalize_ident(parts[parts.len() - 2].clone()));
            Some(Column::new(Some(table), &parts[parts.len() - 1].value))
        }
        _ => None,
    }
}

fn plan_windows(
    rows: LogicalPlan,
    (function, names): (&str, &[&str]),
    given: &[(Option<String>, &Expr)],
    context: &mut dyn RelationPlannerContext,
) -> datafusion::error::Result<LogicalPlan> {
    let usage = || {
        let keys = if function == "session" { " [PARTITION BY key]" } else { "" };
        Error::invalid(format!(
            "{} takes TABLE name{keys}, DESCRIPTOR(column), and intervals of days or less for {}",
            function.to_uppercase(),
            names.join(", ").replace("offset", "an optional offset")
        ))
    };
    let (mut time, mut keys, mut lengths) = (None, Vec::new(), vec![None; names.len()]);
    for (name, expr) in given {
        if let Some([column]) = arguments_of(expr, "descriptor").as_deref() {
            time = Some(context.sql_to_expr((*column).clone(), rows.schema())?);
        } else if let Some(listed) =
            arguments_of(expr, "partition_by").filter(|_| function == "session")
        {
            for key in listed {
                for key in
                    if let Expr::Tuple(keys) = key { keys.clone() } else { vec![key.clone()] }
                {
                    keys.push(context.sql_to_expr(key, rows.schema())?);
                }
            }
        } else {
            let place = match name {
                Some(name) => names.iter().position(|known| known == name),
                None => lengths.iter().position(Option::is_none),
            };
            let value = context.sql_to_expr((*expr).clone(), &DFSchema::empty())?;
            lengths[place.ok_or_else(usage)?] =
                Some(value.as_literal().and_then(length).ok_or_else(usage)?);
        }
    }
    let grid = |step, size, offset: Option<i64>| {
        Windows::Grid(Grid {
            step,
            size,
            offset: offset.unwrap_or(0),
            cumulates: function == "cumulate",
        })
    };
    let windows = match (function, &lengths[..]) {
        ("session", &[Some(gap)]) => Windows::Session { gap, keys },
        ("tumble", &[Some(size), offset]) => grid(size, size, offset),
        (_, &[Some(step), Some(size), offset]) => grid(step, size, offset),
        _ => return Err(usage().into()),
    };
    let zone = context.context_provider().options().execution.time_zone.as_deref().unwrap_or("UTC");
    Ok(windowed(rows, time.ok_or_else(usage)?, windows, zone)
        .map_err(|e| e.context(function.to_uppercase()))?)
}
