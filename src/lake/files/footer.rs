//! A Parquet file whose footer has been read: where its columns are, and what its row groups hold.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fluss_core::error::{Error, Result};
use fluss_core::source::Bounds;
use fluss_core::storage::Storage;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaDataPushDecoder};

use super::file::{Column, File};

/// How much of a file's end is fetched first. It holds most footers, and all of a small file.
pub(super) const TAIL_BYTES: u64 = 128 << 10;

pub(super) struct Footer {
    pub(super) file: Arc<File>,
    metadata: ArrowReaderMetadata,
    /// All of the file, if it is small.
    whole: Option<Bytes>,
    /// The file's columns that are read, ascending.
    roots: Vec<usize>,
    /// For each column that was asked for, its place in a decoded batch, unless the file lacks it.
    pub(super) places: Vec<Option<usize>>,
}

fn damaged(error: ParquetError) -> Error {
    Error::corrupt(error)
}

impl Footer {
    pub(super) async fn read(
        storage: &Storage,
        file: Arc<File>,
        columns: &[Column],
    ) -> Result<Self> {
        let opened = storage.open_sized(&file.path, file.bytes).await?;
        let decoder = ParquetMetaDataPushDecoder::try_new(file.bytes).map_err(damaged)?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
        let tail = file.bytes.saturating_sub(TAIL_BYTES)..file.bytes;
        let bytes = opened.read(tail.clone()).await?;
        let whole = (tail.start == 0).then(|| bytes.clone());
        decoder.push_range(tail, bytes).map_err(damaged)?;
        let metadata = loop {
            match decoder.try_decode().map_err(damaged)? {
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::NeedsData(ranges) => {
                    let bytes = opened.read_ranges(&ranges).await?;
                    decoder.push_ranges(ranges, bytes).map_err(damaged)?;
                }
                DecodeResult::Finished => return Err(Error::corrupt("it has no footer")),
            }
        };
        let counts = metadata.row_groups().iter().map(|group| u64::try_from(group.num_rows()).ok());
        if counts.sum::<Option<u64>>() != Some(file.rows) {
            let listed = file.rows;
            return Err(Error::corrupt(format!(
                "it does not hold the {listed} rows that are listed"
            )));
        }
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata =
            ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(damaged)?;
        let mut this = Self { file, metadata, whole, roots: Vec::new(), places: Vec::new() };
        let found: Vec<_> = columns.iter().map(|column| this.root(column)).collect();
        if let Some((lacking, _)) =
            columns.iter().zip(&found).find(|(column, root)| root.is_none() && !column.may_lack)
        {
            return Err(Error::corrupt(format!("it has no column '{}'", lacking.field.name())));
        }
        this.roots = found.iter().flatten().copied().collect();
        this.roots.sort_unstable();
        this.roots.dedup();
        this.places = found.iter().map(|root| this.roots.binary_search(&(*root)?).ok()).collect();
        Ok(this)
    }

    /// The place of `column` among the file's columns.
    fn root(&self, column: &Column) -> Option<usize> {
        self.metadata.parquet_schema().root_schema().get_fields().iter().position(|field| {
            match (column.id, field.get_basic_info()) {
                (Some(id), stored) if stored.has_id() => stored.id() == id,
                (_, stored) => stored.name() == column.field.name(),
            }
        })
    }

    pub(super) fn memory(&self) -> usize {
        self.metadata.metadata().memory_size() + self.whole.as_ref().map_or(0, Bytes::len)
    }

    /// The rows of each row group.
    pub(super) fn row_groups(&self) -> impl Iterator<Item = Range<u64>> {
        self.metadata.metadata().row_groups().iter().scan(0, |end, group| {
            let start = std::mem::replace(end, *end + group.num_rows() as u64);
            Some(start..*end)
        })
    }

    pub(super) fn bounds(&self, group: usize, column: &Column) -> Option<Bounds> {
        let (root, schema) = (self.root(column)?, self.metadata.parquet_schema());
        let field = self.metadata.schema().fields().get(root)?;
        let leaf =
            (0..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == root)?;
        let statistics = StatisticsConverter::from_column_index(leaf, field, schema).ok()?;
        let group = || [self.metadata.metadata().row_group(group)];
        let min = statistics.row_group_mins(group()).ok()?;
        column.fit(Bounds { min, max: statistics.row_group_maxes(group()).ok()? })
    }

    fn chunks(&self, group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let schema = self.metadata.parquet_schema();
        let chunks = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        chunks
            .filter(|(leaf, _)| {
                self.roots.binary_search(&schema.get_column_root_idx(*leaf)).is_ok()
            })
            .map(|(_, chunk)| chunk)
    }

    /// The bytes to fetch for a row group.
    pub(super) fn stored_bytes(&self, group: usize) -> usize {
        let sizes = self.chunks(group).map(|chunk| chunk.compressed_size().unsigned_abs());
        sizes.fold(0, u64::saturating_add).min(self.file.bytes) as usize
    }

    /// About how large a row of a row group is once it is decoded.
    pub(super) fn row_bytes(&self, group: usize) -> usize {
        let size = |chunk: &ColumnChunkMetaData| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size())
        };
        let rows = self.metadata.metadata().row_group(group).num_rows().max(1);
        (self.chunks(group).map(size).fold(0, i64::saturating_add) / rows).max(1) as usize
    }

    /// Fetches a row group. The file is opened anew, so that a waiting footer holds no descriptor.
    pub(super) async fn fetch(
        &self,
        storage: &Storage,
        group: usize,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), self.roots.clone());
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
            .with_projection(columns)
            .with_row_groups(vec![group])
            .with_batch_size(batch_rows)
            .build()
            .map_err(damaged)?;
        if let Some(whole) = &self.whole {
            decoder.push_range(0..self.file.bytes, whole.clone()).map_err(damaged)?;
        }
        loop {
            match decoder.try_next_reader().map_err(damaged)? {
                DecodeResult::Data(reader) => return Ok(reader),
                DecodeResult::NeedsData(ranges) => {
                    let opened = storage.open_sized(&self.file.path, self.file.bytes).await?;
                    let bytes = opened.read_ranges(&ranges).await?;
                    decoder.push_ranges(ranges, bytes).map_err(damaged)?;
                }
                DecodeResult::Finished => return Err(Error::corrupt("a row group has no rows")),
            }
        }
    }
}
