//! A cluster as a catalog, with its `$` relations, `STORED AS FLUSS` and `fluss_scan`.

mod arguments;
mod factory;
mod live;
#[cfg(feature = "pulsar")]
mod pulsar;
mod relations;
mod scan_function;

use std::sync::Arc;

use datafusion::prelude::SessionContext;

pub use self::factory::FlussTableFactory;
pub use self::live::FlussCatalog;
use crate::error::Result;
use crate::fluss::FlussConnection;

/// The name under which [`install`] registers a cluster.
pub(crate) const CATALOG: &str = "fluss";

/// Makes a cluster available in `ctx`, without connecting to it.
///
/// It registers the catalog `fluss`, `CREATE EXTERNAL TABLE … STORED AS FLUSS` and the function
/// `fluss_scan`, and calls [`install_planner`](crate::install_planner).
pub fn install(ctx: &SessionContext, connection: &FlussConnection) -> Result<()> {
    #[cfg(feature = "pulsar")]
    pulsar::install(ctx)?;
    install_fluss(ctx, connection)
}

/// Installs nothing that can reach beyond `connection`. Refusing such statements is not enough, as
/// DataFusion pastes the text of a `SHOW` into a query that no rule of access sees.
pub(crate) fn install_fluss(ctx: &SessionContext, connection: &FlussConnection) -> Result<()> {
    crate::table::install_planner(ctx);
    ctx.register_catalog(CATALOG, Arc::new(FlussCatalog::new(connection.clone())));
    let factory = FlussTableFactory::default().with_connection(connection.clone());
    ctx.state_ref().write().table_factories_mut().insert("FLUSS".to_owned(), Arc::new(factory));
    Ok(ctx.register_relation_planner(Arc::new(scan_function::FlussScan(connection.clone())))?)
}
