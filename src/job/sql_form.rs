//! SeaTunnel's job files in their SQL form, turned into its usual one.
//!
//! ```sql
//! /* config env { job.mode = BATCH } */
//! CREATE TABLE a WITH ('connector' = 'Fluss', 'type' = 'source', …);
//! CREATE TABLE b AS SELECT id FROM a;
//! CREATE TABLE c WITH ('connector' = 'Console', 'type' = 'sink');
//! INSERT INTO c SELECT id + 1 AS id FROM b;
//! ```

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};
use fluss_core::error::{Error, Result};
use fluss_core::types::{Tokens, is_word, quote_text};
use serde_json::Value;

/// The job as HOCON, if `text` is of this form: it declares a table without columns, as a source or a sink.
pub(crate) fn to_hocon(text: &str) -> Option<Result<String>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let all = Tokenizer::new(&GenericDialect, &text).tokenize_with_location().ok()?;
    let is_blank = |statement: &&[TokenWithSpan]| Tokens::new(statement).peek(0).is_none();
    let statements: Vec<_> =
        all.split(|it| it.token == Token::SemiColon).filter(|it| !is_blank(it)).collect();
    let is_plugin = |statement: &&[TokenWithSpan]| {
        let tokens = &mut Tokens::new(statement);
        tokens.words("CREATE TABLE")
            && tokens.identifier().is_ok()
            && tokens.words("WITH")
            && plugin(tokens).is_ok()
    };
    statements.iter().any(is_plugin).then(|| {
        let mut job = Job {
            text: all.iter().filter_map(config).collect::<Vec<_>>().join("\n"),
            sinks: Vec::new(),
        };
        for statement in statements {
            let line = statement
                .iter()
                .find(|it| !matches!(it.token, Token::Whitespace(_)))
                .map_or(0, |it| it.span.start.line);
            job.add(&mut Tokens::new(statement))
                .map_err(|e| e.context(format_args!("line {line}")))?;
        }
        Ok(job.text)
    })
}

/// The HOCON in a comment that begins with `config`.
fn config(token: &TokenWithSpan) -> Option<&str> {
    let Token::Whitespace(Whitespace::MultiLineComment(comment)) = &token.token else {
        return None;
    };
    comment.trim_start().strip_prefix("config").filter(|rest| rest.starts_with(char::is_whitespace))
}

fn quoted(text: &str) -> Value {
    text.into()
}

/// Whether the options that come next are a source's, the plugin's name, and the others as HOCON.
fn plugin(tokens: &mut Tokens) -> Result<(bool, String, String)> {
    let (mut role, mut name, mut body) = (None, None, String::new());
    let option = |tokens: &mut Tokens| {
        let key = tokens.literal().or_else(|_| tokens.identifier())?;
        tokens.expect(&Token::Eq)?;
        Ok((key, tokens.literal()?))
    };
    for (key, value) in tokens.list(option)? {
        match key.to_lowercase().as_str() {
            "connector" => name = Some(value),
            "type" => role = Some(fluss_core::options::either(&value, "sink", "source")?),
            _ if value.trim_start().starts_with(['{', '[']) => {
                body += &format!("{} = {value}\n", quoted(&key))
            }
            _ => body += &format!("{} = {}\n", quoted(&key), quoted(&value)),
        }
    }
    let (is_source, name) =
        role.zip(name).ok_or_else(|| Error::invalid("a table needs a 'connector' and a 'type'"))?;
    Ok((is_source, name, body))
}

struct Job {
    text: String,
    /// Each sink's table, plugin and options, until an `INSERT` names it.
    sinks: Vec<(String, String, String)>,
}

impl Job {
    fn block(&mut self, kind: &str, plugin: &str, body: &str, wiring: &[(&str, &str)]) {
        let wiring: String =
            wiring.iter().map(|(key, value)| format!("{key} = {}\n", quoted(value))).collect();
        self.text += &format!("\n{kind} {{ {} {{\n{body}{wiring}}} }}", quoted(plugin));
    }

    fn add(&mut self, tokens: &mut Tokens) -> Result<()> {
        if tokens.words("INSERT INTO") {
            let table = tokens.identifier()?;
            let sink = self.sinks.iter().find(|sink| sink.0 == table).cloned();
            let (_, plugin, body) =
                sink.ok_or_else(|| Error::invalid(format!("no sink '{table}' has been declared")))?;
            let input = self.select(tokens, &format!("{table} {}", self.text.len()))?;
            self.block("sink", &plugin, &body, &[("plugin_input", &input)]);
            return Ok(());
        }
        if !tokens.words("CREATE TABLE") {
            return Err(tokens.expected("CREATE TABLE or INSERT INTO"));
        }
        let table = tokens.identifier()?;
        if tokens.words("AS") {
            return self.select(tokens, &table).map(drop);
        }
        if !tokens.words("WITH") {
            return Err(tokens.expected("WITH or AS"));
        }
        match plugin(tokens)? {
            (true, plugin, body) => {
                self.block("source", &plugin, &body, &[("plugin_output", &table)])
            }
            (false, plugin, body) => self.sinks.push((table, plugin, body)),
        }
        tokens.end()
    }

    /// Adds the query that comes next as a transform named `output`, and gives the name of its rows.
    /// `SELECT table` needs none.
    fn select(&mut self, tokens: &mut Tokens, output: &str) -> Result<String> {
        let spell = |it: &TokenWithSpan| match &it.token {
            Token::SingleQuotedString(text) => quote_text(text),
            Token::Whitespace(_) => " ".to_owned(),
            other => other.to_string(),
        };
        let query: String = tokens.rest().iter().map(spell).collect();
        if !tokens.words("SELECT") {
            return Err(tokens.expected("SELECT"));
        }
        if tokens.peek(1).is_none() {
            return tokens.identifier();
        }
        let mut depth = 0_i64;
        while let Some(token) = tokens.peek(0).filter(|token| depth != 0 || !is_word(token, "FROM"))
        {
            depth += i64::from(*token == Token::LParen) - i64::from(*token == Token::RParen);
            tokens.advance();
        }
        if !tokens.words("FROM") {
            return Err(tokens.expected("FROM"));
        }
        let wiring = [
            ("query", query.trim()),
            ("plugin_input", &tokens.identifier()?),
            ("plugin_output", output),
        ];
        self.block("transform", "Sql", "", &wiring);
        Ok(output.to_owned())
    }
}
