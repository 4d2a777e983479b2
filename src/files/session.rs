//! The ways in which a statement names files: as a table, in a function, and in a load.

use std::sync::{Arc, Weak};

use arrow::datatypes::Schema;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::TableFactor;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::{forward_async, runtime};
use fluss_provider::{Arguments, plan_call};
use futures::future::BoxFuture;
use parking_lot::RwLock;

use crate::files::Files;
use crate::nulls::CsvFactory;
use crate::options::{Format, Options};
use crate::table::FileTable;
use crate::{columnar, csv};

type Table = Arc<dyn TableProvider>;

/// The table functions that read files. They are planners, and so in no registry.
pub const FUNCTIONS: [&str; 3] = ["read_csv", "read_json", "read_parquet"];

/// Gives `context` paths as tables, and the functions that read files. Only if it `may_write` do these
/// take the option `rejects`.
pub fn install(context: &SessionContext, may_write: bool) -> Result<()> {
    let state = State(context.state_weak_ref());
    let usual = DynamicListTableFactory::default();
    usual.session_store().with_state(context.state_weak_ref());
    let paths = Arc::new(Paths { usual, state: state.clone() });
    let catalogs = Arc::clone(context.state_ref().read().catalog_list());
    context.register_catalog_list(Arc::new(DynamicFileCatalog::new(catalogs, paths)));
    context.register_relation_planner(Arc::new(Functions { state, may_write }))?;
    if let Some(factory) = context.state_ref().write().table_factories_mut().get_mut("CSV") {
        *factory = Arc::new(CsvFactory(Arc::clone(factory)));
    }
    Ok(())
}

/// The rows of `files` for a table with the columns of `target`. The fields of text files are parsed as
/// those. If the user has `listed` the columns, any others in a text file are left out.
pub fn open_for<'a>(
    state: &'a SessionState,
    files: Files,
    target: &'a Schema,
    listed: bool,
) -> BoxFuture<'a, Result<Table>> {
    Box::pin(async move {
        if !files.options.columns.is_empty() {
            return Err(Error::invalid(
                "a load takes its types from the table, and no option 'columns'",
            ));
        }
        match files.format.is_text() {
            true => Ok(Arc::new(FileTable::loading(state, files, target, listed).await?) as Table),
            false => columnar::open(state, files).await,
        }
    })
}

async fn open(state: &SessionState, files: Files) -> Result<Table> {
    match files.format.is_text() {
        true => Ok(Arc::new(FileTable::guessed(state, files).await?)),
        false => columnar::open(state, files).await,
    }
}

/// The session's state, for planners that are not given it.
#[derive(Debug, Clone)]
struct State(Weak<RwLock<SessionState>>);

impl State {
    fn get(&self) -> Result<SessionState> {
        let state = self.0.upgrade().ok_or_else(|| Error::other("the session has ended"))?;
        Ok(state.read().clone())
    }
}

/// `read_csv`, `read_json` and `read_parquet`.
#[derive(Debug)]
struct Functions {
    state: State,
    may_write: bool,
}

impl RelationPlanner for Functions {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DataFusionResult<RelationPlanning> {
        let formats = [Format::Csv, Format::Json, Format::Parquet];
        for (function, format) in FUNCTIONS.into_iter().zip(formats) {
            // An application's own function of this name comes first.
            let is_taken = || {
                self.state
                    .0
                    .upgrade()
                    .is_some_and(|it| it.read().table_functions().contains_key(function))
            };
            if !matches!(relation, TableFactor::Table { args: Some(_), .. }) || is_taken() {
                continue;
            }
            let (state, may_write) = (self.state.clone(), self.may_write);
            let call = move |Arguments { unnamed, named }, _: &_| {
                let options = Options::parse(format, &named).map_err(|e| e.context(function))?;
                if unnamed.is_empty() {
                    return Err(Error::invalid(format!(
                        "{function} needs a path, a pattern or a URL"
                    )));
                }
                if options.rejects.is_some() && !may_write {
                    return Err(Error::new(
                        ErrorKind::Denied,
                        "this session is read-only, and writes no file of rejects",
                    ));
                }
                let (state, files) = (
                    state.get()?,
                    Files { locations: unnamed, format, options, is_bare: false, listing: None },
                );
                runtime::block_on(async move { open(&state, files).await })
            };
            match plan_call(relation, context, function, format.options(), call)? {
                RelationPlanning::Original(other) => relation = *other,
                planned => return Ok(planned),
            }
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

/// Paths in the place of tables. DataFusion reads the files that it can read right, in parallel.
#[derive(Debug)]
struct Paths {
    usual: DynamicListTableFactory,
    state: State,
}

impl Paths {
    fn find<'a>(&'a self, location: &'a str) -> BoxFuture<'a, DataFusionResult<Option<Table>>> {
        Box::pin(async move {
            let Some(format) = Format::of_file(location).filter(|_| location.contains('.')) else {
                return self.usual.try_new(location).await;
            };
            let state = self.state.get()?;
            let files = Files::bare(&state, location, format);
            if (format != Format::Csv || !has_other_layout(&state, &files).await)
                && let Ok(Some(table)) = self.usual.try_new(location).await
            {
                return Ok(Some(table));
            }
            Ok(Some(open(&state, files).await?))
        })
    }
}

impl UrlTableFactory for Paths {
    forward_async!(fn try_new<'s, 'a>(&self, location: &'a str) -> DataFusionResult<Option<Table>> => find);
}

/// Whether the first of some CSV files is known not to be a header and rows with commas.
async fn has_other_layout(state: &SessionState, files: &Files) -> bool {
    let Some(first) = files.list(state).await.ok().and_then(|inputs| inputs.into_iter().next())
    else {
        return false;
    };
    let options = files.options.clone();
    let differs = runtime::blocking(move || {
        let (layout, head, _) = csv::start(&first, &options, &[])?;
        let (above, rest) = head.split_at(layout.start);
        let mut header = rest.iter().take_while(|byte| !b"\r\n".contains(byte));
        Ok(!above.trim_ascii().is_empty()
            || (layout.delimiter != b',' && header.any(|byte| *byte == layout.delimiter)))
    });
    // Without a header, `a;b` may as well be the one value of a row.
    files.options.header && differs.await.unwrap_or(false)
}
