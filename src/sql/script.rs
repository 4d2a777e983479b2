//! Cutting a script, as people really save it, into statements.

use std::ops::Range;

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, Tokenizer};
use fluss_core::error::{Error, Result};
use fluss_core::types::is_word;

use crate::hints::is_options;

/// How many bytes are tokenized at once. Tokens take tens of times the memory of their text.
const WINDOW: usize = 64 << 10;

/// The words that open a statement set. Its semicolons, up to its `END`, do not end it.
pub(crate) const SET_OPENERS: [&str; 2] = ["EXECUTE STATEMENT SET BEGIN", "BEGIN STATEMENT SET"];

/// One statement of a script.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScriptStatement {
    text: String,
    line: usize,
}

impl ScriptStatement {
    /// The statement, without its semicolon and the comments around it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The line on which it starts, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }
}

/// Splits a script at each semicolon that stands outside strings, quoted names and comments.
///
/// A byte-order mark, a `#!` line, CRLF line ends and a missing last semicolon change nothing.
/// A string or comment that never ends is an error that names its line.
pub fn split_script(text: &str) -> Result<Vec<ScriptStatement>> {
    scan(text).map(|(statements, _)| statements)
}

/// Whether `text` leaves no statement, string or comment open.
pub fn is_complete(text: &str) -> bool {
    scan(text).is_ok_and(|(_, closed)| closed)
}

/// Whether a statement is the `QUIT` or `EXIT` that ends a script.
pub fn is_quit(statement: &str) -> bool {
    ["quit", "exit"].iter().any(|word| statement.trim().eq_ignore_ascii_case(word))
}

/// The statements, and whether a semicolon follows the last.
fn scan(text: &str) -> Result<(Vec<ScriptStatement>, bool)> {
    // Where lines end in a bare CR, a `--` comment would swallow the rest of the script.
    let text = text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n");
    let mut text = text.trim_start_matches('\u{feff}');
    if text.starts_with("#!") {
        text = text.trim_start_matches(|c| c != '\n');
    }
    let mut statements = Vec::new();
    let mut line = 1;
    // The open statement's bytes and first line.
    let mut open: Option<(Range<usize>, usize)> = None;
    let finish = |(bytes, line): (Range<usize>, usize)| ScriptStatement {
        text: text[bytes].to_owned(),
        line,
    };
    // The open statement's first words, whether they open a set, and the tokens since the last semicolon.
    let (mut words, mut is_in_set, mut since) = (Vec::new(), false, 0);
    let ended = for_each_token(&mask(text), |token, bytes| {
        match token {
            // A hint may be the last part of its statement.
            Token::Whitespace(_) if is_options(token) => {
                open.iter_mut().for_each(|open| open.0.end = bytes.end)
            }
            Token::Whitespace(_) => {}
            Token::SemiColon if is_in_set => since = 0,
            Token::SemiColon => {
                statements.extend(open.take().map(finish));
                words.clear();
            }
            _ => {
                open.get_or_insert((bytes.clone(), line)).0.end = bytes.end;
                is_in_set &= !(since == 0 && is_word(token, "END"));
                since += 1;
                if words.len() < 4 {
                    words.push(if matches!(token, Token::Word(_)) {
                        token.to_string()
                    } else {
                        String::new()
                    });
                    is_in_set |= SET_OPENERS
                        .iter()
                        .any(|opener| words.join(" ").eq_ignore_ascii_case(opener));
                }
            }
        }
        line += text.as_bytes()[bytes].iter().filter(|byte| **byte == b'\n').count();
    });
    if let Err(start) = ended {
        let what = match text.as_bytes().get(start) {
            Some(b'/') => "comment",
            Some(b'"' | b'`') => "quoted name",
            Some(b'$') => "dollar-quoted string",
            _ => "string",
        };
        return Err(Error::invalid(format!("the {what} that starts on line {line} never ends")));
    }
    let closed = open.is_none();
    statements.extend(open.map(finish));
    Ok((statements, closed))
}

/// Knows only what decides where a statement ends. DataFusion's dialect also checks the content of
/// some literals, and looks for tokens inside `/*! */` comments.
#[derive(Debug)]
struct ScriptDialect;

impl Dialect for ScriptDialect {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    // A `$` inside a name, as in `orders$log`, opens no string.
    fn is_identifier_part(&self, c: char) -> bool {
        self.is_identifier_start(c) || c == '$'
    }

    fn supports_numeric_prefix(&self) -> bool {
        true
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }
}

/// A copy of `text`, with the same byte offsets, on which the tokenizer fails only if a string,
/// quoted name or comment never ends. Any other mistake is reported when its statement runs.
fn mask(text: &str) -> String {
    let text = text.replace(r"\\", ",,").replace('\u{feff}', "   ");
    let following = text.chars().skip(1).chain([' ']);
    let masked = text.chars().zip(following).map(|pair| match pair {
        // Only `\'` decides where an `E'…'` string ends, and other escapes can be invalid.
        ('\\', next) if next != '\'' => ',',
        // The tokenizer rejects `._`, and reads `|/*` and `#--` as operators instead of comments.
        ('.' | '|' | '#', _) => ',',
        // The tokenizer would let a backslash escape the closing quote of `X'…'`.
        ('x' | 'X', '\'') => '_',
        (other, _) => other,
    });
    masked.collect()
}

