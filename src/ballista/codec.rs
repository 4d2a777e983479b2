//! Fluss tables, scans and exports to bytes and back. All else goes to Ballista's own codecs.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{
    AggregateUDF, Expr, Extension, LogicalPlan, ScalarUDF, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf;
use fluss_client::FlussConnection;
use fluss_core::error::Error;
use fluss_core::forward_async;
use fluss_provider::{FlussTable, meaning};
use futures::future::BoxFuture;
use prost::Message;

use crate::broadcast::BroadcastExec;
use crate::export::ExportExec;
use crate::read::Read;
use crate::scan::{Scan, SplitScanExec, fluss_scan};

/// The prefix of what this module encodes. Ballista's encodings are Protobuf messages, which never
/// start with a zero byte.
const MARK: &[u8] = b"\0fluss\0";
const EXPORT_MARK: &[u8] = b"\0fluss-export\0";
const BROADCAST_MARK: &[u8] = b"\0fluss-broadcast\0";

#[derive(Clone, PartialEq, Message)]
struct ScanMessage {
    /// The [`Read`], the projection and the limit.
    #[prost(string, tag = "1")]
    json: String,
    #[prost(message, optional, tag = "2")]
    schema: Option<protobuf::Schema>,
    #[prost(message, repeated, tag = "3")]
    filters: Vec<protobuf::PhysicalExprNode>,
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::corrupt(format!(
        "cannot decode a Fluss plan: {cause}. Run the same version in all processes."
    ))
}

/// Carries a bounded [`FlussTable`] from a Ballista client to its scheduler, in a logical plan.
///
/// Register it in both. The scheduler pins the offsets and snapshots when it plans the query, and
/// keeps the lease for as long as it keeps the job. Streams and writes to Fluss are refused.
#[derive(Debug)]
pub struct FlussLogicalCodec {
    connection: FlussConnection,
    ballista: BallistaLogicalExtensionCodec,
}

impl FlussLogicalCodec {
    /// A codec that encodes the tables of `connection`, and decodes tables as being on it.
    /// Nothing of the connection is encoded.
    pub fn new(connection: &FlussConnection) -> Self {
        Self { connection: connection.clone(), ballista: BallistaLogicalExtensionCodec::default() }
    }
}

/// A function that sessions register, and that Ballista's own processes do not know.
fn own_function(name: &str) -> Option<Arc<ScalarUDF>> {
    fluss_functions::scalar_functions().into_iter().find(|function| function.name() == name)
}

fn own_aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    fluss_functions::aggregate_functions().into_iter().find(|function| function.name() == name)
}

impl LogicalExtensionCodec for FlussLogicalCodec {
    fn try_decode_udf(&self, name: &str, buf: &[u8]) -> Result<Arc<ScalarUDF>> {
        own_function(name).map_or_else(|| self.ballista.try_decode_udf(name, buf), Ok)
    }

    fn try_decode_udaf(&self, name: &str, buf: &[u8]) -> Result<Arc<AggregateUDF>> {
        own_aggregate(name).map_or_else(|| self.ballista.try_decode_udaf(name, buf), Ok)
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[LogicalPlan],
        ctx: &TaskContext,
    ) -> Result<Extension> {
        self.ballista.try_decode(buf, inputs, ctx)
    }

    fn try_encode(&self, node: &Extension, buf: &mut Vec<u8>) -> Result<()> {
        self.ballista.try_encode(node, buf)
    }

    fn try_decode_table_provider(
        &self,
        buf: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        ctx: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        let Some(json) = buf.strip_prefix(MARK) else {
            return self.ballista.try_decode_table_provider(buf, name, schema, ctx);
        };
        let read = serde_json::from_slice(json).map_err(unreadable)?;
        Ok(Arc::new(DecodedTable { connection: self.connection.clone(), read, schema }))
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        node: Arc<dyn TableProvider>,
        buf: &mut Vec<u8>,
    ) -> Result<()> {
        let read = match (node.downcast_ref::<FlussTable>(), node.downcast_ref::<DecodedTable>()) {
            (Some(table), _) => Read::of(table.source(), &self.connection)?,
            (_, Some(table)) => table.read.clone(),
            _ => return self.ballista.try_encode_table_provider(name, Arc::clone(&node), buf),
        };
        buf.extend_from_slice(MARK);
        Ok(serde_json::to_writer(buf, &read).map_err(Error::other)?)
    }

    fn try_decode_file_format(
        &self,
        buf: &[u8],
        ctx: &TaskContext,
    ) -> Result<Arc<dyn FileFormatFactory>> {
        self.ballista.try_decode_file_format(buf, ctx)
    }

    fn try_encode_file_format(
        &self,
        buf: &mut Vec<u8>,
        node: Arc<dyn FileFormatFactory>,
    ) -> Result<()> {
        self.ballista.try_encode_file_format(buf, node)
    }
}

/// A Fluss table on the scheduler. It takes no writes, because a retried task would repeat them.
#[derive(Debug)]
struct DecodedTable {
    connection: FlussConnection,
    read: Read,
    schema: SchemaRef,
}

