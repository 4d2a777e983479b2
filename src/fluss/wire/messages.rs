//! The protocol's messages, with only the fields that this client uses.

use bytes::Bytes;

use super::Request;

macro_rules! calls {
    ($($request:ident -> $response:ident, key $key:literal, version $version:literal, since $since:literal;)*) => {$(
        impl Request for $request {
            type Response = $response;
            const KEY: i16 = $key;
            const VERSION: i16 = $version;
            const NAME: &'static str = stringify!($request);
            const SINCE: &'static str = $since;
        }
    )*};
}
pub(super) use calls;

calls! {
    ApiVersions -> ApiVersionsResponse, key 1000, version 0, since "0.7";
    CreateDatabase -> Empty, key 1001, version 0, since "0.7";
    DropDatabase -> Empty, key 1002, version 0, since "0.7";
    ListDatabases -> Names, key 1003, version 0, since "0.7";
    DatabaseExists -> Exists, key 1004, version 0, since "0.7";
    CreateTable -> Empty, key 1005, version 0, since "0.7";
    DropTable -> Empty, key 1006, version 0, since "0.7";
    GetTableInfo -> GetTableInfoResponse, key 1007, version 0, since "0.7";
    ListTables -> Names, key 1008, version 0, since "0.7";
    ListPartitions -> ListPartitionsResponse, key 1009, version 0, since "0.7";
    GetTableSchema -> GetTableSchemaResponse, key 1011, version 0, since "0.7";
    Metadata -> MetadataResponse, key 1012, version 0, since "0.7";
    ProduceLog -> WriteResponse, key 1014, version 0, since "0.7";
    FetchLog -> FetchLogResponse, key 1015, version 0, since "0.7";
    PutKv -> WriteResponse, key 1016, version 1, since "0.7";
    Lookup -> LookupResponse, key 1017, version 1, since "0.7";
    ListOffsets -> ListOffsetsResponse, key 1021, version 0, since "0.7";
    GetLatestSnapshots -> GetLatestSnapshotsResponse, key 1023, version 0, since "0.7";
    GetSnapshotFiles -> GetSnapshotFilesResponse, key 1024, version 0, since "0.7";
    GetFileToken -> GetFileTokenResponse, key 1025, version 0, since "0.7";
    InitWriter -> InitWriterResponse, key 1026, version 0, since "0.7";
    GetLakeSnapshot -> GetLakeSnapshotResponse, key 1032, version 0, since "0.7";
    PrefixLookup -> LookupResponse, key 1034, version 1, since "0.7";
    CreatePartition -> Empty, key 1036, version 0, since "0.7";
    DropPartition -> Empty, key 1037, version 0, since "0.7";
    Authenticate -> Empty, key 1038, version 0, since "0.7";
    AlterTable -> Empty, key 1044, version 0, since "0.8";
    AcquireLease -> Empty, key 1056, version 0, since "0.9";
    DropLease -> Empty, key 1058, version 0, since "0.9";
    GetTableStats -> GetTableStatsResponse, key 1059, version 0, since "0.9";
    ScanKv -> ScanKvResponse, key 1061, version 0, since "1.0";
}

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($prost:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub(crate) struct $name {
            $(#[prost($($prost)*)] pub(crate) $field: $type,)*
        }
    )*};
}
pub(super) use messages;

// The handshake.
messages! {
    ErrorResponse {
        code: i32 = (int32, required, tag = 1),
        message: Option<String> = (string, optional, tag = 2),
    }
    Empty {}
    ApiVersions {
        software: String = (string, required, tag = 1),
        version: String = (string, required, tag = 2),
    }
    ApiVersionsResponse {
        apis: Vec<ApiVersion> = (message, repeated, tag = 1),
    }
    ApiVersion {
        key: i32 = (int32, required, tag = 1),
        min: i32 = (int32, required, tag = 2),
        max: i32 = (int32, required, tag = 3),
    }
    Authenticate {
        protocol: String = (string, required, tag = 1),
        token: Bytes = (bytes = "bytes", required, tag = 2),
    }
}

