"""The calls that Superset and Grafana make to `fluss-sql serve`.

Superset reaches Flight SQL through the SQLAlchemy dialect of `flightsql-dbapi`, which runs here as
it is. Grafana's data sources are written in Go: their requests are sent with that package's client.
"""

import os
import subprocess
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa
from flightsql import FlightSQLClient
from pyarrow.flight import FlightInfo

TOKEN = "t0ken"
DATABASE = f"bi_{uuid.uuid4().hex[:12]}"
EPOCH = datetime(1970, 1, 1)
# The rows of `sales` span the end of a year, and fall on no round time.
TIMES = [datetime(2023, 12, 30, 22, 7, 11) + timedelta(seconds=9973 * i) for i in range(40)]
START, END = datetime(2023, 12, 31, 6), datetime(2024, 1, 2, 18)
SHOWN = [time for time in TIMES if START <= time < END]


def read(client: FlightSQLClient, info: FlightInfo) -> pa.Table:
    # Grafana refuses a result with any other number of endpoints.
    (endpoint,) = info.endpoints
    return client.do_get(endpoint.ticket).read_all()


def rows(client: FlightSQLClient, sql: str) -> list[tuple[object, ...]]:
    columns = read(client, client.execute(sql)).columns
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def binned(seconds: int) -> Callable[[datetime], datetime]:
    return lambda time: time - (time - EPOCH) % timedelta(seconds=seconds)


def counts(keys: Iterator[object]) -> list[tuple[object, int]]:
    return sorted(Counter(keys).items())


