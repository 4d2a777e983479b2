// Pulsar's official Java client as the tests' source of messages, and of facts about the broker.
// It answers each line of JSON on its input with one on its output: {"ok": ...} or {"error": ...}.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;
import org.apache.pulsar.broker.authentication.utils.AuthTokenUtils;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.*;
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
            case "backlogs":
                Map<String, Long> backlogs = new TreeMap<>();
                admin.topics().getStats(topic, true).getSubscriptions().forEach((name, s) -> backlogs.put(name, s.getMsgBacklog()));
                return backlogs;
            default: throw new IllegalArgumentException("unknown op");
        }
    }

    /** Publishes `values`, in batches of `batch`, and gives their ids. */
    @SuppressWarnings("unchecked")
    static List<String> send(String topic, JsonNode request) throws Exception {
        String type = request.path("type").asText("BYTES"), definition = request.path("schema").toString();
        Schema<?> schema = switch (type) {
            case "BYTES" -> Schema.BYTES;
            case "INT64" -> Schema.INT64;
            default -> Schema.AUTO_PRODUCE_BYTES(Schema.getSchema(SchemaInfo.builder().name(topic).type(SchemaType.valueOf(type))
                    .schema(definition.getBytes(StandardCharsets.UTF_8)).properties(Map.of()).build()));
        };
        int batch = request.path("batch").asInt();
        var builder = client.newProducer((Schema<Object>) schema).topic(topic).blockIfQueueFull(true).enableBatching(batch > 0)
                .compressionType(CompressionType.valueOf(request.path("compression").asText("NONE")));
        if (batch > 0) builder.batchingMaxMessages(batch).batchingMaxPublishDelay(1, TimeUnit.MINUTES);
        if (request.has("chunk")) builder.enableChunking(true).chunkMaxMessageSize(request.get("chunk").asInt());
        try (Producer<Object> producer = builder.create()) {
            List<CompletableFuture<MessageId>> sent = new ArrayList<>();
            for (JsonNode value : request.get("values")) {
                var message = producer.newMessage().value(value.isNull() ? null : payload(type, definition, value));
                if (request.has("key")) message.key(request.get("key").asText()).eventTime(1000).property("origin", "java");
                if (request.has("spread")) message.key("k" + sent.size());
                sent.add(message.sendAsync());
            }
            producer.flush();
            return sent.stream().map(id -> id.join().toString()).toList();
        }
    }

    /** A string is sent as it is. For Avro, a value is in Avro's JSON encoding. */
    static Object payload(String type, String definition, JsonNode value) throws IOException {
        if (type.equals("INT64")) return value.asLong();
        if (!type.equals("AVRO")) return (value.isTextual() ? value.asText() : value.toString()).getBytes(StandardCharsets.UTF_8);
        var schema = new org.apache.avro.Schema.Parser().parse(definition);
        Object record = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, value.toString()));
        var bytes = new ByteArrayOutputStream();
        new GenericDatumWriter<>(schema).write(record, EncoderFactory.get().directBinaryEncoder(bytes, null));
        return bytes.toByteArray();
    }
}
