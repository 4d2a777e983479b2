//! What a statement writes to: some columns of a table, or its keys to delete.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_client::write::Operation;
use fluss_core::forward_async;
use futures::future::{self, BoxFuture};

use crate::table::{FlussTable, write};

pub(super) type Planned = Result<Arc<dyn ExecutionPlan>>;

/// What the planner puts in a statement in place of a [`FlussTable`].
#[derive(Debug)]
pub struct WriteTarget {
    pub table: FlussTable,
    pub operation: Operation,
    pub(super) schema: SchemaRef,
}

/// A provider that is only written to.
pub(super) trait Unread {
    fn refuse_scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> BoxFuture<'static, Planned> {
        Box::pin(future::ready(internal_err!("the target of a write is not read")))
    }
}

impl Unread for WriteTarget {}

impl WriteTarget {
    fn plan_write(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> BoxFuture<'_, Planned> {
        Box::pin(async move {
            Ok(write::plan(&self.table.live().await?, self.operation.clone(), input, op)?)
        })
    }
}

impl TableProvider for WriteTarget {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => refuse_scan);

    forward_async!(fn insert_into<'s, 'a>(
        &self, state: &'a dyn Session, input: Arc<dyn ExecutionPlan>, op: InsertOp,
    ) -> Planned => plan_write);
}
