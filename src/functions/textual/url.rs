//! `PARSE_URL`, which cuts a URL as Java's `URL` does: nothing is decoded or normalised.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::Utf8;
use datafusion::error::Result;

use super::texts::strings;
use crate::args::Args;
use crate::udf::Udf;

/// Java refuses a protocol that it has no handler for.
const PROTOCOLS: [&str; 5] = ["http", "https", "ftp", "file", "mailto"];

pub(super) fn function() -> Udf {
    Udf::fixed("parse_url", &[&[Utf8, Utf8], &[Utf8, Utf8, Utf8]], Utf8, parse_url)
}

fn parse_url(args: &Args) -> Result<ArrayRef> {
    let (url, name) = (args.text(0)?, args.text(1)?);
    if args.count() == 2 {
        return strings(args, |row| part(url(row)?, name(row)?));
    }
    let key = args.text(2)?;
    strings(args, |row| {
        let (query, key) = (part(url(row)?, name(row).filter(|it| *it == "QUERY")?)?, key(row)?);
        query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    })
}

/// What is before the first `mark`, and what is after it if there is one.
fn cut(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn part<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    let (protocol, rest) = url.trim_matches(|letter| letter <= ' ').split_once(':')?;
    let protocol = PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(protocol))?;
    let (rest, reference) = cut(rest, '#');
    let (authority, file) = match rest.strip_prefix("//").filter(|rest| !rest.starts_with("//")) {
        Some(rest) => {
            let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            (Some(authority), file)
        }
        None => (None, rest),
    };
    let (user, address) = match cut(authority.unwrap_or_default(), '@') {
        (address, None) => (None, address),
        (_, Some(address)) if address.contains('@') => (None, ""),
        (user, Some(address)) => (Some(user), address),
    };
    let (host, port) = match address.starts_with('[') {
        true => address.split_at(address.find(']')? + 1),
        false => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    if !matches!(port, "" | ":") && port.strip_prefix(':')?.parse::<i32>().ok()? < -1 {
        return None;
    }
    match name {
        "PROTOCOL" => Some(protocol),
        "AUTHORITY" => authority,
        "USERINFO" => user,
        "HOST" => Some(host),
        "FILE" => Some(file),
        "PATH" => Some(cut(file, '?').0),
        "QUERY" => cut(file, '?').1,
        "REF" => reference,
        _ => None,
    }
}
