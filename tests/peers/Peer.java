// The tests' second opinion: the official Java client, driven by one JSON request per line.
// Each answer is one line, {"ok": value} or {"error": text}. Arguments are key=value settings.

import java.io.*;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import java.util.concurrent.*;
import java.util.function.*;

import org.apache.fluss.client.*;
import org.apache.fluss.client.admin.*;
import org.apache.fluss.client.metadata.KvSnapshots;
import org.apache.fluss.client.table.Table;
import org.apache.fluss.client.table.scanner.ScanRecord;
import org.apache.fluss.client.table.scanner.batch.BatchScanner;
import org.apache.fluss.client.table.scanner.log.*;
import org.apache.fluss.client.table.writer.*;
import org.apache.fluss.config.Configuration;
import org.apache.fluss.metadata.*;
import org.apache.fluss.record.ChangeType;
import org.apache.fluss.row.*;
import org.apache.fluss.row.encode.CompactedKeyEncoder;
import org.apache.fluss.security.acl.*;
import org.apache.fluss.shaded.jackson2.com.fasterxml.jackson.databind.*;
import org.apache.fluss.types.*;
import org.apache.fluss.utils.CloseableIterator;

public class Peer {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Duration POLL = Duration.ofMillis(100);

    static String keptName;
    static Connection kept;

    final Configuration conf;
    Connection connection;
    Admin admin;

    Peer(Configuration conf) {
        this.conf = conf;
    }

