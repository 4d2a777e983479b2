//! DataFusion's memory pool and metrics, behind the traits that readers know.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, Time};
use fluss_core::error::Result;
use fluss_core::source::{Counter, Memory, Metrics, Reservation};

#[derive(Debug)]
pub(crate) struct PoolMemory {
    pool: Arc<dyn MemoryPool>,
    consumer: MemoryReservation,
}

impl PoolMemory {
    pub(crate) fn new(pool: &Arc<dyn MemoryPool>, name: String) -> Arc<Self> {
        Arc::new(Self {
            pool: Arc::clone(pool),
            consumer: MemoryConsumer::new(name).register(pool),
        })
    }
}

impl Memory for PoolMemory {
    fn reserve(&self) -> Box<dyn Reservation> {
        Box::new(Charge { pool: Arc::clone(&self.pool), held: self.consumer.new_empty() })
    }

    fn limit(&self) -> Option<usize> {
        limit_of(&*self.pool)
    }

    fn used(&self) -> usize {
        self.pool.reserved()
    }
}

/// The size of `pool`, if it has one.
pub fn limit_of(pool: &dyn MemoryPool) -> Option<usize> {
    match pool.memory_limit() {
        MemoryLimit::Finite(limit) => Some(limit),
        _ => None,
    }
}

#[derive(Debug)]
struct Charge {
    pool: Arc<dyn MemoryPool>,
    held: MemoryReservation,
}

impl Reservation for Charge {
    fn resize(&self, bytes: usize) -> Result<()> {
        Ok(self.held.try_resize(bytes)?)
    }

    /// All scans together overdraw the pool by at most a quarter.
    fn insist(&self, bytes: usize) -> Result<()> {
        let Err(refusal) = self.resize(bytes) else { return Ok(()) };
        let total = self.pool.reserved().saturating_add(bytes.saturating_sub(self.held.size()));
        if limit_of(&*self.pool).is_none_or(|limit| total > limit.saturating_add(limit / 4)) {
            return Err(refusal);
        }
        self.held.resize(bytes);
        Ok(())
    }
}

/// The counters of one scan, over all its partitions.
#[derive(Debug)]
pub(crate) struct ScanMetrics {
    counts: [Count; 7],
    decode_time: Time,
}

impl ScanMetrics {
    pub(crate) fn new(set: &ExecutionPlanMetricsSet) -> Arc<Self> {
        // In the order of `Counter`.
        let names = [
            "bytes_fetched",
            "fetches",
            "retries",
            "rows_read",
            "rows_from_cache",
            "rows_pruned",
            "skipped",
        ];
        Arc::new(Self {
            counts: names.map(|name| MetricBuilder::new(set).global_counter(name)),
            decode_time: MetricBuilder::new(set).subset_time("decode_time", 0),
        })
    }

    pub(crate) fn get(&self, counter: Counter) -> usize {
        self.counts.get(counter as usize).map_or_else(|| self.decode_time.value(), Count::value)
    }
}

impl Metrics for ScanMetrics {
    fn add(&self, counter: Counter, amount: usize) {
        match self.counts.get(counter as usize) {
            Some(count) => count.add(amount),
            None => self.decode_time.add_duration(Duration::from_nanos(amount as u64)),
        }
    }
}
