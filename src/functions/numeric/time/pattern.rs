//! Java's patterns for dates and times, such as `yyyy-MM-dd HH:mm:ss`.

use chrono::format::StrftimeItems;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const DAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const MOST_SECTIONS: usize = 16;

/// Flink's functions use two of Java's classes, which read some letters differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// `DateTimeFormatter`. `S` is a fraction, `u` the year, and `[…]` may be left out.
    Strict,
    /// `SimpleDateFormat`. `S` counts milliseconds, `u` is the day of the week, and parsing is lenient.
    Lenient,
}

#[derive(Debug)]
pub(super) enum Item {
    Text(String),
    /// A letter, and how often it is repeated.
    Field(char, usize),
    Optional(Vec<Item>),
}

#[derive(Debug)]
pub(crate) struct Pattern {
    pub(super) items: Vec<Item>,
    pub(super) style: Style,
}

impl Pattern {
    pub(crate) fn for_writing(text: &str, style: Style) -> Result<Self> {
        let letters = match style {
            Style::Strict => "GuyYQqMLwWdDEecahHkKmsSnXxZz",
            Style::Lenient => "GyYMLwWdDFEuahHkKmsSXZz",
        };
        Self::new(text, style, letters)
    }

    pub(crate) fn for_reading(text: &str, style: Style) -> Result<Self> {
        let letters = match style {
            Style::Strict => "uyMLdDEahHkKmsSnXxZ",
            Style::Lenient => "yMLdDEahHkKmsSXZ",
        };
        Self::new(text, style, letters)
    }

    fn new(text: &str, style: Style, letters: &str) -> Result<Self> {
        let invalid = |why: String| exec_datafusion_err!("the date pattern '{text}' {why}");
        let (mut outer, mut items) = (Vec::new(), Vec::new());
        let (mut chars, mut is_quoted) = (text.chars().peekable(), false);
        let close = |mut around: Vec<Item>, section| {
            around.push(Item::Optional(section));
            around
        };
        while let Some(next) = chars.next() {
            let has_sections = style == Style::Strict && !is_quoted;
            match (next, items.last_mut()) {
                ('\'', _) if chars.next_if_eq(&'\'').is_none() => is_quoted = !is_quoted,
                ('[', _) if has_sections && outer.len() == MOST_SECTIONS => {
                    return Err(invalid(format!("nests more than {MOST_SECTIONS} sections")));
                }
                ('[', _) if has_sections => outer.push(std::mem::take(&mut items)),
                (']', _) if has_sections => {
                    items =
                        close(outer.pop().ok_or_else(|| invalid("has ] without [".into()))?, items);
                }
                (letter, _) if letter.is_ascii_alphabetic() && !is_quoted => {
                    if !letters.contains(letter) {
                        return Err(invalid(format!(
                            "has the letter {letter}, which is not supported here: use those of {letters}, or put text in single quotes"
                        )));
                    }
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                    items.push(Item::Field(letter, count));
                }
                (_, Some(Item::Text(text))) => text.push(next),
                _ => items.push(Item::Text(next.into())),
            }
        }
        if is_quoted {
            return Err(invalid("has a quote that is not closed".into()));
        }
        let items = outer.into_iter().rfold(items, |section, around| close(around, section));
        Ok(Self { items, style })
    }
}

/// Whether `text` can only be a pattern of Java's. Each field of chrono's starts with `%`.
pub(crate) fn is_java_pattern(text: &str) -> bool {
    !text.contains('%') && text.contains(['y', 'M', 'd', 'H', 'm', 's'])
}

/// A pattern for reading dates and times, Java's or chrono's, in chrono's notation.
pub fn strftime(text: &str) -> Result<String> {
    let invalid = |why: &str| {
        exec_datafusion_err!("the date pattern '{text}' {why}. An example is 'dd/MM/yyyy HH:mm'.")
    };
    if text.contains("%Z") {
        return Err(invalid("has %Z, but a zone's name does not tell its offset"));
    } else if text.contains('%') {
        let parsed = StrftimeItems::new(text).parse();
        return parsed.map(|_| text.to_owned()).map_err(|_| invalid("has an unknown % field"));
    }
    let field = |item: &Item| {
        Ok(match item {
            Item::Text(text) => text.as_str(),
            Item::Field('y' | 'u', 2) => "%y",
            Item::Field('y' | 'u', _) => "%Y",
            Item::Field('M', ..=2) => "%m",
            Item::Field('M', _) => "%B",
            Item::Field('d', _) => "%d",
            Item::Field('E', _) => "%A",
            Item::Field('H', _) => "%H",
            Item::Field('h', _) => "%I",
            Item::Field('a', _) => "%p",
            Item::Field('m', _) => "%M",
            Item::Field('s', _) => "%S",
            Item::Field('S', 3) => "%3f",
            Item::Field('S', 6) => "%6f",
            Item::Field('S', 9) => "%9f",
            Item::Field('X' | 'x' | 'Z', _) => "%#z",
            _ => {
                return Err(invalid(
                    "has an optional part, or a fraction of other than 3, 6 or 9 digits",
                ));
            }
        }
        .to_owned())
    };
    let pattern = Pattern::new(text, Style::Strict, "yuMdEHhamsSXxZ")?;
    pattern.items.iter().map(field).collect()
}
