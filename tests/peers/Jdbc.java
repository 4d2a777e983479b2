import java.io.StringWriter;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.sql.Array;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Time;
import java.sql.Timestamp;
import java.sql.Types;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Calendar;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;
import java.util.TimeZone;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * Checks the Flight SQL server through Arrow's JDBC driver. It prints each group of checks that
 * passes, and each failure on stderr.
 */
public final class Jdbc {
    interface Action {
        void run() throws Exception;
    }

    interface Setter {
        void set(PreparedStatement statement, int index) throws Exception;
    }

    interface Getter {
        Object get(ResultSet row, int index) throws Exception;
    }

    /** One value of one type: its literal, the ways to bind it, and what each getter gives. */
    static final class Column {
        final String type;
        final int jdbcType;
        final String literal;
        final List<Setter> setters = new ArrayList<>();
        final Map<Getter, Object> getters = new LinkedHashMap<>();

        Column(String type, int jdbcType, String literal) {
            this.type = type;
            this.jdbcType = jdbcType;
            this.literal = literal;
        }

        Column set(Setter setter) {
            setters.add(setter);
            return this;
        }

        Column get(Getter getter, Object expected) {
            getters.put(getter, expected);
            return this;
        }

        Column as(Object expected) {
            return get((row, i) -> row.getObject(i, expected.getClass()), expected);
        }

        Column object(Object value) {
            return set((s, i) -> s.setObject(i, value)).get(ResultSet::getObject, value);
        }
    }

    /** The methods that the driver leaves unwritten: they throw without asking the server. */
    static final String UNWRITTEN = ".*AreVisible|.*AreDetected|supportsResultSetHoldability";

    static final Calendar UTC = Calendar.getInstance(TimeZone.getTimeZone("UTC"));
    static final List<String> failures = new ArrayList<>();
    static final List<Connection> connections = new ArrayList<>();
    static String url;
    static String database;
    static Connection connection;

    /** Takes the server's address and an empty database; the password is in the environment. */
    public static void main(String[] args) {
        url = "jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false";
        database = args[1];
        group("statements", "UTC", Jdbc::statements);
        group("limit", "UTC", Jdbc::limit);
        group("types", "UTC", Jdbc::types);
        group("decimals", "UTC", Jdbc::decimals);
        group("casts", "UTC", Jdbc::casts);
        group("session zone", "UTC", Jdbc::sessionZone);
        group("east", "Asia/Tokyo", Jdbc::jvmZone);
        group("west", "America/New_York", Jdbc::jvmZone);
        group("metadata", "UTC", Jdbc::metadata);
        group("dbeaver", "UTC", Jdbc::dbeaver);
        failures.forEach(System.err::println);
        // The driver's threads would keep the JVM alive.
        System.exit(failures.isEmpty() ? 0 : 1);
    }

    static void group(String name, String zone, Action checks) {
        int before = failures.size();
        TimeZone.setDefault(TimeZone.getTimeZone(zone));
        attempt(name, () -> {
            connection = DriverManager.getConnection(url, "ada", System.getenv("PASSWORD"));
            // Kept open: the driver leaks the buffers of a refused parameter, and `close` throws.
            connections.add(connection);
            update("USE \"" + database + "\"");
            checks.run();
        });
        if (failures.size() == before) {
            System.out.println(name);
        }
    }

    static void statements() throws Exception {
        update("CREATE TABLE app_users (name STRING, region INT, id INT,"
                + " PRIMARY KEY (id, region) NOT ENFORCED)");
        equal("inserted", 2, update("INSERT INTO app_users VALUES ('Ada', 7, 1), ('Bo', 7, 2)"));
        try (var insert = connection.prepareStatement("INSERT INTO app_users VALUES (?, 7, ?)")) {
            for (int id = 3; id <= 5; id++) {
                insert.setString(1, "n" + id);
                insert.setInt(2, id);
                insert.addBatch();
            }
            equal("batch", 3, Arrays.stream(insert.executeBatch()).sum());
        }
        equal("updated", 1, update("UPDATE app_users SET name = ? WHERE id = ?", "Cy", 3));
        equal("deleted", 1, update("DELETE FROM app_users WHERE id = ?", 5));
        expect("SELECT name FROM app_users WHERE id >= ? ORDER BY id", "Bo, Cy, n4", 2);
        expect("SELECT arrow_cast('v', 'Utf8View'), arrow_cast('d', 'Dictionary(Int32, Utf8)'),"
                + " make_array(arrow_cast('a', 'Utf8View'))", "v d [\"a\"]");
    }

