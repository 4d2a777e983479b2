//! What the session adds to an error: the name that may have been meant, and the place in the statement.

use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_core::error::{Error, ErrorKind, did_you_mean};
use fluss_core::types::quote_text;

use crate::engine::Engine;
use crate::names::resolve;
use crate::parse::tokenize;
use crate::relations::Relations;

impl Engine {
    /// A better error than DataFusion's planner has given, if there is one.
    pub(crate) async fn explain(
        &self,
        state: &SessionState,
        relations: &Relations,
        error: Error,
    ) -> Error {
        let message = error.to_string();
        let name = quoted(&message).unwrap_or_default();
        if message.contains("The subquery should only return one column") {
            return Error::invalid(format!(
                "{error}. To compare several columns, use EXISTS or NOT EXISTS with a condition on each."
            ));
        } else if message.starts_with("Invalid function '") {
            return no_function(state, name);
        } else if message.starts_with("table function '") {
            // These are planners, and so in no registry.
            let planners = ["fluss_scan"].into_iter().chain(fluss_files::FUNCTIONS);
            let known = state.table_functions().keys().map(String::as_str).chain(planners);
            return Error::invalid(format!(
                "there is no table function '{name}'.{}",
                did_you_mean(name, known)
            ));
        }
        let normalizes = state.config_options().sql_parser.enable_ident_normalization;
        for parts in &relations.tables {
            let name = object_name_to_table_reference(ObjectName::from(parts.clone()), normalizes);
            let Ok(table) = name.map(|name| resolve(state, name)) else { continue };
            if message.contains(&format!("table '{table}' not found")) {
                return self.why_missing(&table).await.unwrap_or(error);
            }
        }
        error
    }
}

/// DataFusion suggests a function however little it is alike.
fn no_function(state: &SessionState, name: &str) -> Error {
    if state.window_functions().contains_key(name) {
        return Error::invalid(format!(
            "the function '{name}' needs a window, as in OVER (ORDER BY …)"
        ));
    }
    let known = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
    let mut known: Vec<_> =
        known.chain(state.window_functions().keys()).map(String::as_str).collect();
    known.retain(|it| it.chars().next() == name.chars().next());
    known.sort_unstable();
    let hint = Some(did_you_mean(name, known)).filter(|hint| !hint.is_empty());
    Error::invalid(format!(
        "there is no function '{name}'.{}",
        hint.as_deref().unwrap_or(" SHOW FUNCTIONS lists them.")
    ))
}

/// The error for an `INSERT` whose `query` has another number of columns than it fills.
pub(crate) fn wrong_width(query: &DFSchema) -> Error {
    let names: Vec<_> = query.fields().iter().map(|field| quote_text(field.name())).collect();
    Error::invalid(format!(
        "Column count doesn't match: the query gives {} ({}), and the INSERT fills another number. List the \
         columns to fill after the table's name. COPY … FROM matches a file's columns by name.",
        names.len(),
        names.join(", ")
    ))
}

/// The first text in single quotes.
fn quoted(message: &str) -> Option<&str> {
    let start = message.match_indices('\'').find(|(at, _)| message[..*at].ends_with([' ', '(']))?.0;
    message[start + 1..].split('\'').next()
}

/// `error` with the place in `sql` of the name, the value or the operator that it is about.
pub(crate) fn locate(state: &SessionState, sql: &str, error: Error) -> Error {
    let message = error.to_string();
    let is_about_text =
        matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound | ErrorKind::Other);
    // An error that starts with a quote is about a place in a file.
    if !is_about_text || message.contains("at Line: ") || message.starts_with('\'') {
        return error;
    }
    let tokens = tokenize(sql, state.config_options()).unwrap_or_default();
    let Some(TokenWithSpan { token, span }) = subject(&message, &tokens) else { return error };
    let is_text = matches!(token, Token::Word(word) if word.quote_style == Some('"'))
        && message.starts_with("there is no column");
    let error = if is_text {
        error.with_advice("Double quotes make a name, and single quotes make text.")
    } else {
        error
    };
    error.with_advice(&format!("({})", span.start.to_string().trim()))
}

fn subject<'t>(message: &str, tokens: &'t [TokenWithSpan]) -> Option<&'t TokenWithSpan> {
    let only = |test: &dyn Fn(&Token) -> bool| {
        let mut found = tokens.iter().filter(|it| test(&it.token));
        found.next().filter(|_| found.next().is_none())
    };
    let is_named = |name: &str, token: &Token| match token {
        Token::Word(word) => {
            name.rsplit('.').next().is_some_and(|it| word.value.eq_ignore_ascii_case(it))
        }
        Token::SingleQuotedString(text) => text == name,
        _ => false,
    };
    let words: Vec<_> = message.split(' ').collect();
    let missing = match words[..] {
        ["table" | "database", name, "does", "not", ..] => Some(name),
        ["there", "is", "no", ..] => quoted(message),
        _ => None,
    };
    // Each use of a name that does not exist is wrong. Of anything else, only one use may be.
    if let Some(name) = missing {
        return tokens.iter().find(|it| is_named(name, &it.token));
    }
    if let ["column", _, "is", "ambiguous:", ..] = words[..] {
        let name = quoted(message)?;
        let is_bare = |pair: &&[TokenWithSpan]| {
            pair[0].token != Token::Period && is_named(name, &pair[1].token)
        };
        return tokens.windows(2).find(is_bare).map(|pair| &pair[1]);
    }
    let is_type = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_uppercase()) && !word.contains(char::is_lowercase)
    };
    let mut operators = words.windows(3).filter(|it| is_type(&it[2])).map(|it| it[1]);
    match operators.find(|it| {
        ["+", "-", "*", "/", "%", "=", "<", ">", "<=", ">=", "||", "AND", "OR"].contains(it)
    }) {
        Some(operator) => only(&|token| token.to_string().eq_ignore_ascii_case(operator)),
        None => quoted(message).and_then(|name| only(&|token| is_named(name, token))),
    }
}
