//! The files that a statement names, and how to read them.

use std::collections::BTreeMap;

use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use fluss_core::error::{Error, Result};

use crate::inputs::{self, Input};
use crate::options::{Format, Options};
use crate::record::Visit;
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
    /// If DataFusion reads these files in a query: its location and the extension that it looks for.
    /// A load then takes the very files and rows that a query shows.
    pub(crate) listing: Option<(ListingTableUrl, String)>,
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
        Ok(Self {
            locations,
            format,
            options: Options::parse(format, &options)?,
            is_bare: false,
            listing: None,
        })
    }

    /// A path in the place of a table.
    pub(crate) fn bare(session: &dyn Session, location: &str, format: Format) -> Self {
        let header = session.config_options().catalog.has_header;
        let options = Options { header, ..Options::default() };
        Self { locations: vec![location.to_owned()], format, options, is_bare: true, listing: None }
    }

    /// The text files of `table`, if DataFusion has made it of the path `location`. An external table
    /// may have declared its types and its options.
    pub(crate) fn listed_by(
        session: &dyn Session,
        table: &ListingTable,
        location: &str,
    ) -> Option<Self> {
        let format = Format::named(&table.options().format.get_ext()).filter(|it| it.is_text())?;
        let url = ListingTableUrl::parse(location)
            .ok()
            .filter(|url| table.table_paths() == std::slice::from_ref(url));
        let url = url.filter(|_| table.get_table_definition().is_none())?;
        let mut files = Self::bare(session, location, format);
        (files.options.skip, files.options.trim) = (Some(0), Some(false));
        Some(Self { listing: Some((url, table.options().file_extension.clone())), ..files })
    }

    /// Whether a header, or the like, tells which columns the files have.
    pub fn name_their_columns(&self) -> bool {
        self.format != Format::Json && self.options.header
    }

    pub(crate) async fn list(&self, session: &dyn Session) -> Result<Vec<Input>> {
        if let Some((url, extension)) = &self.listing {
            return inputs::list_as_datafusion(session, &self.locations.concat(), url, extension)
                .await;
        }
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

    /// Visits the records of a text file, with the values of its partition among their own.
    pub(crate) fn read(&self, input: &Input, expected: &[String], visit: Visit) -> Result<()> {
        let pairs = input.partition.iter().flatten();
        let partition: Vec<_> = pairs
            .map(|(name, it)| (name.clone(), Some(it.clone()).filter(|it| it != NULL_PARTITION)))
            .collect();
        let outcome = match self.format {
            Format::Json => json::read(input, &self.options, &partition, visit),
            _ => csv::read(input, &self.options, expected, &partition, visit),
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
