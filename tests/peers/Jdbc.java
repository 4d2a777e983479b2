import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Time;
import java.sql.Timestamp;
import java.util.Arrays;
import java.util.StringJoiner;

/** Uses the Flight SQL server through Arrow's JDBC driver, and prints what it sees. */
public final class Jdbc {
    /** Takes the server's address and an empty database; the password is in the environment. */
    public static void main(String[] args) throws SQLException {
        String url = "jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false";
        String database = args[1];
        try (Connection connection =
                        DriverManager.getConnection(url, "ada", System.getenv("PASSWORD"));
                Statement statement = connection.createStatement()) {
            statement.execute("USE \"" + database + "\"");
            statement.execute("CREATE TABLE users (id INT PRIMARY KEY NOT ENFORCED, name STRING)");
            int count = statement.executeUpdate("INSERT INTO users VALUES (1, 'Ada'), (2, 'Bo')");
            System.out.println("inserted " + count);

            try (PreparedStatement insert =
                    connection.prepareStatement("INSERT INTO users VALUES (?, ?)")) {
                insert.setInt(1, 3);
                insert.setString(2, "Cy");
                System.out.println("inserted " + insert.executeUpdate());
            }
            try (PreparedStatement select =
                    connection.prepareStatement("SELECT name FROM users WHERE id = ?")) {
                select.setInt(1, 3);
                print("found", select.executeQuery(), "name");
            }

            statement.execute("CREATE TABLE times (a TIMESTAMP(0), b TIMESTAMP(6), c TIMESTAMP_LTZ(9), d TIME(0), e TIME(6))");
            try (PreparedStatement insert = connection.prepareStatement("INSERT INTO times VALUES (?, ?, ?, ?, ?)")) {
                insert.setTimestamp(1, Timestamp.valueOf("2024-02-29 12:30:01"));
                insert.setTimestamp(2, Timestamp.valueOf("2024-02-29 12:30:01.25"));
                insert.setTimestamp(3, Timestamp.valueOf("2024-02-29 12:30:01.5"));
                insert.setTime(4, Time.valueOf("12:30:01"));
                insert.setTime(5, Time.valueOf("23:59:59"));
                insert.executeUpdate();
            }
            try (PreparedStatement select =
                    connection.prepareStatement("SELECT concat_ws(' ', a, b, c, d, e) AS t FROM times WHERE b = ?")) {
                select.setTimestamp(1, Timestamp.valueOf("2024-02-29 12:30:01.25"));
                print("times", select.executeQuery(), "t");
            }
            statement.execute("DROP TABLE times");

            String types =
                    "SELECT arrow_cast('v', 'Utf8View'), arrow_cast('d', 'Dictionary(Int32, Utf8)'),"
                            + " make_array(arrow_cast('a', 'Utf8View')), CAST(1.5 AS DECIMAL(4, 2))";
            try (ResultSet row = statement.executeQuery(types)) {
                row.next();
                System.out.printf(
                        "types %s %s %s %s%n",
                        row.getString(1),
                        row.getString(2),
                        Arrays.toString((Object[]) row.getArray(3).getArray()),
                        row.getBigDecimal(4));
            }

            DatabaseMetaData about = connection.getMetaData();
            System.out.println("product " + about.getDatabaseProductName());
            print("table", about.getTables("fluss", database, "%", null), "TABLE_NAME", "TABLE_TYPE");
            print("column", about.getColumns("fluss", database, "users", "%"), "COLUMN_NAME");
            print("key", about.getPrimaryKeys("fluss", database, "users"), "COLUMN_NAME", "KEY_SEQ");
        }
    }

    private static void print(String label, ResultSet rows, String... columns) throws SQLException {
        try (rows) {
            while (rows.next()) {
                StringJoiner line = new StringJoiner(" ").add(label);
                for (String column : columns) {
                    line.add(rows.getString(column));
                }
                System.out.println(line);
            }
        }
    }
}
