//! SQL's column types, and the one parser that reads them from DDL and from options.

mod declaration;
mod lexer;
mod parser;
mod render;
mod sql_type;
#[cfg(test)]
mod tests;
mod tokens;

pub use self::declaration::declaration;
pub use self::parser::TypeParser;
pub use self::render::{quote_name, quote_text, render};
pub use self::sql_type::{MAX_TIME_PRECISION, RowField, SqlType, TypeKind};
pub use self::tokens::{Tokens, is_word};