    static void limit() throws Exception {
        String ids = "SELECT id FROM app_users ";
        expect(ids + "ORDER BY id LIMIT ?", "1, 2", 2);
        expect(ids + "ORDER BY id LIMIT ?", "", 0L);
        expect(ids + "WHERE name <> ? ORDER BY id LIMIT ? OFFSET ?", "3, 4", "Bo", 2, 1);
        expect(ids + "ORDER BY id OFFSET ? ROWS FETCH FIRST ? ROWS ONLY", "3", 2, 1);
    }

    static Column integer(String type, int jdbcType, Number value, Setter setter) {
        long n = value.longValue();
        Column column = new Column(type, jdbcType, "" + n).object(value).set(setter)
                .set((s, i) -> s.setLong(i, n))
                .set((s, i) -> s.setBigDecimal(i, BigDecimal.valueOf(n)))
                .get(ResultSet::getLong, n)
                .get(ResultSet::getDouble, (double) n)
                .get(ResultSet::getBigDecimal, BigDecimal.valueOf(n))
                .get(ResultSet::getString, "" + n)
                .as(value);
        if (n == (int) n) {
            column.get(ResultSet::getInt, (int) n);
        }
        if (n == (short) n) {
            column.get(ResultSet::getShort, (short) n);
        }
        return n == (byte) n ? column.get(ResultSet::getByte, (byte) n) : column;
    }

    static Column decimal(String type, String digits) {
        BigDecimal value = new BigDecimal(digits);
        return new Column(type, Types.DECIMAL, "'" + digits + "'").object(value)
                .set((s, i) -> s.setBigDecimal(i, value))
                .get(ResultSet::getBigDecimal, value)
                .get(ResultSet::getDouble, value.doubleValue())
                .get(ResultSet::getString, value.toString())
                .as(value);
    }

    static Column text(String type, String value) {
        return new Column(type, Types.VARCHAR, "'" + value.replace("'", "''") + "'").object(value)
                .set((s, i) -> s.setString(i, value))
                .set((s, i) -> s.setNString(i, value))
                .get(ResultSet::getString, value)
                .get(ResultSet::getBytes, value.getBytes(StandardCharsets.UTF_8))
                .get((row, i) -> {
                    // The driver throws if it is asked for the stream of a null.
                    if (row.getString(i) == null) {
                        return null;
                    }
                    StringWriter read = new StringWriter();
                    row.getCharacterStream(i).transferTo(read);
                    return read.toString();
                }, value);
    }

    static Column bytes(String type, int jdbcType) {
        byte[] value = {0, -1, 127};
        return new Column(type, jdbcType, "X'00ff7f'").object(value)
                .set((s, i) -> s.setBytes(i, value))
                .get(ResultSet::getBytes, value)
                .get((row, i) -> {
                    var stream = row.getBinaryStream(i);
                    return stream == null ? null : stream.readAllBytes();
                }, value);
    }

    static Column date(String text) {
        Date value = Date.valueOf(text);
        return new Column("DATE", Types.DATE, "'" + text + "'").object(value)
                .set((s, i) -> s.setDate(i, value))
                .set((s, i) -> s.setDate(i, value, UTC))
                .get(ResultSet::getDate, value)
                .get((row, i) -> row.getDate(i, UTC), value)
                .get(ResultSet::getString, text)
                .get(unlessNull(LocalDate.class), LocalDate.parse(text));
    }

