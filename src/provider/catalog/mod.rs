//! A cluster as a catalog, with its `$` relations, system tables, `STORED AS FLUSS` and `fluss_scan`.

mod ahead;
mod arguments;
mod call;
mod connector;
mod factory;
mod live;
mod past;
mod relations;
mod scan_function;
mod system;

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use fluss_client::FlussConnection;
use fluss_core::error::Result;

pub use self::ahead::statement_to_plan;
pub use self::arguments::Arguments;
pub use self::call::{is_stream, plan_call, source_behind};
pub use self::factory::FlussTableFactory;
pub use self::live::{CATALOG, Dress, FlussCatalog, with_calls, with_dress};
pub use self::past::travel;
pub use self::scan_function::install_scan;
pub use self::system::{is_system_table, no_system_table};
use crate::connectors;

/// Makes a cluster available in `ctx`, without connecting to it.
///
/// It registers the catalog `fluss`, `CREATE EXTERNAL TABLE … STORED AS FLUSS` and the function
/// `fluss_scan`, and calls [`install_planner`](crate::install_planner).
pub fn install(ctx: &SessionContext, connection: &FlussConnection) -> Result<()> {
    for connector in connectors::ALL {
        connector::install(ctx, *connector)?;
    }
    install_fluss(ctx, connection)
}

/// [`install`] without the other connectors, so that no statement can reach beyond `connection`.
///
/// Refusing their functions is not enough, because DataFusion pastes the text of a `SHOW` into a
/// query that no rule of access sees.
pub fn install_fluss(ctx: &SessionContext, connection: &FlussConnection) -> Result<()> {
    crate::rules::install_planner(ctx);
    ctx.register_catalog(CATALOG, Arc::new(FlussCatalog::new(connection.clone())));
    let factory = FlussTableFactory::default().with_connection(connection.clone());
    ctx.state_ref().write().table_factories_mut().insert("FLUSS".to_owned(), Arc::new(factory));
    ctx.register_relation_planner(Arc::new(past::Versions))?;
    install_scan(ctx, CATALOG, connection)
}
