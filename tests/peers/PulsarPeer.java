// Pulsar's official Java client as the tests' source of messages, and of facts about the broker.
// It answers each line of JSON on its input with one on its output: {"ok": ...} or {"error": ...}.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.*;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.time.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;
import org.apache.pulsar.broker.authentication.utils.AuthTokenUtils;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.client.impl.schema.ProtobufNativeSchemaUtils;
import org.apache.pulsar.common.policies.data.*;
import org.apache.pulsar.common.schema.*;

public class PulsarPeer {
    static final ObjectMapper JSON = new ObjectMapper();
    static PulsarClient client;
    static PulsarAdmin admin;

    /** The arguments are the service's URL, the admin URL and the file of the tokens' secret key. */
    public static void main(String[] args) throws Exception {
        PrintStream out = System.out;
        System.setOut(System.err);
        var key = AuthTokenUtils.decodeSecretKey(Files.readAllBytes(Path.of(args[2])));
        String token = AuthTokenUtils.createToken(key, "admin", Optional.empty());
        client = PulsarClient.builder().serviceUrl(args[0]).authentication(AuthenticationFactory.token(token)).build();
        admin = PulsarAdmin.builder().serviceHttpUrl(args[1]).authentication(AuthenticationFactory.token(token)).build();
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            Map<String, Object> answer;
            try {
                answer = Map.of("ok", handle(JSON.readTree(line), token));
            } catch (Exception e) {
                answer = Map.of("error", e.toString());
            }
            out.println(JSON.writeValueAsString(answer));
            out.flush();
        }
        Runtime.getRuntime().halt(0);
    }

    static Object handle(JsonNode request, String token) throws Exception {
        String topic = request.path("topic").asText();
        int partitions = request.path("partitions").asInt();
        switch (request.get("op").asText()) {
            case "token": return token;
            case "topics": return admin.topics().getList("public/default");
            case "send": return send(topic, request);
            case "create":
                if (partitions == 0) admin.topics().createNonPartitionedTopic(topic);
                else admin.topics().createPartitionedTopic(topic, partitions);
                return true;
            case "together":
                List<Callable<Object>> sends = new ArrayList<>();
                request.get("sends").forEach(send -> sends.add(() -> send(topic, send)));
                for (Future<Object> sent : Executors.newCachedThreadPool().invokeAll(sends)) sent.get();
                return true;
            case "brief": // A namespace that keeps only what is not acknowledged, and takes any schema.
                admin.namespaces().createNamespace(topic);
                admin.namespaces().setRetention(topic, new RetentionPolicies(0, 0));
                admin.namespaces().setSchemaCompatibilityStrategy(topic, SchemaCompatibilityStrategy.ALWAYS_COMPATIBLE);
                return true;
            case "subscribe":
                admin.topics().createSubscription(topic, "keeper", MessageId.earliest);
                return true;
            case "compact":
                admin.topics().triggerCompaction(topic);
                while (admin.topics().compactionStatus(topic).status.name().equals("RUNNING")) Thread.sleep(50);
                return admin.topics().compactionStatus(topic).status;
            case "trim": // Leaves nothing of the topic's log.
                admin.topics().deleteSubscription(topic, "keeper");
                admin.topics().unload(topic);
                for (int left = 600; admin.topics().getInternalStats(topic).numberOfEntries > 0; left--) {
                    if (left == 0) throw new TimeoutException();
                    admin.topics().trimTopic(topic);
                    Thread.sleep(50);
                }
                return true;
            case "unload":
                admin.topics().unload(topic);
                return true;
            case "delete":
                admin.topics().delete(topic, true);
                return true;
            case "resolve": // A value of one Avro schema as a value of another.
                var from = avro(request.get("from").toString());
                var bytes = DecoderFactory.get().binaryDecoder(avro(from, request.get("value")), null);
                return JSON.readTree(new GenericDatumReader<>(from, avro(request.get("to").toString())).read(null, bytes).toString());
            case "stats":
                return List.of(admin.topics().getStats(topic, true).getSubscriptions(), admin.topics().getInternalStats(topic).cursors);
            case "backlogs":
                Map<String, Long> backlogs = new TreeMap<>();
                admin.topics().getStats(topic, true).getSubscriptions().forEach((name, s) -> backlogs.put(name, s.getMsgBacklog()));
                return backlogs;
            case "consumers": // Each consumer of a topic's subscriptions, with its properties.
                Map<String, Object> consumers = new TreeMap<>();
                admin.topics().getStats(topic).getSubscriptions().values()
                        .forEach(s -> s.getConsumers().forEach(c -> consumers.put(c.getConsumerName(), c.getMetadata())));
                return consumers;
            default: throw new IllegalArgumentException("unknown op");
        }
    }

    /** Publishes `values`, in batches of `batch`, and gives their ids. */
    @SuppressWarnings("unchecked")
    static List<String> send(String topic, JsonNode request) throws Exception {
        String type = request.path("type").asText("BYTES");
        Schema<?> schema = schema(type, request);
        int batch = request.path("batch").asInt();
        var builder = client.newProducer((Schema<Object>) schema).topic(topic).blockIfQueueFull(true).enableBatching(batch > 0)
                .compressionType(CompressionType.valueOf(request.path("compression").asText("NONE")));
        if (batch > 0) builder.batchingMaxMessages(batch).batchingMaxPublishDelay(1, TimeUnit.MINUTES);
        if (request.has("chunk")) builder.enableChunking(true).chunkMaxMessageSize(request.get("chunk").asInt());
        try (Producer<Object> producer = builder.create()) {
            List<CompletableFuture<MessageId>> sent = new ArrayList<>();
            for (JsonNode value : request.get("values")) {
                var message = producer.newMessage().value(value.isNull() ? null : payload(type, request, value));
                if (request.has("key")) message.key(request.get("key").asText()).eventTime(request.path("time").asLong(1000)).property("origin", "java");
                if (request.has("spread")) message.key("k" + sent.size());
                sent.add(message.sendAsync());
            }
            producer.flush();
            return sent.stream().map(id -> id.join().toString()).toList();
        }
    }

    /** One time in each of Java's types. */
    public static class Event {
        public Instant instant;
        public LocalDate day;
        public LocalTime clock;
        public LocalDateTime wall;

        static Event of(JsonNode text) {
            if (text.isNull()) return null;
            Event event = new Event();
            event.instant = Instant.parse(text.asText());
            event.wall = LocalDateTime.ofInstant(event.instant, ZoneOffset.UTC);
            event.day = event.wall.toLocalDate();
            event.clock = event.wall.toLocalTime();
            return event;
        }
    }

    static Schema<?> schema(String type, JsonNode request) throws Exception {
        SchemaDefinition<Event> event = SchemaDefinition.<Event>builder().withPojo(Event.class).withJSR310ConversionEnabled(true).build();
        return switch (type) {
            case "JSON_EVENT" -> Schema.JSON(Event.class);
            case "AVRO_EVENT" -> Schema.AVRO(event);
            case "INLINE", "SEPARATED" -> Schema.KeyValue(Schema.INT64, Schema.AVRO(event), KeyValueEncodingType.valueOf(type));
            case "PROTOBUF" -> Schema.PROTOBUF(Field.class);
            case "AVRO", "JSON", "PROTOBUF_NATIVE" -> {
                byte[] definition = request.has("file") ? ProtobufNativeSchemaUtils.serialize(descriptor(request))
                        : request.get("schema").toString().getBytes(StandardCharsets.UTF_8);
                yield Schema.AUTO_PRODUCE_BYTES(Schema.getSchema(SchemaInfo.builder().name("").type(SchemaType.valueOf(type))
                        .schema(definition).properties(Map.of()).build()));
            }
            default -> (Schema<?>) Schema.class.getField(type).get(null);
        };
    }

    /** A string is sent as it is. Avro's values are in its JSON encoding, and Protobuf's in its text format. */
    static Object payload(String type, JsonNode request, JsonNode value) throws Exception {
        String text = value.isTextual() ? value.asText() : value.toString();
        if (request.has("unregistered")) return avro(avro(request.get("unregistered").toString()), value);
        return switch (type) {
            case "INT64" -> value.asLong();
            case "INSTANT" -> Instant.parse(text);
            case "LOCAL_DATE" -> LocalDate.parse(text);
            case "LOCAL_TIME" -> LocalTime.parse(text);
            case "LOCAL_DATE_TIME" -> LocalDateTime.parse(text);
            case "JSON_EVENT", "AVRO_EVENT" -> Event.of(value);
            case "INLINE", "SEPARATED" -> new KeyValue<>(value.get(0).isNull() ? null : (Long) value.get(0).asLong(), Event.of(value.get(1)));
            case "PROTOBUF" -> TextFormat.parse(text, Field.class);
            case "PROTOBUF_NATIVE" -> {
                var message = DynamicMessage.newBuilder(descriptor(request));
                TextFormat.merge(text, message);
                yield message.build().toByteArray();
            }
            case "AVRO" -> avro(avro(request.get("schema").toString()), value);
            default -> text.getBytes(StandardCharsets.UTF_8);
        };
    }

    /** The first message of the request's `file`. */
    static Descriptors.Descriptor descriptor(JsonNode request) throws Exception {
        var file = TextFormat.parse(request.get("file").asText(), DescriptorProtos.FileDescriptorProto.class);
        Descriptors.FileDescriptor[] imported = {TimestampProto.getDescriptor()};
        return Descriptors.FileDescriptor.buildFrom(file, imported).getMessageTypes().get(0);
    }

    static org.apache.avro.Schema avro(String definition) {
        return new org.apache.avro.Schema.Parser().parse(definition);
    }

    static byte[] avro(org.apache.avro.Schema schema, JsonNode value) throws IOException {
        Object record = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, value.toString()));
        var bytes = new ByteArrayOutputStream();
        new GenericDatumWriter<>(schema).write(record, EncoderFactory.get().directBinaryEncoder(bytes, null));
        return bytes.toByteArray();
    }
}
