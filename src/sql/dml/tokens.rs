//! Respells the forms of `INSERT` and `MERGE` that DataFusion's parser does not know.
//!
//! ```text
//! INSERT INTO t AS x PARTITION (p = 1) (a) …  ─▶  INSERT INTO t (a) PARTITION (__alias = x, p = 1) …
//! WHEN MATCHED THEN DO NOTHING                ─▶  WHEN MATCHED THEN UPDATE SET __nothing = NULL
//! ```

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};
use fluss_core::types::is_word;

/// Stands for a column in the `PARTITION` list, whose value is the table's alias.
pub(super) const ALIAS: &str = "__alias";
/// Stands for the one column of a clause that does nothing.
pub(super) const NOTHING: &str = "__nothing";

pub(crate) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    if !tokens.iter().any(|it| is_word(&it.token, "INSERT") || is_word(&it.token, "MERGE")) {
        return tokens;
    }
    let mut outline = Outline::of(tokens);
    // The members of a statement set come here again, one by one.
    if outline.find(";").is_none() {
        match outline.find("INSERT INTO").or_else(|| outline.find("INSERT OVERWRITE")) {
            Some(at) => outline.insert(at),
            None if outline.find("MERGE").is_some() => outline.merge(),
            None => {}
        }
    }
    outline.finish()
}

/// A statement, seen as its tokens outside parentheses, and changes to it.
struct Outline {
    tokens: Vec<TokenWithSpan>,
    /// The place of each such token other than white space. The outermost parentheses count.
    places: Vec<usize>,
    /// New tokens, in their order, each with the place that it goes before.
    added: Vec<(usize, TokenWithSpan)>,
}

impl Outline {
    fn of(tokens: Vec<TokenWithSpan>) -> Self {
        let (mut places, mut depth) = (Vec::new(), 0_usize);
        for (place, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
            depth = depth.saturating_sub(usize::from(*token == Token::RParen));
            if depth == 0 && !matches!(token, Token::Whitespace(_)) {
                places.push(place);
            }
            depth += usize::from(*token == Token::LParen);
        }
        Self { tokens, places, added: Vec::new() }
    }

    fn place(&self, at: usize) -> usize {
        self.places.get(at).copied().unwrap_or(self.tokens.len())
    }

    fn sees(&self, at: usize, words: &str) -> bool {
        words.split(' ').zip(at..).all(|(word, at)| {
            self.tokens.get(self.place(at)).is_some_and(|it| match &it.token {
                Token::Word(_) => is_word(&it.token, word),
                other => *other == symbol(word).unwrap_or(Token::EOF),
            })
        })
    }

    fn find(&self, words: &str) -> Option<usize> {
        (0..self.places.len()).find(|at| self.sees(*at, words))
    }

    /// Takes out all from the token `first` to the token `last`.
    fn remove(&mut self, first: usize, last: usize) -> Vec<TokenWithSpan> {
        let (start, end) = (self.place(first), self.tokens.len().min(self.place(last) + 1));
        let blank = || TokenWithSpan::wrap(Token::Whitespace(Whitespace::Space));
        self.tokens[start..end].iter_mut().map(|it| std::mem::replace(it, blank())).collect()
    }

    fn add(&mut self, before: usize, tokens: impl IntoIterator<Item = TokenWithSpan>) {
        let place = self.place(before);
        self.added.extend(tokens.into_iter().map(|token| (place, token)));
    }

    fn finish(self) -> Vec<TokenWithSpan> {
        if self.added.is_empty() {
            return self.tokens;
        }
        let (mut added, mut all) = (self.added.into_iter().peekable(), Vec::new());
        for (place, token) in self.tokens.into_iter().enumerate() {
            while let Some((_, new)) = added.next_if(|(before, _)| *before <= place) {
                all.push(new);
            }
            all.push(token);
        }
        all.extend(added.map(|(_, new)| new));
        all
    }

    fn merge(&mut self) {
        let mut has_target = true;
        for at in 0..self.places.len() {
            if self.sees(at, "WHEN MATCHED") || self.sees(at, "WHEN NOT MATCHED") {
                has_target = !self.sees(at + 1, "NOT") || self.sees(at + 3, "BY SOURCE");
            } else if self.sees(at, "THEN DO NOTHING") {
                self.remove(at + 1, at + 2);
                let action = match has_target {
                    true => format!("UPDATE SET {NOTHING} = NULL"),
                    false => format!("INSERT ( {NOTHING} ) VALUES ( NULL )"),
                };
                self.add(at + 1, spelled(&action));
            }
        }
    }