// Shared parts.
messages! {
    TablePath {
        database: String = (string, required, tag = 1),
        table: String = (string, required, tag = 2),
    }
    KeyValue {
        key: String = (string, required, tag = 1),
        value: String = (string, required, tag = 2),
    }
    PartitionSpec {
        values: Vec<KeyValue> = (message, repeated, tag = 1),
    }
}

// Metadata.
messages! {
    Metadata {
        tables: Vec<TablePath> = (message, repeated, tag = 1),
        partition_ids: Vec<i64> = (int64, repeated, tag = 3),
    }
    MetadataResponse {
        coordinator: Option<ServerNode> = (message, optional, tag = 1),
        tablet_servers: Vec<ServerNode> = (message, repeated, tag = 2),
        tables: Vec<TableMetadata> = (message, repeated, tag = 3),
        partitions: Vec<PartitionMetadata> = (message, repeated, tag = 4),
    }
    ServerNode {
        id: i32 = (int32, required, tag = 1),
        host: String = (string, required, tag = 2),
        port: i32 = (int32, required, tag = 3),
        rack: Option<String> = (string, optional, tag = 5),
    }
    TableMetadata {
        table_id: i64 = (int64, required, tag = 2),
        buckets: Vec<BucketMetadata> = (message, repeated, tag = 5),
    }
    PartitionMetadata {
        partition_id: i64 = (int64, required, tag = 3),
        buckets: Vec<BucketMetadata> = (message, repeated, tag = 4),
        bucket_count: Option<i32> = (int32, optional, tag = 5),
    }
    BucketMetadata {
        bucket: i32 = (int32, required, tag = 1),
        leader: Option<i32> = (int32, optional, tag = 2),
        replicas: Vec<i32> = (int32, repeated, tag = 3),
        epoch: Option<i32> = (int32, optional, tag = 5),
        in_sync: Vec<i32> = (int32, repeated, tag = 6),
    }
    ListDatabases {}
    DatabaseExists {
        database: String = (string, required, tag = 1),
    }
    Exists {
        exists: bool = (bool, required, tag = 1),
    }
    ListTables {
        database: String = (string, required, tag = 1),
    }
    Names {
        names: Vec<String> = (string, repeated, tag = 1),
    }
    GetTableInfo {
        path: TablePath = (message, required, tag = 1),
    }
    GetTableInfoResponse {
        table_id: i64 = (int64, required, tag = 1),
        schema_id: i32 = (int32, required, tag = 2),
        json: Bytes = (bytes = "bytes", required, tag = 3),
        created: i64 = (int64, required, tag = 4),
        modified: i64 = (int64, required, tag = 5),
    }
    GetTableSchema {
        path: TablePath = (message, required, tag = 1),
        schema_id: Option<i32> = (int32, optional, tag = 2),
    }
    GetTableSchemaResponse {
        json: Bytes = (bytes = "bytes", required, tag = 2),
    }
    ListPartitions {
        path: TablePath = (message, required, tag = 1),
    }
    ListPartitionsResponse {
        partitions: Vec<PartitionInfo> = (message, repeated, tag = 1),
    }
    PartitionInfo {
        id: i64 = (int64, required, tag = 1),
        spec: PartitionSpec = (message, required, tag = 2),
        bucket_count: Option<i32> = (int32, optional, tag = 4),
    }
}

