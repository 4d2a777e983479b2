//! Respells what sqlparser cannot read.
//!
//! ```text
//! x BETWEEN SYMMETRIC a AND b               ─▶  x BETWEEN flink_symmetric(a) AND b
//! CASE x WHEN 1, 2 THEN                     ─▶  CASE x WHEN flink_one_of(1, 2) THEN
//! CAST(x AS MAP<INT, ROW(a INT NOT NULL)>)  ─▶  CAST(x AS MAP(INT, TUPLE(a INT)))
//! CEILING(x TO DAY)                         ─▶  CEIL(x TO DAY)
//! CAST(x AS TIMESTAMP WITH LOCAL TIME ZONE) ─▶  CAST(x AS TIMESTAMP_LTZ)
//! ```

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::dialect::Dialect;

pub(super) const SYMMETRIC: &str = "flink_symmetric";
pub(super) const ONE_OF: &str = "flink_one_of";

/// A bracket or a `CASE` that is open.
#[derive(Default)]
struct Level {
    is_case: bool,
    is_cast: bool,
    /// Whether the tokens are those of a cast's type.
    is_type: bool,
    /// Whether a parenthesis closes it, even if it was opened with `<`.
    is_round: bool,
    /// Where the word `CEILING` is, if these are its arguments.
    ceiling: Option<usize>,
    /// Where the values of the open `WHEN` start, and whether there are several.
    when: Option<(usize, bool)>,
    /// Whether the next `AND` ends the first bound of `BETWEEN SYMMETRIC`.
    is_in_bound: bool,
}

fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

fn is_blank(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

fn opening(function: &str) -> [TokenWithSpan; 2] {
    [Token::make_word(function, None), Token::LParen].map(TokenWithSpan::wrap)
}

pub(crate) fn respell(tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Vec<TokenWithSpan> {
    let clues = ["CAST", "TRY_CAST", "CASE", "CEILING", "SYMMETRIC", "ASYMMETRIC"];
    if !tokens.iter().any(|it| clues.iter().any(|clue| is_word(&it.token, clue))) {
        return tokens;
    }
    let mut respeller =
        Respeller { out: Vec::new(), outer: Vec::new(), level: Level::default(), dialect };
    let mut rest = tokens.into_iter();
    while let Some(token) = rest.next() {
        let next = || rest.as_slice().iter().find(|it| !is_blank(it)).map(|it| &it.token);
        match token.token {
            Token::Whitespace(_) => respeller.out.push(token),
            Token::ShiftRight if respeller.level.is_type => {
                (0..2).for_each(|_| respeller.of_type(TokenWithSpan::new(Token::Gt, token.span)));
            }
            _ if respeller.level.is_type => respeller.of_type(token),
            _ => respeller.of_expression(token, next()),
        }
    }
    respeller.out
}

struct Respeller {
    out: Vec<TokenWithSpan>,
    outer: Vec<Level>,
    level: Level,
    dialect: Dialect,
}

impl Respeller {
    /// Where `words` start, if they are the last that were written.
    fn ends_with(&self, words: &[&str]) -> Option<usize> {
        let mut written = self.out.iter().enumerate().rev().filter(|(_, it)| !is_blank(it));
        words.iter().rev().try_fold(self.out.len(), |_, word| {
            written.next().filter(|(_, it)| is_word(&it.token, word)).map(|(at, _)| at)
        })
    }

    fn open(&mut self, level: Level) {
        self.outer.push(std::mem::replace(&mut self.level, level));
    }

    fn close(&mut self) -> Level {
        std::mem::replace(&mut self.level, self.outer.pop().unwrap_or_default())
    }

    fn of_expression(&mut self, token: TokenWithSpan, next: Option<&Token>) {
        let is = |word| is_word(&token.token, word);
        match token.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                let is_cast = self.ends_with(&["CAST"]).or(self.ends_with(&["TRY_CAST"])).is_some();
                let ceiling = self.ends_with(&["CEILING"]);
                self.open(Level { is_cast, ceiling, ..Level::default() });
            }
            Token::RParen | Token::RBracket | Token::RBrace => while self.close().is_case {},
            Token::Comma => self.level.when = self.level.when.map(|(start, _)| (start, true)),
            _ if is("CASE") => self.open(Level { is_case: true, ..Level::default() }),
            _ if is("END") && self.level.is_case => drop(self.close()),
            _ if is("WHEN") && self.level.is_case => {
                self.level.when = Some((self.out.len() + 1, false))
            }
            _ if is("THEN") => {
                if let Some((start, true)) = self.level.when.take() {
                    self.out.splice(start..start, opening(ONE_OF));
                    self.out.push(TokenWithSpan::wrap(Token::RParen));
                }
            }
            _ if is("TO")
                && let Some(at) = self.level.ceiling =>
            {
                self.out[at].token = Token::make_keyword("CEIL")
            }
            _ if is("AS") => self.level.is_type = self.level.is_cast,
            _ if is("AND") && std::mem::take(&mut self.level.is_in_bound) => {
                self.out.push(TokenWithSpan::wrap(Token::RParen));
            }
            _ if (is("SYMMETRIC") || is("ASYMMETRIC"))
                && self.ends_with(&["BETWEEN"]).is_some()
                && next.is_some_and(|next| self.starts_operand(next)) =>
            {
                self.level.is_in_bound = is("SYMMETRIC");
                return self
                    .out
                    .extend(opening(SYMMETRIC).into_iter().filter(|_| self.level.is_in_bound));
            }
            _ => {}
        }
        self.out.push(token);
    }

    /// Whether `token` shows that the word before it is no column. A sign might also be an operator.
    fn starts_operand(&self, token: &Token) -> bool {
        match token {
            Token::Word(_) => !["AND", "AT"].iter().any(|word| is_word(token, word)),
            Token::Plus | Token::Minus => self.dialect == Dialect::Flink,
            _ => matches!(
                token,
                Token::Number(..)
                    | Token::SingleQuotedString(_)
                    | Token::Placeholder(_)
                    | Token::LParen
            ),
        }
    }

    fn of_type(&mut self, mut token: TokenWithSpan) {
        match token.token {
            Token::LParen | Token::Lt => {
                // DataFusion casts to a STRUCT by the names of fields, and Flink to a ROW by their order.
                let row = self.ends_with(&["ROW"]);
                if let Some(at) = row {
                    self.out[at].token = Token::make_keyword("TUPLE");
                }
                let is_round = row.or(self.ends_with(&["MAP"])).is_some();
                if is_round {
                    token.token = Token::LParen;
                }
                self.open(Level { is_type: true, is_round, ..Level::default() });
            }
            Token::RParen | Token::Gt if self.close().is_round => token.token = Token::RParen,
            _ => {}
        }
        self.out.push(token);
        if let Some(start) = self.ends_with(&["NOT", "NULL"]) {
            self.out.truncate(start);
        } else if let Some(start) = self.ends_with(&["WITH", "LOCAL", "TIME", "ZONE"])
            && let Some(name) =
                self.out[..start].iter().rposition(|it| matches!(it.token, Token::Word(_)))
            && is_word(&self.out[name].token, "TIMESTAMP")
        {
            self.out[name].token = Token::make_word("TIMESTAMP_LTZ", None);
            self.out.truncate(start);
        }
    }
}