    /// Respells the `INSERT` whose first word is at `start`.
    fn insert(&mut self, start: usize) {
        if start > 0 && self.sees(start - 1, "EXECUTE") {
            self.remove(start - 1, start - 1);
        }
        let mut at = start + 3 + usize::from(self.sees(start + 2, "TABLE"));
        while self.sees(at, ".") {
            at += 2;
        }
        let mut list = Vec::new();
        if self.sees(at, "AS") {
            list.extend(spelled(&format!("{ALIAS} =")));
            list.extend(self.remove(at, at + 1).pop());
            at += 2;
        }
        at += self.column_list(at);
        if self.sees(at, "PARTITION ( )") {
            let pairs = self.remove(at + 1, at + 2);
            self.remove(at, at);
            if !list.is_empty() {
                list.extend(spelled(","));
            }
            list.extend(pairs.into_iter().skip(1));
            at += 3 + self.column_list(at + 3);
        } else if !list.is_empty() {
            list.extend(spelled(")"));
        }
        if !list.is_empty() {
            self.add(at, spelled("PARTITION (").chain(list));
        }
        if self.sees(at, "TABLE") {
            self.remove(at, at);
            self.add(at, spelled("SELECT * FROM"));
        } else if self.sees(at, "SELECT")
            && let Some(end) =
                self.find("ON CONFLICT DO").or_else(|| self.find("ON CONFLICT ( ) DO"))
        {
            // The parser would take ON for the alias of the last column, if no FROM came between.
            self.add(at, spelled("("));
            self.add(end, spelled(")"));
        }
    }

    /// How many tokens a list of columns takes at `at`.
    fn column_list(&self, at: usize) -> usize {
        let mut inside = self.tokens.iter().skip(self.place(at) + 1).map(|it| &it.token);
        let first = inside.find(|token| !matches!(token, Token::Whitespace(_)));
        let is_query = |token: &Token| {
            *token == Token::LParen
                || ["SELECT", "WITH", "VALUES"].iter().any(|it| is_word(token, it))
        };
        if self.sees(at, "( )") && !first.is_some_and(is_query) { 2 } else { 0 }
    }
}

fn symbol(text: &str) -> Option<Token> {
    Some(match text {
        "(" => Token::LParen,
        ")" => Token::RParen,
        "," => Token::Comma,
        "." => Token::Period,
        ";" => Token::SemiColon,
        "=" => Token::Eq,
        "*" => Token::Mul,
        _ => return None,
    })
}

fn spelled(text: &str) -> impl Iterator<Item = TokenWithSpan> {
    let token = |word| symbol(word).unwrap_or_else(|| Token::make_word(word, None));
    text.split(' ').map(token).map(TokenWithSpan::wrap)
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::tokenizer::Tokenizer;

    use super::*;

    fn respelled(sql: &str) -> Option<String> {
        let tokens = respell(Tokenizer::new(&GenericDialect, sql).tokenize_with_location().ok()?);
        let solid = tokens.iter().filter(|it| !matches!(it.token, Token::Whitespace(_)));
        Some(solid.map(ToString::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn forms_that_the_parser_knows_stay_as_they_are() {
        for sql in [
            "INSERT INTO db . t ( a , b ) VALUES ( 1 , 2 )",
            "INSERT INTO t ( SELECT a FROM s )",
            "INSERT INTO t SELECT a FROM s JOIN conflict ON conflict . k = s . k",
            "INSERT INTO t SELECT a FROM s JOIN u ON conflict = 1",
            "SELECT 'INSERT INTO t AS x' , \"insert\" INTO t",
        ] {
            assert_eq!(respelled(sql).as_deref(), Some(sql));
        }
    }

    #[test]
    fn damaged_statement_does_not_panic() {
        for valid in [
            "EXECUTE INSERT INTO db.t AS x PARTITION (p = 'a') (k) SELECT 1 ON CONFLICT DO NOTHING",
            "MERGE INTO t USING s ON true WHEN NOT MATCHED BY SOURCE THEN DO NOTHING",
        ] {
            assert_ne!(respelled(valid).unwrap().replace(' ', ""), valid.replace(' ', ""));
            for sql in fluss_testkit::fuzz::texts(valid, 500) {
                respelled(&sql);
            }
        }
    }
}
