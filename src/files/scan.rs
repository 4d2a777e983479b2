//! One pass over text files: records in, batches and bad rows out.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, BooleanArray, StringArray, StringBuilder};
use arrow::compute::filter;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::types::{quote_name, quote_text};

use crate::files::Files;
use crate::inputs::Input;
use crate::options::Format;
use crate::record::{Content, Fields, Flaw, Record, find};
use crate::rejects::Rejects;
use crate::values::{Column, Parser};

const BATCH_BYTES: usize = 8 << 20;

/// What a column of the file is that the table lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Others {
    Ignored,
    /// The target of a load has no place for it.
    NotInTable,
    /// It comes after the rows from which the columns were guessed.
    NotInSample,
}

pub(crate) struct Scan<'a> {
    pub(crate) files: &'a Files,
    pub(crate) columns: &'a [Column],
    pub(crate) others: Others,
    /// What to parse: the field of one of `columns`, as a column of some type.
    pub(crate) wanted: &'a [(usize, Column)],
    pub(crate) batch_rows: usize,
    pub(crate) zone: Option<&'a str>,
}

/// Takes the arrays of the wanted columns and their length, and says whether it wants more.
pub(crate) type Emit<'e> = &'e mut dyn FnMut(Vec<ArrayRef>, usize) -> Result<bool>;

/// The records of one file that are not yet parsed.
#[derive(Default)]
struct Pending {
    texts: Vec<StringBuilder>,
    lines: Vec<u64>,
    /// The text of each record, if bad ones are kept.
    originals: Vec<String>,
    flawed: Vec<(u64, Flaw, String)>,
    bytes: usize,
}

