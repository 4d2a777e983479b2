//! The columns that a job file's `schema` block declares.

use super::render::quote_name;

/// The columns in the form `id BIGINT, name STRING`, if `options` declare any: as `schema.fields`,
/// or as the list `schema.columns`.
pub fn declaration(options: &[(String, String)]) -> Option<String> {
    let value = |key: &str| options.iter().find(|(given, _)| given == key).map(|(_, it)| it);
    let mut fields = Vec::new();
    for (key, data_type) in options {
        if let Some(path) = key.strip_prefix("schema.fields.") {
            fields.push((path.to_owned(), data_type.as_str()));
        } else if let Some((number, rest)) =
            key.strip_prefix("schema.columns.").and_then(|rest| rest.split_once(".type"))
            && let Some(name) = value(&format!("schema.columns.{number}.name"))
        {
            fields.push((format!("{name}{rest}"), data_type));
        }
    }
    let fields: Vec<_> =
        fields.iter().map(|(path, data_type)| (path.as_str(), *data_type)).collect();
    (!fields.is_empty()).then(|| columns(&fields))
}

/// Writes pairs of a path and a type. The path `a.b` is the field `b` of the row `a`.
fn columns(fields: &[(&str, &str)]) -> String {
    fn head(path: &str) -> &str {
        path.split_once('.').map_or(path, |(head, _)| head)
    }
    let mut all = Vec::new();
    for group in fields.chunk_by(|a, b| head(a.0) == head(b.0)) {
        let (path, data_type) = group[0];
        let inner: Vec<_> = group
            .iter()
            .filter_map(|&(path, data_type)| Some((path.split_once('.')?.1, data_type)))
            .collect();
        let data_type = match data_type.trim().to_lowercase().as_str() {
            _ if !inner.is_empty() => format!("ROW<{}>", columns(&inner)),
            "long" => "BIGINT".to_owned(),
            "null" => "STRING".to_owned(),
            "float_vector" => "ARRAY<FLOAT>".to_owned(),
            // A row inside a type is spelled `{ id = int }`, with commas or line ends between fields.
            _ if data_type.contains('{') => {
                let lines: Vec<_> = data_type
                    .lines()
                    .map(|line| line.trim().trim_end_matches(','))
                    .filter(|line| !line.is_empty())
                    .collect();
                let text = lines.join(",").replace("{,", "{").replace(",}", "}");
                text.replace(['=', ':', '"'], " ").replace('{', "ROW<").replace('}', ">")
            }
            _ => data_type.to_owned(),
        };
        all.push(format!("{} {data_type}", quote_name(head(path))));
    }
    all.join(", ")
}
