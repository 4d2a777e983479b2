//! Iceberg's partitions as groups of files. Each is one bucket of one of Fluss's partitions.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::new_null_array;
use fluss_core::error::{Error, Result};
use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Literal, Manifest, ManifestFile, PartitionSpec,
    PrimitiveLiteral, Schema, Struct, TableMetadata, Transform,
};

use super::statistics::{FileStatistics, value};
use crate::contract::PLACES;
use crate::files::{
    Bucket, Builder, Column, Columns, Deletes, File, Group, Shadow, Stored, Vector, convert,
};
use crate::source::Description;

pub(super) struct Groups<'a> {
    description: &'a Description,
    schema: &'a Schema,
    builder: Builder,
    /// By the id of the partition spec, and the values.
    partitions: HashMap<(i32, Struct), Partition>,
    /// Deletes by key that were written without a partition, and so apply to all.
    everywhere: Vec<Shadow>,
}

#[derive(Default)]
struct Partition {
    /// Its name and bucket in Fluss, once it has a data file.
    place: Option<(Vec<String>, Option<Bucket>)>,
    files: Vec<Arc<File>>,
    deletes: Deletes,
}

impl<'a> Groups<'a> {
    pub(super) fn new(description: &'a Description, table: &'a TableMetadata) -> Result<Self> {
        let schema = table.current_schema();
        let fields = schema.as_struct().fields();
        if let Some(field) = fields.iter().find(|field| field.initial_default.is_some()) {
            let message = format!("its column '{}' has a default for older files", field.name);
            return Err(Error::unsupported(message));
        }
        let partition_key = description.fields(&description.partition_key);
        let builder = Builder::new(Columns {
            ids: fields.iter().map(|field| (field.name.clone(), field.id)).collect(),
            partition_key: partition_key.iter().map(|field| field.name().clone()).collect(),
        });
        Ok(Self {
            description,
            schema,
            builder,
            partitions: HashMap::new(),
            everywhere: Vec::new(),
        })
    }

    pub(super) fn add(&mut self, listed: &ManifestFile, manifest: &Manifest) -> Result<()> {
        let spec = manifest.metadata().partition_spec();
        for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
            let sequence = entry.sequence_number().unwrap_or(listed.sequence_number);
            let added = self.add_file(spec, entry.data_file(), sequence);
            added.map_err(|error| error.context(entry.file_path()))?;
        }
        Ok(())
    }

    fn add_file(&mut self, spec: &PartitionSpec, entry: &DataFile, sequence: i64) -> Result<()> {
        let format = entry.file_format();
        if entry.key_metadata().is_some() {
            return Err(Error::unsupported("it is encrypted"));
        }
        if !matches!(format, DataFileFormat::Parquet | DataFileFormat::Puffin) {
            let message = format!("it is in {format}, and of Iceberg's files only Parquet is read");
            return Err(Error::unsupported(message));
        }
        let file = Arc::new(File {
            path: entry.file_path().to_owned(),
            bytes: entry.file_size_in_bytes(),
            rows: entry.record_count(),
            sequence,
            statistics: Box::new(FileStatistics::new(entry)),
        });
        let id = (spec.spec_id(), entry.partition().clone());
        let mut partition = self.partitions.remove(&id).unwrap_or_default();
        match entry.content_type() {
            DataContentType::Data => {
                if partition.place.is_none() {
                    partition.place = Some((self.name(spec, &id.1)?, self.bucket(spec, &id.1)));
                }
                partition.files.push(file);
            }
            DataContentType::PositionDeletes if format == DataFileFormat::Puffin => {
                let damaged = || Error::corrupt("its entry does not say where its vector is");
                partition.deletes.vectors.push(Vector {
                    data_file: entry.referenced_data_file().ok_or_else(damaged)?,
                    path: file.path.clone(),
                    offset: entry.content_offset().ok_or_else(damaged)? as u64,
                    bytes: entry.content_size_in_bytes().ok_or_else(damaged)? as u64,
                });
            }
            DataContentType::PositionDeletes => partition.deletes.positions.push(file),
            DataContentType::EqualityDeletes => {
                let ids = entry.equality_ids().unwrap_or_default();
                let key = ids.into_iter().map(|id| self.key_column(id)).collect::<Result<_>>()?;
                match spec.is_unpartitioned() {
                    true => self.everywhere.push(Shadow { file, key }),
                    false => partition.deletes.shadows.push(Shadow { file, key }),
                }
            }
        }
        self.partitions.insert(id, partition);
        Ok(())
    }

    fn key_column(&self, id: i32) -> Result<Column> {
        let field = self.schema.name_by_field_id(id).and_then(|name| self.description.field(name));
        let field = field.ok_or_else(|| {
            Error::unsupported(format!("it deletes by field {id}, which the Fluss table lacks"))
        })?;
        Ok(self.builder.columns().get(&field).finest())
    }

    /// The fields of `spec` that are made from the column `name`, each with its value in `values`.
    fn made_from<'b>(
        &self,
        name: &str,
        spec: &'b PartitionSpec,
        values: &'b Struct,
    ) -> impl Iterator<Item = (Transform, Option<PrimitiveLiteral>)> + use<'b> {
        let id = self.schema.field_id_by_name(name);
        let fields = spec.fields().iter().zip(values.iter());
        fields
            .filter(move |(field, _)| Some(field.source_id) == id)
            .map(|(field, value)| (field.transform, value.and_then(Literal::as_primitive_literal)))
    }

    fn name(&self, spec: &PartitionSpec, values: &Struct) -> Result<Vec<String>> {
        let fields = self.description.fields(&self.description.partition_key);
        let values = fields.iter().map(|field| {
            let name = field.name();
            let other = || Error::unsupported(format!("it is not partitioned by '{name}'"));
            let mut made = self.made_from(name, spec, values);
            let (_, literal) = made.find(|(by, _)| *by == Transform::Identity).ok_or_else(other)?;
            let Some(literal) = literal else { return Ok(new_null_array(field.data_type(), 1)) };
            let stored =
                self.schema.field_by_name(name).and_then(|f| f.field_type.as_primitive_type());
            convert(&stored.and_then(|stored| value(stored, &literal)).ok_or_else(other)?, field)
        });
        Ok((self.description.naming)(&values.collect::<Result<Vec<_>>>()?))
    }

    fn bucket(&self, spec: &PartitionSpec, values: &Struct) -> Option<Bucket> {
        let key = self.description.fields(&self.description.bucket_key);
        let name = if let [only] = &key[..] { only.name() } else { PLACES[0] };
        self.made_from(name, spec, values).find_map(|made| match made {
            (Transform::Bucket(of), Some(PrimitiveLiteral::Int(index))) if name != PLACES[0] => {
                Some(Bucket { index, of: Some(of.try_into().ok()?) })
            }
            (Transform::Identity, Some(PrimitiveLiteral::Int(index))) if name == PLACES[0] => {
                Some(Bucket { index, of: None })
            }
            _ => None,
        })
    }

    pub(super) fn finish(mut self) -> Builder {
        for Partition { place, files, mut deletes } in self.partitions.into_values() {
            if let Some((name, bucket)) = place {
                deletes.shadows.extend(self.everywhere.iter().cloned());
                self.builder.add(name, Group { bucket, files, stored: Stored::Parquet(deletes) });
            }
        }
        self.builder
    }
}