impl DecodedTable {
    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let source = self.read.open(&self.connection, &self.schema).await?.reload().await?;
            let table = FlussTable::new(source);
            let mut plan = table.scan(state, projection, filters, limit).await?;
            if fluss_scan(&plan).is_none() {
                // Scans instead of looking keys up: a lookup pins no snapshot, so a retried task
                // could see other rows.
                plan = table.scan(state, projection, &[], None).await?;
            }
            Ok(Arc::new(SplitScanExec::of(&plan, &self.connection)?) as Arc<dyn ExecutionPlan>)
        })
    }
}

impl TableProvider for DecodedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> => plan_scan);
}

/// Carries scans of Fluss, with their splits, to a Ballista scheduler and on to its executors.
///
/// Register it in both. An executor reads through the connection of its own codec.
#[derive(Debug)]
pub struct FlussPhysicalCodec {
    connection: FlussConnection,
    ballista: BallistaPhysicalExtensionCodec,
}

impl FlussPhysicalCodec {
    /// A codec whose decoded scans read through `connection`. Nothing of the connection is encoded.
    pub fn new(connection: &FlussConnection) -> Self {
        Self { connection: connection.clone(), ballista: BallistaPhysicalExtensionCodec::default() }
    }
}

impl PhysicalExtensionCodec for FlussPhysicalCodec {
    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        ctx: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let (BROADCAST_MARK, [input]) = (buf, inputs) {
            return Ok(Arc::new(BroadcastExec(Arc::clone(input))));
        }
        if let (Some(bytes), [input]) = (buf.strip_prefix(EXPORT_MARK), inputs) {
            let message = protobuf::ParquetSink::decode(bytes).map_err(unreadable)?;
            let sink = Arc::new(ParquetSink::try_from(&message)?);
            return Ok(Arc::new(ExportExec::new(Arc::clone(input), sink)?));
        }
        let Some(bytes) = buf.strip_prefix(MARK) else {
            return self.ballista.try_decode(buf, inputs, ctx, converter);
        };
        let message = ScanMessage::decode(bytes).map_err(unreadable)?;
        let ([splits], Some(schema)) = (inputs, &message.schema) else {
            return Err(unreadable("a part is missing").into());
        };
        let schema = Arc::new(Schema::try_from(schema).map_err(unreadable)?);
        let (read, projection, limit) = serde_json::from_str(&message.json).map_err(unreadable)?;
        let filters = message
            .filters
            .iter()
            .map(|filter| parse_physical_expr(filter, ctx, &schema, self))
            .collect::<Result<_>>()?;
        let scan =
            Scan { connection: self.connection.clone(), read, schema, projection, filters, limit };
        Ok(Arc::new(SplitScanExec::new(Arc::new(scan), Arc::clone(splits), None)?))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if node.is::<BroadcastExec>() {
            buf.extend_from_slice(BROADCAST_MARK);
            return Ok(());
        }
        if let Some(export) = node.downcast_ref::<ExportExec>() {
            buf.extend_from_slice(EXPORT_MARK);
            buf.extend(protobuf::ParquetSink::try_from(export.sink.as_ref())?.encode_to_vec());
            return Ok(());
        }
        let Some(exec) = node.downcast_ref::<SplitScanExec>() else {
            return self.ballista.try_encode(Arc::clone(&node), buf, converter);
        };
        let scan = &exec.scan;
        let message = ScanMessage {
            json: serde_json::to_string(&(&scan.read, &scan.projection, scan.limit))
                .map_err(Error::other)?,
            schema: Some(protobuf::Schema::try_from(scan.schema.as_ref()).map_err(Error::other)?),
            filters: scan
                .filters
                .iter()
                .map(|filter| serialize_physical_expr(filter, self))
                .collect::<Result<_>>()?,
        };
        buf.extend_from_slice(MARK);
        buf.extend(message.encode_to_vec());
        Ok(())
    }

    /// By its name alone, an executor would take a corrected `min` or `max` for DataFusion's.
    fn try_encode_udaf(&self, node: &AggregateUDF, buf: &mut Vec<u8>) -> Result<()> {
        if !meaning::is_float_extreme(node) {
            return self.ballista.try_encode_udaf(node, buf);
        }
        buf.extend_from_slice(MARK);
        Ok(())
    }

    fn try_decode_udaf(&self, name: &str, buf: &[u8]) -> Result<Arc<AggregateUDF>> {
        match (name, buf) {
            ("min", MARK) => Ok(meaning::float_extreme(min_udaf())),
            ("max", MARK) => Ok(meaning::float_extreme(max_udaf())),
            _ => own_aggregate(name).map_or_else(|| self.ballista.try_decode_udaf(name, buf), Ok),
        }
    }

    fn try_decode_udf(&self, name: &str, buf: &[u8]) -> Result<Arc<ScalarUDF>> {
        own_function(name).map_or_else(|| self.ballista.try_decode_udf(name, buf), Ok)
    }
}
