//! Java's regular expressions, respelled for the `regex` crate.
//!
//! The syntaxes mostly agree. But Java's `\d`, `\w`, `\s` and `(?i)` are ASCII, its `.` stops at
//! more kinds of line end, and its `$` also matches before a last line end. What needs
//! backtracking is refused.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::str::Chars;

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use regex::{Captures, Regex};

const LINE_ENDS: &str = "\n\r\u{85}\u{2028}\u{2029}";
/// Begins the names of the groups that take a last line end for a `$`. Java's names have no `_`.
const END_GROUP: &str = "_end";
/// Java reads `\p{Alpha}` and its like as ASCII.
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];
const KEPT_PATTERNS: usize = 32;

thread_local! {
    /// A live query runs on batches of a few rows, and compiling costs more than such a batch.
    static COMPILED: RefCell<HashMap<String, Rc<Pattern>>> = RefCell::default();
}

pub(crate) struct Pattern {
    regex: Regex,
    /// The indices in `regex` of Java's groups, and of those that stand for a `$`.
    groups: Vec<usize>,
    ends: Vec<usize>,
}

impl Pattern {
    pub(crate) fn compiled(java: &str) -> Result<Rc<Self>> {
        COMPILED.with_borrow_mut(|compiled| {
            if let Some(pattern) = compiled.get(java) {
                return Ok(Rc::clone(pattern));
            }
            let pattern = Self::new(java).map_err(|cause| {
                exec_datafusion_err!("cannot use the regular expression '{java}': {cause}")
            })?;
            if compiled.len() == KEPT_PATTERNS {
                compiled.clear();
            }
            Ok(Rc::clone(compiled.entry(java.to_owned()).or_insert(Rc::new(pattern))))
        })
    }

    fn new(java: &str) -> Result<Self, String> {
        let regex = Regex::new(&respell(java)?).map_err(|error| {
            // The lines before the last show the respelled pattern, which the user never wrote.
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            match cause.starts_with("look-around") || cause.starts_with("backreferences") {
                true => {
                    format!("{cause}. Match the context too, and take a group with REGEXP_EXTRACT")
                }
                false => cause.to_owned(),
            }
        })?;
        let is_end = |name: Option<&str>| name.is_some_and(|name| name.starts_with(END_GROUP));
        let are_ends: Vec<_> = regex.capture_names().map(is_end).collect();
        let (ends, groups) = (0..are_ends.len()).partition(|index| are_ends[*index]);
        Ok(Self { regex, groups, ends })
    }

    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// Where a group matched, short of the line end that a `$` took.
    fn range(&self, captures: &Captures, index: usize) -> Option<Range<usize>> {
        let found = captures.get(index)?;
        let taken = self.ends.iter().find_map(|end| captures.get(*end));
        let last = taken.map_or(usize::MAX, |taken| taken.start());
        Some(found.start().min(last)..found.end().min(last))
    }

    fn find(&self, text: &str, start: usize, group: usize) -> Option<Range<usize>> {
        if group == 0 && (self.ends.is_empty() || !text.ends_with(|it| LINE_ENDS.contains(it))) {
            return self.regex.find_at(text, start).map(|found| found.range());
        }
        self.range(&self.regex.captures_at(text, start)?, *self.groups.get(group)?)
    }

    /// A group of the first match at `start` or later.
    pub(crate) fn group_at<'a>(
        &self,
        text: &'a str,
        start: usize,
        group: usize,
    ) -> Option<&'a str> {
        text.get(self.find(text, start, group)?)
    }

    /// How many groups it has, the whole match included.
    pub(crate) fn groups(&self) -> usize {
        self.groups.len()
    }

    /// Every match. Unlike the crate, Java finds an empty match right after another match.
    pub(crate) fn matches(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.matches_from(text, 0)
    }

    pub(crate) fn matches_from(
        &self,
        text: &str,
        start: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        std::iter::successors(self.find(text, start, 0), move |last| {
            let step =
                if last.is_empty() { text[last.end..].chars().next()?.len_utf8() } else { 0 };
            self.find(text, last.end + step, 0)
        })
    }

    /// The pieces between the first `most` matches, as `String.split` cuts them.
    pub(crate) fn split<'a>(&self, text: &'a str, most: usize) -> impl Iterator<Item = &'a str> {
        let cuts = self.matches(text).filter(|found| found.end > 0).take(most);
        cuts.chain(std::iter::once(text.len()..text.len()))
            .scan(0, |start, cut| text.get(std::mem::replace(start, cut.end)..cut.start))
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    is_multiline: bool,
    dot_is_any: bool,
    unicode_case: bool,
    unicode_classes: bool,
}

impl Flags {
    /// Takes the letters of `(?i-s)` or `(?i-s:`.
    fn set(&mut self, letters: &str) -> Result<(), String> {
        let mut is_on = true;
        for letter in letters.chars() {
            match letter {
                '-' => is_on = false,
                'i' => self.ignores_case = is_on,
                'm' => self.is_multiline = is_on,
                's' => self.dot_is_any = is_on,
                'u' => self.unicode_case = is_on,
                'U' => (self.unicode_case, self.unicode_classes) = (is_on, is_on),
                _ => return Err(format!("the flag '{letter}' is not supported")),
            }
        }
        Ok(())
    }
}

