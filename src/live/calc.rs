//! Filters and projections: what happens to each row by itself.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{FilterBuilder, take};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use fluss_core::error::{Error, Result};
use fluss_core::source::RowKind;

use crate::delta::{Changes, batch};

pub(crate) type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug, Clone)]
enum Step {
    Filter(Expr),
    Project(Vec<Expr>, SchemaRef),
    ShowKinds(SchemaRef),
    AsInserts,
    Explode { column: usize, is_outer: bool, schema: SchemaRef },
}

/// Filters and projections, one after the other.
#[derive(Debug, Clone, Default)]
pub struct Calc(Vec<Step>);

impl Calc {
    pub fn filter(&mut self, condition: Expr) {
        self.0.push(Step::Filter(condition));
    }

    pub fn project(&mut self, columns: Vec<Expr>, schema: SchemaRef) {
        self.0.push(Step::Project(columns, schema));
    }

    /// Adds each row's kind as the last column of `schema`.
    pub fn show_kinds(&mut self, schema: SchemaRef) {
        self.0.push(Step::ShowKinds(schema));
    }

    /// Makes every row an insert.
    pub fn as_inserts(&mut self) {
        self.0.push(Step::AsInserts);
    }

    /// Repeats each row for each element of the list in `column`, which the element replaces.
    /// With `is_outer` NULLs count, and a row without elements stays.
    pub fn explode(&mut self, column: usize, is_outer: bool, schema: SchemaRef) {
        self.0.push(Step::Explode { column, is_outer, schema });
    }

    pub(crate) fn then(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn filters(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Filter(_) | Step::Explode { .. }))
    }

    /// Whether it does more than pick columns.
    pub(crate) fn computes(&self) -> bool {
        self.0.iter().any(|step| match step {
            Step::Filter(_) | Step::Explode { .. } => true,
            Step::ShowKinds(_) | Step::AsInserts => false,
            Step::Project(columns, _) => {
                columns.iter().any(|it| it.downcast_ref::<Column>().is_none())
            }
        })
    }

    /// `beside` has a value for each row, such as its kind, and is filtered with the rows.
    pub(crate) fn apply(
        &self,
        mut rows: RecordBatch,
        mut beside: ArrayRef,
    ) -> Result<(RecordBatch, ArrayRef)> {
        for step in &self.0 {
            rows = match step {
                Step::Filter(condition) => {
                    let keep = named(condition, &rows, None)?;
                    let keep = keep
                        .as_boolean_opt()
                        .ok_or_else(|| Error::invalid("a WHERE condition must be a boolean"))?;
                    let keep = FilterBuilder::new(keep).optimize().build();
                    beside = keep.filter(&beside)?;
                    let columns = rows.columns().iter().map(|column| keep.filter(column));
                    batch(rows.schema_ref(), columns.collect::<Result<_, _>>()?, keep.count())?
                }
                Step::Project(exprs, schema) => {
                    let columns = exprs.iter().zip(schema.fields());
                    let columns =
                        columns.map(|(expr, field)| named(expr, &rows, Some(field.name())));
                    batch(schema, columns.collect::<Result<_>>()?, rows.num_rows())?
                }
                Step::ShowKinds(schema) => batch(
                    schema,
                    [rows.columns(), &[Arc::clone(&beside)]].concat(),
                    rows.num_rows(),
                )?,
                Step::AsInserts => {
                    beside = RowKind::inserts(rows.num_rows());
                    rows
                }
                Step::Explode { column, is_outer, schema } => {
                    let (picks, elements) = elements(rows.column(*column), *is_outer)?;
                    beside = take(&beside, &picks, None)?;
                    let pick = |(at, values): (usize, &ArrayRef)| {
                        if at == *column {
                            Ok(Arc::clone(&elements))
                        } else {
                            take(values, &picks, None)
                        }
                    };
                    batch(
                        schema,
                        rows.columns().iter().enumerate().map(pick).collect::<Result<_, _>>()?,
                        picks.len(),
                    )?
                }
            };
        }
        Ok((rows, beside))
    }
}

/// The elements of `lists`, and the row of each.
fn elements(lists: &ArrayRef, is_outer: bool) -> Result<(UInt32Array, ArrayRef)> {
    let lists =
        lists.as_list_opt::<i32>().ok_or_else(|| Error::invalid("EXPLODE takes an ARRAY"))?;
    let (mut rows, mut places) = (Vec::new(), Vec::new());
    for (row, ends) in lists.offsets().windows(2).enumerate() {
        let is_kept =
            |at: &i32| lists.is_valid(row) && (is_outer || lists.values().is_valid(*at as usize));
        places.extend((ends[0]..ends[1]).filter(is_kept).map(|at| Some(at as u32)));
        if is_outer && places.len() == rows.len() {
            places.push(None);
        }
        rows.resize(places.len(), row as u32);
    }
    Ok((rows.into(), take(lists.values(), &UInt32Array::from(places), None)?))
}

/// What happens to the batches of one input before any state sees them. Batches can pass through it
/// in parallel, and in pieces.
#[derive(Debug, Clone)]
pub struct Branch {
    pub input: usize,
    /// The input's column of row kinds. Without one every row is an insert.
    pub kinds: Option<usize>,
    pub calc: Calc,
}

impl Branch {
    /// The kind of each row of an input's batch.
    pub fn kinds(&self, rows: &RecordBatch) -> ArrayRef {
        let kinds = self.kinds.and_then(|index| rows.columns().get(index).cloned());
        kinds.unwrap_or_else(|| RowKind::inserts(rows.num_rows()))
    }

    /// `rows` may have more columns at their end than the branch was planned with.
    pub fn apply(&self, rows: RecordBatch) -> Result<Changes> {
        let kinds = self.kinds(&rows);
        let (rows, kinds) = self.calc.apply(rows, kinds)?;
        Ok(Changes { rows, kinds })
    }
}

pub(crate) fn evaluate(expr: &Expr, rows: &RecordBatch) -> Result<ArrayRef> {
    Ok(expr.evaluate(rows)?.into_array(rows.num_rows())?)
}

pub(crate) fn evaluate_all(exprs: &[Expr], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| evaluate(expr, rows)).collect()
}

/// Computes the column `output`, or else a condition. An error names it and the columns it reads.
fn named(expr: &Expr, rows: &RecordBatch, output: Option<&String>) -> Result<ArrayRef> {
    evaluate(expr, rows).map_err(|error| {
        let mut what = output.map_or("WHERE".to_owned(), |name| format!("column '{name}'"));
        let mut inputs: Vec<_> =
            collect_columns(expr).iter().map(|column| format!("'{}'", column.name())).collect();
        inputs.sort();
        if !inputs.is_empty() {
            what = format!("{what}, which reads {}", inputs.join(" and "));
        }
        error.context(what)
    })
}