    static Column time(int precision, String text) {
        Time value = new Time(LocalTime.parse(text).toNanoOfDay() / 1_000_000);
        return new Column("TIME(" + precision + ")", Types.TIME, "'" + text + "'").object(value)
                .set((s, i) -> s.setTime(i, value))
                .set((s, i) -> s.setTime(i, value, UTC))
                .get(ResultSet::getTime, value)
                .get((row, i) -> row.getTime(i, UTC), value)
                .get(ResultSet::getString, text)
                // As a `LocalTime`, the driver gives whole seconds.
                .get(unlessNull(LocalTime.class), LocalTime.parse(text).withNano(0));
    }

    /** The driver throws if it is asked for a null date or time as a class of `java.time`. */
    static Getter unlessNull(Class<?> type) {
        return (row, i) -> row.getObject(i) == null ? null : row.getObject(i, type);
    }

    static Column timestamp(String type, String text) {
        Timestamp value = Timestamp.valueOf(text);
        LocalDateTime local = value.toLocalDateTime();
        boolean zoned = type.contains("LTZ");
        int jdbcType = zoned ? Types.TIMESTAMP_WITH_TIMEZONE : Types.TIMESTAMP;
        Column column = new Column(type, jdbcType, "'" + text + "'")
                .set((s, i) -> s.setTimestamp(i, value))
                .set((s, i) -> s.setTimestamp(i, value, UTC))
                .set((s, i) -> s.setObject(i, value))
                .get(ResultSet::getTimestamp, value)
                .get((row, i) -> row.getTimestamp(i, UTC), value)
                .get(ResultSet::getString, value.toString())
                .get(ResultSet::getObject, value)
                .as(value)
                .as(local);
        if (!zoned) {
            return column;
        }
        return column.as(local.toInstant(ZoneOffset.UTC))
                .as(OffsetDateTime.of(local, ZoneOffset.UTC))
                .as(ZonedDateTime.of(local, ZoneId.of("UTC")));
    }

    static Column array(String element, String jdbcName, String literal, Object... values) {
        return new Column("ARRAY<" + element + ">", Types.ARRAY, literal)
                .set((s, i) -> s.setArray(i, connection.createArrayOf(jdbcName, values)))
                .get(ResultSet::getArray, values)
                .get(ResultSet::getObject, values);
    }

