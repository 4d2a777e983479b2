//! Decodes rows in Fluss's row formats, each written under some version of the table's schema.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use fluss_core::error::{Error, Result};
use fluss_core::types::SqlType;
use parking_lot::RwLock;

use crate::format::row::{RowDecoder, RowFormat};
use crate::meta::{Client, TableInfo};

/// The column types of each version of one table's schema, as far as they have been needed.
#[derive(Debug)]
pub(crate) struct Schemas {
    pub(crate) table: Arc<TableInfo>,
    versions: RwLock<HashMap<i16, Arc<[SqlType]>>>,
}

impl Schemas {
    pub(crate) fn new(table: Arc<TableInfo>) -> Arc<Self> {
        let types = table.columns().iter().map(|column| column.data_type.clone()).collect();
        let versions = RwLock::new(HashMap::from([(table.schema_id as i16, types)]));
        Arc::new(Self { table, versions })
    }

    /// Makes version `id` available to [`Self::types`].
    pub(crate) async fn load(&self, client: &Client, id: i16) -> Result<()> {
        if self.versions.read().contains_key(&id) {
            return Ok(());
        }
        let columns = client.columns_at(&self.table.name, id.into()).await;
        let columns = columns.map_err(|e| e.context(format_args!("rows name schema {id}")))?;
        if !self.table.agrees_with(&columns) {
            return Err(Error::unsupported(format!(
                "rows of schema {id} differ from the table by more than added columns"
            )));
        }
        self.versions
            .write()
            .insert(id, columns.into_iter().map(|column| column.data_type).collect());
        Ok(())
    }

    /// Loads every version up to the table's own.
    pub(crate) async fn load_all(&self, client: &Client) -> Result<()> {
        let ids = 1..self.table.schema_id as i16;
        futures::future::try_join_all(ids.map(|id| self.load(client, id))).await.map(drop)
    }

    /// Whether a version after the table's own has been loaded.
    pub(crate) fn has_later(&self) -> bool {
        self.versions.read().keys().any(|id| i32::from(*id) > self.table.schema_id)
    }

    pub(crate) fn types(&self, id: i16) -> Result<Arc<[SqlType]>> {
        let types = self.versions.read().get(&id).cloned();
        types.ok_or_else(|| self.table.changed(format_args!("got schema {id}")))
    }
}

/// `columns` as decoders take them: ascending, and each once.
pub(crate) fn sorted(columns: &[usize]) -> Vec<usize> {
    let mut columns = columns.to_vec();
    columns.sort_unstable();
    columns.dedup();
    columns
}

/// Decodes rows of any schema version into some of the table's columns. A column that a row's
/// version lacks is NULL.
pub(crate) struct Values {
    schemas: Arc<Schemas>,
    format: RowFormat,
    /// Table columns, ascending.
    columns: Vec<usize>,
    decoders: Vec<(i16, RowDecoder)>,
    /// The decoder of each stretch of rows, and the stretch's length.
    stretches: Vec<(usize, usize)>,
    len: usize,
}

impl Values {
    pub(crate) fn new(schemas: Arc<Schemas>, format: RowFormat, columns: Vec<usize>) -> Self {
        Self { schemas, format, columns, decoders: Vec::new(), stretches: Vec::new(), len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, schema_id: i16, row: &[u8]) -> Result<()> {
        let decoder = match self.stretches.last_mut() {
            Some((decoder, rows)) if self.decoders[*decoder].0 == schema_id => {
                *rows += 1;
                *decoder
            }
            _ => self.start_stretch(schema_id)?,
        };
        self.len += 1;
        self.decoders[decoder].1.push(row)
    }

    #[cold]
    fn start_stretch(&mut self, schema_id: i16) -> Result<usize> {
        let decoder = match self.decoders.iter().position(|(id, _)| *id == schema_id) {
            Some(decoder) => decoder,
            None => {
                let types = self.schemas.types(schema_id)?;
                let present =
                    &self.columns[..self.columns.partition_point(|column| *column < types.len())];
                self.decoders.push((schema_id, RowDecoder::new(self.format, &types, present)?));
                self.decoders.len() - 1
            }
        };
        self.stretches.push((decoder, 1));
        Ok(decoder)
    }

    /// Reports any fault in the rows pushed so far.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.decoders.iter_mut().try_for_each(|(_, decoder)| decoder.flush())
    }

    /// The rows pushed since the last call, in order.
    pub(crate) fn finish(&mut self) -> Result<Columns> {
        let fields = self.schemas.table.schema.fields();
        let mut parts = Vec::new();
        for (_, decoder) in &mut self.decoders {
            let rows = decoder.len();
            let mut arrays = decoder.finish()?;
            let lacking = &self.columns[arrays.len()..];
            arrays.extend(
                lacking.iter().map(|&column| new_null_array(fields[column].data_type(), rows)),
            );
            parts.push(arrays);
        }
        let arrays = match self.stretches[..] {
            [] => self
                .columns
                .iter()
                .map(|&column| new_null_array(fields[column].data_type(), 0))
                .collect(),
            [(only, _)] => parts.swap_remove(only),
            _ => {
                let mut taken = vec![0; parts.len()];
                let mut order = Vec::with_capacity(self.len);
                for &(part, rows) in &self.stretches {
                    order.extend((taken[part]..taken[part] + rows).map(|row| (part, row)));
                    taken[part] += rows;
                }
                let merge = |column: usize| {
                    let arrays: Vec<&dyn Array> =
                        parts.iter().map(|part| part[column].as_ref()).collect();
                    arrow::compute::interleave(&arrays, &order)
                };
                (0..self.columns.len()).map(merge).collect::<Result<_, _>>()?
            }
        };
        self.stretches.clear();
        Ok(Columns {
            rows: std::mem::take(&mut self.len),
            arrays: self.columns.iter().copied().zip(arrays).collect(),
        })
    }
}

/// Some rows of some table columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct Columns {
    pub(crate) rows: usize,
    pub(crate) arrays: Vec<(usize, ArrayRef)>,
}

impl Columns {
    pub(crate) fn get(&self, column: usize) -> Result<ArrayRef> {
        let found = self.arrays.iter().find(|(index, _)| *index == column);
        found
            .map(|(_, array)| Arc::clone(array))
            .ok_or_else(|| Error::not_found(format!("column {column} was not read")))
    }
}
