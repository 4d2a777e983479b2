//! JSON paths. Flink's are those of the JsonPath library, after `lax` or `strict`.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use jiter::JsonValue;

use crate::textual::lists::keep_last;

/// Steps such as `[0, 0]` and `..` multiply the matches, one after the other.
const MOST_MATCHES: usize = 1 << 22;

enum Step<'a> {
    Key(String),
    Indices(Vec<i64>),
    Slice(Option<i64>, Option<i64>),
    All,
    /// The value itself and all that is inside it, for the step after `..`.
    Descend,
    /// Alternatives, of which each is a list of comparisons that must all hold.
    Filter(Vec<Vec<Comparison<'a>>>),
    Length,
}

struct Comparison<'a> {
    left: Path<'a>,
    operator: &'static str,
    right: JsonValue<'a>,
}

pub(super) struct Path<'a> {
    pub(super) is_lax: bool,
    steps: Vec<Step<'a>>,
}

impl<'a> Path<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let (mode, rest) = text.trim().split_once(char::is_whitespace).unwrap_or_default();
        let is_lax = mode.eq_ignore_ascii_case("lax");
        let path = if is_lax || mode.eq_ignore_ascii_case("strict") { rest } else { text };
        let mut reader = Reader { rest: path.trim(), is_lax };
        reader.whole().ok_or_else(|| {
            exec_datafusion_err!(
                "cannot read the JSON path '{text}'. After lax or strict and $, a path has .name, \
                 ['name'], [0], [0, 2], [1:3], [*], .*, ..name, [?(@.name > 1)] and .length()"
            )
        })
    }

    /// The value at a path that names one, or else an array of all matches. A strict path has
    /// no result if it misses before its first step that can match several values, and nor has
    /// any path that filters a scalar there.
    pub(super) fn find<'j>(&self, root: &JsonValue<'j>) -> Result<Option<JsonValue<'j>>> {
        let (mut found, mut is_definite) = (vec![root.clone()], true);
        for step in &self.steps {
            let (mut next, may_miss) =
                (Vec::new(), self.is_lax && !matches!(step, Step::Filter(_)));
            for value in &found {
                if !step.apply(value, &mut next) && is_definite && !may_miss {
                    return Ok(None);
                }
                if next.len() > MOST_MATCHES {
                    return exec_err!(
                        "a JSON path has more than {MOST_MATCHES} matches in one value"
                    );
                }
            }
            is_definite &= step.is_definite();
            found = next;
        }
        Ok(if is_definite { found.pop() } else { Some(JsonValue::Array(Arc::new(found))) })
    }
}

/// An object's members. Of those with one name, the last counts.
pub(super) fn members<'v, 'j>(value: &'v JsonValue<'j>) -> Vec<(&'v str, &'v JsonValue<'j>)> {
    let JsonValue::Object(object) = value else { return Vec::new() };
    keep_last(object.iter().map(|(key, value)| (key.as_ref(), value)))
}

fn children<'j>(value: &JsonValue<'j>) -> Vec<JsonValue<'j>> {
    match value {
        JsonValue::Array(elements) => elements.to_vec(),
        _ => members(value).into_iter().map(|(_, value)| value.clone()).collect(),
    }
}

impl Step<'_> {
    fn is_definite(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Length)
            || matches!(self, Self::Indices(it) if it.len() == 1)
    }

    /// Adds what the step finds in `value`. Returns whether it fits such a value.
    fn apply<'j>(&self, value: &JsonValue<'j>, found: &mut Vec<JsonValue<'j>>) -> bool {
        let at = |elements: &[JsonValue<'j>], index: i64| {
            let index = if index < 0 { index + elements.len() as i64 } else { index };
            elements.get(usize::try_from(index).ok()?).cloned()
        };
        match (self, value) {
            (Self::Key(key), JsonValue::Object(object)) => {
                let member = object.iter().rfind(|(name, _)| name == key);
                found.extend(member.map(|(_, value)| value.clone()));
                return member.is_some();
            }
            (Self::Indices(indices), JsonValue::Array(elements)) => {
                found.extend(indices.iter().filter_map(|index| at(elements, *index)));
            }
            (Self::Slice(from, to), JsonValue::Array(elements)) => {
                let length = elements.len() as i64;
                let forward = |index: i64| if index < 0 { (index + length).max(0) } else { index };
                // With both bounds, the library counts from one to the other as they are written.
                let (from, to) = match (*from, *to) {
                    (Some(from), Some(to)) => (from.max(-length), to),
                    (from, to) => (from.map_or(0, forward), to.map_or(length, forward)),
                };
                found.extend((from..to.min(length)).filter_map(|index| at(elements, index)));
            }
            (Self::All, _) => found.extend(children(value)),
            (Self::Descend, _) => {
                found.push(value.clone());
                children(value).iter().for_each(|child| _ = self.apply(child, found));
            }
            (Self::Filter(alternatives), JsonValue::Array(_) | JsonValue::Object(_)) => {
                let candidates = match value {
                    JsonValue::Array(elements) => elements.as_slice(),
                    _ => std::slice::from_ref(value),
                };
                let passes = |it: &&JsonValue| {
                    alternatives.iter().any(|all| all.iter().all(|test| test.holds(it)))
                };
                found.extend(candidates.iter().filter(passes).cloned());
            }
            (Self::Length, JsonValue::Array(_) | JsonValue::Object(_)) => {
                found.push(JsonValue::Int(children(value).len() as i64));
            }
            _ => return false,
        }
        true
    }
}

