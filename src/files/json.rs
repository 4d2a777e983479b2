//! The records of a JSON file: one object on each line, or objects in arrays and in any layout.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, BufReader, Cursor, Read};

use fluss_core::error::{Error, Result};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::inputs::{Input, unreadable};
use crate::lines::{self, Lines};
use crate::options::Options;
use crate::record::{Content, Fields, Flaw, Partition, Record, Visit, text_of};

/// Each row has a slot for each key, so a file whose keys are data would take quadratic time.
const MOST_KEYS: usize = 10_000;

pub(crate) fn read(
    input: &Input,
    options: &Options,
    partition: &Partition,
    visit: Visit,
) -> Result<()> {
    let (mut text, mut head) = (BufReader::new(input.open(options)?), Vec::new());
    while let Some(&byte) =
        text.fill_buf().map_err(unreadable)?.first().filter(|it| it.is_ascii_whitespace())
    {
        head.push(byte);
        text.consume(1);
    }
    let is_array = text.fill_buf().map_err(unreadable)?.first() == Some(&b'[');
    if !is_array {
        text.read_until(b'\n', &mut head).map_err(unreadable)?;
    }
    let mut values = serde_json::Deserializer::from_slice(&head).into_iter::<&RawValue>();
    let is_by_lines = match (values.next(), values.next()) {
        (None, _) | (Some(Ok(_)), Some(Ok(_))) => false,
        (Some(first), _) => !first.is_err_and(|error| error.is_eof()),
    };
    let text = Cursor::new(head).chain(text);
    let names: Vec<_> = partition.iter().map(|(name, _)| name.clone()).collect();
    let places = names.iter().cloned().zip(0..).collect();
    let mut objects = Objects { options, partition, names, places, visit };
    if is_by_lines {
        for (line, bytes) in (1..).zip(text.split(b'\n')) {
            let bytes = bytes.map_err(unreadable)?;
            if !bytes.trim_ascii().is_empty() && !objects.take(line, bytes.trim_ascii())? {
                break;
            }
        }
        return Ok(());
    }
    let (text, lines) = Lines::count(text);
    let mut document = Document { objects, lines, outcome: Ok(true) };
    let mut parser = serde_json::Deserializer::from_reader(text);
    // `end` fails while more than white space is left.
    while parser.end().is_err() {
        let parsed = match is_array {
            true => parser.deserialize_seq(&mut document),
            false => Box::<RawValue>::deserialize(&mut parser).and_then(|it| document.take(&it)),
        };
        match parsed {
            Ok(()) => {}
            Err(_) if !matches!(document.outcome, Ok(true)) => return document.outcome.map(drop),
            Err(error) if error.is_io() => return Err(unreadable(error)),
            Err(error) => return Err(Error::invalid(format!("this is not JSON: {error}"))),
        }
    }
    Ok(())
}

/// Turns objects into records.
struct Objects<'a> {
    options: &'a Options,
    /// The values for the first of `names`, in an object that lacks them.
    partition: &'a Partition,
    names: Vec<String>,
    places: HashMap<String, usize>,
    visit: Visit<'a>,
}

impl Objects<'_> {
    fn take(&mut self, line: u64, bytes: &[u8]) -> Result<bool> {
        let content = self.fields(bytes).map_or_else(Content::Flawed, Content::Fields);
        let text = || String::from_utf8_lossy(bytes).into_owned();
        (self.visit)(Record { names: &self.names, line, content, text: &text })
    }

    fn fields<'r>(&mut self, bytes: &'r [u8]) -> Result<Fields<'r>, Flaw> {
        let text = text_of(bytes, self.options.encoding.is_some()).map_err(Flaw::of_row)?;
        let Members(members) = serde_json::from_str(text).map_err(malformed)?;
        let mut fields: Vec<Option<Option<Cow<str>>>> = vec![None; self.names.len()];
        for (key, value) in members {
            let at = match self.places.get(&key) {
                Some(at) => *at,
                None if self.names.len() == MOST_KEYS => {
                    return Err(Flaw::of_row(format!(
                        "the file has more than {MOST_KEYS} different keys"
                    )));
                }
                None => {
                    self.places.insert(key.clone(), self.names.len());
                    self.names.push(key.clone());
                    fields.push(None);
                    fields.len() - 1
                }
            };
            let value = match value.get() {
                "null" => None,
                text if text.starts_with('"') => {
                    Some(Cow::Owned(serde_json::from_str(text).map_err(malformed)?))
                }
                text => Some(Cow::Borrowed(text)),
            };
            if fields[at].replace(value).is_some() {
                return Err(Flaw::of_column(&key, "the object has this key twice"));
            }
        }
        for (field, (_, value)) in fields.iter_mut().zip(self.partition) {
            field.get_or_insert_with(|| value.clone().map(Cow::Owned));
        }
        Ok(fields.into_iter().map(Option::flatten).collect())
    }
}

fn malformed(error: serde_json::Error) -> Flaw {
    // The parser saw one record, so its line is not the file's.
    Flaw::of_row(
        format!("this is not a JSON object: {error}").replace(" at line 1 column", " at character"),
    )
}

/// The members of an object in their order, each with its value's text.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("{…}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Takes objects from a parser as it reads them, so that an array need not fit in memory.
struct Document<'a> {
    objects: Objects<'a>,
    lines: Lines,
    /// The visitor's last answer. The parser can only be stopped by an error of its own type.
    outcome: Result<bool>,
}

impl Document<'_> {
    fn take<E: de::Error>(&mut self, object: &RawValue) -> Result<(), E> {
        let bytes = object.get().as_bytes();
        self.outcome = self.objects.take(self.lines.current() - lines::count(bytes), bytes);
        if matches!(self.outcome, Ok(true)) { Ok(()) } else { Err(E::custom("stopped")) }
    }
}

impl<'de> Visitor<'de> for &mut Document<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(object) = array.next_element::<Box<RawValue>>()? {
            self.take(&object)?;
        }
        Ok(())
    }
}
