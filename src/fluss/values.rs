//! Rows in Fluss's row formats, each written under some version of the table's schema.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use parking_lot::RwLock;

use super::FlussConnection;
use super::row::{RowDecoder, RowFormat};
use super::table_info::TableInfo;
use super::type_mapper::FlussType;
use crate::error::{Error, Result};

/// The column types of each version of one table's schema, as far as they have been needed.
#[derive(Debug)]
pub(super) struct Schemas {
    pub(super) table: Arc<TableInfo>,
    versions: RwLock<HashMap<i16, Arc<[FlussType]>>>,
}

impl Schemas {
    pub(super) fn new(table: Arc<TableInfo>) -> Arc<Self> {
        let types = table.columns().iter().map(|column| column.data_type.clone()).collect();
        let versions = RwLock::new(HashMap::from([(table.schema_id as i16, types)]));
        Arc::new(Self { table, versions })
    }

    /// Makes version `id` available to [`Self::types`].
    pub(super) async fn load(&self, connection: &FlussConnection, id: i16) -> Result<()> {
        if self.versions.read().contains_key(&id) {
            return Ok(());
        }
        let columns = connection.columns_at(&self.table.name, id.into()).await;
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
    pub(super) async fn load_all(&self, connection: &FlussConnection) -> Result<()> {
        let ids = 1..self.table.schema_id as i16;
        futures::future::try_join_all(ids.map(|id| self.load(connection, id))).await.map(drop)
    }

    pub(super) fn types(&self, id: i16) -> Result<Arc<[FlussType]>> {
        let types = self.versions.read().get(&id).cloned();
        types.ok_or_else(|| self.table.changed(format_args!("got schema {id}")))
    }
}

/// Splits a stored value into its schema id and its row.
pub(super) fn split_value(value: &[u8]) -> Result<(i16, &[u8])> {
    let (id, row) =
        value.split_first_chunk().ok_or_else(|| Error::corrupt("a stored value is too short"))?;
    Ok((i16::from_le_bytes(*id), row))
}

/// Decodes rows of any schema version into some of the table's columns. A column that a row's
/// version lacks is NULL.
pub(super) struct Values {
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
    pub(super) fn new(schemas: Arc<Schemas>, format: RowFormat, columns: Vec<usize>) -> Self {
        Self { schemas, format, columns, decoders: Vec::new(), stretches: Vec::new(), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn push(&mut self, schema_id: i16, row: &[u8]) -> Result<()> {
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
    pub(super) fn flush(&mut self) -> Result<()> {
        self.decoders.iter_mut().try_for_each(|(_, decoder)| decoder.flush())
    }

    /// The rows pushed since the last call, in order.
    pub(super) fn finish(&mut self) -> Result<Columns> {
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
#[derive(Debug, Default)]
pub(super) struct Columns {
    pub(super) rows: usize,
    pub(super) arrays: Vec<(usize, ArrayRef)>,
}

impl Columns {
    pub(super) fn get(&self, column: usize) -> Result<ArrayRef> {
        let found = self.arrays.iter().find(|(index, _)| *index == column);
        found
            .map(|(_, array)| Arc::clone(array))
            .ok_or_else(|| Error::not_found(format!("column {column} was not read")))
    }
}
