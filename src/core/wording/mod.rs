//! The errors of DataFusion and Arrow in the terms of SQL.
//!
//! Most of their causes exist only as text, so this module works on text. A message that it does not
//! know passes through, less its prefixes and its Rust.

mod spelling;

use datafusion_common::{Column, DataFusionError, SchemaError};

use self::spelling::{in_sql, without_structs};

/// What the libraries put in front of a cause, also in the middle of a message.
const PREFIXES: [&str; 14] = [
    "Error during planning: ",
    "Execution error: ",
    "Arrow error: ",
    "Schema error: ",
    "External error: ",
    "Internal error: ",
    "Cast error: ",
    "Compute error: ",
    "Parser error: ",
    "Invalid argument error: ",
    "Invalid or Unsupported Configuration: ",
    "Csv error: ",
    "Parquet error: ",
    "Object Store error: ",
];

const JOIN: &str = "Write it as a join, with row_number() OVER (…) in place of a LIMIT.";
const CAST: &str = "Convert one side with CAST.";
const TRY_CAST: &str = "TRY_CAST gives NULL for such values.";

/// The start of a message, and the message that takes its place.
const REPLACED: [(&str, &str); 15] = [
    (
        "No suitable object store found",
        "this session has no store for that URL. The shell reads and writes URLs, and an application registers their stores.",
    ),
    (
        "Format not explicitly set",
        "the target's name does not tell its format. Add STORED AS CSV, JSON, PARQUET or ARROW.",
    ),
    (
        "Cannot cast timezone to different timezone",
        "the clocks of the time zone skip or repeat that time. Add an offset such as +01:00.",
    ),
    ("Substring without for/from", "substr needs a start, as in substr(text, 1, 3)."),
    (
        "Physical plan does not support logical expression WindowFunction",
        "a window function cannot stand here. Filter on it with QUALIFY, or compute it in a subquery.",
    ),
    (
        "Physical plan does not support logical expression AggregateFunction",
        "an aggregate function cannot stand here. Filter on it with HAVING, or compute it in a subquery.",
    ),
    (
        "Unsupported ast node Pivot",
        "PIVOT is not supported. Write sum(x) FILTER (WHERE …) for each column.",
    ),
    (
        "Unsupported ast node Unpivot",
        "UNPIVOT is not supported. Write a SELECT for each column, with UNION ALL.",
    ),
    (
        "Unsupported ast node in sqltorel: Collate",
        "COLLATE is not supported: text is compared by its bytes. lower() ignores case.",
    ),
    (
        "Unsupported ast node in sqltorel: RLike",
        "REGEXP and RLIKE are not operators here. Write regexp_like(text, 'pattern').",
    ),
    (
        "Unsupported ast node in sqltorel: Convert",
        "CONVERT is not supported. Write CAST(value AS type).",
    ),
    (
        "Unsupported JOIN operator AsOf",
        "ASOF JOIN is not supported. Join on a range, and keep one row with QUALIFY row_number() OVER (…) = 1.",
    ),
    ("TOP", "TOP is not supported. End the query with LIMIT."),
    (
        "COUNT DISTINCT with multiple arguments",
        "count(DISTINCT …) takes one value. Write count(DISTINCT (a, b)).",
    ),
    (
        "Insert into not implemented for this table",
        "this is a view or a read-only table. INSERT into the table behind it.",
    ),
];