    static List<Column> columns() {
        List<Column> columns = new ArrayList<>(List.of(
                new Column("BOOLEAN", Types.BOOLEAN, "true").object(true)
                        .set((s, i) -> s.setBoolean(i, true))
                        .get(ResultSet::getBoolean, true)
                        .get(ResultSet::getInt, 1)
                        .get(ResultSet::getString, "true"),
                integer("TINYINT", Types.TINYINT, (byte) -128, (s, i) -> s.setByte(i, (byte) -128)),
                integer("SMALLINT", Types.SMALLINT, Short.MAX_VALUE,
                        (s, i) -> s.setShort(i, Short.MAX_VALUE)),
                integer("INT", Types.INTEGER, Integer.MIN_VALUE,
                        (s, i) -> s.setInt(i, Integer.MIN_VALUE)),
                integer("BIGINT", Types.BIGINT, Long.MAX_VALUE,
                        (s, i) -> s.setObject(i, Long.MAX_VALUE, Types.BIGINT)),
                new Column("FLOAT", Types.FLOAT, "0.1")
                        .set((s, i) -> s.setObject(i, 0.1f))
                        .get(ResultSet::getObject, (double) 0.1f)
                        .set((s, i) -> s.setFloat(i, 0.1f))
                        .set((s, i) -> s.setDouble(i, 0.1))
                        .get(ResultSet::getFloat, 0.1f)
                        .get(ResultSet::getDouble, (double) 0.1f)
                        .get(ResultSet::getString, "0.1"),
                new Column("DOUBLE", Types.DOUBLE, "-1.7976931348623157e308")
                        .object(-Double.MAX_VALUE)
                        .set((s, i) -> s.setDouble(i, -Double.MAX_VALUE))
                        .get(ResultSet::getDouble, -Double.MAX_VALUE)
                        .get(ResultSet::getBigDecimal, BigDecimal.valueOf(-Double.MAX_VALUE)),
                new Column("DOUBLE", Types.DOUBLE, "'NaN'").object(Double.NaN)
                        .get(ResultSet::getDouble, Double.NaN),
                decimal("DECIMAL(5, 0)", "-99999"),
                decimal("DECIMAL(15, 2)", "9999999999999.99"),
                decimal("DECIMAL(15, 15)", "0.000000000000001"),
                decimal("DECIMAL(16, 2)", "99999999999999.99"),
                decimal("DECIMAL(38, 10)", "-1234567890123456789012345678.0123456789"),
                text("CHAR(3)", "abc"),
                text("STRING", "it's \u00e9\u6d41\ud83c\udf0a"),
                text("STRING", ""),
                bytes("BINARY(3)", Types.BINARY),
                bytes("BYTES", Types.VARBINARY),
                date("2024-02-29"),
                date("1901-12-13"),
                time(0, "23:59:59"),
                time(3, "00:00:01.250"),
                time(6, "12:30:01.999"),
                time(9, "12:30:01.001"),
                array("INT", "INTEGER", "[1, NULL, 3]", 1, null, 3),
                array("BIGINT", "BIGINT", "[]"),
                array("BOOLEAN", "BOOLEAN", "[true, false]", true, false),
                array("DOUBLE", "DOUBLE", "[0.5]", 0.5),
                array("STRING", "VARCHAR", "['a', NULL]", "a", null),
                array("DECIMAL(5, 2)", "DECIMAL", "['1.10']", new BigDecimal("1.10")),
                // The driver reads these three, and binds only null to them.
                new Column("ARRAY<ARRAY<INT>>", Types.ARRAY, "[[1], [2, 3]]")
                        .get(ResultSet::getArray, List.of(List.of(1), List.of(2, 3))),
                new Column("MAP<STRING, INT>", Types.JAVA_OBJECT, "MAP {'a': 1, 'b': 2}")
                        .get(ResultSet::getObject, Map.of("a", 1, "b", 2)),
                new Column("ROW<a INT, b STRING>", Types.JAVA_OBJECT, "{a: 1, b: 'x'}")
                        .get(ResultSet::getObject, Map.of("a", 1, "b", "x"))));
        for (String type : List.of("TIMESTAMP", "TIMESTAMP_LTZ")) {
            columns.add(timestamp(type + "(0)", "9999-12-31 23:59:59"));
            columns.add(timestamp(type + "(3)", "1960-02-29 12:30:01.25"));
            columns.add(timestamp(type + "(6)", "2024-02-29 12:30:01.001"));
            columns.add(timestamp(type + "(9)", "2024-02-29 12:30:01.999"));
        }
        return columns;
    }

