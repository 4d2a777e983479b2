//! The files that a statement names, and how to read them.

use std::collections::BTreeMap;

use datafusion::catalog::Session;
use fluss_core::error::{Error, Result};

use crate::inputs::{self, Input};
use crate::options::{Format, Options};
use crate::record::{Content, Record, Visit};
use crate::{csv, json};

/// The value with which Hive and DataFusion name the folder of a NULL.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Paths, patterns or URLs, with their format and options. Each scan lists them anew.
#[derive(Debug, Clone)]
pub struct Files {
    pub(crate) locations: Vec<String>,
    pub(crate) format: Format,
    pub(crate) options: Options,
    /// Whether a path stands in the place of a table, where it can have no options.
    pub(crate) is_bare: bool,
}

impl Files {
    /// Without the option `format`, the extension of a file tells it, and stdin is CSV.
    pub async fn new(
        session: &dyn Session,
        locations: Vec<String>,
        mut options: BTreeMap<String, String>,
    ) -> Result<Self> {
        let first = locations.first().ok_or_else(|| Error::invalid("name a file to read"))?;
        let format = match options.remove("format") {
            Some(name) => Format::named(&name).ok_or_else(|| {
                Error::unsupported(format!(
                    "the format '{name}' is not csv, json, parquet or arrow"
                ))
            })?,
            None if inputs::is_stdin(first) => Format::Csv,
            None => {
                let inputs = inputs::list(session, first).await?;
                inputs.iter().find_map(|input| Format::of_file(&input.name)).ok_or_else(|| {
                    Error::invalid(format!(
                        "the name '{first}' does not tell its format. Add the option format => 'csv', 'json', 'parquet' or 'arrow'."
                    ))
                })?
            }
        };
        Ok(Self { locations, format, options: Options::parse(format, &options)?, is_bare: false })
    }

    /// A path in the place of a table.
    pub(crate) fn bare(session: &dyn Session, location: &str, format: Format) -> Self {
        let header = session.config_options().catalog.has_header;
        let options = Options { header, ..Options::default() };
        Self { locations: vec![location.to_owned()], format, options, is_bare: true }
    }

    pub(crate) async fn list(&self, session: &dyn Session) -> Result<Vec<Input>> {
        let mut all = Vec::new();
        for location in &self.locations {
            let mut inputs = inputs::list(session, location).await?;
            // A folder may also hold files of another kind, such as a README.
            let is_wanted = |input: &Input| {
                input.partition.is_none() || Format::of_file(&input.name) == Some(self.format)
            };
            if inputs.iter().any(is_wanted) {
                inputs.retain(is_wanted);
            }
            all.extend(inputs);
        }
        Ok(all)
    }

    /// Visits the records of a text file, with the values of its partition after its own.
    pub(crate) fn read(&self, input: &Input, expected: &[String], visit: Visit) -> Result<()> {
        let partition = input.partition.as_deref().unwrap_or_default();
        let is_own = |name: &&String| !partition.iter().any(|(key, _)| key == *name);
        let expected: Vec<_> = expected.iter().filter(is_own).cloned().collect();
        let (mut names, mut own) = (Vec::new(), None);
        let mut completed = |mut record: Record| {
            if partition.is_empty() {
                return visit(record);
            }
            let added = || partition.iter().filter(|(name, _)| !record.names.contains(name));
            if own.replace(record.names.len()) != Some(record.names.len()) {
                names = record.names.iter().chain(added().map(|(name, _)| name)).cloned().collect();
            }
            if let Content::Fields(fields) = &mut record.content {
                fields.extend(
                    added().map(|(_, it)| (it != NULL_PARTITION).then(|| it.clone().into())),
                );
            }
            visit(Record { names: &names, ..record })
        };
        let outcome = match self.format {
            Format::Json => json::read(input, &self.options, &mut completed),
            _ => csv::read(input, &self.options, &expected, &mut completed),
        };
        outcome.map_err(|error| self.explain(input, error))
    }

    /// `error` with the name of its file, and with the place for any option that it suggests.
    pub(crate) fn explain(&self, input: &Input, error: Error) -> Error {
        let error = error.context(format_args!("'{}'", input.name));
        if !self.is_bare || !error.to_string().contains(" => ") {
            return error;
        }
        let format = self.format.name();
        Error::new(
            error.kind(),
            format!("{error} Options go in read_{format}('…', name => value)."),
        )
    }
}
