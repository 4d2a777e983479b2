//! Arrow's types, DataFusion's literals and Rust's structs inside a message.

use arrow::datatypes::DataType;

use crate::type_names::{sql_name, sql_type};

/// Nobody writes a longer type by hand, and the parser of types recurses.
const LONGEST_TYPE: usize = 2000;

/// `text` with `Int64(1)` as `1` and `Utf8` as `STRING`. A value or a name in quotes keeps its words.
pub(super) fn in_sql(text: &str) -> String {
    respelled(text, sql_type)
}

/// [`in_sql`] for a signature, whose many precisions say nothing.
pub(super) fn in_general(text: &str) -> String {
    let families = [
        ("Duration", "INTERVAL"),
        ("Interval", "INTERVAL"),
        ("Timestamp", "TIMESTAMP"),
        ("Time", "TIME"),
        ("Null", "NULL"),
        (" UNSIGNED", ""),
    ];
    families
        .iter()
        .fold(respelled(text, sql_name), |text, (family, name)| text.replace(family, name))
}

fn respelled(text: &str, name: fn(&DataType) -> String) -> String {
    let (mut out, mut rest, mut quote) = (String::new(), text, None);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = rest.chars().next() {
        let word = rest.split(|c| !is_word(c)).next().unwrap_or_default();
        let (call, is_member) = (with_arguments(rest, word.len()), out.ends_with('.'));
        let (spelled, taken) = if word.is_empty() {
            match first {
                _ if quote == Some(first) => quote = None,
                '\'' | '"' if quote.is_none() && !out.ends_with(is_word) => quote = Some(first),
                _ => {}
            }
            (first.to_string(), first.len_utf8())
        } else if let Some(value) = literal(word, &call[word.len()..]) {
            (value, call.len())
        } else if quote.is_some() || is_member || rest.starts_with("Binary operator") {
            (word.to_owned(), word.len())
        } else if let Some(data_type) = call.parse().ok().filter(|_| word != "Null") {
            (name(&data_type), call.len())
        } else {
            (class(word).unwrap_or_else(|| word.to_owned()), word.len())
        };
        out.push_str(&spelled);
        rest = &rest[taken..];
    }
    out.replace("count(1)", "count(*)").replace(" AS count(*)", "")
}

/// The word of `length` bytes that starts `text`, with the parentheses that follow it.
fn with_arguments(text: &str, length: usize) -> &str {
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate().skip(length).take(LONGEST_TYPE) {
        match (byte, depth) {
            (b'(', ..32) => depth += 1,
            (b')', 1) => return &text[..=at],
            (b'(', _) | (_, 0) => break,
            (b')', _) => depth -= 1,
            _ => {}
        }
    }
    &text[..length]
}

fn literal(word: &str, arguments: &str) -> Option<String> {
    let value = arguments.strip_prefix('(')?.strip_suffix(')')?;
    // A type that takes no arguments is a literal if it has one.
    word.parse::<DataType>().ok()?;
    Some(match value.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(text) => format!("'{text}'"),
        None => value.to_owned(),
    })
}

/// A family of types, as signatures and kernels name it.
fn class(word: &str) -> Option<String> {
    Some(match word {
        "Decimal" | "Decimal128" | "Decimal256" => "DECIMAL".to_owned(),
        "String" | "Integer" | "Float" | "Numeric" => word.to_uppercase(),
        _ => sql_name(&word.strip_suffix("Array")?.parse().ok()?),
    })
}

/// `text` up to the first struct in its `Debug` form.
pub(super) fn without_structs(text: &str) -> &str {
    let is_struct = |at: &usize| {
        let name = text[..*at].rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let field = text[at + 3..].split(": ").next().unwrap_or_default();
        name.starts_with(char::is_uppercase)
            && field.chars().all(|c| c.is_ascii_lowercase() || c == '_')
    };
    let Some(at) = text.match_indices(" { ").map(|(at, _)| at).find(is_struct) else { return text };
    text[..text[..at].rfind(' ').unwrap_or(at)].trim_end_matches([':', ',', ' '])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_and_literals_are_respelled_and_quoted_words_are_not() {
        for (text, expected) in [
            ("Int32 + Utf8", "INT + STRING"),
            (r#"Timestamp(ms, "UTC") - Int64"#, "TIMESTAMP_LTZ(3) - BIGINT"),
            (
                r#"Struct("a": Int32, "b": List(Utf8)) = Boolean"#,
                "ROW<`a` INT, `b` ARRAY<STRING>> = BOOLEAN",
            ),
            (
                "Can't cast 'Int32' of t.Int8 to type Int8",
                "Can't cast 'Int32' of t.Int8 to type TINYINT",
            ),
            (r#"'count(Int64(1))' > Utf8("x")"#, "'count(*)' > 'x'"),
            ("Int8Array overflow (é", "TINYINT overflow (é"),
        ] {
            assert_eq!(in_sql(text), expected);
        }
        let deep = "List(".repeat(10_000);
        assert_eq!(in_sql(&deep), deep);
    }

    #[test]
    fn struct_is_cut_off_and_json_is_not() {
        assert_eq!(without_structs("no parser for: Word(Word { value: 1 })"), "no parser for");
        assert_eq!(without_structs(r#"bad X { "a": 1 }"#), r#"bad X { "a": 1 }"#);
    }
}