@pytest.fixture(scope="module")
def port(fluss_sql: str, bootstrap: str) -> Iterator[int]:
    command = [fluss_sql, "--bootstrap-servers", bootstrap, "serve", "--listen", "127.0.0.1:0"]
    env = {**os.environ, "FLUSS_SERVE_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield int(server.stdout.readline().rsplit(":", 1)[-1])
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def client(port: int) -> Iterator[FlightSQLClient]:
    """A client whose session has the view `recent`, beside the table `sales`."""
    client = FlightSQLClient(host="127.0.0.1", port=port, token=TOKEN, insecure=True)
    values = ", ".join(
        f"({i}, 'n{i}', {i}.25, {i % 2 == 0}, DATE '{time.date()}', TIMESTAMP '{time}',"
        f" TIMESTAMP '{time}')"
        for i, time in enumerate(TIMES)
    )
    for sql in [
        f"CREATE DATABASE {DATABASE}",
        f"CREATE TABLE {DATABASE}.sales (id BIGINT PRIMARY KEY NOT ENFORCED, name STRING,"
        " price DECIMAL(8, 2), paid BOOLEAN, due DATE, sold TIMESTAMP(3), seen TIMESTAMP_LTZ(6))",
        f"INSERT INTO {DATABASE}.sales VALUES {values}",
        f"CREATE VIEW {DATABASE}.recent AS SELECT id FROM {DATABASE}.sales",
    ]:
        client.execute(sql)
    yield client
    client.execute(f"DROP DATABASE {DATABASE} CASCADE")
    client.close()


def make_engine(port: int, features: str = "") -> sa.engine.Engine:
    url = f"datafusion://127.0.0.1:{port}?insecure=true&token={TOKEN}{features}"
    return sa.create_engine(url, poolclass=sa.pool.NullPool)


@pytest.fixture
def engine(port: int, client: FlightSQLClient) -> sa.engine.Engine:
    return make_engine(port, "&feature-sqlalchemy-primary-keys=on")


def test_superset_tests_the_connection_and_describes_a_table(engine: sa.engine.Engine) -> None:
    assert engine.dialect.do_ping(engine.raw_connection())
    inspector = sa.inspect(engine)
    assert DATABASE in inspector.get_schema_names()
    assert "sales" in inspector.get_table_names(DATABASE)
    assert inspector.has_table("sales", DATABASE)
    assert not inspector.has_table("absent", DATABASE)
    columns = inspector.get_columns("sales", DATABASE)
    assert [(c["name"], str(c["type"]), c["nullable"]) for c in columns] == [
        ("id", "BIGINT", False),
        ("name", "TEXT", True),
        ("price", "DECIMAL", True),
        ("paid", "BOOLEAN", True),
        ("due", "DATE", True),
        ("sold", "TIMESTAMP", True),
        ("seen", "TIMESTAMP", True),
    ]
    assert inspector.get_pk_constraint("sales", DATABASE)["constrained_columns"] == ["id"]
    assert inspector.get_foreign_keys("sales", DATABASE) == []
    assert inspector.get_indexes("sales", DATABASE) == []


def test_superset_previews_a_table_through_a_raw_cursor(engine: sa.engine.Engine) -> None:
    names = ["id", "name", "price", "paid", "due", "sold"]
    table = sa.table("sales", *map(sa.column, names), schema=DATABASE)
    preview = sa.select(table).order_by(table.c.id).limit(2)
    connection = engine.raw_connection()
    cursor = connection.cursor()
    cursor.execute(str(preview.compile(engine, compile_kwargs={"literal_binds": True})))
    assert [column[0] for column in cursor.description] == names
    # The dialect gives a date as its midnight.
    assert cursor.fetchall() == [
        [i, f"n{i}", Decimal(f"{i}.25"), i == 0, binned(86400)(TIMES[i]), TIMES[i]] for i in (0, 1)
    ]


def first_of_month(time: datetime, months: int) -> datetime:
    return datetime(time.year, time.month - (time.month - 1) % months, 1)


GRAINS: dict[str, Callable[[datetime], datetime]] = {
    "DATE_TRUNC('second', {})": binned(1),
    "DATE_TRUNC('minute', {})": binned(60),
    "DATE_TRUNC('hour', {})": binned(3600),
    "DATE_TRUNC('day', {})": binned(86400),
    "DATE_TRUNC('week', {})": lambda time: binned(86400)(time) - timedelta(days=time.weekday()),
    "DATE_TRUNC('month', {})": lambda time: first_of_month(time, 1),
    "DATE_TRUNC('quarter', {})": lambda time: first_of_month(time, 3),
    "DATE_TRUNC('year', {})": lambda time: first_of_month(time, 12),
    "DATE_BIN(INTERVAL '30 seconds', {}, TIMESTAMP '1970-01-01 00:00:00')": binned(30),
    "DATE_BIN(INTERVAL '15 minutes', {}, TIMESTAMP '1970-01-01 00:00:00')": binned(900),
}


@pytest.mark.parametrize("column", ["sold", "seen"])
def test_superset_charts_by_each_time_grain(engine: sa.engine.Engine, column: str) -> None:
    connection = engine.raw_connection()
    cursor = connection.cursor()
    for grain, model in GRAINS.items():
        bucket = grain.format(column)
        cursor.execute(
            f'SELECT {bucket} AS {column}, COUNT(*) AS "count" FROM {DATABASE}.sales'
            f" WHERE {column} >= TIMESTAMP '{START}.000000' AND {column} < TIMESTAMP '{END}.000000'"
            f' GROUP BY {bucket} ORDER BY "count" DESC LIMIT 10000'
        )
        found = sorted((time.replace(tzinfo=None), count) for time, count in cursor.fetchall())
        assert found == counts(map(model, SHOWN)), grain


@pytest.mark.parametrize("prepared", ["off", "on"])
@pytest.mark.usefixtures("client")
def test_sqlalchemy_binds_values_and_a_limit(port: int, prepared: str) -> None:
    engine = make_engine(port, f"&feature-sqlalchemy-prepared-statements={prepared}")
    sales = sa.table("sales", *map(sa.column, ["id", "name", "price"]), schema=DATABASE)
    query = sa.select(sales.c.name).where(sales.c.id > 3, sales.c.name != "n5", sales.c.price < 8.5)
    with engine.connect() as connection:
        found = connection.execute(query.order_by(sales.c.id).limit(2).offset(1))
        assert found.scalars().all() == ["n6", "n7"]


def test_grafana_checks_health_and_reads_all_of_the_servers_info(client: FlightSQLClient) -> None:
    assert rows(client, "select 1") == [(1,)]
    info = read(client, client.get_sql_info([])).to_pylist()
    assert {"info_name": 0, "value": "datafusion-fluss"} in info


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (["BASE TABLE", "table"], [("sales", "BASE TABLE")]),  # What Grafana asks for.
        (["table", "view"], [("recent", "view"), ("sales", "table")]),
        (["BASE TABLE", "TABLE"], [("sales", "TABLE")]),
        (["SYSTEM TABLE"], []),
        ([], [("recent", "VIEW"), ("sales", "TABLE")]),
    ],
)
def test_tables_are_listed_once_under_the_type_that_was_asked_for(
    client: FlightSQLClient, types: list[str], expected: list[tuple[str, str]]
) -> None:
    tables = read(client, client.get_tables(table_types=types)).to_pylist()
    mine = [table for table in tables if table["db_schema_name"] == DATABASE]
    assert [(table["table_name"], table["table_type"]) for table in mine] == expected


