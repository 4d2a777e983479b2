//! Applying a query's filters to the names of databases, tables and partitions, before anything is
//! asked about them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::physical_plan::PhysicalExpr;

pub(super) const DATABASE: &str = "database_name";
pub(super) const TABLE: &str = "table_name";
pub(super) const PARTITION: &str = "partition_name";
const LEVELS: [&str; 3] = [DATABASE, TABLE, PARTITION];

/// The filters that need only names, each with the number of levels that it needs.
pub(super) struct NameFilter(Vec<(usize, Arc<dyn PhysicalExpr>)>);

fn schema(levels: usize) -> SchemaRef {
    let fields = LEVELS.iter().take(levels).map(|name| Field::new(*name, DataType::Utf8, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl NameFilter {
    pub(super) fn new(state: &dyn Session, filters: &[Expr]) -> Self {
        let compile = |filter: &Expr| {
            (1..=LEVELS.len()).find_map(|levels| {
                let names = DFSchema::try_from(schema(levels)).ok()?;
                let filter = unnormalize_col(filter.clone());
                Some((levels, state.create_physical_expr(filter, &names).ok()?))
            })
        };
        let filters = filters.iter().flat_map(split_conjunction);
        Self(filters.filter(|filter| !filter.is_volatile()).filter_map(compile).collect())
    }

    /// Removes the `items` that a filter rules out by the first `N` of their names. A filter that
    /// fails here rules out nothing, as DataFusion applies every filter again.
    pub(super) fn retain<T, const N: usize>(
        &self,
        items: &mut Vec<T>,
        names: impl Fn(&T) -> [Option<String>; N],
    ) {
        for (_, filter) in self.0.iter().filter(|(levels, _)| *levels == N) {
            let rows: Vec<_> = items.iter().map(&names).collect();
            let column = |level: usize| -> ArrayRef {
                Arc::new(rows.iter().map(|row| row[level].as_deref()).collect::<StringArray>())
            };
            let verdicts = RecordBatch::try_new(schema(N), (0..N).map(column).collect())
                .ok()
                .and_then(|batch| filter.evaluate(&batch).ok()?.into_array(rows.len()).ok());
            if let Some(verdicts) = verdicts.as_ref().and_then(|array| array.as_boolean_opt()) {
                let mut verdicts = verdicts.iter();
                items.retain(|_| verdicts.next() == Some(Some(true)));
            }
        }
    }
}
