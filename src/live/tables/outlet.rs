//! A table that is only written to, such as Flink's `print` and `filesystem` connectors.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_core::error::Error;
use fluss_core::forward_async;
use futures::future::{self, BoxFuture};

type Planned = datafusion::common::Result<Arc<dyn ExecutionPlan>>;

#[derive(Clone)]
pub struct Outlet {
    pub name: String,
    pub schema: SchemaRef,
    pub connector: String,
    /// The other options.
    pub options: BTreeMap<String, String>,
}

impl Outlet {
    fn refuse_scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> BoxFuture<'static, Planned> {
        let Self { name, connector, .. } = self;
        let message = format!(
            "{name} has the connector '{connector}', which is only written to. CREATE EXTERNAL TABLE reads files."
        );
        Box::pin(future::err(Error::unsupported(message).into()))
    }
}

impl TableProvider for Outlet {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => refuse_scan);
}

// An option can be a password.
impl fmt::Debug for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outlet").field("name", &self.name).finish_non_exhaustive()
    }
}
