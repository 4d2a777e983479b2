//! Operators that keep no state.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::logical_expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use fluss_core::error::Result;
use futures::StreamExt;
use futures::executor::block_on;

use super::context::{Context, Operator};
use crate::calc::Calc;
use crate::delta::{Delta, batch, loose};

fn weights_of(column: &ArrayRef) -> Vec<i64> {
    column.as_primitive::<Int64Type>().values().to_vec()
}

/// With several inputs, it is their union.
impl Operator for Calc {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        if self.is_empty() {
            return cx.emit(delta);
        }
        let (rows, weights) = self.apply(delta.rows, Arc::new(Int64Array::from(delta.weights)))?;
        cx.emit(Delta { rows, weights: weights_of(&weights) })
    }
}

/// Gives each row once for each grouping set.
pub(crate) struct Expand(pub(crate) Vec<Calc>);

impl Operator for Expand {
    fn push(&mut self, side: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|set| set.push(side, delta.clone(), cx))
    }
}

/// DataFusion's `UNNEST`, run on each batch with the weights as one more column.
pub(crate) struct Unnest {
    plan: logical_expr::Unnest,
    /// The columns of the input and of the result, each with the weights.
    weighted: [SchemaRef; 2],
    schema: SchemaRef,
    task: Arc<TaskContext>,
}

impl Unnest {
    pub(crate) fn new(plan: &logical_expr::Unnest, task: Arc<TaskContext>) -> Self {
        let weighted = |fields: &Fields| {
            let weight = Arc::new(Field::new("__weight", DataType::Int64, false));
            loose(&fields.iter().cloned().chain([weight]).collect())
        };
        Self {
            weighted: [weighted(plan.input.schema().fields()), weighted(plan.schema.fields())],
            schema: loose(plan.schema.fields()),
            plan: plan.clone(),
            task,
        }
    }

    fn exec(&self, rows: RecordBatch) -> Result<UnnestExec> {
        let lists = self.plan.list_type_columns.iter();
        let lists = lists
            .map(|(index, list)| ListUnnest { index_in_input_schema: *index, depth: list.depth });
        let input =
            MemorySourceConfig::try_new_exec(&[vec![rows]], Arc::clone(&self.weighted[0]), None)?;
        let (structs, schema) =
            (self.plan.struct_type_columns.clone(), Schema::clone(&self.weighted[1]));
        Ok(UnnestExec::new(
            input,
            lists.collect(),
            structs,
            Arc::new(schema),
            self.plan.options.clone(),
        )?)
    }
}

impl Operator for Unnest {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let (count, mut columns) = (delta.len(), delta.rows.columns().to_vec());
        columns.push(Arc::new(Int64Array::from(delta.weights)));
        let exec = self.exec(batch(&self.weighted[0], columns, count)?)?;
        let mut batches = exec.execute(0, Arc::clone(&self.task))?;
        // It waits for nothing, but would yield to a Tokio scheduler that is not running it.
        while let Some(rows) = block_on(tokio::task::unconstrained(batches.next())) {
            if let Some((weights, columns)) = rows?.columns().split_last() {
                cx.emit_columns(&self.schema, columns.to_vec(), weights_of(weights))?;
            }
        }
        Ok(())
    }
}
