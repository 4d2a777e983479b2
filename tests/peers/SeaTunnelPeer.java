// SeaTunnel's own transforms, without an engine. The argument is the block of a FakeSource with rows.
// Each line of input is a transform's plugin. Each line of output is its rows as a JSON list, spelled
// as the Console sink here spells them, or an error.

import java.io.*;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import java.util.stream.*;
import org.apache.seatunnel.api.configuration.ReadonlyConfig;
import org.apache.seatunnel.api.table.catalog.*;
import org.apache.seatunnel.api.table.factory.*;
import org.apache.seatunnel.api.table.type.*;
import org.apache.seatunnel.api.transform.*;
import org.apache.seatunnel.common.utils.JsonUtils;
import org.apache.seatunnel.shade.com.typesafe.config.*;

public class SeaTunnelPeer {
    public static void main(String[] args) throws Exception {
        PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        Config source = ConfigFactory.parseFile(new File(args[0]));
        CatalogTable table = CatalogTableUtil.buildWithConfig(source);
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            try {
                out.println(JsonUtils.toJsonString(run(line, source, table)));
            } catch (Throwable e) {
                out.println(JsonUtils.toJsonString(List.of("SeaTunnel fails: " + e)));
            }
        }
    }

    @SuppressWarnings({"unchecked", "rawtypes"})
    static List<String> run(String plugin, Config source, CatalogTable table) {
        String name = plugin.substring(0, plugin.indexOf(' '));
        var options = ReadonlyConfig.fromConfig(ConfigFactory.parseString(plugin.substring(name.length())));
        ClassLoader loader = SeaTunnelPeer.class.getClassLoader();
        SeaTunnelTransform transform = FactoryUtil.discoverFactory(loader, TableTransformFactory.class, name)
                .createTransform(new TableTransformFactoryContext(List.of(table), options, loader)).createTransform();
        transform.open();
        List<SeaTunnelRow> rows = new ArrayList<>();
        for (Config given : source.getConfigList("rows")) {
            SeaTunnelRow row = row(given, table);
            if (transform instanceof SeaTunnelFlatMapTransform many) rows.addAll(Objects.requireNonNullElse(many.flatMap(row), List.of()));
            else rows.add((SeaTunnelRow) ((SeaTunnelMapTransform) transform).map(row));
        }
        return rows.stream().filter(Objects::nonNull).map(row -> row.getRowKind().shortString() + spell(row.getFields())).toList();
    }

    static SeaTunnelRow row(Config given, CatalogTable table) {
        List<?> texts = given.getAnyRefList("fields");
        SeaTunnelRow row = new SeaTunnelRow(texts.size());
        for (int i = 0; i < texts.size(); i++) {
            if (texts.get(i) == null) continue;
            String text = texts.get(i).toString();
            row.setField(i, switch (table.getSeaTunnelRowType().getFieldType(i).getSqlType()) {
                case TINYINT -> (Object) Byte.valueOf(text);
                case INT -> (Object) Integer.valueOf(text);
                case BIGINT -> (Object) Long.valueOf(text);
                case FLOAT -> (Object) Float.valueOf(text);
                case DOUBLE -> (Object) Double.valueOf(text);
                case DECIMAL -> new BigDecimal(text);
                case DATE -> LocalDate.parse(text);
                case TIME -> LocalTime.parse(text);
                case TIMESTAMP -> LocalDateTime.parse(text);
                default -> text;
            });
        }
        row.setRowKind(RowKind.valueOf(given.getString("kind")));
        row.setTableId(table.getTableId().toTablePath().toString());
        return row;
    }

    static String spell(Object value) {
        if (value instanceof Object[] values) return Stream.of(values).map(SeaTunnelPeer::spell).collect(Collectors.joining(", ", "[", "]"));
        if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
        if (value instanceof LocalDateTime time) return time.toLocalDate() + "T" + spell(time.toLocalTime());
        if (value instanceof LocalTime time) return time.format(DateTimeFormatter.ofPattern(time.getNano() == 0 ? "HH:mm:ss" : "HH:mm:ss.SSS"));
        return value == null ? "NULL" : value.toString();
    }
}
