"""Statements, their results in other libraries, and errors."""

import datetime as dt
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import datafusion_fluss as dff

ALL = "SELECT * FROM events ORDER BY id"
ROWS = [{"id": i, "name": f"n{i}"} for i in range(100)]


def test_results_stream_into_pyarrow_polars_and_duckdb(db: dff.Connection) -> None:
    assert pa.table(db.sql(ALL)).to_pylist() == ROWS
    assert pl.DataFrame(db.sql(ALL)).to_dicts() == ROWS
    assert duckdb.from_arrow(db.sql(ALL)).aggregate("sum(id)").fetchall() == [(4950,)]


def test_kept_rows_can_be_read_in_every_way(db: dff.Connection) -> None:
    result = db.sql(ALL)
    assert pa.schema(result).names == ["id", "name"]
    assert result.to_arrow().to_pylist() == ROWS
    assert result.to_pandas().to_dict("records") == ROWS
    assert result.to_polars().to_dicts() == ROWS
    assert [row for batch in result for row in batch.to_arrow().to_pylist()] == ROWS
    assert result.row_count == 100


def test_a_second_read_of_a_stream_is_an_error(db: dff.Connection) -> None:
    result = db.sql(ALL)
    assert sum(batch.num_rows for batch in result) == 100
    with pytest.raises(dff.InvalidInputError, match="read already"):
        result.to_arrow()
    with pytest.raises(OSError, match="read already"):
        pa.table(result)


def test_commands_and_writes_run_without_being_read(db: dff.Connection) -> None:
    assert db.sql("CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, n INT)").row_count == 0
    db.sql("INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    assert db.sql("DELETE FROM t WHERE n > ?", [1]).row_count == 2
    assert db.sql("SELECT * FROM t").to_arrow().to_pylist() == [{"id": 1, "n": 1}]


def test_parameters_keep_their_values(db: dff.Connection) -> None:
    values: list[dff.Parameter] = [
        None,
        True,
        -(2**63),
        2**70,
        0.1,
        float("inf"),
        Decimal("-0.012"),
        "it's \0 é",
        b"\xff\0",
        dt.date(2024, 2, 29),
        dt.time(1, 2, 3, 4),
        dt.datetime(1969, 1, 2, 3, 4, 5, 6),
        dt.datetime(2024, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=5))),
    ]
    for value in values:
        assert db.sql("SELECT $1 AS v", [value]).to_arrow().to_pylist() == [{"v": value}]
    with pytest.raises(dff.InvalidInputError, match=r"parameter \$1"):
        db.sql("SELECT $1", [Decimal("NaN")])


def test_errors_have_the_class_of_their_kind(db: dff.Connection, bootstrap: str) -> None:
    with pytest.raises(dff.InvalidInputError):
        db.sql("SELEC 1")
    with pytest.raises(dff.NotFoundError, match="missing"):
        db.scan("missing")
    with pytest.raises(dff.AlreadyExistsError, match="events"):
        db.sql("CREATE TABLE events (id INT)")
    with pytest.raises(dff.UnsupportedError, match="transactions"):
        db.sql("START TRANSACTION")
    with pytest.raises(dff.InvalidInputError, match=r"client\.request-timeout"):
        dff.connect(bootstrap, {"client.request-timeuot": "1s"})


def test_a_nul_in_a_message_or_a_name_is_an_exception(db: dff.Connection) -> None:
    with pytest.raises(OSError, match="Cannot cast"):
        pa.table(db.sql("SELECT CAST(name || ? AS INT) AS n FROM events", ["\0"]))
    with pytest.raises(dff.FlussError):
        db.sql('SELECT 1 AS "a\0b"').to_arrow()


def test_a_closed_connection_refuses_statements(db: dff.Connection) -> None:
    db.close()
    with pytest.raises(dff.InvalidInputError, match="closed"):
        db.sql("SELECT 1")


def test_streaming_mode_keeps_an_aggregate_current(db: dff.Connection) -> None:
    db.sql("CREATE TABLE t AS SELECT 5 AS n")
    db.sql("SET 'execution.runtime-mode' = 'streaming'")
    with db.sql("SELECT sum(n) AS total FROM t HAVING count(*) > 0") as result:
        changes = (row for batch in result for row in batch.to_arrow().to_pylist())
        assert next(changes) == {"total": 5, "__row_kind": "+I"}
        db.sql("INSERT INTO t VALUES (2)")
        assert next(changes) == {"total": 5, "__row_kind": "-U"}
        assert next(changes) == {"total": 7, "__row_kind": "+U"}


def test_notebook_shows_the_first_rows_and_leaves_all_to_be_read(db) -> None:
    result = db.sql("SELECT id, '<b>' AS \"a&b\" FROM events ORDER BY id")
    assert "to_arrow()" in repr(result)
    shown = result._repr_html_()
    assert "<th>id</th><th>a&amp;b</th>" in shown
    assert "<tr><td>19</td><td>&lt;b&gt;</td></tr></tbody>" in shown
    assert result.to_arrow()["id"].to_pylist() == list(range(100))
    assert "The first 20 of 100 rows" in result._repr_html_()

    with db.sql("SELECT * FROM fluss_scan('events', start => 'latest', stop => 'never')") as idle:
        assert "<tbody></tbody>" in idle._repr_html_()

    closed = db.sql("SELECT 1")
    assert "1 row" in closed._repr_html_()
    closed.close()
    with pytest.raises(dff.InvalidInputError, match="closed"):
        closed.to_arrow()
