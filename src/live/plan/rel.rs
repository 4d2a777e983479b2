//! A part of a dataflow that has been built, and what is known of its rows.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::delta::loose;
use crate::time::{Role, Timing};

/// The most keys that are remembered of one relation. Joins multiply them.
const MAX_KEYS: usize = 8;

#[derive(Clone)]
pub(super) struct Rel {
    /// The node that emits its rows.
    pub(super) node: usize,
    pub(super) schema: DFSchemaRef,
    /// The branch that it still is, to which filters and projections can be added.
    pub(super) branch: Option<usize>,
    /// The input that all its rows are rows of.
    pub(super) input: Option<usize>,
    pub(super) retracts: bool,
    /// Whether all its rows come before any row of an input.
    pub(super) is_fixed: bool,
    /// Sets of columns in which no two rows are equal.
    pub(super) keys: Vec<Vec<usize>>,
    pub(super) timings: Vec<Option<Timing>>,
    /// If an `ORDER BY` applies to it: the columns, or as many of the first as it still has, and
    /// whether those are all.
    pub(super) order: Option<(Vec<(usize, SortOptions)>, bool)>,
    /// The `LIMIT` after whose last row it has no more.
    pub(super) limit: Option<usize>,
}

impl Rel {
    pub(super) fn new(node: usize, schema: &DFSchemaRef, retracts: bool) -> Self {
        Self {
            node,
            schema: Arc::clone(schema),
            branch: None,
            input: None,
            retracts,
            is_fixed: false,
            keys: Vec::new(),
            timings: vec![None; schema.fields().len()],
            order: None,
            limit: None,
        }
    }

    /// Its columns as operators hold them.
    pub(super) fn arrow(&self) -> SchemaRef {
        loose(self.schema.fields())
    }

    pub(super) fn width(&self) -> usize {
        self.schema.fields().len()
    }

    pub(super) fn add_keys(&mut self, keys: impl IntoIterator<Item = Vec<usize>>) {
        self.keys.extend(keys);
        for key in &mut self.keys {
            key.sort_unstable();
            key.dedup();
        }
        self.keys.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        self.keys.dedup();
        self.keys.truncate(MAX_KEYS);
    }

    pub(super) fn is_unique_in(&self, columns: &[usize]) -> bool {
        self.keys.iter().any(|key| key.iter().all(|column| columns.contains(column)))
    }

    /// The column whose values `expr` gives, perhaps in a type that keeps them apart.
    pub(super) fn column(&self, expr: &Expr) -> Option<usize> {
        column_of(expr, &self.schema)
    }

    /// The timings that hold for the results of a window, which are emitted when it closes.
    pub(super) fn window_timings(&self) -> Vec<Option<Timing>> {
        self.timings
            .iter()
            .map(|timing| timing.clone().filter(|it| it.role != Role::Instant))
            .collect()
    }
}

pub(super) fn column_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Column(column) => schema.maybe_index_of_column(column),
        Expr::Alias(alias) => column_of(&alias.expr, schema),
        Expr::Cast(cast) => {
            let (from, to) = (cast.expr.get_type(schema).ok()?, cast.field.data_type());
            // A cast that cannot hold a whole number fails, and does not round it.
            let is_exact = from == *to
                || (from.is_integer() && (to.is_integer() || to.is_string()))
                || (from.is_string() && to.is_string());
            column_of(&cast.expr, schema).filter(|_| is_exact)
        }
        _ => None,
    }
}
