//! What a statement writes to: some columns of a table, or its keys to delete.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;

use super::FlussTable;
use crate::error::{Error, Result};
use crate::exec::WriteExec;
use crate::fluss::Operation;

const OMITTED: &str = "fluss_omitted_column";

/// Stands for a column that an INSERT does not list. The planner removes it; evaluating it fails.
pub(super) fn omitted() -> Expr {
    let refuse = Arc::new(|_: &_| {
        Err(needs_planner("An INSERT that lists only some columns of a primary-key table").into())
    });
    create_udf(OMITTED, Vec::new(), DataType::Null, Volatility::Volatile, refuse).call(Vec::new())
}

pub(super) fn is_omitted(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == OMITTED)
}

pub(super) fn needs_planner(statement: &str) -> Error {
    Error::unsupported(format!(
        "{statement} needs Fluss's planner. Call datafusion_fluss::install_planner on the SessionContext."
    ))
}

pub(super) async fn write(
    table: &FlussTable,
    operation: Operation,
    input: Arc<dyn ExecutionPlan>,
    op: InsertOp,
) -> Result<Arc<dyn ExecutionPlan>> {
    let source = table.live().await?;
    let now = source.only_table().map_or_else(|| table.writable(), Ok)?;
    match op {
        InsertOp::Overwrite => {
            return Err(Error::unsupported(
                "INSERT OVERWRITE cannot be done safely, as Fluss has no transactions. TRUNCATE the table, or drop the partition, and then INSERT.",
            ));
        }
        InsertOp::Replace if !now.has_primary_key() => {
            return Err(Error::invalid(format!(
                "{} has no primary key to replace rows by",
                now.name
            )));
        }
        InsertOp::Append | InsertOp::Replace => operation.check(&now)?,
    }
    Ok(Arc::new(WriteExec::new(source.connection().clone(), now, operation, input)))
}

/// What the planner puts in a statement in place of a [`FlussTable`].
#[derive(Debug)]
pub(crate) struct WriteTarget {
    pub(super) table: FlussTable,
    pub(super) operation: Operation,
    pub(super) schema: SchemaRef,
}

#[async_trait]
impl TableProvider for WriteTarget {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        internal_err!("the target of a write is not read")
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(write(&self.table, self.operation.clone(), input, op).await?)
    }
}