impl Scan<'_> {
    /// Returns what the user should know of the files, though it is no error.
    pub(crate) fn run(&self, inputs: &[Input], emit: Emit) -> Result<Vec<String>> {
        let options = &self.files.options;
        let mut rejects = options.rejects.as_deref().map(Rejects::new).transpose()?;
        let names: Vec<_> = self.columns.iter().map(|column| column.name.clone()).collect();
        let (mut blank, mut padded, mut goes_on, mut has_rows) = (None, None, true, false);
        let mut unseen: Vec<_> = (0..names.len()).collect();
        for input in inputs {
            let mut pending = Pending::default();
            pending.texts.resize_with(self.wanted.len(), StringBuilder::new);
            let mut flush = |pending: &mut Pending| {
                let (arrays, rows) = self.parse(pending)?;
                match (pending.flawed.first(), &mut rejects) {
                    (None, _) => {}
                    (Some(_), Some(rejects)) => rejects.add(&input.name, &pending.flawed)?,
                    (Some((line, flaw, _)), None) => return Err(refusal(*line, flaw)),
                }
                pending.flawed.clear();
                emit(arrays, rows)
            };
            let mut places = Vec::new();
            self.files.read(input, &names, &mut |record: Record| {
                let Record { line, text, .. } = record;
                if places.len() != record.names.len() {
                    places = self.places(&names, &record)?;
                    unseen.retain(|at| !places.contains(&Some(*at)));
                }
                let original = || if options.rejects.is_some() { text() } else { String::new() };
                let fields = match record.content {
                    Content::Header => return Ok(true),
                    Content::Blank => {
                        let is_row = self.files.listing.is_some();
                        let fate = if is_row { "become rows of NULLs. COPY … FROM leaves them out." } else { "are left out" };
                        blank.get_or_insert_with(|| format!("'{}': line {line} has no values, and such lines {fate}", input.name));
                        if !is_row {
                            return Ok(true);
                        }
                        Ok(vec![None; names.len()])
                    }
                    Content::Fields(fields) => self.arrange(fields, &places, record.names),
                    Content::Flawed(flaw) => Err(flaw),
                };
                match fields {
                    Ok(fields) => {
                        for (texts, (at, column)) in pending.texts.iter_mut().zip(self.wanted) {
                            let field = fields[*at].as_deref();
                            if padded.is_none() && column.is_text() && field.is_some_and(|it| it.trim_matches(' ') != it) {
                                padded = Some(format!(
                                    "'{}': line {line}: column '{}' has spaces around its text, which are kept. The option trim => true of read_csv and COPY removes them.",
                                    input.name, column.name
                                ));
                            }
                            pending.bytes += field.map_or(0, str::len);
                            texts.append_option(field);
                        }
                        has_rows = true;
                        pending.lines.push(line);
                        pending.originals.push(original());
                    }
                    Err(flaw) => pending.flawed.push((line, flaw, original())),
                }
                if pending.lines.len() + pending.flawed.len() >= self.batch_rows || pending.bytes >= BATCH_BYTES {
                    goes_on = flush(&mut pending)?;
                }
                Ok(goes_on)
            })?;
            goes_on =
                goes_on && flush(&mut pending).map_err(|error| self.files.explain(input, error))?;
            if !goes_on {
                break;
            }
        }
        let may_trim =
            self.files.format == Format::Csv && (options.trim.is_none() || self.files.is_bare);
        // Without any row there is nothing to miss.
        let unseen = unseen
            .iter()
            .filter(|_| goes_on && has_rows)
            .map(|at| format!("no object has the key '{}', so it is NULL in all rows", names[*at]));
        Ok(blank.into_iter().chain(padded.filter(|_| may_trim)).chain(unseen).collect())
    }

    /// For each of the record's names, its column.
    fn places(&self, columns: &[String], record: &Record) -> Result<Vec<Option<usize>>> {
        let mut places: Vec<_> = record.names.iter().map(|name| find(name, columns)).collect();
        // A name in another case gives way to the exact one.
        for (place, name) in places.iter_mut().zip(record.names) {
            place.take_if(|at| {
                columns[*at] != *name
                    && record.names.contains(&columns[*at])
                    && self.files.format == Format::Csv
            });
        }
        if self.files.format == Format::Json {
            return Ok(places);
        }
        let unknown = record.names.iter().zip(&places).find(|(_, place)| place.is_none());
        let lacking = (0..columns.len()).find(|at| !places.contains(&Some(*at)));
        let reason = match (unknown.and_then(|(name, _)| self.unknown(name)), lacking) {
            (Some(flaw), _) => flaw.reason,
            (None, Some(at)) => format!(
                "the header has no column '{}'.{}",
                columns[at],
                did_you_mean(&columns[at], record.names.iter().map(String::as_str))
            ),
            (None, None) => return Ok(places),
        };
        Err(Error::invalid(format!("line {}: {reason}", record.line)))
    }

    fn unknown(&self, name: &str) -> Option<Flaw> {
        let hint = || did_you_mean(name, self.columns.iter().map(|column| column.name.as_str()));
        let reason = match self.others {
            Others::Ignored => return None,
            Others::NotInTable => format!(
                "the table has no such column. To load only some columns, list them after the table's name.{}",
                hint()
            ),
            Others::NotInSample => {
                format!(
                    "the rows before lack this column. Declare it, as in {}.{}",
                    as_text(name),
                    hint()
                )
            }
        };
        Some(Flaw::of_column(name, &reason))
    }

    /// `fields` in the order of the columns.
    fn arrange<'r>(
        &self,
        fields: Fields<'r>,
        places: &[Option<usize>],
        names: &[String],
    ) -> Result<Fields<'r>, Flaw> {
        let mut arranged = vec![None; self.columns.len()];
        for ((field, place), name) in fields.into_iter().zip(places).zip(names) {
            match (field, place) {
                (None, _) => {}
                (Some(_), None) => self.unknown(name).map_or(Ok(()), Err)?,
                (Some(_), Some(at)) if arranged[*at].is_some() => {
                    return Err(Flaw::of_column(
                        name,
                        "it is given twice, in different letter cases",
                    ));
                }
                (field, Some(at)) => arranged[*at] = field,
            }
        }
        Ok(arranged)
    }

    /// The good rows of `pending`. The others join its flawed ones, in the order of their lines.
    fn parse(&self, pending: &mut Pending) -> Result<(Vec<ArrayRef>, usize)> {
        let parser = Parser { options: &self.files.options, zone: self.zone };
        let columns = || self.wanted.iter().map(|(_, column)| column);
        let texts: Vec<_> = pending.texts.iter_mut().map(StringBuilder::finish).collect();
        let (lines, mut originals) =
            (std::mem::take(&mut pending.lines), std::mem::take(&mut pending.originals));
        pending.bytes = 0;
        let (mut arrays, mut flaws) = (Vec::new(), BTreeMap::new());
        for (column, texts) in columns().zip(&texts) {
            match parser.parse(column, texts) {
                Ok(array) => arrays.push(array),
                Err(_) => bisect(parser, column, texts, 0, &mut flaws),
            }
        }
        if arrays.len() < texts.len() {
            let is_good: BooleanArray =
                (0..lines.len()).map(|row| Some(!flaws.contains_key(&row))).collect();
            let good = |(column, texts): (&Column, &StringArray)| {
                parser.parse(column, &StringArray::from(filter(texts, &is_good)?.to_data()))
            };
            arrays = columns().zip(&texts).map(good).collect::<Result<_>>()?;
        }
        let rows = lines.len() - flaws.len();
        pending.flawed.extend(
            flaws
                .into_iter()
                .map(|(row, flaw)| (lines[row], flaw, std::mem::take(&mut originals[row]))),
        );
        pending.flawed.sort_by_key(|(line, ..)| *line);
        Ok((arrays, rows))
    }
}

/// Finds the flaws among `texts`, which start at the row `first`.
fn bisect(
    parser: Parser,
    column: &Column,
    texts: &StringArray,
    first: usize,
    flaws: &mut BTreeMap<usize, Flaw>,
) {
    let Err(error) = parser.parse(column, texts) else { return };
    let half = texts.len() / 2;
    if half > 0 {
        bisect(parser, column, &texts.slice(0, half), first, flaws);
        return bisect(parser, column, &texts.slice(half, texts.len() - half), first + half, flaws);
    }
    let mut reason = error.to_string();
    if column.is_guessed {
        reason += &format!(
            ". The type was guessed from the first rows: give another, as in {}",
            as_text(&column.name)
        );
    }
    flaws.entry(first).or_insert(Flaw { column: Some(column.name.clone()), reason });
}

/// The option that declares a column as text.
fn as_text(name: &str) -> String {
    format!("columns => {}", quote_text(&format!("{} STRING", quote_name(name))))
}

fn refusal(line: u64, flaw: &Flaw) -> Error {
    let stop = if flaw.reason.ends_with(['.', '?']) { "" } else { "." };
    Error::invalid(format!(
        "line {line}: {}{stop} To set bad rows aside, add rejects => 'FILE'.",
        flaw.reason
    ))
}
