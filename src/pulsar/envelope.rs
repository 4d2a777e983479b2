//! The JSON in which Canal and Debezium report changes to a database's rows.

use std::collections::BTreeMap;

use fluss_core::error::{Error, Result};
use fluss_core::source::RowKind;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Envelope {
    Canal,
    Debezium,
}

/// Each change's kind, and its row as a JSON object.
type Changes = Vec<(RowKind, String)>;

/// Values stay text, so that no number loses digits.
type Row = BTreeMap<String, Box<RawValue>>;

impl Envelope {
    pub(crate) fn open(self, payload: &[u8]) -> Result<Changes> {
        let text = str::from_utf8(payload).map_err(Error::corrupt)?;
        match self {
            // A tombstone follows each delete.
            Self::Debezium if text.trim().is_empty() || text.trim() == "null" => Ok(Vec::new()),
            Self::Debezium => parse::<Debezium>(text)?.changes(),
            Self::Canal => parse::<Canal>(text)?.changes(),
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(Error::corrupt)
}

#[derive(Deserialize)]
struct Debezium {
    /// All the rest, if the message has its schema beside it.
    payload: Option<Box<Debezium>>,
    op: Option<String>,
    before: Option<Box<RawValue>>,
    after: Option<Box<RawValue>>,
}

impl Debezium {
    fn changes(self) -> Result<Changes> {
        let Self { op, before, after, .. } = match self.payload {
            Some(payload) => *payload,
            None => self,
        };
        let [before, after] = [before, after].map(|row| row.map(|row| row.get().to_owned()));
        Ok(match (op.as_deref(), before, after) {
            (Some("c" | "r"), _, Some(after)) => vec![(RowKind::Insert, after)],
            (Some("u"), Some(before), Some(after)) => {
                vec![(RowKind::UpdateBefore, before), (RowKind::UpdateAfter, after)]
            }
            (Some("d"), Some(before), _) => vec![(RowKind::Delete, before)],
            (Some("u" | "d"), None, _) => {
                return Err(Error::corrupt(
                    "it lacks the row 'before'. In PostgreSQL, set the table's REPLICA IDENTITY to FULL",
                ));
            }
            (Some("m"), ..) => Vec::new(),
            (op, ..) => {
                let op = op.unwrap_or_default();
                return Err(Error::corrupt(format!(
                    "its 'op' is '{op:.20}', which is not Debezium's insert, update or delete of a row"
                )));
            }
        })
    }
}

#[derive(Deserialize)]
struct Canal {
    /// Pulsar's own Canal connector sends a list of Canal's messages, as text.
    message: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(rename = "isDdl")]
    is_ddl: Option<bool>,
    data: Option<Vec<Row>>,
    old: Option<Vec<Row>>,
}

impl Canal {
    fn changes(self) -> Result<Changes> {
        let Some(message) = &self.message else { return self.own() };
        let mut all = Vec::new();
        for mut inner in parse::<Vec<Self>>(message)? {
            (inner.data, inner.old) =
                (inner.data.map(rows).transpose()?, inner.old.map(rows).transpose()?);
            all.extend(inner.own()?);
        }
        Ok(all)
    }

    fn own(self) -> Result<Changes> {
        let text = |row: &Row| serde_json::to_string(row).map_err(Error::corrupt);
        let (data, mut old) = (self.data.unwrap_or_default(), self.old.into_iter().flatten());
        let mut changes = Vec::new();
        match self.kind.as_deref().unwrap_or_default() {
            _ if self.is_ddl == Some(true) => {}
            "QUERY" | "CREATE" | "ALTER" => {}
            kind @ ("INSERT" | "DELETE") => {
                let kind = if kind == "INSERT" { RowKind::Insert } else { RowKind::Delete };
                for row in &data {
                    changes.push((kind, text(row)?));
                }
            }
            "UPDATE" => {
                for after in data {
                    // The old row has only the columns that changed.
                    let mut before = after.clone();
                    before.extend(
                        old.next()
                            .ok_or_else(|| Error::corrupt("its update lacks the 'old' row"))?,
                    );
                    changes.extend([
                        (RowKind::UpdateBefore, text(&before)?),
                        (RowKind::UpdateAfter, text(&after)?),
                    ]);
                }
            }
            kind => {
                return Err(Error::corrupt(format!(
                    "its 'type' is '{kind:.20}', which is none of Canal's"
                )));
            }
        }
        Ok(changes)
    }
}

/// Pulsar's connector lists the columns of all rows one after the other, each as an object.
fn rows(columns: Vec<Row>) -> Result<Vec<Row>> {
    let mut rows = Vec::<Row>::new();
    for mut column in columns {
        let name: String = parse(column.get("columnName").map_or("", |name| name.get()))?;
        let value = column.remove("columnValue").unwrap_or_default();
        match rows.last_mut().filter(|row| !row.contains_key(&name)) {
            Some(row) => drop(row.insert(name, value)),
            None => rows.push(Row::from([(name, value)])),
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn open(envelope: Envelope, text: &str) -> Vec<String> {
        let changes = envelope.open(text.as_bytes()).unwrap();
        changes.iter().map(|(kind, row)| format!("{kind}{row}")).collect()
    }

    #[test]
    fn canal_update_takes_unchanged_columns_from_the_new_row() {
        let text = r#"{"type":"UPDATE","data":[{"a":"1","b":"x"},{"a":"2","b":null}],"old":[{"b":null},{"b":"y"}]}"#;
        let expected = [
            r#"-U{"a":"1","b":null}"#,
            r#"+U{"a":"1","b":"x"}"#,
            r#"-U{"a":"2","b":"y"}"#,
            r#"+U{"a":"2","b":null}"#,
        ];
        assert_eq!(open(Envelope::Canal, text), expected);
    }

    #[test]
    fn pulsars_canal_connector_lists_columns() {
        let column = |name, value| json!({"columnName": name, "columnValue": value});
        let inner = json!([{"type": "DELETE", "data": [column("a", "1"), column("b", "x"), column("a", "2")]}, {"type": "ERASE", "isDdl": true}]);
        let text = json!({"id": 1, "message": inner.to_string()}).to_string();
        assert_eq!(open(Envelope::Canal, &text), [r#"-D{"a":"1","b":"x"}"#, r#"-D{"a":"2"}"#]);
    }

    #[test]
    fn debezium_keeps_digits_and_names_a_missing_row() {
        let text = r#"{"schema":{},"payload":{"op":"r","before":null,"after":{"a":12345678901234567890.123}}}"#;
        assert_eq!(open(Envelope::Debezium, text), [r#"+I{"a":12345678901234567890.123}"#]);
        assert!(open(Envelope::Debezium, "").is_empty());
        let error = Envelope::Debezium.open(br#"{"op":"u","after":{}}"#).unwrap_err();
        assert!(error.to_string().contains("REPLICA IDENTITY"), "{error}");
    }
}