    public static void main(String[] args) throws Exception {
        PrintStream out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, "UTF-8");
        System.setOut(System.err);
        Configuration conf = new Configuration();
        conf.setString("client.writer.buffer.memory-size", "32mb");
        conf.setString("client.writer.batch-size", "1mb");
        conf.setString("client.lookup.batch-timeout", "1ms");
        for (String arg : args) {
            String[] pair = arg.split("=", 2);
            conf.setString(pair[0], pair[1]);
        }
        ExecutorService workers = Executors.newCachedThreadPool();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            JsonNode request = JSON.readTree(line);
            Future<Object> work = workers.submit(() -> new Peer(conf).answer(request));
            Map<String, Object> answer;
            try {
                long seconds = request.path("timeout_s").asLong(120);
                answer = Collections.singletonMap("ok", work.get(seconds, TimeUnit.SECONDS));
            } catch (ExecutionException | TimeoutException failure) {
                work.cancel(true);
                Throwable cause = failure;
                while (cause.getCause() != null) cause = cause.getCause();
                answer = Map.of("error", cause.toString());
            }
            out.println(JSON.writeValueAsString(answer));
        }
        Runtime.getRuntime().halt(0);
    }

    /**
     * A connection caches schemas, leaders and partitions, so each request gets a new one. To save
     * that time, consecutive requests that give the same name as "connection" share one.
     */
    Object answer(JsonNode request) throws Exception {
        String name = request.path("connection").textValue();
        connection = name == null ? ConnectionFactory.createConnection(conf) : keep(name, conf);
        try {
            admin = connection.getAdmin();
            return run(request);
        } finally {
            if (name == null) close(connection);
        }
    }

    static synchronized Connection keep(String name, Configuration conf) {
        if (!name.equals(keptName)) {
            Connection fresh = ConnectionFactory.createConnection(conf);
            if (kept != null) close(kept);
            kept = fresh;
            keptName = name;
        }
        return kept;
    }

    /** Closing takes seconds, which no test needs to wait for. */
    static void close(Connection connection) {
        new Thread(new FutureTask<>(() -> { connection.close(); return null; })).start();
    }

    Object run(JsonNode request) throws Exception {
        String op = request.get("op").asText();
        if (op.equals("create_database")) {
            return admin.createDatabase(request.get("database").asText(), DatabaseDescriptor.EMPTY, true).get();
        }
        if (op.equals("count_servers")) return admin.getServerNodes().get().size();
        if (op.equals("grant") || op.equals("revoke")) {
            AclBinding binding = new AclBinding(Resource.database(request.get("database").asText()),
                    new AccessControlEntry(new FlussPrincipal(request.get("user").asText(), "User"), "*",
                            OperationType.valueOf(request.get("operation").asText()), PermissionType.ALLOW));
            if (op.equals("grant")) return admin.createAcls(List.of(binding)).all().get();
            AccessControlEntry entry = binding.getAccessControlEntry();
            AclBindingFilter filter = new AclBindingFilter(
                    new ResourceFilter(ResourceType.DATABASE, binding.getResource().getName()),
                    new AccessControlEntryFilter(entry.getPrincipal(), null, entry.getOperationType(), PermissionType.ANY));
            return admin.dropAcls(List.of(filter)).all().get().size();
        }
        String[] name = request.get("table").asText().split("\\.", 2);
        TablePath path = TablePath.of(name[0], name[1]);
        switch (op) {
            case "create_table":
                admin.createDatabase(name[0], DatabaseDescriptor.EMPTY, true).get();
                admin.createTable(path, descriptor(request), false).get();
                return awaitLeaders(path);
            case "drop_table":
                return admin.dropTable(path, false).get();
            case "add_column":
                TableChange change = TableChange.addColumn(request.get("name").asText(),
                        DataTypeParser.parse(request.get("type").asText()), null, TableChange.ColumnPosition.last());
                return admin.alterTable(path, List.of(change), false).get();
            case "create_partition":
                admin.createPartition(path, new PartitionSpec(textMap(request.get("spec"))), false).get();
                return awaitLeaders(path);
            case "drop_partition":
                return admin.dropPartition(path, new PartitionSpec(textMap(request.get("spec"))), false).get();
            default:
                break;
        }
        try (Table table = connection.getTable(path)) {
            switch (op) {
                case "append": case "upsert": case "delete": return write(table, op, request);
                case "log": return log(table, buckets(table.getTableInfo()));
                case "log_since": return logSince(table, request.get("offsets"));
                case "earliest": return earliest(table.getTableInfo());
                case "lookup": return lookup(table, request.get("key"));
                case "rows": return rows(table);
                case "count": return count(table);
                case "await_snapshots": return awaitSnapshots(table);
                default: throw new IllegalArgumentException("unknown op " + op);
            }
        }
    }

    // Definitions

    static TableDescriptor descriptor(JsonNode request) {
        Schema.Builder schema = Schema.newBuilder();
        for (JsonNode column : request.get("columns")) {
            String name = column.get(0).asText();
            DataType type = DataTypeParser.parse(column.get(1).asText());
            JsonNode function = request.path("aggregates").get(name);
            if (function == null) {
                schema.column(name, type);
            } else {
                schema.column(name, type, AggFunctions.of(AggFunctionType.fromString(function.asText())));
            }
            if (column.has(2)) schema.withComment(column.get(2).asText());
        }
        if (request.path("primary_key").size() > 0) schema.primaryKey(texts(request.get("primary_key")));
        TableDescriptor.Builder table = TableDescriptor.builder()
                .schema(schema.build())
                .comment(request.path("comment").textValue())
                .partitionedBy(texts(request.path("partition_keys")))
                .distributedBy(request.path("buckets").asInt(1), texts(request.path("bucket_keys")));
        textMap(request.path("properties")).forEach((key, value) -> {
            if (key.startsWith("table.")) table.property(key, value);
            else table.customProperty(key, value);
        });
        return table.build();
    }

    /** Leaders are elected after the call that creates their buckets has returned. */
    Object awaitLeaders(TablePath path) throws Exception {
        for (int attempt = 0; ; attempt++) {
            try {
                buckets(admin.getTableInfo(path).get());
                return null;
            } catch (ExecutionException | RuntimeException notYet) {
                if (attempt == 300) throw notYet;
                Thread.sleep(100);
            }
        }
    }

    // Writing

    Object write(Table table, String op, JsonNode request) throws Exception {
        RowType type = table.getTableInfo().getRowType();
        List<String> columns = request.has("columns") ? texts(request.get("columns")) : type.getFieldNames();
        TableWriter writer;
        Function<InternalRow, CompletableFuture<?>> send;
        if (op.equals("append")) {
            AppendWriter appender = table.newAppend().createWriter();
            writer = appender;
            send = appender::append;
        } else {
            Upsert upsert = table.newUpsert();
            if (request.has("columns")) upsert = upsert.partialUpdate(columns.toArray(new String[0]));
            UpsertWriter upserter = upsert.createWriter();
            writer = upserter;
            send = op.equals("delete") ? upserter::delete : upserter::upsert;
        }
        List<String> keys = table.getTableInfo().getPrimaryKeys();
        int flushEvery = request.path("flush_every").asInt(Integer.MAX_VALUE);
        List<CompletableFuture<?>> results = new ArrayList<>();
        for (JsonNode values : request.get("rows")) {
            boolean keyOnly = op.equals("delete") && values.size() == keys.size();
            results.add(send.apply(row(type, keyOnly ? keys : columns, values)));
            if (results.size() % flushEvery == 0) writer.flush();
        }
        writer.flush();
        for (CompletableFuture<?> result : results) result.get();
        return null;
    }

    // Reading

    /** A bucket, with the end of its log at the time of the request. */
    static class Bucket {
        TableBucket id;
        String partition;
        long start = LogScanner.EARLIEST_OFFSET;
        long end;

        /** The name that a cursor gives it: "bucket" or "partition/bucket". */
        String name() {
            return (partition == null ? "" : partition + "/") + id.getBucket();
        }
    }

    List<Bucket> buckets(TableInfo info) throws Exception {
        return buckets(info, new OffsetSpec.LatestSpec());
    }

    List<Bucket> buckets(TableInfo info, OffsetSpec end) throws Exception {
        TablePath path = info.getTablePath();
        Map<String, Long> partitions = new TreeMap<>(Comparator.nullsFirst(Comparator.<String>naturalOrder()));
        if (info.isPartitioned()) {
            for (PartitionInfo partition : admin.listPartitionInfos(path).get()) {
                partitions.put(partition.getPartitionName(), partition.getPartitionId());
            }
        } else {
            partitions.put(null, null);
        }
        List<Integer> ids = new ArrayList<>();
        for (int id = 0; id < info.getNumBuckets(); id++) ids.add(id);
        List<Bucket> buckets = new ArrayList<>();
        for (Map.Entry<String, Long> partition : partitions.entrySet()) {
            ListOffsetsResult ends = partition.getKey() == null
                    ? admin.listOffsets(path, ids, end)
                    : admin.listOffsets(path, partition.getKey(), ids, end);
            for (int id : ids) {
                Bucket bucket = new Bucket();
                bucket.id = new TableBucket(info.getTableId(), partition.getValue(), id);
                bucket.partition = partition.getKey();
                bucket.end = ends.bucketResult(id).get();
                buckets.add(bucket);
            }
        }
        return buckets;
    }

    /** Passes on each bucket's records from its start to its end. */
    void scanLogs(Table table, List<Bucket> buckets, BiConsumer<Bucket, ScanRecord> sink) throws Exception {
        try (LogScanner scanner = table.newScan().createLogScanner()) {
            List<Bucket> open = new ArrayList<>();
            for (Bucket bucket : buckets) {
                if (bucket.end <= Math.max(bucket.start, 0)) continue;
                if (bucket.partition == null) scanner.subscribe(bucket.id.getBucket(), bucket.start);
                else scanner.subscribe(bucket.id.getPartitionId(), bucket.id.getBucket(), bucket.start);
                open.add(bucket);
            }
            // A log may end in an empty batch, which only the scanner's private position reveals.
            java.lang.reflect.Field field = scanner.getClass().getDeclaredField("logScannerStatus");
            field.setAccessible(true);
            Object status = field.get(scanner);
            java.lang.reflect.Method position = status.getClass().getDeclaredMethod("getBucketOffset", TableBucket.class);
            position.setAccessible(true);
            while (!open.isEmpty()) {
                if (Thread.interrupted()) throw new InterruptedException();
                ScanRecords records = scanner.poll(POLL);
                for (Bucket bucket : new ArrayList<>(open)) {
                    for (ScanRecord record : records.records(bucket.id)) {
                        if (record.logOffset() < bucket.end) sink.accept(bucket, record);
                    }
                    if ((Long) position.invoke(status, bucket.id) >= bucket.end) open.remove(bucket);
                }
            }
        }
    }

    Object log(Table table, List<Bucket> buckets) throws Exception {
        RowType type = table.getTableInfo().getRowType();
        Map<Bucket, List<Object>> logs = new LinkedHashMap<>();
        for (Bucket bucket : buckets) logs.put(bucket, new ArrayList<>());
        scanLogs(table, buckets, (bucket, record) -> logs.get(bucket).add(Arrays.asList(
                bucket.partition, bucket.id.getBucket(), record.logOffset(), record.timestamp(),
                record.getChangeType().shortString(), toJson(type, record.getRow()))));
        List<Object> all = new ArrayList<>();
        logs.values().forEach(all::addAll);
        return all;
    }

    /** The records from the given offsets on, or else from 0, and the end of each bucket. */
    Object logSince(Table table, JsonNode offsets) throws Exception {
        List<Bucket> buckets = buckets(table.getTableInfo());
        for (Bucket bucket : buckets) bucket.start = offsets.path(bucket.name()).asLong(0);
        return Map.of("records", log(table, buckets), "ends", ends(buckets));
    }

    Object earliest(TableInfo info) throws Exception {
        return ends(buckets(info, new OffsetSpec.EarliestSpec()));
    }

    static Map<String, Long> ends(List<Bucket> buckets) {
        Map<String, Long> ends = new TreeMap<>();
        for (Bucket bucket : buckets) ends.put(bucket.name(), bucket.end);
        return ends;
    }

    Object lookup(Table table, JsonNode key) throws Exception {
        TableInfo info = table.getTableInfo();
        InternalRow keyRow = (InternalRow) fromJson(info.getRowType().project(info.getPrimaryKeys()), key);
        return toJson(info.getRowType(), table.newLookup().createLookuper().lookup(keyRow).get().getSingletonRow());
    }

    Object rows(Table table) throws Exception {
        List<Object> rows = new ArrayList<>();
        scanRows(table, row -> rows.add(toJson(table.getTableInfo().getRowType(), row)));
        return rows;
    }

    Object count(Table table) throws Exception {
        long began = System.nanoTime();
        long[] rows = {0};
        scanRows(table, row -> rows[0]++);
        return List.of(rows[0], (System.nanoTime() - began) / 1_000_000);
    }

    KvSnapshots snapshots(TablePath path, Bucket bucket) throws Exception {
        return (bucket.partition == null
                ? admin.getLatestKvSnapshots(path)
                : admin.getLatestKvSnapshots(path, bucket.partition)).get();
    }

    /** The current rows: with a primary key, each snapshot overlaid with the log that follows it. */
    void scanRows(Table table, Consumer<InternalRow> sink) throws Exception {
        TableInfo info = table.getTableInfo();
        List<Bucket> buckets = buckets(info);
        if (!info.hasPrimaryKey()) {
            scanLogs(table, buckets, (bucket, record) -> sink.accept(record.getRow()));
            return;
        }
        Map<Bucket, Long> snapshotIds = new LinkedHashMap<>();
        for (Bucket bucket : buckets) {
            KvSnapshots latest = snapshots(info.getTablePath(), bucket);
            latest.getSnapshotId(bucket.id.getBucket()).ifPresent(id -> snapshotIds.put(bucket, id));
            latest.getLogOffset(bucket.id.getBucket()).ifPresent(offset -> bucket.start = offset);
        }
        CompactedKeyEncoder keys = CompactedKeyEncoder.createKeyEncoder(info.getRowType(), info.getPrimaryKeys());
        Function<InternalRow, Object> key = row -> java.nio.ByteBuffer.wrap(keys.encodeKey(row));
        Map<Object, InternalRow> changed = new LinkedHashMap<>();
        scanLogs(table, buckets, (bucket, record) -> {
            ChangeType change = record.getChangeType();
            if (change == ChangeType.UPDATE_BEFORE) return;
            changed.put(key.apply(record.getRow()), change == ChangeType.DELETE ? null : record.getRow());
        });
        for (Map.Entry<Bucket, Long> snapshot : snapshotIds.entrySet()) {
            try (BatchScanner scanner = table.newScan().createBatchScanner(snapshot.getKey().id, snapshot.getValue())) {
                for (CloseableIterator<InternalRow> rows; (rows = scanner.pollBatch(POLL)) != null; rows.close()) {
                    rows.forEachRemaining(row -> {
                        if (changed.isEmpty() || !changed.containsKey(key.apply(row))) sink.accept(row);
                    });
                }
            }
        }
        changed.values().stream().filter(Objects::nonNull).forEach(sink);
    }

    Object awaitSnapshots(Table table) throws Exception {
        TablePath path = table.getTableInfo().getTablePath();
        for (Bucket bucket : buckets(table.getTableInfo())) {
            while (snapshots(path, bucket).getLogOffset(bucket.id.getBucket()).orElse(0) < bucket.end) {
                Thread.sleep(100);
            }
        }
        return null;
    }

    // Values

    static List<String> texts(JsonNode array) {
        List<String> texts = new ArrayList<>();
        array.forEach(item -> texts.add(item.asText()));
        return texts;
    }

    static Map<String, String> textMap(JsonNode object) {
        Map<String, String> map = new LinkedHashMap<>();
        object.fields().forEachRemaining(field -> map.put(field.getKey(), field.getValue().asText()));
        return map;
    }

    /** A row of `type` with these values in the named columns, and NULL in the others. */
    static GenericRow row(RowType type, List<String> columns, JsonNode values) {
        if (values.size() != columns.size()) throw new IllegalArgumentException(values + " does not fit " + columns);
        GenericRow row = new GenericRow(type.getFieldCount());
        for (int i = 0; i < columns.size(); i++) {
            int field = type.getFieldIndex(columns.get(i));
            row.setField(field, fromJson(type.getTypeAt(field), values.get(i)));
        }
        return row;
    }

    static Object fromJson(DataType type, JsonNode value) {
        if (value.isNull()) return null;
        String text = value.asText();
        switch (type.getTypeRoot()) {
            case BOOLEAN: return value.asBoolean();
            case TINYINT: return Byte.valueOf(text);
            case SMALLINT: return Short.valueOf(text);
            case INTEGER: return Integer.valueOf(text);
            case BIGINT: return Long.valueOf(text);
            case FLOAT: return Float.valueOf(text);
            case DOUBLE: return Double.valueOf(text);
            case CHAR: case STRING: return BinaryString.fromString(text);
            case BINARY: case BYTES:
                byte[] bytes = new byte[text.length() / 2];
                for (int i = 0; i < bytes.length; i++) bytes[i] = (byte) Integer.parseInt(text, 2 * i, 2 * i + 2, 16);
                return bytes;
            case DECIMAL:
                DecimalType decimal = (DecimalType) type;
                return Objects.requireNonNull(
                        Decimal.fromBigDecimal(new BigDecimal(text), decimal.getPrecision(), decimal.getScale()),
                        text + " does not fit " + type);
            case DATE: return (int) LocalDate.parse(text).toEpochDay();
            case TIME_WITHOUT_TIME_ZONE: return (int) (LocalTime.parse(text).toNanoOfDay() / 1_000_000);
            case TIMESTAMP_WITHOUT_TIME_ZONE: return TimestampNtz.fromLocalDateTime(dateTime(text));
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE: return TimestampLtz.fromInstant(dateTime(text).toInstant(ZoneOffset.UTC));
            case ARRAY:
                Object[] items = new Object[value.size()];
                Arrays.setAll(items, i -> fromJson(((ArrayType) type).getElementType(), value.get(i)));
                return new GenericArray(items);
            case MAP:
                Map<Object, Object> map = new LinkedHashMap<>();
                MapType entry = (MapType) type;
                value.forEach(pair -> map.put(fromJson(entry.getKeyType(), pair.get(0)), fromJson(entry.getValueType(), pair.get(1))));
                return new GenericMap(map);
            case ROW: return row((RowType) type, ((RowType) type).getFieldNames(), value);
            default: throw new IllegalArgumentException("unknown type " + type);
        }
    }

    static LocalDateTime dateTime(String text) {
        return LocalDateTime.parse(text.replace(' ', 'T').replace("Z", ""));
    }

    static Object toJson(DataType type, Object value) {
        if (value == null) return null;
        List<Object> list = new ArrayList<>();
        switch (type.getTypeRoot()) {
            case CHAR: case STRING: return value.toString();
            case BINARY: case BYTES:
                StringBuilder hex = new StringBuilder();
                for (byte b : (byte[]) value) hex.append(Character.forDigit(b >> 4 & 15, 16)).append(Character.forDigit(b & 15, 16));
                return hex.toString();
            case DECIMAL: return ((Decimal) value).toBigDecimal().toPlainString();
            case DATE: return LocalDate.ofEpochDay((Integer) value).toString();
            case TIME_WITHOUT_TIME_ZONE:
                return DateTimeFormatter.ISO_LOCAL_TIME.format(LocalTime.ofNanoOfDay((Integer) value * 1_000_000L));
            case TIMESTAMP_WITHOUT_TIME_ZONE:
                return DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(((TimestampNtz) value).toLocalDateTime());
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
                return DateTimeFormatter.ISO_OFFSET_DATE_TIME.format(((TimestampLtz) value).toInstant().atOffset(ZoneOffset.UTC));
            case ARRAY: return items(((ArrayType) type).getElementType(), (InternalArray) value);
            case MAP:
                List<Object> keys = items(((MapType) type).getKeyType(), ((InternalMap) value).keyArray());
                List<Object> values = items(((MapType) type).getValueType(), ((InternalMap) value).valueArray());
                for (int i = 0; i < keys.size(); i++) list.add(Arrays.asList(keys.get(i), values.get(i)));
                return list;
            case ROW:
                for (DataType field : type.getChildren()) {
                    list.add(toJson(field, InternalRow.createFieldGetter(field, list.size()).getFieldOrNull((InternalRow) value)));
                }
                return list;
            // Jackson writes NaN and the infinities as strings.
            default: return value;
        }
    }

    static List<Object> items(DataType type, InternalArray array) {
        InternalArray.ElementGetter getter = InternalArray.createElementGetter(type);
        List<Object> items = new ArrayList<>();
        for (int i = 0; i < array.size(); i++) items.add(toJson(type, getter.getElementOrNull(array, i)));
        return items;
    }
}
