//! Any window function: DataFusion computes it for a key's rows before and after a step, and the
//! difference is emitted. So a step costs as much as the keys that it touches have rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{cast, concat};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::window::WindowExpr;
use fluss_core::error::Result;

use super::context::{Context, Operator};
use super::partitions::{Partitions, Touched};
use crate::codec::{Arena, Codec, Distinct};
use crate::delta::Delta;
use crate::state::State;

pub(crate) struct Window {
    partitions: Partitions,
    versions: Versions,
}

/// Keys' rows from before and after the step, which wait to be computed together.
struct Versions {
    functions: Vec<Arc<dyn WindowExpr>>,
    /// The input's columns, and one for each function.
    schema: SchemaRef,
    codec: Codec,
    items: Arena,
    /// How many of the items each version has, and whether it is added or retracted.
    spans: Vec<(usize, i64)>,
}

impl Window {
    pub(crate) fn new(
        partitions: Partitions,
        functions: Vec<Arc<dyn WindowExpr>>,
        schema: SchemaRef,
    ) -> Result<Self> {
        let (codec, items, spans) = (Codec::of(schema.fields())?, Arena::default(), Vec::new());
        Ok(Self { partitions, versions: Versions { functions, schema, codec, items, spans } })
    }
}

/// The values of `function` for each of `partitions`, one after the other.
pub(super) fn compute(
    function: &dyn WindowExpr,
    partitions: impl Iterator<Item = RecordBatch>,
) -> Result<ArrayRef> {
    let field = function.field()?;
    let each = partitions.map(|rows| Ok(cast(&function.evaluate(&rows)?, field.data_type())?));
    let each = each.collect::<Result<Vec<_>>>()?;
    Ok(concat(&each.iter().map(|values| values as &dyn Array).collect::<Vec<_>>())?)
}

impl Versions {
    fn note(
        &mut self,
        rows: &Partitions,
        key: &[u8],
        weight: i64,
        state: &mut State,
    ) -> Result<()> {
        let start = self.items.len();
        rows.read(state, key, usize::MAX, &mut self.items)?;
        self.spans.extend((self.items.len() > start).then(|| (self.items.len() - start, weight)));
        Ok(())
    }

    fn apply(
        &mut self,
        rows: &Partitions,
        touched: Touched<'_, '_>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        let (Touched { key, changes }, is_open) = (touched, rows.closing.is_none());
        if is_open {
            self.note(rows, key, -1, cx.state())?;
        }
        for (item, weight) in changes.iter() {
            cx.state().add(rows.table, key, item, *weight)?;
        }
        if is_open { self.close(rows, key, cx) } else { Ok(()) }
    }

    /// Notes the present rows of `key` as added.
    fn close(&mut self, rows: &Partitions, key: &[u8], cx: &mut Context<'_>) -> Result<()> {
        self.note(rows, key, 1, cx.state())?;
        if self.items.is_full() { self.emit(rows, cx) } else { Ok(()) }
    }

    fn emit(&mut self, partitions: &Partitions, cx: &mut Context<'_>) -> Result<()> {
        if self.spans.is_empty() {
            return Ok(());
        }
        let (rows, spans) = (partitions.decode(&self.items)?, std::mem::take(&mut self.spans));
        self.items.clear();
        let mut columns = rows.columns().to_vec();
        for function in &self.functions {
            let slices = spans.iter().scan(0, |start, (length, _)| {
                *start += length;
                Some(rows.slice(*start - length, *length))
            });
            columns.push(compute(&**function, slices)?);
        }
        // Each distinct row gets its net weight, at the place where it first stands.
        let (encoded, mut distinct) = (self.codec.encode(&columns)?, Distinct::default());
        let (mut weights, mut firsts) = (vec![0; rows.num_rows()], Vec::new());
        let signs = spans.iter().flat_map(|(length, weight)| std::iter::repeat_n(*weight, *length));
        for (row, sign) in signs.enumerate() {
            let number = distinct.number(encoded.get(row));
            firsts.extend((number == firsts.len()).then_some(row));
            weights[firsts[number]] += sign;
        }
        cx.emit(
            Delta::new(&self.schema, columns, weights.clone())?.retain(|row| weights[row] != 0)?,
        )
    }
}

impl Operator for Window {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        self.partitions.take(delta, cx, || None)
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.partitions.settle(cx, &mut self.versions, Versions::apply, Versions::close)?;
        self.versions.emit(&self.partitions, cx)
    }

    fn expire(&self, time: i64, state: &mut State) -> Result<()> {
        self.partitions.expire(time, state)
    }
}
