//! Files as tables: `read_csv`, `read_json`, `read_parquet`, and the rows of `COPY … FROM`.
//!
//! ```text
//! location ─ inputs ─┬─ csv, json ─ Record ─ values ─ scan ─┬─ FileTable
//!                    │                        guess ┘       └─ rejects
//!                    └─ columnar ─ DataFusion's readers
//! ```
//!
//! DataFusion's readers of text guess a type and parse in one step, and cannot tell a bad value's line.
//! Here a field stays text until its column's type is known, and keeps its line until it is parsed.

#![deny(missing_docs)]

mod columnar;
mod csv;
mod files;
mod guess;
mod inputs;
mod json;
mod layout;
mod lines;
mod nulls;
mod options;
mod record;
mod rejects;
mod scan;
mod session;
mod table;
mod times;
mod values;

pub use self::files::Files;
pub use self::inputs::Stdin;
pub use self::session::{FUNCTIONS, install, open_for};
pub use self::table::FileTable;