    /** Row -1 holds nulls, row 0 the literals, and row n what each column's nth setter bound. */
    static void types() throws Exception {
        List<Column> columns = columns();
        Function<Function<Column, String>, String> each =
                part -> columns.stream().map(part).collect(Collectors.joining(", "));
        update("CREATE TABLE kinds (" + each.apply(c -> "c" + columns.indexOf(c) + " " + c.type)
                + ", n INT)");
        update("INSERT INTO kinds VALUES (" + each.apply(c -> c.literal) + ", 0)");
        int most = columns.stream().mapToInt(c -> c.setters.size()).max().orElseThrow();
        String sql = "INSERT INTO kinds VALUES (" + each.apply(c -> "?") + ", ?)";
        for (int n = -1; n <= most; n += n < 0 ? 2 : 1) {
            try (PreparedStatement insert = connection.prepareStatement(sql)) {
                for (int i = 1; i <= columns.size(); i++) {
                    Column column = columns.get(i - 1);
                    if (n < 0 || n > column.setters.size()) {
                        insert.setNull(i, column.jdbcType);
                    } else {
                        column.setters.get(n - 1).set(insert, i);
                    }
                }
                insert.setInt(columns.size() + 1, n);
                equal("inserted", 1, insert.executeUpdate());
            }
        }
        int count = 0;
        try (ResultSet row = query("SELECT * FROM kinds")) {
            for (; row.next(); count++) {
                int n = row.getInt("n");
                for (Column column : columns) {
                    int i = columns.indexOf(column) + 1;
                    boolean zoned = column.jdbcType == Types.TIMESTAMP_WITH_TIMEZONE;
                    int announced = zoned ? Types.TIMESTAMP : column.jdbcType;
                    equal(column.type, announced, row.getMetaData().getColumnType(i));
                    read(row, i, column, n < 0 || n > column.setters.size(), "row " + n);
                }
            }
        }
        equal("rows", most + 2, count);

        // A bound value also finds the row that holds its literal.
        List<Column> scalars = columns.stream()
                .filter(c -> c.jdbcType != Types.ARRAY && !c.setters.isEmpty())
                .collect(Collectors.toList());
        StringJoiner filter = new StringJoiner(" AND ", "SELECT n FROM kinds WHERE n = 0 AND ", "");
        scalars.forEach(c -> filter.add("c" + columns.indexOf(c) + " = ?"));
        try (PreparedStatement select = connection.prepareStatement(filter.toString())) {
            for (int i = 1; i <= scalars.size(); i++) {
                scalars.get(i - 1).setters.get(0).set(select, i);
            }
            equal("found by every column", "0", show(select.executeQuery()));
        }

        StringJoiner listed = new StringJoiner(", ");
        columns.forEach(c -> listed.add("c" + columns.indexOf(c) + " " + c.jdbcType));
        ResultSet found = connection.getMetaData().getColumns(null, database, "kinds", "c%");
        equal("listed", listed.toString(), show(found, "COLUMN_NAME", "DATA_TYPE"));

        update("CREATE TABLE moments (a ARRAY<TIMESTAMP(6)>, b ARRAY<TIME(0)>, c ARRAY<DATE>)");
        Object[] stamps = {Timestamp.valueOf("2024-02-29 12:30:01.25")};
        Object[] times = {Time.valueOf("12:30:01")};
        update("INSERT INTO moments VALUES (?, ?, ?)",
                connection.createArrayOf("TIMESTAMP", stamps),
                connection.createArrayOf("TIME", times),
                connection.createArrayOf("DATE", new Object[] {Date.valueOf("2024-02-29")}));
        expect("SELECT a[1], b[1], c[1] FROM moments",
                "2024-02-29 12:30:01.25 12:30:01 2024-02-29");
    }

    static void read(ResultSet row, int index, Column column, boolean isNull, String where) {
        int number = 0;
        for (Map.Entry<Getter, Object> getter : column.getters.entrySet()) {
            String what = column.type + ", " + where + ", getter " + number++;
            attempt(what, () -> {
                Object value = getter.getKey().get(row, index);
                equal(what + ", wasNull", isNull, row.wasNull());
                if (!isNull) {
                    equal(what, getter.getValue(), value);
                } else if (value != null && !value.toString().matches("0|0\\.0|false")) {
                    equal(what, null, value);
                }
            });
        }
    }

    static void decimals() throws Exception {
        update("CREATE TABLE prices (n INT, small DECIMAL(15, 4), large DECIMAL(38, 4))");
        List<String> values = List.of("1.5", "7", "1E+3", "-0.07", "2.500000", "99999999999.999");
        List<String> stored = new ArrayList<>();
        try (var insert = connection.prepareStatement("INSERT INTO prices VALUES (?, ?, ?)")) {
            for (String digits : values) {
                BigDecimal scaled = new BigDecimal(digits).setScale(4);
                insert.setInt(1, stored.size());
                insert.setBigDecimal(2, new BigDecimal(digits));
                insert.setBigDecimal(3, scaled);
                insert.addBatch();
                stored.add(scaled + " " + scaled);
            }
            insert.executeBatch();
        }
        String small = "INSERT INTO prices (n, small) VALUES (9, ?)";
        refuses("does not fit", () -> update(small, new BigDecimal("1.00005")));
        refuses("does not fit", () -> update(small, new BigDecimal("100000000000")));
        // No type carries more than 15 digits at every scale, so the driver's rule stays.
        String large = "INSERT INTO prices (n, large) VALUES (9, ?)";
        refuses("scale", () -> update(large, new BigDecimal("1.5")));
        expect("SELECT small, large FROM prices ORDER BY n", String.join(", ", stored));
        expect("SELECT n FROM prices WHERE small = ?", "3", new BigDecimal("-0.070"));
        expect("SELECT n FROM prices WHERE small = ?", "", new BigDecimal("1.50001"));
    }