impl ServerNode {
    pub(crate) fn address(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host.trim_matches(['[', ']']), self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

// Definitions.
messages! {
    CreateDatabase {
        database: String = (string, required, tag = 1),
        ignore_if_exists: bool = (bool, required, tag = 2),
        json: Option<Bytes> = (bytes = "bytes", optional, tag = 3),
    }
    DropDatabase {
        database: String = (string, required, tag = 1),
        ignore_if_missing: bool = (bool, required, tag = 2),
        cascade: bool = (bool, required, tag = 3),
    }
    CreateTable {
        path: TablePath = (message, required, tag = 1),
        json: Bytes = (bytes = "bytes", required, tag = 2),
        ignore_if_exists: bool = (bool, required, tag = 3),
    }
    DropTable {
        path: TablePath = (message, required, tag = 1),
        ignore_if_missing: bool = (bool, required, tag = 2),
    }
    AlterTable {
        path: TablePath = (message, required, tag = 1),
        ignore_if_missing: bool = (bool, required, tag = 2),
        properties: Vec<AlterProperty> = (message, repeated, tag = 3),
        add_columns: Vec<AddColumn> = (message, repeated, tag = 4),
    }
    AlterProperty {
        key: String = (string, required, tag = 1),
        value: Option<String> = (string, optional, tag = 2),
        operation: i32 = (int32, required, tag = 3),
    }
    AddColumn {
        name: String = (string, required, tag = 1),
        type_json: Bytes = (bytes = "bytes", required, tag = 2),
        comment: Option<String> = (string, optional, tag = 3),
        position: i32 = (int32, required, tag = 4),
    }
    CreatePartition {
        path: TablePath = (message, required, tag = 1),
        spec: PartitionSpec = (message, required, tag = 2),
        ignore_if_exists: bool = (bool, required, tag = 3),
    }
    DropPartition {
        path: TablePath = (message, required, tag = 1),
        spec: PartitionSpec = (message, required, tag = 2),
        ignore_if_missing: bool = (bool, required, tag = 3),
    }
}

// Offsets and counts.
messages! {
    ListOffsets {
        follower: i32 = (int32, required, tag = 1),
        kind: i32 = (int32, required, tag = 2),
        table_id: i64 = (int64, required, tag = 3),
        partition_id: Option<i64> = (int64, optional, tag = 4),
        buckets: Vec<i32> = (int32, repeated, tag = 5),
        timestamp: Option<i64> = (int64, optional, tag = 6),
        routing_bucket_count: Option<i32> = (int32, optional, tag = 7),
    }
    ListOffsetsResponse {
        buckets: Vec<BucketOffset> = (message, repeated, tag = 1),
    }
    BucketOffset {
        bucket: i32 = (int32, required, tag = 1),
        error_code: Option<i32> = (int32, optional, tag = 2),
        error_message: Option<String> = (string, optional, tag = 3),
        offset: Option<i64> = (int64, optional, tag = 4),
    }
    GetTableStats {
        table_id: i64 = (int64, required, tag = 1),
        buckets: Vec<StatsBucket> = (message, repeated, tag = 2),
    }
    StatsBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        routing_bucket_count: Option<i32> = (int32, optional, tag = 3),
    }
    GetTableStatsResponse {
        buckets: Vec<BucketStats> = (message, repeated, tag = 1),
    }
    BucketStats {
        error_code: Option<i32> = (int32, optional, tag = 1),
        partition_id: Option<i64> = (int64, optional, tag = 3),
        bucket: i32 = (int32, required, tag = 4),
        row_count: Option<i64> = (int64, optional, tag = 5),
    }
}

// The log.
messages! {
    FetchLog {
        follower: i32 = (int32, required, tag = 1),
        max_bytes: i32 = (int32, required, tag = 2),
        tables: Vec<FetchTable> = (message, repeated, tag = 3),
        max_wait_ms: Option<i32> = (int32, optional, tag = 4),
        min_bytes: Option<i32> = (int32, optional, tag = 5),
    }
    FetchTable {
        table_id: i64 = (int64, required, tag = 1),
        projected: bool = (bool, required, tag = 2),
        columns: Vec<i32> = (int32, repeated, tag = 3),
        buckets: Vec<FetchBucket> = (message, repeated, tag = 4),
        filter: Option<Filter> = (message, optional, tag = 5),
        filter_schema_id: Option<i32> = (int32, optional, tag = 6),
    }
    Filter {
        kind: i32 = (int32, required, tag = 1),
        leaf: Option<LeafFilter> = (message, optional, tag = 2),
        compound: Option<CompoundFilter> = (message, optional, tag = 3),
    }
    LeafFilter {
        function: i32 = (int32, required, tag = 1),
        field_id: i32 = (int32, required, tag = 2),
        literals: Vec<Literal> = (message, repeated, tag = 3),
    }
    CompoundFilter {
        function: i32 = (int32, required, tag = 1),
        children: Vec<Filter> = (message, repeated, tag = 2),
    }
    Literal {
        kind: i32 = (int32, required, tag = 1),
        is_null: bool = (bool, required, tag = 2),
        int: Option<i32> = (int32, optional, tag = 4),
        long: Option<i64> = (int64, optional, tag = 5),
        text: Option<String> = (string, optional, tag = 8),
    }
    FetchBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        offset: i64 = (int64, required, tag = 3),
        max_bytes: i32 = (int32, required, tag = 4),
        routing_bucket_count: Option<i32> = (int32, optional, tag = 5),
    }
    FetchLogResponse {
        tables: Vec<FetchedTable> = (message, repeated, tag = 1),
    }
    FetchedTable {
        buckets: Vec<FetchedBucket> = (message, repeated, tag = 2),
    }
    FetchedBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        error_code: Option<i32> = (int32, optional, tag = 3),
        error_message: Option<String> = (string, optional, tag = 4),
        high_watermark: Option<i64> = (int64, optional, tag = 5),
        remote: Option<RemoteLog> = (message, optional, tag = 7),
        records: Option<Bytes> = (bytes = "bytes", optional, tag = 8),
        filtered_to: Option<i64> = (int64, optional, tag = 9),
    }
    RemoteLog {
        directory: String = (string, required, tag = 1),
        segments: Vec<RemoteSegment> = (message, repeated, tag = 3),
        first_position: Option<i32> = (int32, optional, tag = 4),
    }
    RemoteSegment {
        id: String = (string, required, tag = 1),
        start_offset: i64 = (int64, required, tag = 2),
        end_offset: i64 = (int64, required, tag = 3),
        size: i32 = (int32, required, tag = 4),
    }
}

