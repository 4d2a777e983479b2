//! Respells what sqlparser cannot read, or reads with the wrong precedence.
//!
//! ```text
//! MAP[k, v]                             ─▶  flink_map(k, v)
//! POSITION(a IN b FROM n)               ─▶  locate(a, b, n)
//! TRIM(LEADING FROM s)                  ─▶  TRIM(LEADING ' ' FROM s)
//! JSON_OBJECT(KEY k VALUE v)            ─▶  JSON_OBJECT(k, v)
//! JSON_VALUE(j, p DEFAULT x ON ERROR)   ─▶  JSON_VALUE(j, p, x, 'DEFAULT ON ERROR')
//! j IS NOT JSON ARRAY                   ─▶  j <> "IS JSON"('ARRAY')
//! j ->> k                               ─▶  j AT TIME ZONE "->>" AT TIME ZONE k
//! ```
//!
//! The last two leave it to the parser to find the operands, and `rewrite` turns them into calls.
//! sqlparser would read `j ->> 'a' = 'b'` as `j ->> ('a' = 'b')`, whereas `AT TIME ZONE` binds
//! tighter than any arithmetic.

use std::collections::HashMap;

use datafusion::functions_nested::all_default_higher_order_functions;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub(super) const IS_JSON: &str = "IS JSON";

/// The clauses that are respelled as one string, apart from those with `RETURNING` and `DEFAULT`.
const ACTIONS: [&str; 7] =
    ["NULL", "ERROR", "TRUE", "FALSE", "UNKNOWN", "EMPTY ARRAY", "EMPTY OBJECT"];
const WRAPPERS: [&str; 4] = ["WITH UNCONDITIONAL", "WITH CONDITIONAL", "WITHOUT", "WITH"];

/// An open bracket.
#[derive(Default)]
struct Frame<'a> {
    /// The word before it, or nothing.
    name: &'a str,
    /// Where it is.
    start: usize,
    /// How many commas it has so far, respelled ones included.
    commas: usize,
    /// Where its current argument starts.
    argument: usize,
    /// Where the `IN` of a `POSITION` or an open `DEFAULT` is.
    mark: Option<usize>,
}

impl Frame<'_> {
    fn is(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.name.eq_ignore_ascii_case(name))
    }

    /// Whether `->` may begin a lambda's body here, as it does in some of sqlparser's dialects.
    fn takes_lambda(&self) -> bool {
        all_default_higher_order_functions().iter().any(|function| {
            self.is(&[function.name()]) || function.aliases().iter().any(|alias| self.is(&[alias]))
        })
    }
}

struct Respeller<'a> {
    /// The tokens without white space.
    tokens: Vec<&'a Token>,
    /// What replaces the token at an index.
    edits: HashMap<usize, Vec<Token>>,
}

pub(crate) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_space = |token: &Token| matches!(token, Token::Whitespace(_));
    let significant = tokens.iter().map(|it| &it.token).filter(|token| !is_space(token));
    let mut edits = Respeller { tokens: significant.collect(), edits: HashMap::new() }.run();
    if edits.is_empty() {
        return tokens;
    }
    let (mut out, mut at) = (Vec::with_capacity(tokens.len()), 0);
    for token in tokens {
        let edit = if is_space(&token.token) { None } else { edits.remove(&at) };
        at += usize::from(!is_space(&token.token));
        match edit {
            Some(new) => out.extend(new.into_iter().map(|new| TokenWithSpan::new(new, token.span))),
            None => out.push(token),
        }
    }
    out
}

fn literal(text: impl Into<String>) -> Token {
    Token::SingleQuotedString(text.into())
}

impl<'a> Respeller<'a> {
    fn run(mut self) -> HashMap<usize, Vec<Token>> {
        let (mut frame, mut outer, mut at) = (Frame::default(), Vec::new(), 0);
        while let Some(&token) = self.tokens.get(at) {
            let mut taken = 1;
            match token {
                Token::LParen | Token::LBracket | Token::LBrace => {
                    let name = at.checked_sub(1).and_then(|before| self.word(before)).unwrap_or("");
                    let inner = Frame { name, start: at, argument: at + 1, ..Frame::default() };
                    outer.push(std::mem::replace(&mut frame, inner));
                }
                Token::RParen | Token::RBracket | Token::RBrace => {
                    // Without a comma it is a subscript of a column that is called map.
                    if *token == Token::RBracket && frame.is(&["MAP"]) && frame.commas > 0 {
                        self.replace(
                            frame.start - 1,
                            2,
                            [Token::make_word("flink_map", None), Token::LParen],
                        );
                        self.replace(at, 1, [Token::RParen]);
                    }
                    frame = outer.pop().unwrap_or_default();
                }
                Token::Comma => (frame.commas, frame.argument) = (frame.commas + 1, at + 1),
                Token::Arrow if frame.takes_lambda() => {}
                Token::Arrow | Token::LongArrow => {
                    let infix = ["AT", "TIME", "ZONE"].map(Token::make_keyword);
                    let marker = Token::make_word(&token.to_string(), Some('"'));
                    self.replace(at, 1, infix.clone().into_iter().chain([marker]).chain(infix));
                }
                Token::Word(_) | Token::Colon => taken = self.phrase(at, &mut frame).unwrap_or(1),
                _ => {}
            }
            at += taken;
        }
        self.edits
    }

