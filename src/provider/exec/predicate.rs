//! DataFusion's expressions as a reader's [`Predicate`].

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{
    Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions,
    UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column as LogicalColumn, ScalarValue};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use fluss_core::error::Result;
use fluss_core::source::{Bounds, Columns, Predicate};
use parking_lot::Mutex;

type Expr = Arc<dyn PhysicalExpr>;

/// A dynamic filter that keeps more than one row in this many costs more than it saves.
const WORTHWHILE: usize = 4;
/// For how many batches a dynamic filter that keeps too many rows is skipped.
const REST: usize = 64;

#[derive(Debug)]
pub(crate) struct ExprPredicate {
    columns: Vec<usize>,
    /// The fields of `columns`. The expressions refer to this schema.
    schema: SchemaRef,
    /// All its tests, for pruning.
    all: Vec<Expr>,
    /// In the order in which they are made.
    tests: Vec<Test>,
    /// The predicate over ranges, and the generation of the dynamic filters that it was made from.
    pruning: Mutex<Option<(u64, Option<Arc<PruningPredicate>>)>>,
}

/// One of the conditions that are joined by AND.
#[derive(Debug)]
struct Test {
    /// The source columns that it reads. `expr` refers to their schema.
    columns: Vec<usize>,
    schema: SchemaRef,
    expr: Expr,
    /// Whether it only compares numbers or dates, which costs less than picking rows out for it.
    is_cheap: bool,
    /// For a filter that a join or a top-k tightens as it runs, which need not be applied: for how many
    /// more batches it is skipped.
    rest: Option<AtomicUsize>,
}

/// `expr` with each column moved to the place that `to` gives it in `schema`.
pub(super) fn remap(expr: &Expr, schema: &Schema, to: impl Fn(usize) -> usize) -> Result<Expr> {
    let moved = Arc::clone(expr).transform_up(|expr| {
        Ok(match expr.downcast_ref::<Column>().map(|column| to(column.index())) {
            Some(index) => {
                Transformed::yes(Arc::new(Column::new(schema.field(index).name(), index)) as Expr)
            }
            None => Transformed::no(expr),
        })
    });
    Ok(moved.data()?)
}

/// The source columns that `exprs` read, their schema, and the expressions over that.
fn narrow(schema: &Schema, exprs: &[Expr]) -> Result<(Vec<usize>, SchemaRef, Vec<Expr>)> {
    let used = exprs.iter().flat_map(collect_columns).map(|column| column.index());
    let columns = Vec::from_iter(used.collect::<BTreeSet<_>>());
    let schema = Arc::new(schema.project(&columns)?);
    let moved = |expr| remap(expr, &schema, |index| columns.partition_point(|at| *at < index));
    let exprs = exprs.iter().map(moved).collect::<Result<_>>()?;
    Ok((columns, schema, exprs))
}

impl Test {
    fn new(schema: &Schema, expr: &Expr, is_dynamic: bool) -> Result<Self> {
        let (columns, schema, exprs) = narrow(schema, std::slice::from_ref(expr))?;
        let is_plain = |side: &Expr| {
            side.downcast_ref::<Column>().is_some() || side.downcast_ref::<Literal>().is_some()
        };
        let compares = |it: &BinaryExpr| {
            it.op().supports_propagation() && is_plain(it.left()) && is_plain(it.right())
        };
        let is_cheap = expr.downcast_ref::<BinaryExpr>().is_some_and(compares)
            && schema.fields().iter().all(|field| field.data_type().is_primitive());
        let rest = is_dynamic.then(AtomicUsize::default);
        Ok(Self { columns, schema, expr: conjunction(exprs), is_cheap, rest })
    }

    /// The rows for which it is true.
    fn mask(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &options)?;
        let values = self.expr.evaluate(&batch)?.into_array(rows)?;
        let values = as_boolean_array(&values)?;
        Ok(values.nulls().map_or_else(|| values.values().clone(), |n| values.values() & n.inner()))
    }

    /// The rows of `kept`, which are `count`, that pass it.
    fn pass(
        &self,
        arrays: &[ArrayRef],
        kept: &BooleanBuffer,
        count: usize,
    ) -> Result<BooleanBuffer> {
        if count * if self.is_cheap { 16 } else { 2 } > kept.len() {
            match self.mask(arrays.to_vec(), kept.len()) {
                Ok(passed) => return Ok(&passed & kept),
                Err(error) if count == kept.len() => return Err(error),
                // It may have failed on a row that an earlier test has dropped.
                Err(_) => {}
            }
        }
        let rows = UInt32Array::from_iter_values(kept.set_indices_u32());
        let passed = self.mask(arrow::compute::take_arrays(arrays, &rows, None)?, count)?;
        let mut bits = BooleanBufferBuilder::new(kept.len());
        bits.append_n(kept.len(), false);
        passed.set_indices().for_each(|at| bits.set_bit(rows.value(at) as usize, true));
        Ok(bits.finish())
    }
}

