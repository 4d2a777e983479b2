//! The one entry point for SQL statements.
//!
//! ```text
//! text ─ parse ─ planning ─ Statement ─┬─ Flink's DDL ─── ddl, show, load ─┬─ Output
//!                                      └─ DataFusion's plans ── execution ─┘
//! ```
//!
//! [`FlussSession`] and [`Statement`] are handles on one private `Engine`, to which each of these
//! modules adds its methods.

#![deny(missing_docs)]

mod access;
mod case;
mod catalogs;
mod command;
mod computed;
mod copy;
mod ddl;
mod depth;
mod describe;
mod dml;
mod engine;
mod execution;
mod file_load;
mod flink;
mod grammar;
mod group_windows;
mod hints;
mod inner_values;
mod inspect;
mod live;
mod load;
mod materialized;
mod mistakes;
mod names;
mod output;
mod parameters;
mod parse;
mod planning;
mod points;
mod procedures;
mod properties;
mod relations;
mod script;
mod select_names;
mod session;
mod show;
mod spellings;
mod statement;
mod table_spec;
mod temporary;
mod unnest;

pub use fluss_functions::Dialect;

pub use self::load::InsertMode;
pub use self::output::{Output, StatementKind};
pub use self::properties::Materialized;
pub use self::script::{ScriptStatement, is_complete, is_quit, split_script};
pub use self::session::{FlussSession, FlussSessionBuilder};
pub use self::statement::{Effect, Statement};

/// The name of the Fluss catalog, and of the database that every cluster starts with.
const FLUSS: &str = fluss_provider::CATALOG;
/// The catalog and the database in which a session of Flink's begins.
const FLINK_CATALOG: &str = "default_catalog";
const FLINK_DATABASE: &str = "default_database";