impl Comparison<'_> {
    fn holds(&self, candidate: &JsonValue) -> bool {
        use JsonValue::{BigInt, Bool, Float, Int, Null, Str};
        let left = self.left.find(candidate).ok().flatten().or(self.left.is_lax.then_some(Null));
        let is_equality = matches!(self.operator, "==" | "!=");
        let number = |value: &JsonValue| match value {
            Int(number) => Some(*number as f64),
            BigInt(number) => number.to_string().parse().ok(),
            Float(number) => Some(*number),
            Str(text) if is_equality => text.parse().ok(),
            _ => None,
        };
        let order = left.and_then(|left| match (&left, &self.right) {
            (Int(left), Int(right)) => Some(left.cmp(right)),
            (Str(left), Str(right)) => Some(left.cmp(right)),
            (Bool(left), Bool(right)) if is_equality => Some(left.cmp(right)),
            (Null, Null) if is_equality => Some(Ordering::Equal),
            (left, right) => number(left)?.partial_cmp(&number(right)?),
        });
        match order {
            None => self.operator == "!=",
            Some(Ordering::Less) => matches!(self.operator, "<" | "<=" | "!="),
            Some(Ordering::Equal) => matches!(self.operator, "==" | "<=" | ">="),
            Some(Ordering::Greater) => matches!(self.operator, ">" | ">=" | "!="),
        }
    }
}

/// Reads a path. Its methods return `None` for one that is malformed or not supported.
struct Reader<'a> {
    rest: &'a str,
    is_lax: bool,
}

impl<'a> Reader<'a> {
    fn whole(&mut self) -> Option<Path<'a>> {
        let mut steps = Vec::new();
        if !self.takes("$") && !self.rest.starts_with('[') {
            steps.push(self.name()?);
        }
        while !self.rest.is_empty() {
            if self.takes("..") {
                steps.extend([Step::Descend, self.name()?]);
            } else if self.takes(".length()") {
                (self.rest.is_empty() && steps.iter().all(Step::is_definite)).then_some(())?;
                steps.push(Step::Length);
            } else if self.takes("[?(") || self.takes(".[?(") {
                steps.push(self.filter()?);
            } else {
                steps.push(self.step()?);
            }
        }
        Some(Path { is_lax: self.is_lax, steps })
    }

    fn takes(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// [`Self::takes`], with any spaces around `text`.
    fn takes_spaced(&mut self, text: &str) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(text)
            .map(|rest| self.rest = rest.trim_start())
            .is_some()
    }

    fn until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        taken
    }

    fn name(&mut self) -> Option<Step<'a>> {
        match self.until(|letter| " .[()=!<>".contains(letter)) {
            "" => None,
            "*" => Some(Step::All),
            name => Some(Step::Key(name.to_owned())),
        }
    }

    fn step(&mut self) -> Option<Step<'a>> {
        if !self.takes(".[") && !self.takes("[") {
            return self.takes(".").then(|| self.name())?;
        }
        self.rest = self.rest.trim_start();
        let step = if self.rest.starts_with(['\'', '"']) {
            Step::Key(self.quoted()?)
        } else {
            let inside = self.until(|letter| letter == ']').trim();
            let bound = |text: &str| match text.trim() {
                "" => Some(None),
                digits => digits.parse().ok().map(Some),
            };
            match inside.split_once(':') {
                Some((from, to)) => Step::Slice(bound(from)?, bound(to)?),
                None if inside == "*" => Step::All,
                None => {
                    Step::Indices(inside.split(',').map(|it| bound(it)?).collect::<Option<_>>()?)
                }
            }
        };
        self.rest = self.rest.trim_start();
        self.takes("]").then_some(step)
    }

    fn quoted(&mut self) -> Option<String> {
        let (mut letters, mut text) = (self.rest.chars(), String::new());
        let quote = letters.next()?;
        loop {
            match letters.next()? {
                '\\' => text.push(letters.next().filter(|letter| !letter.is_alphanumeric())?),
                letter if letter == quote => break,
                letter => text.push(letter),
            }
        }
        self.rest = letters.as_str();
        Some(text)
    }

    fn filter(&mut self) -> Option<Step<'a>> {
        let mut alternatives = vec![vec![self.comparison()?]];
        while !self.takes_spaced(")") {
            if self.takes_spaced("||") {
                alternatives.push(Vec::new());
            } else if !self.takes_spaced("&&") {
                return None;
            }
            alternatives.last_mut()?.push(self.comparison()?);
        }
        self.takes("]").then_some(Step::Filter(alternatives))
    }

    fn comparison(&mut self) -> Option<Comparison<'a>> {
        let mut left = Path { is_lax: self.is_lax, steps: Vec::new() };
        self.takes_spaced("@").then_some(())?;
        while self.rest.starts_with(['.', '[']) {
            left.steps.push(self.step().filter(Step::is_definite)?);
        }
        let operator =
            ["==", "!=", "<=", ">=", "<", ">"].into_iter().find(|it| self.takes_spaced(it))?;
        let right = match self.rest.starts_with(['\'', '"']) {
            true => JsonValue::Str(self.quoted()?.into()),
            false => {
                JsonValue::parse(self.until(|it| " )&|[{".contains(it)).as_bytes(), false).ok()?
            }
        };
        Some(Comparison { left, operator, right })
    }
}
