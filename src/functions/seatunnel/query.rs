//! Reading a transform's query.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use arrow::datatypes::Schema;
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, SelectItem, SetExpr, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::calls::Rewriter;

/// A query in a form that DataFusion plans, given [`functions`](super::functions).
pub struct Query {
    /// The query without its `LATERAL VIEW`s.
    pub statement: Statement,
    /// Those, to apply to its result in this order.
    pub explosions: Vec<Explosion>,
    /// What would be otherwise in SeaTunnel, each as a clause.
    pub differences: BTreeSet<&'static str>,
}

/// `LATERAL VIEW [OUTER] EXPLODE(list) AS name`.
pub struct Explosion {
    /// An array.
    pub list: Expr,
    /// The column that its elements are added as, or replace.
    pub name: String,
    /// Whether a row without elements stays.
    pub is_outer: bool,
}

impl Query {
    /// Reads `sql` over the columns `input`. Unless it `is_seatunnel`'s, a name that DataFusion has keeps its meaning.
    pub fn parse(sql: &str, input: &Schema, is_seatunnel: bool) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
        let mut tokens = tokens.map_err(ParserError::from)?;
        tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
        // The parser would expect a subquery.
        for at in 2..tokens.len() {
            let is_call =
                tokens[at - 1].token == Token::LParen && keyword(&tokens[at]) != Keyword::SELECT;
            if let (true, Token::Word(word)) = (is_call, &mut tokens[at - 2].token)
                && word.keyword == Keyword::ARRAY
            {
                word.keyword = Keyword::NoKeyword;
            }
        }
        let mut explosions = take_explosions(&mut tokens)?;
        let mut statements = DFParserBuilder::new(tokens).build()?.parse_statements()?;
        let (Some(mut statement), None) = (statements.pop_front(), statements.pop_front()) else {
            return plan_err!("a transform has one query");
        };
        let mut rewriter = Rewriter { is_seatunnel, input, differences: BTreeSet::new() };
        let mut rewrite = |expr: &mut Expr| {
            rewriter.rewrite(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        };
        let done = |flow: ControlFlow<DataFusionError>| flow.break_value().map_or(Ok(()), Err);
        if let Statement::Statement(statement) = &mut statement {
            let written = items(statement).to_vec();
            done(visit_expressions_mut(&mut **statement, &mut rewrite))?;
            for (item, written) in items(statement).iter_mut().zip(written) {
                if is_seatunnel || *item != written {
                    name(item, &written);
                }
            }
        }
        for explosion in &mut explosions {
            done(visit_expressions_mut(&mut explosion.list, &mut rewrite))?;
        }
        Ok(Self { statement, explosions, differences: rewriter.differences })
    }
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword }
}

/// The parser has Hive's form, in which the view has a name.
fn take_explosions(tokens: &mut Vec<TokenWithSpan>) -> Result<Vec<Explosion>> {
    const START: [Keyword; 2] = [Keyword::LATERAL, Keyword::VIEW];
    let Some(start) = tokens.windows(2).position(|pair| pair.iter().map(keyword).eq(START)) else {
        return Ok(Vec::new());
    };
    let mut parser =
        Parser::new(&GenericDialect).with_tokens_with_locations(tokens[start..].to_vec());
    let mut all = Vec::new();
    while parser.parse_keywords(&START) {
        let is_outer = parser.parse_keyword(Keyword::OUTER);
        if !parser.parse_identifier()?.value.eq_ignore_ascii_case("explode") {
            return plan_err!("LATERAL VIEW has only the function EXPLODE");
        }
        parser.expect_token(&Token::LParen)?;
        let list = parser.parse_expr()?;
        parser.expect_token(&Token::RParen)?;
        let _ = parser.parse_keyword(Keyword::AS);
        let mut name = parser.parse_identifier()?.value;
        if parser.parse_keyword(Keyword::AS) {
            name = parser.parse_identifier()?.value;
        }
        all.push(Explosion { list, name, is_outer });
    }
    tokens.drain(start..tokens.len().min(start + parser.index()));
    Ok(all)
}

fn items(statement: &mut ast::Statement) -> &mut [SelectItem] {
    let ast::Statement::Query(query) = statement else { return &mut [] };
    let SetExpr::Select(select) = &mut *query.body else { return &mut [] };
    &mut select.projection
}

/// SeaTunnel names a column by its expression as it is `written`, and a row's field by its own name.
fn name(item: &mut SelectItem, written: &SelectItem) {
    let (SelectItem::UnnamedExpr(expr), SelectItem::UnnamedExpr(written)) = (&*item, written)
    else {
        return;
    };
    let name = match written {
        Expr::Identifier(_) => return,
        Expr::CompoundIdentifier(parts) => {
            parts.last().map(|last| last.value.clone()).unwrap_or_default()
        }
        other => other.to_string(),
    };
    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', name) };
}