    /** Casts bind what the driver has no setter for. */
    static void casts() throws Exception {
        update("CREATE TABLE built (d DECIMAL(38, 4), s TIMESTAMP(9), m MAP<STRING, INT>,"
                + " r ROW<a INT, b STRING>)");
        String text = "CAST(? AS STRING)";
        update("INSERT INTO built VALUES (" + text + ", " + text + ", map(?, CAST(" + text
                + " AS INT)), named_struct('a', CAST(" + text + " AS INT), 'b', ?))",
                "12345678901234567890.5", "2024-02-29 12:30:01.123456789", "k", "1", "2", "x");
        expect("SELECT d, s, m['k'], r['a'], r['b'] FROM built",
                "12345678901234567890.5000 2024-02-29 12:30:01.123456789 1 2 x");
        expect("SELECT CAST(? AS INT) + 1, CAST(? AS DOUBLE), ?", "3 0.5 x", "2", "0.5", "x");
    }

    static void sessionZone() throws Exception {
        Instant instant = Instant.parse("2024-02-29T20:00:00Z");
        update("CREATE TABLE instants (n INT, t TIMESTAMP_LTZ(3))");
        update("SET TIME ZONE 'Asia/Tokyo'");
        update("INSERT INTO instants VALUES (1, '2024-03-01 05:00:00'), (2, ?)",
                Timestamp.from(instant));
        expect("SELECT EXTRACT(HOUR FROM t) FROM instants", "5, 5");
        for (int n = 1; n <= 2; n++) {
            try (ResultSet row = query("SELECT t FROM instants WHERE n = ?", n)) {
                row.next();
                equal("instant " + n, instant, row.getObject(1, OffsetDateTime.class).toInstant());
            }
        }
        update("SET TIME ZONE '-03:00'");
        expect("SELECT EXTRACT(HOUR FROM t) FROM instants", "17, 17");
        refuses("Mars/Olympus", () -> update("SET TIME ZONE 'Mars/Olympus'"));
    }

    /** Outside UTC the driver shifts dates and times, except through the calls made here. */
    static void jvmZone() throws Exception {
        String table = "zone_" + Math.abs(TimeZone.getDefault().getRawOffset());
        update("CREATE TABLE " + table + " (d DATE, t TIME(0), s TIMESTAMP, z TIMESTAMP_LTZ)");
        LocalDateTime local = LocalDateTime.parse("2024-02-29T02:30:01.250");
        Timestamp stamp = Timestamp.valueOf(local);
        LocalDateTime inUtc = LocalDateTime.ofInstant(stamp.toInstant(), ZoneOffset.UTC);
        try (var insert =
                connection.prepareStatement("INSERT INTO " + table + " VALUES (?, ?, ?, ?)")) {
            insert.setDate(1, Date.valueOf(local.toLocalDate()), UTC);
            insert.setTime(2, Time.valueOf(local.toLocalTime()));
            insert.setTimestamp(3, stamp, UTC);
            insert.setTimestamp(4, Timestamp.valueOf(inUtc), UTC);
            insert.executeUpdate();
        }
        expect("SELECT concat_ws(' ', d, t, s, z) FROM " + table,
                "2024-02-29 02:30:01 " + local + " " + inUtc + "Z");
        try (ResultSet row = query("SELECT d, s, z FROM " + table)) {
            row.next();
            equal("date", "2024-02-29", row.getString(1));
            equal("timestamp", stamp, row.getTimestamp(2, UTC));
            equal("local", local, row.getObject(2, LocalDateTime.class));
            equal("instant", stamp.toInstant(), row.getObject(3, Instant.class));
        }
        update("SET 'table.local-time-zone' = '" + TimeZone.getDefault().getID() + "'");
        try (ResultSet row = query("SELECT z FROM " + table)) {
            row.next();
            equal("in the JVM's zone", stamp, row.getTimestamp(1));
        }
    }

