"""Writing other libraries' data, and reading it back with the official client."""

import asyncio
import datetime as dt
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import duckdb
import fluss
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import datafusion_fluss as dff

COLUMNS = """id INT, flag BOOLEAN, big BIGINT, ratio DOUBLE, price DECIMAL(20, 3), label STRING,
    raw BYTES, born DATE, seen TIMESTAMP(6)"""
FULL: dict[str, object] = {
    "id": 1,
    "flag": True,
    "big": -(2**63),
    "ratio": 0.1,
    "price": Decimal("-12345678901234567.891"),
    "label": "žluťoučký 🐎",
    "raw": b"\0\xff",
    "born": dt.date(1969, 12, 31),
    "seen": dt.datetime(2024, 2, 29, 1, 2, 3, 456789),
}
ROWS = [FULL, {**dict.fromkeys(FULL), "id": 2}]


async def open_with_pyfluss(bootstrap: str, database: str) -> Any:
    connection = await fluss.FlussConnection.create(fluss.Config({"bootstrap.servers": bootstrap}))
    return await connection.get_table(fluss.TablePath(database, "t"))


def test_pyfluss_reads_appended_values(db: dff.Connection, bootstrap: str, database: str) -> None:
    db.sql(f"CREATE TABLE t ({COLUMNS}) WITH ('bucket.num' = '1')")
    assert db.write("t", pa.Table.from_pylist(ROWS)) == 2

    async def read() -> Any:
        table = await open_with_pyfluss(bootstrap, database)
        scanner = await table.new_scan().create_record_batch_log_scanner()
        scanner.subscribe(0, 0)
        return await scanner.to_arrow()

    assert asyncio.run(read()).to_pylist() == ROWS


def test_pyfluss_looks_up_upserted_values(
    db: dff.Connection, bootstrap: str, database: str
) -> None:
    db.sql(f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id) NOT ENFORCED) WITH ('bucket.num' = '3')")
    assert db.write("t", pa.Table.from_pylist(ROWS)) == 2

    async def read() -> list[Any]:
        lookuper = (await open_with_pyfluss(bootstrap, database)).new_lookup().create_lookuper()
        return [await lookuper.lookup({"id": row["id"]}) for row in ROWS]

    assert asyncio.run(read()) == ROWS


class ArrayOnly:
    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        return pa.record_batch({"id": [0, 105], "name": ["", "x"]}).slice(1).__arrow_c_array__()


def test_any_arrow_compatible_object_can_be_written(db: dff.Connection) -> None:
    sources = [
        pa.table({"name": ["x"], "id": [100]}),
        pd.DataFrame({"id": [101], "name": ["x"]}, index=[7]),
        pl.DataFrame({"id": [102], "name": ["x"]}),
        duckdb.sql("SELECT 103 AS id, 'x' AS name"),
        db.sql("SELECT 104 AS id, 'x' AS name"),
        ArrayOnly(),
    ]
    assert [db.write("events", source) for source in sources] == [1] * 6
    written = db.sql("SELECT id FROM events WHERE name = 'x' ORDER BY id").to_arrow()
    assert written["id"].to_pylist() == list(range(100, 106))


def test_the_mode_says_whether_the_table_may_exist(db: dff.Connection) -> None:
    data = pa.table({"n": [1]})
    with pytest.raises(dff.NotFoundError):
        db.write("t", data)
    db.write("t", data, mode="create")
    with pytest.raises(dff.AlreadyExistsError):
        db.write("t", data, mode="create")
    db.write("t", data, mode="create_or_append")
    assert db.sql("SELECT * FROM t").row_count == 2


def test_a_failing_source_fails_the_write(db: dff.Connection) -> None:
    batch = pa.record_batch({"id": [1], "name": ["x"]})

    def batches() -> Iterator[Any]:
        yield batch
        raise RuntimeError("the source broke")

    with pytest.raises(dff.FlussError, match="the source broke"):
        db.write("events", pa.RecordBatchReader.from_batches(batch.schema, batches()))


@pytest.mark.parametrize("data", [[1], pa.array([1]), pa.chunked_array([[1]])])
def test_what_is_not_a_table_is_refused(db: dff.Connection, data: object) -> None:
    with pytest.raises(dff.InvalidInputError):
        db.write("events", data)
