//! One table's lake: its format, and the listings that were made of it lately.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::contract::{Commit, Format, Head, Listing};
use crate::source::Description;

/// How many listings are kept: the latest, and the one that running queries may still read.
const KEPT: usize = 2;
/// For how long. A listing never changes, but it may hold temporary keys.
const KEPT_FOR: Duration = Duration::from_secs(300);
/// For how long a failure keeps those who can do without the lake from trying again.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(60);
/// How long they wait for a listing.
const PATIENCE: Duration = Duration::from_secs(5);

/// The copy of a Fluss table in Paimon or Iceberg.
pub struct Lake {
    /// What errors call it.
    name: String,
    format: Arc<dyn Format>,
    listings: Mutex<VecDeque<Loading>>,
}

#[derive(Clone)]
struct Loading {
    snapshot: i64,
    began: Instant,
    listing: Shared<BoxFuture<'static, Result<Arc<Listing>>>>,
}

impl Lake {
    /// Makes no request. Fails if this build cannot read the format or the catalog.
    pub fn new(description: Description) -> Result<Self> {
        let name = format!("the lake of {}.{}", description.database, description.table);
        let format = format(description).map_err(|error| error.context(&name))?;
        Ok(Self { name, format, listings: Mutex::default() })
    }

    pub async fn head(&self) -> Result<Head> {
        self.ask(|format| async move { format.head().await }).await
    }

    /// The last snapshot from before a time that the lake still has.
    pub async fn commit_before(&self, millis: i64) -> Result<Option<Commit>> {
        self.ask(|format| async move { format.commit_before(millis).await }).await
    }

    pub fn snapshots_schema(&self) -> SchemaRef {
        self.format.snapshots_schema()
    }

    /// A row for each snapshot, in the columns of the format's own `snapshots` table.
    pub async fn snapshots(&self) -> Result<RecordBatch> {
        self.ask(|format| async move { format.snapshots().await }).await
    }

    pub async fn listing(&self, snapshot: i64) -> Result<Arc<Listing>> {
        self.load(snapshot, Duration::ZERO).listing.await
    }

    /// The listing, for a caller that has another way to the rows. One that takes long goes on
    /// loading, for a later caller.
    pub async fn listing_soon(&self, snapshot: i64) -> Result<Arc<Listing>> {
        let Loading { began, listing, .. } = self.load(snapshot, FAILURE_KEPT_FOR);
        let listing = runtime::within(PATIENCE.saturating_sub(began.elapsed()), listing).await;
        listing.ok_or_else(|| Error::unavailable(format!("{} is slow to list", self.name)))?
    }

    /// Starts to list a snapshot, unless that has begun. A failure counts for `failure_kept_for`.
    fn load(&self, snapshot: i64, failure_kept_for: Duration) -> Loading {
        let mut listings = self.listings.lock();
        listings.retain(|known| {
            let has_failed = matches!(known.listing.clone().now_or_never(), Some(Err(_)));
            known.began.elapsed() < if has_failed { failure_kept_for } else { KEPT_FOR }
        });
        if let Some(known) = listings.iter().find(|known| known.snapshot == snapshot) {
            return known.clone();
        }
        let listing =
            self.ask(|format| async move { format.listing(snapshot).await.map(Arc::new) });
        let loading = Loading { snapshot, began: Instant::now(), listing: listing.shared() };
        listings.push_front(loading.clone());
        listings.truncate(KEPT);
        loading
    }

    /// Starts work on the I/O runtime, which the formats' crates need, and which makes an error of
    /// their panics.
    fn ask<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<dyn Format>) -> F,
    ) -> BoxFuture<'static, Result<T>> {
        let (task, name) = (runtime::spawn(work(Arc::clone(&self.format))), self.name.clone());
        task.map(|outcome| outcome.map_err(|error| error.context(name))).boxed()
    }
}

impl fmt::Debug for Lake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn format(description: Description) -> Result<Arc<dyn Format>> {
    let Some(name) = description.format() else {
        return Err(Error::invalid("the table has no 'table.datalake.format'"));
    };
    match name.as_str() {
        #[cfg(feature = "paimon")]
        "paimon" => Ok(Arc::new(crate::paimon::Paimon::new(description)?)),
        #[cfg(feature = "iceberg")]
        "iceberg" => Ok(Arc::new(crate::iceberg::Iceberg::new(description)?)),
        _ if ["paimon", "iceberg"].contains(&name.as_str()) => Err(Error::unsupported(format!(
            "this build cannot read {name}. Build datafusion-fluss with the cargo feature 'lake'."
        ))),
        _ => Err(Error::unsupported(format!(
            "its format is '{name}', and only Paimon and Iceberg can be read"
        ))),
    }
}