    static void metadata() throws Exception {
        DatabaseMetaData about = connection.getMetaData();
        for (Method method : DatabaseMetaData.class.getDeclaredMethods()) {
            Object[] arguments = new Object[method.getParameterCount()];
            String[] names = {"fluss", database, "app_users"};
            for (int i = 0; i < arguments.length; i++) {
                Class<?> type = method.getParameterTypes()[i];
                if (type == String.class) {
                    arguments[i] = names[i % 3];
                } else if (type == boolean.class) {
                    arguments[i] = false;
                } else if (type == int.class) {
                    boolean ofResults = method.getName().contains("ResultSet");
                    arguments[i] = ofResults ? ResultSet.TYPE_FORWARD_ONLY : Types.INTEGER;
                }
            }
            attempt(method.toString(), () -> {
                try {
                    if (method.invoke(about, arguments) instanceof ResultSet rows) {
                        show(rows);
                    }
                } catch (InvocationTargetException e) {
                    if (!method.getName().matches(UNWRITTEN)) {
                        throw e;
                    }
                }
            });
        }
        equal("product", "datafusion-fluss", about.getDatabaseProductName());
        equal("transactions", false, about.supportsTransactions());
        equal("isolation", Connection.TRANSACTION_NONE, about.getDefaultTransactionIsolation());
        equal("CONVERT", false, about.supportsConvert());
    }

    /** What DBeaver's generic driver asks, from connecting to editing a row. */
    static void dbeaver() throws Exception {
        update("CREATE TABLE app0users (other INT)");
        update("CREATE VIEW app_names AS SELECT name FROM app_users");
        DatabaseMetaData about = connection.getMetaData();
        equal("valid", true, connection.isValid(5) && connection.getAutoCommit());
        equal("writable", false, about.isReadOnly());
        equal("quote", "\"", about.getIdentifierQuoteString());
        equal("table types", "TABLE, VIEW", show(about.getTableTypes()));
        equal("catalogs", "fluss", show(about.getCatalogs(), "TABLE_CAT"));
        String schemas = show(about.getSchemas("fluss", "%"), "TABLE_SCHEM");
        equal("schemas", true, List.of(schemas.split(", ")).contains(database));

        // It escapes the wildcards in names, and gives no catalog when there is only one.
        String escaped = about.getSearchStringEscape() + "_";
        String schema = database.replace("_", escaped);
        String table = "app_users".replace("_", escaped);
        for (String catalog : Arrays.asList("fluss", null)) {
            equal("tables", "app0users TABLE, app_names VIEW, app_users TABLE",
                    show(about.getTables(catalog, schema, "app%", null),
                            "TABLE_NAME", "TABLE_TYPE"));
            equal("columns", "name VARCHAR 1 1, region INTEGER 0 2, id INTEGER 0 3",
                    show(about.getColumns(catalog, schema, table, "%"),
                            "COLUMN_NAME", "TYPE_NAME", "NULLABLE", "ORDINAL_POSITION"));
            equal("key", "id 1, region 2",
                    show(about.getPrimaryKeys(catalog, database, "app_users"),
                            "COLUMN_NAME", "KEY_SEQ"));
            for (String keyless : List.of("app0users", "app_names", "%")) {
                equal(keyless, "", show(about.getPrimaryKeys(catalog, database, keyless)));
            }
            equal("references", "", show(about.getImportedKeys(catalog, database, "app_users")));
            equal("referrers", "", show(about.getExportedKeys(catalog, database, "app_users")));
        }

        String name = "fluss.\"" + database + "\".\"app_users\"";
        try (Statement statement = connection.createStatement()) {
            statement.setMaxRows(2);
            statement.setFetchSize(200);
            statement.execute("SELECT x.* FROM " + name + " x ORDER BY x.\"id\"");
            equal("first page", "Ada 7 1, Bo 7 2", show(statement.getResultSet()));
        }
        expect("SELECT COUNT(*) FROM " + name, "4");
        String key = " WHERE \"id\"=? AND \"region\"=?";
        equal("edited", 1, update("UPDATE " + name + " SET \"name\"=?" + key, "Di", 4, 7));
        expect("SELECT \"name\" FROM " + name + key, "Di", 4, 7);
        connection.close();
    }