    /// The word at `at`, unless it is quoted or part of a qualified name.
    fn word(&self, at: usize) -> Option<&'a str> {
        let is_qualified = at > 0 && self.tokens.get(at - 1) == Some(&&Token::Period);
        match self.tokens.get(at)? {
            Token::Word(word) if word.quote_style.is_none() && !is_qualified => Some(&word.value),
            _ => None,
        }
    }

    /// The index after `words`, if they begin at `at`.
    fn after(&self, at: usize, words: &str) -> Option<usize> {
        words
            .split(' ')
            .try_fold(at, |at, word| self.word(at)?.eq_ignore_ascii_case(word).then_some(at + 1))
    }

    /// The first of `phrases` that begins at `at`, and the index after it.
    fn one_of<'p>(&self, at: usize, phrases: &[&'p str]) -> Option<(&'p str, usize)> {
        phrases.iter().find_map(|phrase| Some((*phrase, self.after(at, phrase)?)))
    }

    /// Replaces `count` tokens, and returns that count.
    fn replace(
        &mut self,
        at: usize,
        count: usize,
        new: impl IntoIterator<Item = Token>,
    ) -> Option<usize> {
        self.edits.extend((at..at + count).map(|at| (at, Vec::new())));
        self.edits.insert(at, new.into_iter().collect());
        Some(count)
    }

    /// Respells the phrase that begins at `at`, if there is one, and returns its length.
    fn phrase(&mut self, at: usize, frame: &mut Frame) -> Option<usize> {
        if let Some((words, end)) = self.one_of(at, &["IS JSON", "IS NOT JSON"]) {
            let kinds = ["VALUE", "SCALAR", "ARRAY", "OBJECT"];
            let (kind, end) = self.one_of(end, &kinds).unwrap_or(("VALUE", end));
            let operator = if words == IS_JSON { Token::Eq } else { Token::Neq };
            let marker = Token::make_word(IS_JSON, Some('"'));
            self.replace(
                at,
                end - at,
                [operator, marker, Token::LParen, literal(kind), Token::RParen],
            )
        } else if frame.is(&["JSON_VALUE", "JSON_QUERY", "JSON_EXISTS"])
            && frame.commas > 0
            && at > frame.argument
        {
            self.clause(at, frame)
        } else if frame.is(&["JSON_OBJECT", "JSON_OBJECTAGG"]) && frame.commas.is_multiple_of(2) {
            self.key(at, frame)
        } else if frame.is(&["TRIM"]) && at == frame.argument {
            let (side, end) = self.one_of(at, &["BOTH", "LEADING", "TRAILING"])?;
            self.after(end, "FROM")?;
            self.replace(at, 1, [Token::make_keyword(side), literal(" ")])
        } else if frame.is(&["POSITION"]) {
            frame.mark = frame.mark.or(self.after(at, "IN").map(|_| at));
            if let Some(end) = self.after(at, "DISTINCT FROM") {
                return Some(end - at);
            }
            self.after(at, "FROM")?;
            self.replace(frame.mark?, 1, [Token::Comma]);
            self.replace(frame.start - 1, 1, [Token::make_word("locate", None)]);
            self.replace(at, 1, [Token::Comma])
        } else {
            None
        }
    }

    /// `[KEY] key VALUE` or `key :`. A column may be called key or value too.
    fn key(&mut self, at: usize, frame: &mut Frame) -> Option<usize> {
        if at == frame.argument {
            let next = self.after(at, "KEY")?;
            let is_operand = matches!(
                self.tokens.get(next)?,
                Token::Word(_)
                    | Token::SingleQuotedString(_)
                    | Token::LParen
                    | Token::Placeholder(_)
            );
            (is_operand && self.after(next, "VALUE").is_none()).then_some(())?;
            return self.replace(at, 1, []);
        }
        (*self.tokens[at] == Token::Colon || self.after(at, "VALUE").is_some()).then_some(())?;
        frame.commas += 1;
        self.replace(at, 1, [Token::Comma])
    }

    fn clause(&mut self, at: usize, frame: &mut Frame) -> Option<usize> {
        let event = |at| self.one_of(at, &["ON EMPTY", "ON ERROR"]);
        let (clause, end) = if frame.mark.is_some() {
            let (event, end) = event(at)?;
            frame.mark = None;
            (format!("DEFAULT {event}"), end)
        } else if self.after(at, "DEFAULT").is_some() {
            frame.mark = Some(at);
            return self.replace(at, 1, [Token::Comma]);
        } else if let Some(start) = self.after(at, "RETURNING") {
            let name = self.word(start)?.to_uppercase();
            match &self.tokens[start + 1..] {
                [Token::Lt, element, Token::Gt, ..] => {
                    (format!("RETURNING {name}<{}>", element.to_string().to_uppercase()), start + 4)
                }
                // Flink does not cut a value to the length of a `VARCHAR(n)`.
                [Token::LParen, _, Token::RParen, ..] => (format!("RETURNING {name}"), start + 4),
                _ => (
                    format!("RETURNING {name}"),
                    self.after(start + 1, "PRECISION").unwrap_or(start + 1),
                ),
            }
        } else if let Some((wrapper, end)) = self.one_of(at, &WRAPPERS) {
            (format!("{wrapper} WRAPPER"), self.one_of(end, &["ARRAY WRAPPER", "WRAPPER"])?.1)
        } else {
            let (action, end) = self.one_of(at, &ACTIONS)?;
            event(end).map(|(event, end)| (format!("{action} {event}"), end))?
        };
        self.replace(at, end - at, [Token::Comma, literal(clause)])
    }
}