/// After a `(`, the flags that it sets, the `:` or `)` after them, and the rest.
fn flag_group(rest: &str) -> Option<(&str, char, &str)> {
    let rest = rest.strip_prefix('?')?;
    let (letters, rest) = rest.split_at(rest.find(|it: char| !it.is_alphabetic() && it != '-')?);
    Some((letters, rest.chars().next()?, rest.strip_prefix([':', ')'])?))
}

fn respell(java: &str) -> Result<String, String> {
    let (mut out, mut letters) = (String::new(), java.chars());
    let (mut flags, mut outer) = (Flags::default(), Vec::new());
    let (mut classes, mut follows_repeat) = (0_usize, false);
    while let Some(letter) = letters.next() {
        let (rest, is_in_class) = (letters.as_str(), classes > 0);
        let end = || format!("(?:(?<{END_GROUP}{}>\r\n|[{LINE_ENDS}])?\\z)", rest.len());
        let respelled = match letter {
            '\\' if rest.starts_with('Z') => letters.next().map(|_| end()),
            '\\' => Some(escape(&mut letters, flags)?),
            '[' => {
                classes += 1;
                // A `]` that comes first is a character.
                let first = ["]", "^]"].into_iter().find(|first| rest.starts_with(first));
                letters = rest[first.map_or(0, str::len)..].chars();
                first.map(|first| format!("[{first}"))
            }
            ']' if is_in_class => {
                classes -= 1;
                None
            }
            // The crate has `[[:alpha:]]`, `[a~~b]` and `[a--b]`, where Java sees characters.
            ':' | '~' if is_in_class => Some(format!("\\{letter}")),
            '-' if is_in_class && out.ends_with('-') && !out.ends_with("\\-") => Some("\\-".into()),
            _ if is_in_class => None,
            '+' if follows_repeat => {
                return Err("a possessive quantifier is not supported. Leave out its '+'".into());
            }
            '(' => {
                let group = flag_group(rest);
                if group.is_none_or(|(_, last, _)| last == ':') {
                    outer.push(flags);
                }
                flags.set(group.map_or("", |(named, ..)| named))?;
                group.map(|(_, last, rest)| {
                    letters = rest.chars();
                    format!("(?{}i{last}", if flags.ignores_case { "" } else { "-" })
                })
            }
            ')' => {
                flags = outer.pop().unwrap_or(flags);
                None
            }
            '.' if flags.dot_is_any => Some("(?s:.)".into()),
            '.' => Some(format!("[^{LINE_ENDS}]")),
            '^' | '$' if flags.is_multiline => Some(format!("(?mR:{letter})")),
            '$' => Some(end()),
            _ if !letter.is_ascii() && flags.ignores_case && !flags.unicode_case => {
                Some(format!("(?-i:{letter})"))
            }
            _ => None,
        };
        out.push_str(respelled.as_deref().unwrap_or(letter.encode_utf8(&mut [0; 4])));
        follows_repeat = !is_in_class && "*+?}".contains(letter);
    }
    Ok(out)
}

/// Respells what follows a backslash.
fn escape(letters: &mut Chars, flags: Flags) -> Result<String, String> {
    let letter = letters.next().ok_or("it ends in a backslash")?;
    let rest = letters.as_str();
    let class =
        |members: &str| format!("[{}{members}]", if letter.is_uppercase() { "^" } else { "" });
    Ok(match letter {
        'd' | 'D' if !flags.unicode_classes => class("0-9"),
        'w' | 'W' if !flags.unicode_classes => class("[:word:]"),
        's' | 'S' if !flags.unicode_classes => class("[:space:]"),
        'h' | 'H' => class(r"\t\p{Zs}\u180e"),
        'v' | 'V' => class(&format!(r"\x0b\f{LINE_ENDS}")),
        'R' => format!(r"(?:\r\n|[\x0b\f{LINE_ENDS}])"),
        'e' => r"\x1b".to_owned(),
        'Q' => {
            let (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            *letters = rest.chars();
            regex::escape(quoted)
        }
        'p' | 'P'
            if let Some((name, rest)) =
                rest.strip_prefix('{').and_then(|it| it.split_once('}')) =>
        {
            *letters = rest.chars();
            match POSIX_CLASSES.contains(&name) && !flags.unicode_classes {
                true => class(&format!("[:{}:]", name.to_lowercase())),
                false => format!(r"\{letter}{{{name}}}"),
            }
        }
        'x' if let Some((code, rest)) =
            rest.strip_prefix('{').and_then(|it| it.split_once('}')) =>
        {
            *letters = rest.chars();
            format!(r"\x{{{code}}}")
        }
        _ if letter.is_ascii_alphanumeric() => format!(r"\{letter}"),
        _ => regex::escape(letter.encode_utf8(&mut [0; 4])),
    })
}