// Writes.
messages! {
    InitWriter {
        tables: Vec<TablePath> = (message, repeated, tag = 1),
    }
    InitWriterResponse {
        writer_id: i64 = (int64, required, tag = 1),
    }
    ProduceLog {
        acks: i32 = (int32, required, tag = 1),
        table_id: i64 = (int64, required, tag = 2),
        timeout_ms: i32 = (int32, required, tag = 3),
        buckets: Vec<WriteBucket> = (message, repeated, tag = 4),
    }
    PutKv {
        acks: i32 = (int32, required, tag = 1),
        table_id: i64 = (int64, required, tag = 2),
        timeout_ms: i32 = (int32, required, tag = 3),
        columns: Vec<i32> = (int32, repeated, tag = 4),
        buckets: Vec<WriteBucket> = (message, repeated, tag = 5),
    }
    WriteBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        records: Bytes = (bytes = "bytes", required, tag = 3),
        bucket_count: Option<i32> = (int32, optional, tag = 5),
    }
    WriteResponse {
        buckets: Vec<WrittenBucket> = (message, repeated, tag = 1),
    }
    WrittenBucket {
        error_code: Option<i32> = (int32, optional, tag = 3),
        error_message: Option<String> = (string, optional, tag = 4),
    }
}

// Lookups.
messages! {
    Lookup {
        table_id: i64 = (int64, required, tag = 1),
        buckets: Vec<LookupBucket> = (message, repeated, tag = 2),
    }
    PrefixLookup {
        table_id: i64 = (int64, required, tag = 1),
        buckets: Vec<PrefixBucket> = (message, repeated, tag = 2),
    }
    PrefixBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        keys: Vec<Bytes> = (bytes = "bytes", repeated, tag = 3),
        routing_bucket_count: Option<i32> = (int32, optional, tag = 4),
    }
    LookupBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        keys: Vec<Bytes> = (bytes = "bytes", repeated, tag = 3),
        routing_bucket_count: Option<i32> = (int32, optional, tag = 5),
    }
    LookupResponse {
        buckets: Vec<FoundBucket> = (message, repeated, tag = 1),
    }
    FoundBucket {
        error_code: Option<i32> = (int32, optional, tag = 3),
        error_message: Option<String> = (string, optional, tag = 4),
        keys: Vec<FoundValues> = (message, repeated, tag = 5),
    }
    FoundValues {
        values: Vec<Bytes> = (bytes = "bytes", repeated, tag = 1),
    }
    ScanKv {
        scanner_id: Option<Bytes> = (bytes = "bytes", optional, tag = 1),
        open: Option<ScanBucket> = (message, optional, tag = 2),
        sequence: Option<i32> = (int32, optional, tag = 3),
        batch_bytes: Option<i32> = (int32, optional, tag = 4),
        close: Option<bool> = (bool, optional, tag = 5),
    }
    ScanBucket {
        table_id: i64 = (int64, required, tag = 1),
        partition_id: Option<i64> = (int64, optional, tag = 2),
        bucket: i32 = (int32, required, tag = 3),
        routing_bucket_count: Option<i32> = (int32, optional, tag = 5),
    }
    ScanKvResponse {
        error_code: Option<i32> = (int32, optional, tag = 1),
        error_message: Option<String> = (string, optional, tag = 2),
        scanner_id: Option<Bytes> = (bytes = "bytes", optional, tag = 3),
        has_more: Option<bool> = (bool, optional, tag = 4),
        records: Option<Bytes> = (bytes = "bytes", optional, tag = 5),
        log_offset: Option<i64> = (int64, optional, tag = 6),
    }
}

