//! Rows that wait to be written: in memory while they fit, and on disk beyond that.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::backing::limit_of;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Gathered {
    context: Arc<TaskContext>,
    spills: SpillMetrics,
    /// How many bytes may stay in memory.
    room: usize,
    memory: MemoryReservation,
    batches: Vec<RecordBatch>,
    files: Vec<(SpillManager, Arc<dyn SpillFile>)>,
}

impl Gathered {
    /// One of `count` that together take an eighth of the pool. The query that makes their rows
    /// needs the rest.
    pub(super) fn new(context: &Arc<TaskContext>, spills: &SpillMetrics, count: usize) -> Self {
        let may_spill = context.runtime_env().disk_manager.tmp_files_enabled();
        let limit = limit_of(&**context.memory_pool()).filter(|_| may_spill);
        Self {
            context: Arc::clone(context),
            spills: spills.clone(),
            room: limit.map_or(usize::MAX, |pool| pool / 8 / count.max(1)),
            memory: MemoryConsumer::new("FlussWriteExec's rows").register(context.memory_pool()),
            batches: Vec::new(),
            files: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (schema, grown) = (batch.schema(), self.memory.try_grow(batch.get_array_memory_size()));
        self.batches.push(batch);
        if self.room == usize::MAX || (grown.is_ok() && self.memory.size() <= self.room) {
            return grown;
        }
        let manager = SpillManager::new(self.context.runtime_env(), self.spills.clone(), schema)
            .with_compression_type(self.context.session_config().spill_compression());
        let batches = std::mem::take(&mut self.batches);
        let file = manager.spill_record_batch_and_finish(&batches, "holding changes")?;
        self.files.extend(file.map(|file| (manager, file)));
        self.memory.free();
        Ok(())
    }

    pub(super) fn replay(self) -> Batches {
        let Self { memory, batches, files, .. } = self;
        let in_memory = stream::iter(batches).map(move |batch| {
            memory.shrink(batch.get_array_memory_size());
            Ok(batch)
        });
        let on_disk = stream::iter(files)
            .map(|(manager, file)| manager.read_spill_as_stream_unbuffered(file, None));
        in_memory.chain(on_disk.try_flatten()).boxed()
    }
}