    static PreparedStatement prepare(String sql, Object... values) throws SQLException {
        PreparedStatement statement = connection.prepareStatement(sql);
        for (int i = 0; i < values.length; i++) {
            if (values[i] instanceof Array array) {
                statement.setArray(i + 1, array);
            } else {
                statement.setObject(i + 1, values[i]);
            }
        }
        return statement;
    }

    static int update(String sql, Object... values) throws SQLException {
        if (values.length == 0) {
            try (Statement statement = connection.createStatement()) {
                return statement.executeUpdate(sql);
            }
        }
        try (PreparedStatement statement = prepare(sql, values)) {
            return statement.executeUpdate();
        }
    }

    static ResultSet query(String sql, Object... values) throws SQLException {
        PreparedStatement statement = prepare(sql, values);
        statement.closeOnCompletion();
        return statement.executeQuery();
    }

    static void expect(String sql, String rows, Object... values) {
        attempt(sql, () -> equal(sql, rows, show(query(sql, values))));
    }

    /** The named columns, or all, with spaces between cells and commas between rows. */
    static String show(ResultSet rows, String... names) throws SQLException {
        StringJoiner all = new StringJoiner(", ");
        try (rows) {
            while (rows.next()) {
                StringJoiner line = new StringJoiner(" ");
                ResultSetMetaData columns = rows.getMetaData();
                for (int i = 1; names.length == 0 && i <= columns.getColumnCount(); i++) {
                    line.add(rows.getString(i));
                }
                for (String name : names) {
                    line.add(rows.getString(name));
                }
                all.add(line.toString());
            }
        }
        return all.toString();
    }

    /** A value in a form that `equals` compares by content. */
    static Object plain(Object value) throws SQLException {
        if (value instanceof Array array) {
            return plain(array.getArray());
        } else if (value instanceof Object[] items) {
            return plain(Arrays.asList(items));
        } else if (value instanceof List<?> items) {
            List<Object> list = new ArrayList<>();
            for (Object item : items) {
                list.add(plain(item));
            }
            return list;
        } else if (value instanceof Map<?, ?> entries) {
            Map<Object, Object> map = new LinkedHashMap<>();
            for (Map.Entry<?, ?> entry : entries.entrySet()) {
                map.put(plain(entry.getKey()), plain(entry.getValue()));
            }
            return map;
        } else if (value instanceof byte[] bytes) {
            return Arrays.toString(bytes);
        }
        // Strings inside arrays, maps and rows are Arrow's `Text`.
        boolean isText = value != null && value.getClass().getSimpleName().equals("Text");
        return isText ? value.toString() : value;
    }

    static void equal(String what, Object expected, Object actual) throws SQLException {
        if (!Objects.equals(plain(expected), plain(actual))) {
            failures.add(what + ": expected " + plain(expected) + ", got " + plain(actual));
        }
    }

    static void refuses(String words, Action action) {
        try {
            action.run();
            failures.add("no error with '" + words + "'");
        } catch (Exception e) {
            if (!cause(e).toString().contains(words)) {
                failures.add("expected an error with '" + words + "', got " + cause(e));
            }
        }
    }

    static void attempt(String what, Action action) {
        try {
            action.run();
        } catch (Exception e) {
            failures.add(what + ": " + cause(e));
        }
    }

    static Throwable cause(Throwable error) {
        return error.getCause() == null ? error : cause(error.getCause());
    }
}