/// Calls `visit` with each token and its bytes. The error is where a token starts that never ends.
fn for_each_token(text: &str, mut visit: impl FnMut(&Token, Range<usize>)) -> Result<(), usize> {
    let (mut start, mut window) = (0, WINDOW);
    loop {
        let end = text.ceil_char_boundary(text.len().min(start + window));
        let mut tokens = Vec::new();
        let tokenized = Tokenizer::new(&ScriptDialect, &text[start..end])
            .tokenize_with_location_into_buf(&mut tokens);
        if end < text.len() && tokenized.is_ok() {
            // The last token may go on beyond the window.
            tokens.pop();
        }
        // Doubling keeps the time linear when one token is longer than the window.
        window = if tokens.is_empty() { 2 * window } else { WINDOW };
        for token in &tokens {
            let next = start + byte_length(&text[start..], token.span);
            visit(&token.token, start..next);
            start = next;
        }
        if end == text.len() {
            return tokenized.map_err(|_| start);
        }
    }
}

/// The length of the token that `text` starts with. Its span counts lines and characters.
fn byte_length(text: &str, span: Span) -> usize {
    let mut at = span.start;
    for (offset, c) in text.char_indices() {
        if at == span.end {
            return offset;
        }
        at = match c {
            '\n' => Location::new(at.line + 1, 1),
            _ => Location::new(at.line, at.column + 1),
        };
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_semicolons_split() {
        let first = r#"SELECT 'a;''b', "c;", `d;`, $$;$$, $é$ $$; $é$, E'\';' /* ; /* ; */ ; */ FROM t$a$b WHERE x = $1"#;
        let statements =
            split_script(&format!("{first};; -- it's;\nSELECT 2 -- ;\n/* tail */")).unwrap();
        let found: Vec<_> = statements.iter().map(|s| (s.text(), s.line())).collect();
        assert_eq!(found, [(first, 1), ("SELECT 2", 2)]);
    }

    #[test]
    fn statement_that_the_parser_rejects_is_split_from_its_neighbours() {
        for odd in [
            "SELECT ._a",
            r"SELECT E'\xff;\u12\0\\'",
            r"SELECT U&'\zz;'",
            r"SELECT X'\'",
            "SELECT 'a' ||/* ; */ 'b'",
            "SELECT /*! ' */ 1",
        ] {
            let statements = split_script(&format!("SELECT 1; {odd}; SELECT 2")).unwrap();
            let found: Vec<_> = statements.iter().map(ScriptStatement::text).collect();
            assert_eq!(found, ["SELECT 1", odd, "SELECT 2"]);
        }
    }

    #[test]
    fn token_may_cross_the_end_of_a_window() {
        let short = "SELECT 'é'';', $a$;$a$, E'\\';' -- ;\n/* ; */ t$a$b";
        let long = format!("SELECT '{}'", "é;".repeat(WINDOW));
        let paddings = (0..=short.len()).map(|inside| (WINDOW - inside, short));
        for (padding, sql) in paddings.chain([(4, long.as_str())]) {
            let script = format!("/*{}*/{sql};USE a", " ".repeat(padding - 4));
            let statements = split_script(&script).unwrap();
            let found: Vec<_> = statements.iter().map(ScriptStatement::text).collect();
            assert_eq!(found, [sql, "USE a"]);
        }
    }

    #[test]
    fn script_saved_on_windows_equals_the_clean_one() {
        let saved = "\u{feff}#!/usr/bin/env fluss-sql\r\nSELECT 'a\r\nb';\r\nSELECT 2";
        assert_eq!(
            split_script(saved).unwrap(),
            split_script("\nSELECT 'a\nb';\nSELECT 2;\n").unwrap()
        );
    }

    #[test]
    fn comment_ends_at_a_bare_carriage_return() {
        assert_eq!(
            split_script("-- a\rSELECT 1").unwrap(),
            split_script("-- a\nSELECT 1").unwrap()
        );
    }

    #[test]
    fn unterminated_piece_names_its_line() {
        for tail in ["'a", "\"a", "/* a /* b */", "$x$ a $$", "E'a\\'"] {
            let message =
                split_script(&format!("SELECT 1;\n\nSELECT {tail};\n")).unwrap_err().to_string();
            assert!(message.contains("line 3"), "{message}");
        }
    }

    #[test]
    fn damaged_script_is_refused_or_splits_in_order() {
        let valid = "\u{feff}#!x\r\nSELECT 'é;''b', \"c;\", `d`, $é$ ; $é$, E'\\é'; -- a\n/* /* ; */ */ USE t$a;";
        assert_eq!(split_script(valid).unwrap().len(), 2);
        for text in fluss_testkit::fuzz::texts(valid, 2000) {
            let statements = split_script(&text).unwrap_or_default();
            assert!(statements.is_sorted_by_key(ScriptStatement::line), "{text:?}");
            assert!(statements.iter().all(|s| !s.text().trim().is_empty()), "{text:?}");
        }
        assert!(split_script(&"/* ".repeat(100_000)).is_err());
    }
}