/// The two differ only in the tag of the bucket count.
impl From<LookupBucket> for PrefixBucket {
    fn from(lookup: LookupBucket) -> Self {
        let LookupBucket { partition_id, bucket, keys, routing_bucket_count } = lookup;
        Self { partition_id, bucket, keys, routing_bucket_count }
    }
}

// Snapshots and remote files.
messages! {
    GetLatestSnapshots {
        path: TablePath = (message, required, tag = 1),
        partition: Option<String> = (string, optional, tag = 2),
    }
    GetLatestSnapshotsResponse {
        table_id: i64 = (int64, required, tag = 1),
        partition_id: Option<i64> = (int64, optional, tag = 2),
        buckets: Vec<BucketSnapshot> = (message, repeated, tag = 3),
    }
    BucketSnapshot {
        bucket: i32 = (int32, required, tag = 1),
        snapshot_id: Option<i64> = (int64, optional, tag = 2),
        log_offset: Option<i64> = (int64, optional, tag = 3),
    }
    GetSnapshotFiles {
        table_id: i64 = (int64, required, tag = 1),
        partition_id: Option<i64> = (int64, optional, tag = 2),
        bucket: i32 = (int32, required, tag = 3),
        snapshot_id: i64 = (int64, required, tag = 4),
    }
    GetSnapshotFilesResponse {
        log_offset: i64 = (int64, required, tag = 1),
        files: Vec<SnapshotFile> = (message, repeated, tag = 2),
    }
    SnapshotFile {
        path: String = (string, required, tag = 1),
        name: String = (string, required, tag = 2),
    }
    AcquireLease {
        lease_id: String = (string, required, tag = 1),
        duration_ms: i64 = (int64, required, tag = 2),
        tables: Vec<LeasedTable> = (message, repeated, tag = 3),
    }
    LeasedTable {
        table_id: i64 = (int64, required, tag = 1),
        buckets: Vec<LeasedBucket> = (message, repeated, tag = 2),
    }
    LeasedBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        snapshot_id: i64 = (int64, required, tag = 3),
    }
    DropLease {
        lease_id: String = (string, required, tag = 1),
    }
    GetLakeSnapshot {
        path: TablePath = (message, required, tag = 1),
    }
    GetLakeSnapshotResponse {
        table_id: i64 = (int64, required, tag = 1),
        snapshot_id: i64 = (int64, required, tag = 2),
        buckets: Vec<LakeBucket> = (message, repeated, tag = 3),
    }
    LakeBucket {
        partition_id: Option<i64> = (int64, optional, tag = 1),
        bucket: i32 = (int32, required, tag = 2),
        log_offset: Option<i64> = (int64, optional, tag = 3),
        partition_name: Option<String> = (string, optional, tag = 4),
    }
    GetFileToken {}
    GetFileTokenResponse {
        scheme: String = (string, required, tag = 1),
        token: Bytes = (bytes = "bytes", required, tag = 2),
        expires_ms: Option<i64> = (int64, optional, tag = 3),
        info: Vec<KeyValue> = (message, repeated, tag = 4),
    }
}
