"""`fluss-sql serve` through the ADBC Flight SQL driver."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from adbc_driver_manager import Error

PASSWORD = "open sesame"
TOKEN = "t0ken"


@pytest.fixture
def uri(fluss_sql: str, bootstrap: str) -> Iterator[str]:
    command = [fluss_sql, "--bootstrap-servers", bootstrap, "serve", "--listen", "127.0.0.1:0"]
    env = {**os.environ, "FLUSS_SERVE_PASSWORD": PASSWORD, "FLUSS_SERVE_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def connect(uri: str, password: str = PASSWORD) -> dbapi.Connection:
    login = {"username": "fluss", "password": password}
    return dbapi.connect(uri, db_kwargs=login, autocommit=True)


@pytest.fixture
def cursor(uri: str, database: str) -> Iterator[dbapi.Cursor]:
    with connect(uri) as connection, connection.cursor() as cursor:
        cursor.execute(f'USE "{database}"')
        yield cursor


def test_writes_run_once_without_being_fetched(cursor: dbapi.Cursor) -> None:
    cursor.execute("CREATE TABLE t (id INT)")
    cursor.execute("INSERT INTO t VALUES (1), (2)")
    assert cursor.rowcount == 2
    cursor.execute("SELECT id FROM t ORDER BY id")
    assert cursor.fetchall() == [(1,), (2,)]


def test_parameters_bind_to_writes_and_queries(cursor: dbapi.Cursor) -> None:
    cursor.execute("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, name STRING)")
    cursor.executemany("INSERT INTO t VALUES (?, ?)", [(1, "Ada"), (2, "Bo")])
    assert cursor.rowcount == 2
    for key, name in [(2, "Bo"), (1, "Ada")]:
        cursor.execute("SELECT name FROM t WHERE id = ?", (key,))
        assert cursor.fetchall() == [(name,)]


def test_ingested_table_reads_back_and_is_listed(cursor: dbapi.Cursor, database: str) -> None:
    rows = pa.table({"id": [1, 2], "tags": [["a"], None]})
    assert cursor.adbc_ingest("t", rows, mode="create") == 2
    cursor.execute("SELECT * FROM t ORDER BY id")
    assert cursor.fetch_arrow_table().to_pylist() == rows.to_pylist()
    connection = cursor.connection
    assert connection.adbc_current_db_schema == database
    assert connection.adbc_get_table_schema("t", db_schema_filter=database).names == ["id", "tags"]
    assert connection.adbc_get_info()["vendor_name"] == "datafusion-fluss"


def test_unbounded_query_delivers_later_rows(cursor: dbapi.Cursor, database: str) -> None:
    cursor.execute("CREATE TABLE t AS SELECT 1 AS id")
    with cursor.connection.cursor() as follower:
        follower.execute(f"SELECT id FROM fluss_scan('{database}.t', stop => 'never')")
        assert follower.fetchone() == (1,)
        cursor.execute("INSERT INTO t VALUES (2)")
        assert follower.fetchone() == (2,)


def test_clients_with_one_token_share_no_views(uri: str) -> None:
    login = {"adbc.flight.sql.authorization_header": f"Bearer {TOKEN}"}
    with (
        dbapi.connect(uri, db_kwargs=login, autocommit=True) as one,
        dbapi.connect(uri, db_kwargs=login, autocommit=True) as other,
        one.cursor() as mine,
        other.cursor() as theirs,
    ):
        mine.execute("CREATE VIEW seven AS SELECT 7")
        mine.execute("SELECT * FROM seven")
        assert mine.fetchall() == [(7,)]
        with pytest.raises(Error, match="seven"):
            theirs.execute("SELECT * FROM seven")


def test_wrong_password_is_refused(uri: str) -> None:
    with pytest.raises(Error, match="wrong user name or password"):
        connect(uri, "guess")


def test_files_are_out_of_reach(cursor: dbapi.Cursor, tmp_path: Path) -> None:
    with pytest.raises(Error, match="external access is off"):
        cursor.execute(f"COPY (SELECT 1) TO '{tmp_path / 'out.csv'}'")
    assert not list(tmp_path.iterdir())
