//! `fluss_scan('db.t', start => …, stop => …)`: a table's log between two cursors.

use std::sync::Arc;

use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::TableFactor;
use fluss_client::FlussConnection;
use fluss_client::read::{FlussSource, ReadOptions, ReadSpec};
use fluss_core::error::{Error, Result};
use fluss_core::runtime;

use super::arguments::Arguments;
use super::call::plan_call;
use super::live::CATALOG;
use crate::table::FlussTable;

#[derive(Debug)]
struct FlussScan {
    catalog: String,
    connection: FlussConnection,
}

/// Makes `fluss_scan` read through `connection` while `catalog` is the current one. The scan of the
/// catalog `fluss` serves every catalog that has none of its own.
pub fn install_scan(
    ctx: &SessionContext,
    catalog: &str,
    connection: &FlussConnection,
) -> Result<()> {
    let scan = FlussScan { catalog: catalog.to_owned(), connection: connection.clone() };
    Ok(ctx.register_relation_planner(Arc::new(scan))?)
}

impl RelationPlanner for FlussScan {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::error::Result<RelationPlanning> {
        let (catalog, connection) = (self.catalog.clone(), self.connection.clone());
        let current = &context.context_provider().options().catalog.default_catalog;
        if catalog != CATALOG && catalog != *current {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        plan_call(
            relation,
            context,
            "fluss_scan",
            &ReadOptions::names(),
            move |arguments, config| {
                if arguments.unnamed.is_empty() && arguments.named.is_empty() {
                    return Err(Error::invalid(
                        "fluss_scan needs a table, as in fluss_scan('shop.orders'), or a pattern",
                    ));
                }
                let defaults = &config.catalog;
                let is_in_fluss = defaults.default_catalog == catalog;
                let database = if is_in_fluss { &defaults.default_schema } else { "fluss" };
                let spec = spec(&arguments, database).map_err(|e| e.context("fluss_scan"))?;
                let connection = connection.clone();
                Ok(Arc::new(FlussTable::new(runtime::block_on(async move {
                    FlussSource::load(&connection, spec).await
                })?)))
            },
        )
    }
}

fn spec(arguments: &Arguments, default_database: &str) -> Result<ReadSpec> {
    let mut options = ReadOptions::default();
    for tables in &arguments.unnamed {
        options.set("table", tables)?;
    }
    for (name, value) in &arguments.named {
        options.set(name, value)?;
    }
    options.spec(Some(default_database))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use crate::testing::connection;

    #[tokio::test]
    async fn bad_call_is_refused_before_the_cluster_is_asked() {
        let ctx = SessionContext::new();
        crate::install(&ctx, &connection()).unwrap();
        for (arguments, words) in [
            ("", "needs a table"),
            ("'t', strat => 'full'", "Did you mean 'start'?"),
            ("'t', stop => 'never', stop => 'latest'", "given twice"),
            ("'t', start => NULL", "constant other than NULL"),
            ("'t', start => 'soon'", "'soon' is not a cursor"),
            ("'t', start => 'latest'", "has no rows"),
            ("'t', read => 'current', metadata => true", "no metadata columns"),
        ] {
            let sql = format!("SELECT * FROM fluss_scan({arguments})");
            let message = ctx.sql(&sql).await.unwrap_err().to_string();
            assert!(message.contains(words), "{sql}: {message}");
        }
    }
}