/// A part of a message, and the way out that is added to it.
const ADVISED: [(&str, &str); 21] = [
    (
        "error computing timezone offset",
        "The clocks of the time zone skip or repeat it: add an offset such as +01:00.",
    ),
    ("could not find config namespace", "SHOW ALL lists the settings."),
    (
        "is not a variable which can be viewed",
        "SHOW ALL lists the settings, and SHOW TABLES the tables.",
    ),
    ("no registered file format", "Add STORED AS CSV, JSON, PARQUET or ARROW."),
    ("while finalizing writes", "Check that the target can be written, and has room."),
    ("Cannot cast string", TRY_CAST),
    ("Cannot cast value", TRY_CAST),
    ("Can't cast value", TRY_CAST),
    (
        "Error parsing timestamp from",
        "Write it as '2024-01-31 13:30:00', or give a pattern to to_timestamp.",
    ),
    ("Divide by zero", "x / nullif(y, 0) gives NULL instead."),
    ("Cannot infer common argument type", CAST),
    (
        "Cannot coerce arithmetic expression",
        "Convert one side with CAST. Text is joined with ||, and a time moves by an INTERVAL.",
    ),
    ("There isn't a common type", CAST),
    ("Can not find compatible types", CAST),
    ("Failed to coerce", CAST),
    ("Incompatible inputs for Union", CAST),
    ("Cannot automatically convert", "Convert it with CAST, if such a value has a meaning there."),
    ("non-boolean predicate", "Compare it with something, as in x <> 0."),
    (
        "is not supported in CSV",
        "Write Parquet or JSON, or turn the column into text with to_json.",
    ),
    (
        "Inconsistent data length across values",
        "Rows count from 0. To fill only some columns, list them after the table's name.",
    ),
    (
        "Unsupported SQL type",
        "The types are BOOLEAN, INT, BIGINT, DOUBLE, DECIMAL(p, s), STRING, BYTES, DATE, TIME, TIMESTAMP and their like.",
    ),
];

pub(crate) fn of_datafusion(error: &DataFusionError) -> String {
    let text = match error.find_root() {
        DataFusionError::SchemaError(error, _) => return of_names(error),
        DataFusionError::NotImplemented(text) => return unsupported(text),
        // The full form of this one asks the user for a bug report, and it is often a wrong type.
        DataFusionError::Internal(text) => text.clone(),
        root => root.strip_backtrace(),
    };
    // Most contexts name a rule of the planner. This one alone names the setting.
    match error.to_string().strip_prefix("Error setting config ").and_then(|it| it.lines().next()) {
        Some(key) => format!("cannot set {key}: {}. SHOW ALL lists the settings.", plain(&text)),
        None => plain(&text),
    }
}

pub(crate) fn plain(text: &str) -> String {
    let text = text.split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default();
    let text = PREFIXES.iter().fold(text.to_owned(), |text, prefix| text.replace(prefix, ""));
    if let Some(message) = replaced(&text)
        .or_else(|| wrong_arguments(&text))
        .or_else(|| not_grouped(&text))
        .or_else(|| no_option(&text))
    {
        return message;
    }
    // Arrow names this type whatever the target of the cast is.
    let text =
        in_sql(&without_structs(&text).replace("of Decimal128(38, 10) type", "of DECIMAL type"));
    match ADVISED.iter().find(|(part, advice)| text.contains(part) && !text.contains(advice)) {
        Some((_, advice)) => format!("{}. {advice}", text.trim_end_matches(['.', '!'])),
        None => text,
    }
}

fn replaced(text: &str) -> Option<String> {
    REPLACED.iter().find(|(start, _)| text.starts_with(start)).map(|(_, it)| (*it).to_owned())
}

fn unsupported(text: &str) -> String {
    let named = |start: &str| {
        let rest = text.strip_prefix(start)?.trim_start_matches("in sqltorel: ");
        rest.split(|c: char| !c.is_alphanumeric()).next()
    };
    if let Some(message) = replaced(text) {
        message
    } else if named("Physical plan does not support logical expression ").is_some_and(|it| {
        it.contains("Subquery") || ["Exists", "OuterReferenceColumn"].contains(&it)
    }) {
        format!("a subquery of this form cannot use the columns of the query around it. {JOIN}")
    } else if let Some(statement) = text.strip_prefix("Unsupported SQL statement: ") {
        // The rest of the statement may hold a password.
        let opener: Vec<_> = statement
            .split(' ')
            .take(2)
            .filter(|it| it.chars().all(|c| c.is_ascii_uppercase()))
            .collect();
        format!("{} is not supported", opener.join(" "))
    } else if let Some(name) = [
        "Unsupported ast node ",
        "Unsupported JOIN operator ",
        "SET variant not implemented yet: ",
        "Physical plan does not support logical expression ",
    ]
    .into_iter()
    .find_map(named)
    {
        let spaced =
            name.chars().flat_map(|c| [c.is_uppercase().then_some(' '), Some(c)]).flatten();
        format!("{} is not supported here", spaced.collect::<String>().trim().to_uppercase())
    } else {
        match plain(text) {
            text if text.to_lowercase().contains("support") => text,
            text => format!("not supported: {text}"),
        }
    }
}