def test_grafana_finds_columns_by_the_tables_name_alone(client: FlightSQLClient) -> None:
    info = client.get_tables(table_name_filter_pattern="sales", include_schema=True)
    schema = pa.ipc.read_schema(read(client, info)["table_schema"][0].as_buffer())
    assert schema.names == ["id", "name", "price", "paid", "due", "sold", "seen"]
    assert schema.field("name").type == pa.string()


def test_grafanas_query_editor_reads_the_information_schema(client: FlightSQLClient) -> None:
    where = f"WHERE table_schema = '{DATABASE}'"
    tables = f"SELECT table_name FROM information_schema.tables {where} ORDER BY table_name"
    assert rows(client, tables) == [("recent",), ("sales",)]
    columns = rows(
        client,
        f"SELECT column_name, data_type FROM information_schema.columns {where}"
        " AND table_name = 'sales' ORDER BY column_name",
    )
    assert [name for name, _ in columns] == ["due", "id", "name", "paid", "price", "seen", "sold"]


def test_grafanas_query_editor_falls_back_on_the_current_database(client: FlightSQLClient) -> None:
    client.execute(f"USE {DATABASE}")
    sql = "SELECT table_name FROM information_schema.tables WHERE table_schema = database()"
    assert rows(client, f"{sql} ORDER BY table_name") == [("recent",), ("sales",)]


def test_a_cast_gives_the_nanoseconds_that_grafana_assumes(client: FlightSQLClient) -> None:
    casts = "CAST(sold AS TIMESTAMP(9)) AS a, CAST(seen AS TIMESTAMP_LTZ(9)) AS b"
    table = read(client, client.execute(f"SELECT {casts} FROM {DATABASE}.sales WHERE id = 0"))
    nanos = (TIMES[0] - EPOCH) // timedelta(seconds=1) * 10**9
    assert [column[0].value for column in table.columns] == [nanos, nanos]


@pytest.mark.parametrize("column", ["sold", "seen"])
def test_grafanas_macros_filter_and_group_by_time(client: FlightSQLClient, column: str) -> None:
    start, end = (f"'{time.isoformat()}Z'" for time in (START, END))
    # $__timeRange, then $__timeFrom and $__timeTo.
    for shown in [
        f"{column} >= {start} AND {column} <= {end}",
        f"{column} >= cast({start} as timestamp) AND {column} <= cast({end} as timestamp)",
    ]:
        source = f"FROM {DATABASE}.sales WHERE {shown}"
        # $__dateBin
        bucket = f"date_bin(interval '21600 second', {column}, timestamp '1970-01-01T00:00:00Z')"
        found = rows(client, f"SELECT {bucket} AS time, count(*) {source} GROUP BY 1 ORDER BY 1")
        assert [(time.replace(tzinfo=None), count) for time, count in found] == counts(
            map(binned(21600), SHOWN)
        )
        # $__timeGroup
        parts = ",".join(f"datepart('{part}', {column})" for part in ["day", "month", "year"])
        found = rows(client, f"SELECT {parts}, count(*) {source} GROUP BY {parts}")
        assert sorted((date(year, month, day), n) for day, month, year, n in found) == counts(
            time.date() for time in SHOWN
        )
