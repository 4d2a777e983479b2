//! `fluss_scan('db.t', start => …, stop => …)`: a table's log between two cursors.

use std::sync::Arc;

use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::arguments::plan_call;
use crate::error::Error;
use crate::fluss::{FlussConnection, FlussSource};
use crate::runtime;
use crate::table::{FlussTable, FlussTableBuilder};

#[derive(Debug)]
pub(super) struct FlussScan(pub(super) FlussConnection);

/// Whether `name` is that of a table function, which is not worth a request, or a cluster.
pub(super) fn is_function(name: &str) -> bool {
    const FUNCTIONS: [&str; 7] = [
        "fluss_scan",
        "pulsar_scan",
        "generate_series",
        "parquet_metadata",
        "metadata_cache",
        "statistics_cache",
        "list_files_cache",
    ];
    FUNCTIONS.contains(&name)
}

impl RelationPlanner for FlussScan {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::error::Result<RelationPlanning> {
        let names = ["start", "stop", "metadata", "read", "pattern"];
        plan_call(relation, context, "fluss_scan", &names, |arguments, context| {
            if arguments.unnamed.is_empty() && !arguments.named.contains_key("pattern") {
                return Err(Error::invalid(
                    "fluss_scan needs a table, as in fluss_scan('shop.orders'), or a pattern",
                ));
            }
            let tables = arguments.unnamed.iter().flat_map(|list| list.split(','));
            let mut builder =
                tables.fold(FlussTableBuilder::new(&self.0), FlussTableBuilder::and_table);
            for (name, value) in &arguments.named {
                builder = builder
                    .set(name, value)
                    .map_err(|e| e.context(format_args!("fluss_scan: {name}")))?;
            }
            let defaults = &context.context_provider().options().catalog;
            let spec = builder.spec(if defaults.default_catalog == super::CATALOG {
                &defaults.default_schema
            } else {
                "fluss"
            })?;
            let connection = self.0.clone();
            Ok(Arc::new(FlussTable::new(runtime::block_on(async move {
                FlussSource::load(&connection, spec).await
            })?)))
        })
    }
}