/// DataFusion lists every signature that it tried, and why each failed.
fn wrong_arguments(text: &str) -> Option<String> {
    let (cause, rest) =
        text.split_once("No function matches the given name and argument types '")?;
    let (call, rest) = rest.split_once("'. You might")?;
    // This project's functions say what they take.
    if let Some((_, own)) =
        cause.split_once("coercion failed with: ").filter(|(_, it)| it.contains(" takes "))
    {
        return Some(own.trim_end_matches(['.', ' ']).to_owned());
    }
    let (name, arguments) = call.split_once('(')?;
    let is_plain = |form: &&str| {
        !["UserDefined", "Numeric(", "Comparable(", "Any(", "Coercible"]
            .iter()
            .any(|it| form.contains(it))
    };
    let mut forms = Vec::new();
    for form in rest.lines().skip(2).map(str::trim).filter(is_plain) {
        let form = spelling::in_general(&form.replace("NullAry()", ""));
        if !forms.contains(&form) {
            forms.push(form);
        }
    }
    let advice = match forms.len() {
        0 => "Check the number of arguments, and convert them with CAST.".to_owned(),
        1..=6 => format!("It is called as {}.", forms.join(" or ")),
        _ => format!("It is called as {} and in other ways.", forms[..5].join(" or ")),
    };
    Some(format!("the function '{name}' does not take ({}. {advice}", in_sql(arguments)))
}

fn not_grouped(text: &str) -> Option<String> {
    let (_, rest) = text.split_once("must be in GROUP BY or an aggregate function: ")?;
    let column = rest.split('"').nth(1)?;
    Some(format!(
        "column '{column}' must be in GROUP BY or in an aggregate function, such as max, since it can have several values in a group"
    ))
}

fn no_option(text: &str) -> Option<String> {
    let (name, _) = text.strip_prefix("Config value \"")?.split_once("\" not found on ")?;
    Some(format!("there is no option '{name}'"))
}

fn of_names(error: &SchemaError) -> String {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let mut known = Vec::new();
            for column in valid_fields {
                // A table's name is shown only where it may be what is wrong.
                let is_elsewhere = field.relation.is_some()
                    && column.relation.as_ref().map(|it| it.table())
                        != field.relation.as_ref().map(|it| it.table());
                let name = if is_elsewhere { short(column) } else { in_sql(&column.name) };
                if !known.contains(&name) {
                    known.push(name);
                }
            }
            let same = known.iter().find(|known| known.ends_with(&format!(".{}", field.name)));
            let hint = same
                .map(String::as_str)
                .or_else(|| nearest(&field.name, known.iter().map(String::as_str)));
            let rest = match hint {
                Some(name) => format!(" Did you mean '{name}'?"),
                None if known.is_empty() => String::new(),
                None if known.len() > 30 => {
                    format!(" The columns are {} and others.", known[..30].join(", "))
                }
                None => format!(" The columns are {}.", known.join(", ")),
            };
            format!("there is no column '{}'.{rest}", short(field))
        }
        SchemaError::AmbiguousReference { field } => format!(
            "column '{}' is ambiguous: put its table's name or alias before it",
            short(field)
        ),
        SchemaError::DuplicateQualifiedField { qualifier, name } => format!(
            "column '{qualifier}.{name}' occurs twice. If a table is joined to itself, give each side an alias."
        ),
        SchemaError::DuplicateUnqualifiedField { name } => {
            format!(
                "column '{}' occurs twice. Name one of them with AS, or leave it out.",
                in_sql(name)
            )
        }
    }
}

fn short(column: &Column) -> String {
    let table = column.relation.iter().map(|relation| relation.table());
    table.chain([column.name.as_str()]).collect::<Vec<_>>().join(".")
}

/// The known name that `name` may be a mistake for.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    known
        .into_iter()
        .map(|known| (strsim::normalized_damerau_levenshtein(&name, &known.to_lowercase()), known))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}
