//! `pulsar_scan('topic', service_url => …)` and `CREATE EXTERNAL TABLE … STORED AS PULSAR`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::TableFactor;

use super::arguments::plan_call;
use crate::error::{Error, Result};
use crate::pulsar::{OPTIONS, PulsarStop};
use crate::runtime;
use crate::table::PulsarTableBuilder;

pub(super) fn install(ctx: &SessionContext) -> Result<()> {
    ctx.state_ref().write().table_factories_mut().insert("PULSAR".to_owned(), Arc::new(Pulsar));
    Ok(ctx.register_relation_planner(Arc::new(Pulsar))?)
}

#[derive(Debug)]
struct Pulsar;

impl RelationPlanner for Pulsar {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DataFusionResult<RelationPlanning> {
        plan_call(relation, context, "pulsar_scan", &OPTIONS, |arguments, _| {
            let builder = arguments
                .unnamed
                .iter()
                .fold(PulsarTableBuilder::new(), |builder, topics| builder.option("topic", topics));
            let builder = arguments
                .named
                .iter()
                .fold(builder, |builder, (name, value)| builder.option(name, value));
            Ok(Arc::new(runtime::block_on(builder.build()).map_err(|e| e.context("pulsar_scan"))?))
        })
    }
}

#[async_trait]
impl TableProviderFactory for Pulsar {
    async fn create(
        &self,
        _: &dyn Session,
        command: &CreateExternalTable,
    ) -> DataFusionResult<Arc<dyn TableProvider>> {
        if !command.table_partition_cols.is_empty() || !command.order_exprs.is_empty() {
            return Err(Error::invalid(
                "a topic brings its own partitions and order. Leave them out.",
            )
            .into());
        }
        let mut builder = PulsarTableBuilder::new();
        if command.unbounded {
            builder = builder.stop(PulsarStop::Never);
        }
        if !command.schema.fields().is_empty() {
            builder = builder.json(Arc::clone(command.schema.inner()));
        }
        for location in command.locations.iter().filter(|location| !location.trim().is_empty()) {
            let is_service =
                location.starts_with("pulsar://") || location.starts_with("pulsar+ssl://");
            builder = builder.option(if is_service { "service_url" } else { "topic" }, location);
        }
        for (key, value) in &command.options {
            // DataFusion puts `format.` before a key that has no dot.
            builder = builder.option(key.strip_prefix("format.").unwrap_or(key), value);
        }
        Ok(Arc::new(builder.build().await?))
    }
}
