//! Random values of each type, within the bounds or from the templates that the options give.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields};
use base64::prelude::{BASE64_STANDARD, Engine};
use fluss_core::error::{Error, Result};
use fluss_core::options::{either, parse_bool, parse_count};
use rand::distr::{Alphabetic, SampleString};
use rand::prelude::*;
use serde_json::Value;

use crate::plugin::Plugin;
use crate::values;

/// The names that options begin with, and the bounds that they have by default.
const WHOLE: [(&str, i64, i64); 10] = [
    ("tinyint", 0, i8::MAX as i64),
    ("smallint", 0, i16::MAX as i64),
    ("int", 0, i32::MAX as i64),
    ("bigint", 0, i64::MAX),
    ("date.year", 2000, 2030),
    ("date.month", 1, 12),
    ("date.day", 1, 28),
    ("time.hour", 0, 23),
    ("time.minute", 0, 59),
    ("time.second", 0, 59),
];
const FLOATS: [(&str, f64, f64); 2] =
    [("float", 0.0, f32::MAX as f64 / 2.0), ("double", 0.0, f64::MAX / 2.0)];
const SIZES: [&str; 5] =
    ["string.length", "bytes.length", "array.size", "map.size", "vector.dimension"];
const LARGEST_SIZE: usize = 100_000;

#[derive(Debug)]
enum Choice {
    Whole(RangeInclusive<i64>),
    Float(RangeInclusive<f64>),
    Template(Vec<String>),
}

#[derive(Debug)]
pub(super) struct Random {
    choices: HashMap<&'static str, Choice>,
    sizes: HashMap<&'static str, usize>,
    /// The columns that count the rows, and from which number.
    counters: (Vec<String>, u64),
    nulls: Vec<String>,
}

fn bounds<T: std::str::FromStr + PartialOrd>(
    plugin: &Plugin,
    name: &str,
    low: T,
    high: T,
) -> Result<RangeInclusive<T>> {
    let parse = |text: &str| {
        text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not such a number")))
    };
    let low = plugin.parse(&format!("{name}.min"), parse)?.unwrap_or(low);
    let range = low..=plugin.parse(&format!("{name}.max"), parse)?.unwrap_or(high);
    if range.is_empty() {
        Err(Error::invalid(format!("'{name}.min' is above '{name}.max'")))
    } else {
        Ok(range)
    }
}

