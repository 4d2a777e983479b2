//! The folders that rows go to, and the names of files.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, RecordBatch, TimestampMillisecondArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Schema;
use chrono::Utc;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::parse_bool;
use fluss_functions::seatunnel::{format_times, java_texts};
use regex::{Captures, Regex};

use crate::plugin::Plugin;

pub(super) const OPTIONS: &[&str] = &[
    "have_partition",
    "partition_by",
    "partition_dir_expression",
    "is_partition_field_write_in_file",
    "sink_columns",
    "custom_filename",
    "file_name_expression",
    "filename_time_format",
    "filename_extension",
];

/// What Hive escapes in a partition's value, and what it calls one that has none.
const ESCAPED: &str = "\"#%'*/:=?\\{[]^";
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
const LONGEST_NAME: usize = 255;

static VARIABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").ok());

fn fill(template: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let replace = |found: &Captures<'_>| value(&found[1]).unwrap_or_else(|| found[0].to_owned());
    VARIABLE
        .as_ref()
        .map_or(template.into(), |pattern| pattern.replace_all(template, replace))
        .into_owned()
}

fn escaped(text: &str) -> String {
    let each = |(at, letter): (usize, char)| match letter.is_ascii_control()
        || ESCAPED.contains(letter)
        || (at, letter) == (0, '.')
    {
        true => format!("%{:02X}", letter as u8),
        false => letter.to_string(),
    };
    text.chars().enumerate().map(each).collect()
}

#[derive(Clone)]
pub(super) struct Layout {
    partition_by: Vec<String>,
    /// With `${k0}` and `${v0}` for the first column's name and value, and so on.
    folder: String,
    keeps_partition_columns: bool,
    columns: Vec<String>,
    /// With `${transactionId}`, `${now}` and `${uuid}`.
    name: Option<String>,
    time_format: String,
    extension: String,
}

impl Layout {
    pub(super) fn new(plugin: &Plugin, extension: &str) -> Result<Self> {
        let is_on = |key| plugin.parse(key, parse_bool);
        let mut partition_by = plugin.names("partition_by");
        match is_on("have_partition")? {
            Some(true) if partition_by.is_empty() => {
                return Err(Error::invalid("option 'partition_by' is missing"));
            }
            Some(false) => partition_by.clear(),
            _ => {}
        }
        let hives = (0..partition_by.len()).map(|at| format!("${{k{at}}}=${{v{at}}}/")).collect();
        let folder = plugin
            .get("partition_dir_expression")?
            .filter(|it| !partition_by.is_empty() && !it.contains("..."));
        let name = plugin
            .get("file_name_expression")?
            .filter(|_| !matches!(is_on("custom_filename"), Ok(Some(false))));
        let layout = Self {
            folder: folder.map_or(hives, |folder| format!("{}/", folder.trim_matches('/'))),
            partition_by,
            keeps_partition_columns: is_on("is_partition_field_write_in_file")? == Some(true),
            columns: plugin.names("sink_columns"),
            name: name.map(|name| {
                if name.contains("${transactionId}") {
                    name.to_owned()
                } else {
                    format!("{name}_${{transactionId}}")
                }
            }),
            time_format: plugin.get("filename_time_format")?.unwrap_or("yyyy.MM.dd").to_owned(),
            extension: plugin
                .get("filename_extension")?
                .unwrap_or(extension)
                .trim_start_matches('.')
                .to_owned(),
        };
        let sample = layout.folder(&vec!["v".to_owned(); layout.partition_by.len()])
            + &layout.file_name("id", 0)?;
        if sample.contains("${") || sample.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            return Err(Error::invalid(format!(
                "its files would have names such as '{sample}', which has an unknown variable or is no path below 'path'"
            )));
        }
        Ok(layout)
    }

    /// Whether each file is `part-ID-NUMBER` in the destination itself.
    pub(super) fn is_plain(&self) -> bool {
        self.partition_by.is_empty() && self.name.is_none()
    }

    pub(super) fn file_name(&self, series: &str, number: u64) -> Result<String> {
        let id = format!("{series}-{number:08}");
        let Some(name) = &self.name else { return Ok(format!("part-{id}.{}", self.extension)) };
        let now = TimestampMillisecondArray::from(vec![Utc::now().timestamp_millis()]);
        let now = format_times(&now, &self.time_format, &Default::default())?;
        let name = fill(name, |variable| match variable {
            "transactionId" => Some(id.clone()),
            "now" => Some(now.value(0).to_owned()),
            "uuid" => Some(uuid::Uuid::new_v4().to_string()),
            _ => None,
        });
        Ok(format!("{name}.{}", self.extension))
    }

    fn folder(&self, values: &[String]) -> String {
        fill(&self.folder, |variable| match variable.split_at_checked(1)? {
            ("k", at) => self.partition_by.get(at.parse::<usize>().ok()?).map(|name| escaped(name)),
            ("v", at) => values.get(at.parse::<usize>().ok()?).cloned(),
            _ => None,
        })
    }

    /// The indices of the partition columns, and of those that files hold.
    pub(super) fn columns(&self, input: &Schema) -> Result<(Vec<usize>, Vec<usize>)> {
        let index = |name: &String| {
            input.index_of(name).map_err(|_| {
                let hint =
                    did_you_mean(name, input.fields().iter().map(|field| field.name().as_str()));
                Error::invalid(format!("its input has no column '{name}'.{hint}"))
            })
        };
        let keys = self.partition_by.iter().map(index).collect::<Result<Vec<_>>>()?;
        let mut kept = match self.columns.is_empty() {
            true => (0..input.fields().len()).collect(),
            false => self.columns.iter().map(index).collect::<Result<Vec<_>>>()?,
        };
        kept.retain(|column| self.keeps_partition_columns || !keys.contains(column));
        if kept.is_empty() {
            return Err(Error::invalid(
                "no column is left for the files. Set 'is_partition_field_write_in_file'.",
            ));
        }
        Ok((keys, kept))
    }

    /// Divides `rows` among the folders that their `keys` name. A folder ends in a slash, unless it is empty.
    pub(super) fn divide(
        &self,
        keys: &[&ArrayRef],
        rows: RecordBatch,
    ) -> Result<Vec<(String, RecordBatch)>> {
        if keys.is_empty() {
            return Ok(vec![(String::new(), rows)]);
        }
        let keys = keys.iter().map(|key| java_texts(key)).collect::<Result<Vec<_>, _>>()?;
        let mut groups = HashMap::<Vec<&str>, Vec<u32>>::new();
        for row in 0..rows.num_rows() {
            let values = keys.iter().map(|key| if key.is_valid(row) { key.value(row) } else { "" });
            groups.entry(values.collect()).or_default().push(row as u32);
        }
        let mut parts = Vec::new();
        for (values, picks) in groups {
            let values: Vec<_> = values
                .iter()
                .map(|it| if it.is_empty() { NO_VALUE.to_owned() } else { escaped(it) })
                .collect();
            let folder = self.folder(&values);
            if folder.split('/').any(|name| name.len() > LONGEST_NAME) {
                return Err(Error::invalid(format!(
                    "the partition's folder '{folder:.100}…' has too long a name"
                )));
            }
            parts.push((folder, take_record_batch(&rows, &UInt32Array::from(picks))?));
        }
        Ok(parts)
    }
}