impl ExprPredicate {
    /// The predicate of expressions over a source's `schema`.
    pub(crate) fn new(schema: &Schema, required: &[Expr], dynamic: &[Expr]) -> Result<Arc<Self>> {
        let parts = required.iter().flat_map(split_conjunction).map(|part| (part, false));
        let parts = parts.chain(dynamic.iter().map(|filter| (filter, true)));
        let tests = parts.map(|(expr, is_dynamic)| Test::new(schema, expr, is_dynamic));
        let mut tests = tests.collect::<Result<Vec<_>>>()?;
        tests.sort_by_key(|test| !test.is_cheap);
        let (columns, schema, all) = narrow(schema, &[required, dynamic].concat())?;
        Ok(Arc::new(Self { columns, schema, all, tests, pruning: Mutex::default() }))
    }

    fn pruning(&self) -> Option<Arc<PruningPredicate>> {
        let generation = self.all.iter().map(snapshot_generation).fold(0, u64::wrapping_add);
        let mut made = self.pruning.lock();
        if made.as_ref().is_none_or(|(made_from, _)| *made_from != generation) {
            let all = conjunction(self.all.iter().cloned());
            let pruning = PruningPredicateBuilder::new()
                .with_file_schema(Arc::clone(&self.schema))
                .try_build(all);
            *made = Some((
                generation,
                pruning.ok().filter(|pruning| !pruning.always_true()).map(Arc::new),
            ));
        }
        made.as_ref()?.1.clone()
    }
}

impl Predicate for ExprPredicate {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn evaluate(&self, column: &mut Columns<'_>, rows: usize) -> Result<Option<BooleanArray>> {
        let (mut kept, mut count) = (BooleanBuffer::new_set(rows), rows);
        for test in &self.tests {
            let is_resting = |rest: &AtomicUsize| {
                let less = |left: usize| left.checked_sub(1);
                rest.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).is_ok()
            };
            if count == 0 || test.rest.as_ref().is_some_and(is_resting) {
                continue;
            }
            let arrays =
                test.columns.iter().map(|index| column(*index)).collect::<Result<Vec<_>>>()?;
            kept = match test.pass(&arrays, &kept, count) {
                Ok(passed) => passed,
                // A dynamic filter may see rows that the query has dropped, so its errors are ignored.
                Err(_) if test.rest.is_some() => continue,
                Err(error) => return Err(error),
            };
            let before = std::mem::replace(&mut count, kept.count_set_bits());
            if let Some(rest) = test.rest.as_ref().filter(|_| count * WORTHWHILE > before) {
                rest.store(REST, Ordering::Relaxed);
            }
        }
        Ok((count < rows).then(|| kept.into()))
    }

    fn may_match(&self, bounds: &[Option<Bounds>]) -> bool {
        let verdict = self
            .pruning()
            .and_then(|pruning| pruning.prune(&Range { schema: &self.schema, bounds }).ok());
        verdict.is_none_or(|verdict| verdict.first() != Some(&false))
    }
}

/// One range of rows, as pruning sees it.
struct Range<'a> {
    schema: &'a Schema,
    bounds: &'a [Option<Bounds>],
}

impl Range<'_> {
    fn of(&self, column: &LogicalColumn) -> Option<&Bounds> {
        self.bounds.get(self.schema.index_of(column.name()).ok()?)?.as_ref()
    }
}

impl PruningStatistics for Range<'_> {
    fn min_values(&self, column: &LogicalColumn) -> Option<ArrayRef> {
        Some(Arc::clone(&self.of(column)?.min))
    }

    fn max_values(&self, column: &LogicalColumn) -> Option<ArrayRef> {
        Some(Arc::clone(&self.of(column)?.max))
    }

    fn num_containers(&self) -> usize {
        1
    }

    fn null_counts(&self, _: &LogicalColumn) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &LogicalColumn, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, StringArray};
    use datafusion::common::DFSchema;
    use datafusion::prelude::SessionContext;

    use super::*;

    /// The rows that match among 100, and the columns that were asked for.
    fn matches(condition: &str) -> Result<(Vec<usize>, BTreeSet<usize>)> {
        let numbers = (0..100).map(|n| (n % 10 != 9).then_some(n)).collect::<Int32Array>();
        let texts = StringArray::from_iter_values((0..100).map(|n| format!("{}", n % 7)));
        let batch = RecordBatch::try_from_iter([
            ("n", Arc::new(numbers) as ArrayRef),
            ("s", Arc::new(texts)),
        ])?;
        let (context, schema) = (SessionContext::new(), DFSchema::try_from(batch.schema())?);
        let expr = context.parse_sql_expr(condition, &schema)?;
        let expr = context.create_physical_expr(expr, &schema)?;
        let mut asked = BTreeSet::new();
        let mut column = |index| {
            asked.insert(index);
            Ok(Arc::clone(batch.column(index)))
        };
        let mask = ExprPredicate::new(&batch.schema(), &[expr], &[])?.evaluate(&mut column, 100)?;
        Ok((mask.unwrap().values().set_indices().collect(), asked))
    }

    #[test]
    fn later_tests_see_only_the_rows_and_columns_that_still_matter() {
        assert_eq!(matches("n > 80 AND s LIKE '5'").unwrap().0, [82, 96]);
        assert_eq!(matches("n > 3 AND s = '0' AND n < 30").unwrap().0, [7, 14, 21, 28]);
        assert_eq!(matches("n <> 0 AND 100 / n = 50").unwrap().0, [2]);
        assert_eq!(matches("n < 0 AND s = '0'").unwrap(), (vec![], BTreeSet::from([0])));
        assert!(matches("n <> 1 AND 100 / n = 50").is_err());
    }
}