impl Random {
    fn names() -> impl Iterator<Item = &'static str> {
        WHOLE.iter().map(|it| it.0).chain(FLOATS.iter().map(|it| it.0)).chain(["string"])
    }

    pub(super) fn options() -> Vec<String> {
        let own = Self::names().flat_map(|name| {
            ["min", "max", "template", "fake.mode"].map(|last| format!("{name}.{last}"))
        });
        own.chain(
            SIZES
                .iter()
                .chain(&["auto.increment.enabled", "auto.increment.start"])
                .map(|it| (*it).to_owned()),
        )
        .collect()
    }

    pub(super) fn new(plugin: &Plugin, columns: &Fields) -> Result<Self> {
        let (mut choices, mut sizes) = (HashMap::new(), HashMap::new());
        for (name, low, high) in WHOLE {
            choices.insert(name, Choice::Whole(bounds(plugin, name, low, high)?));
        }
        for (name, low, high) in FLOATS {
            let range = bounds(plugin, name, low, high)?;
            if !range.start().is_finite() || !range.end().is_finite() {
                return Err(Error::invalid(format!("the bounds of '{name}' must be finite")));
            }
            choices.insert(name, Choice::Float(range));
        }
        for name in Self::names() {
            let template = plugin.list(&format!("{name}.template"));
            let mode = plugin
                .parse(&format!("{name}.fake.mode"), |mode| either(mode, "range", "template"))?;
            match (mode, template.is_empty()) {
                (Some(true), true) => {
                    return Err(Error::invalid(format!("option '{name}.template' is missing")));
                }
                (_, false) => drop(choices.insert(name, Choice::Template(template))),
                _ => {}
            }
        }
        for name in SIZES {
            match plugin.parse(name, parse_count)? {
                Some(size) if size > LARGEST_SIZE => {
                    return Err(Error::invalid(format!("option '{name}' is above {LARGEST_SIZE}")));
                }
                size => sizes.extend(size.map(|size| (name, size))),
            }
        }
        let counts = plugin.parse("auto.increment.enabled", parse_bool)? == Some(true);
        let counters =
            if counts { plugin.names("schema.primaryKey.columnNames") } else { Vec::new() };
        let first = plugin.parse("auto.increment.start", parse_count)?.unwrap_or(1) as u64;
        let is_null =
            |name: &&String| plugin.text(&format!("schema.fields.{name}")) == Some("null");
        let nulls = columns.iter().map(|column| column.name()).filter(is_null).cloned().collect();
        Ok(Self { choices, sizes, counters: (counters, first), nulls })
    }

    pub(super) fn columns(&self, columns: &Fields, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        let (rng, mut all) = (&mut rand::rng(), Vec::new());
        for column in columns {
            let (name, data_type) = (column.name(), column.data_type());
            let value = |row: u64| match data_type {
                _ if self.nulls.contains(name) => Value::Null,
                _ if data_type.is_integer() && self.counters.0.contains(name) => {
                    self.counters.1.saturating_add(row).into()
                }
                _ => self.value(data_type, rng),
            };
            let own: Vec<_> = rows.clone().map(value).collect();
            all.push(
                values::array(&own.iter().collect::<Vec<_>>(), data_type)
                    .map_err(|e| e.context(format_args!("column '{name}'")))?,
            );
        }
        Ok(all)
    }

    fn size(&self, name: &str) -> usize {
        self.sizes.get(name).copied().unwrap_or(5)
    }

    fn pick(&self, name: &str, rng: &mut ThreadRng) -> String {
        match self.choices.get(name) {
            Some(Choice::Whole(range)) => rng.random_range(range.clone()).to_string(),
            Some(Choice::Float(range)) => {
                let share = rng.random::<f64>();
                format!("{:e}", range.start() * (1.0 - share) + range.end() * share)
            }
            Some(Choice::Template(values)) => values.choose(rng).cloned().unwrap_or_default(),
            None => Alphabetic.sample_string(rng, self.size("string.length")),
        }
    }

    fn joined(&self, names: [&str; 3], separator: &str, rng: &mut ThreadRng) -> String {
        names.map(|name| format!("{:0>2}", self.pick(name, rng))).join(separator)
    }

    fn value(&self, data_type: &DataType, rng: &mut ThreadRng) -> Value {
        let date = |rng: &mut _| self.joined(["date.year", "date.month", "date.day"], "-", rng);
        let time = |rng: &mut _| self.joined(["time.hour", "time.minute", "time.second"], ":", rng);
        let text = match data_type {
            DataType::List(item) => {
                let dimension = self
                    .sizes
                    .get("vector.dimension")
                    .filter(|_| *item.data_type() == DataType::Float32);
                return (0..dimension.copied().unwrap_or(self.size("array.size")))
                    .map(|_| self.value(item.data_type(), rng))
                    .collect();
            }
            DataType::Map(entries, _) => {
                let entries =
                    (0..self.size("map.size")).map(|_| self.value(entries.data_type(), rng));
                return entries
                    .map(|entry| {
                        (entry[0].as_str().unwrap_or_default().to_owned(), entry[1].clone())
                    })
                    .collect();
            }
            DataType::Struct(fields) => {
                return fields.iter().map(|field| self.value(field.data_type(), rng)).collect();
            }
            DataType::Boolean => rng.random::<bool>().to_string(),
            DataType::Int8 => self.pick("tinyint", rng),
            DataType::Int16 => self.pick("smallint", rng),
            DataType::Int32 => self.pick("int", rng),
            DataType::Int64 => self.pick("bigint", rng),
            DataType::Float32 => self.pick("float", rng),
            DataType::Float64 => self.pick("double", rng),
            DataType::Decimal128(precision, scale) => format!(
                "{}e-{scale}",
                rng.random_range(0..10_i128.pow((*precision).min(38).into()))
            ),
            DataType::Date32 => date(rng),
            DataType::Time32(_) | DataType::Time64(_) => time(rng),
            DataType::Timestamp(..) => format!("{}T{}", date(rng), time(rng)),
            bytes if bytes.is_binary() => {
                BASE64_STANDARD.encode(Alphabetic.sample_string(rng, self.size("bytes.length")))
            }
            _ => self.pick("string", rng),
        };
        text.into()
    }
}
