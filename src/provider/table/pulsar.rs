//! Pulsar topics as a table provider, and its builder.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_core::error::{Error, Result};
use fluss_core::forward_async;
use fluss_core::source::Source;
use fluss_pulsar::{PulsarDecoder, PulsarSource, PulsarStart, PulsarStop, Spec};
use futures::future::BoxFuture;

use super::changes::{ChangeStream, Demand};
use super::checkpoint::Checkpoint;
use super::source::SourceTable;

type Planned = datafusion::common::Result<Arc<dyn ExecutionPlan>>;

/// A range of one or more Pulsar topics, as a DataFusion table.
///
/// Each partition of a topic is one execution partition. A query leaves no subscription behind,
/// and moves none.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_fluss_provider::PulsarTable;
/// # async fn example(ctx: SessionContext) -> Result<(), Box<dyn std::error::Error>> {
/// let clicks = PulsarTable::builder("pulsar://127.0.0.1:6650", "clicks").option("schema", "id BIGINT, page STRING");
/// ctx.register_table("clicks", Arc::new(clicks.build().await?))?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct PulsarTable(pub(super) SourceTable);

/// Says what a [`PulsarTable`] reads. By default that is every message up to the latest, in the
/// columns of the topic's registered schema and `__row_kind`.
#[derive(Debug, Clone)]
#[must_use]
pub struct PulsarTableBuilder {
    spec: Spec,
    /// The first option that was refused.
    fault: Option<Error>,
}

impl PulsarTableBuilder {
    fn new() -> Self {
        Self { spec: Spec::default(), fault: None }
    }

    /// Reads one more topic.
    pub fn and_topic(mut self, topic: &str) -> Self {
        self.spec.topics.push(topic.to_owned());
        self
    }

    /// Where to start.
    pub fn start(mut self, start: PulsarStart) -> Self {
        self.spec.start = start;
        self
    }

    /// Where to stop.
    pub fn stop(mut self, stop: PulsarStop) -> Self {
        self.spec.stop = stop;
        self
    }

    /// Adds the columns `__topic`, `__partition`, `__message_id`, `__key`, `__publish_time`,
    /// `__event_time` and `__properties`.
    pub fn metadata(mut self, metadata: bool) -> Self {
        self.spec.metadata = metadata;
        self
    }

    /// Reads each message as a JSON object with these columns. Other fields are ignored, and
    /// missing ones are NULL.
    pub fn json(mut self, columns: SchemaRef) -> Self {
        self.spec.columns = Some(columns.fields().clone());
        self
    }

    /// Decodes the messages with the application's own code.
    pub fn decoder(mut self, decoder: Arc<dyn PulsarDecoder>) -> Self {
        self.spec.decoder = Some(decoder);
        self
    }

    /// Sets any option of `pulsar_scan`, such as `subscription`, `token_file` or `on_error`.
    /// [`Self::build`] reports a wrong one.
    pub fn option(mut self, name: &str, value: &str) -> Self {
        let fault = self.spec.set(name, value).err();
        self.fault = self.fault.or(fault);
        self
    }

    /// Looks the topics up, and fixes the columns.
    pub async fn build(self) -> Result<PulsarTable> {
        match self.fault {
            Some(fault) => Err(fault),
            None => Ok(PulsarTable(SourceTable(Arc::new(PulsarSource::load(self.spec).await?)))),
        }
    }
}

impl PulsarTable {
    /// Reads `topic`, which is `[persistent://][tenant/namespace/]name`.
    pub fn builder(service_url: &str, topic: &str) -> PulsarTableBuilder {
        PulsarTableBuilder::new().option("service_url", service_url).and_topic(topic)
    }

    /// Reads every topic of one namespace whose name matches `[tenant/namespace/]regex` as a whole.
    /// A stream takes on new ones as they appear.
    pub fn matching(service_url: &str, pattern: &str) -> PulsarTableBuilder {
        let mut builder = PulsarTableBuilder::new().option("service_url", service_url);
        builder.spec.pattern = Some(pattern.to_owned());
        builder
    }

    /// Whether a scan never ends.
    pub fn is_unbounded(&self) -> bool {
        self.source().is_unbounded()
    }

    /// Reads the messages as one stream that knows its positions. With a `checkpoint` of an earlier
    /// such stream it goes on from there, instead of from its start cursor.
    ///
    /// If the option `subscription` is set, this joins the subscription, and makes it if need be.
    pub async fn changes(&self, checkpoint: Option<&Checkpoint>) -> Result<ChangeStream> {
        let splits = checkpoint.map(Checkpoint::splits);
        ChangeStream::open(Arc::clone(self.source()), splits, &Demand::default()).await
    }

    /// Acknowledges to the subscription what precedes `checkpoint`. Call it once that is stored.
    pub async fn commit(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.source().commit(checkpoint.splits()).await
    }

    fn source(&self) -> &Arc<dyn Source> {
        &self.0.0
    }

    fn plan_scan<'a>(
        &'a self,
        state: &dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        self.0.plan_scan(state, projection, filters, limit)
    }
}

impl TableProvider for PulsarTable {
    fn schema(&self) -> SchemaRef {
        self.source().schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}
