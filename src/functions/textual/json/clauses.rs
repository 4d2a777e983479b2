//! The clauses of `JSON_VALUE`, `JSON_QUERY` and `JSON_EXISTS`.
//!
//! Each arrives after the path as a string literal, such as `'ERROR ON EMPTY'`. The value of a
//! `'DEFAULT ON …'` is the argument before it.

use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;

use crate::args::Args;
use crate::textual::lists::list_type;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Function {
    Value,
    Query,
    Exists,
}

impl Function {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Value => "JSON_VALUE",
            Self::Query => "JSON_QUERY",
            Self::Exists => "JSON_EXISTS",
        }
    }

    fn grammar(self) -> &'static str {
        match self {
            Self::Value => {
                "RETURNING STRING, BOOLEAN, INTEGER, BIGINT or DOUBLE, and NULL, ERROR or \
                 DEFAULT value ON EMPTY and ON ERROR"
            }
            Self::Query => {
                "RETURNING STRING or ARRAY<STRING>, a WRAPPER, and NULL, ERROR, EMPTY ARRAY or \
                 EMPTY OBJECT ON EMPTY and ON ERROR"
            }
            Self::Exists => "TRUE, FALSE, UNKNOWN or ERROR ON ERROR",
        }
    }
}

/// What a row gives when the path finds nothing, or fails.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fallback {
    Null,
    Error,
    /// The argument with this index.
    Default(usize),
    Json(&'static str),
    Truth(bool),
}

#[derive(Clone, Copy)]
pub(super) enum Wrapper {
    Without,
    Conditional,
    Unconditional,
}

pub(super) struct Clauses {
    pub(super) returning: DataType,
    pub(super) wrapper: Wrapper,
    pub(super) on_empty: Fallback,
    pub(super) on_error: Fallback,
}

impl Clauses {
    pub(super) fn of(function: Function, args: &Args) -> Result<Self> {
        Self::parse(function, &(0..args.count()).map(|at| args.constant(at)).collect::<Vec<_>>())
    }

    pub(super) fn parse(function: Function, mut literals: &[Option<&ScalarValue>]) -> Result<Self> {
        use Function::{Exists, Query, Value};
        let mut clauses = Self {
            returning: if function == Exists { DataType::Boolean } else { DataType::Utf8 },
            wrapper: Wrapper::Without,
            on_empty: Fallback::Null,
            on_error: if function == Exists { Fallback::Truth(false) } else { Fallback::Null },
        };
        while let [_, _, .., last] = literals {
            literals = &literals[..literals.len() - 1];
            let clause = last.and_then(|last| last.try_as_str()?).unwrap_or("a third argument");
            let refusal = || {
                let (name, grammar) = (function.name(), function.grammar());
                plan_datafusion_err!("{name} does not take {clause}. Its clauses are {grammar}")
            };
            if let Some(name) = clause.strip_prefix("RETURNING ") {
                clauses.returning = match (function, name) {
                    (Value | Query, "STRING" | "VARCHAR") => DataType::Utf8,
                    (Value, "BOOLEAN") => DataType::Boolean,
                    (Value, "INT" | "INTEGER") => DataType::Int32,
                    (Value, "BIGINT") => DataType::Int64,
                    (Value, "DOUBLE") => DataType::Float64,
                    (Query, "ARRAY<STRING>" | "ARRAY<VARCHAR>") => list_type(DataType::Utf8),
                    _ => return Err(refusal()),
                };
            } else if let Some((action, event)) = clause.split_once(" ON ") {
                let fallback = match (function, action) {
                    (_, "ERROR") => Fallback::Error,
                    (Value | Query, "NULL") | (Exists, "UNKNOWN") => Fallback::Null,
                    (Value, "DEFAULT") if literals.len() > 2 => {
                        literals = &literals[..literals.len() - 1];
                        Fallback::Default(literals.len())
                    }
                    (Query, "EMPTY ARRAY") => Fallback::Json("[]"),
                    (Query, "EMPTY OBJECT") => Fallback::Json("{}"),
                    (Exists, "TRUE" | "FALSE") => Fallback::Truth(action == "TRUE"),
                    _ => return Err(refusal()),
                };
                match (function, event) {
                    (_, "ERROR") => clauses.on_error = fallback,
                    (Value | Query, "EMPTY") => clauses.on_empty = fallback,
                    _ => return Err(refusal()),
                }
            } else {
                clauses.wrapper = match (function, clause) {
                    (Query, "WITHOUT WRAPPER") => Wrapper::Without,
                    (Query, "WITH CONDITIONAL WRAPPER") => Wrapper::Conditional,
                    (Query, "WITH WRAPPER" | "WITH UNCONDITIONAL WRAPPER") => {
                        Wrapper::Unconditional
                    }
                    _ => return Err(refusal()),
                };
            }
        }
        if clauses.returning.is_nested()
            && [clauses.on_empty, clauses.on_error].contains(&Fallback::Json("{}"))
        {
            return plan_err!("JSON_QUERY cannot give EMPTY OBJECT as an array. Use EMPTY ARRAY");
        }
        Ok(clauses)
    }
}
