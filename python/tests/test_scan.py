"""Following a log, and resuming it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import datafusion_fluss as dff


def take(batches: Iterator[dff.Batch], count: int) -> list[int]:
    ids: list[int] = []
    while len(ids) < count:
        ids += next(batches).to_arrow()["id"].to_pylist()
    return sorted(ids)


def test_metadata_adds_the_position_columns(db: dff.Connection) -> None:
    table = db.scan("events", metadata=True).to_arrow()
    assert table.column_names == ["id", "name", "__row_kind", "__bucket", "__offset", "__timestamp"]
    assert sorted(table["id"].to_pylist()) == list(range(100))


def test_resuming_after_any_batch_yields_exactly_the_rest(db: dff.Connection) -> None:
    for i in range(100, 104):
        db.sql("INSERT INTO events VALUES (?, 'late')", [i])
    seen: list[int] = []
    for batch in db.scan("events"):
        seen += batch.to_arrow()["id"].to_pylist()
        rest = db.scan("events", checkpoint=batch.checkpoint).to_arrow()["id"].to_pylist()
        assert sorted(seen + rest) == list(range(104))
    assert len(seen) == 104


def test_an_unbounded_scan_follows_writes_and_resumes(db: dff.Connection) -> None:
    with db.scan("events", stop="never") as scan:
        assert take(scan, 100) == list(range(100))
        db.sql("INSERT INTO events VALUES (100, 'a')")
        assert take(scan, 1) == [100]
    db.sql("INSERT INTO events VALUES (101, 'b')")
    with db.scan("events", stop="never", checkpoint=scan.checkpoint) as resumed:
        assert take(resumed, 1) == [101]


def test_collecting_an_unbounded_scan_is_refused(db: dff.Connection) -> None:
    with pytest.raises(dff.InvalidInputError, match="never finish"):
        db.scan("events", stop="never").to_arrow()


def test_a_damaged_checkpoint_is_refused(db: dff.Connection) -> None:
    with pytest.raises(dff.InvalidInputError):
        db.scan("events", checkpoint="{")


def test_closing_fails_a_reader_on_another_thread(db: dff.Connection) -> None:
    scan = db.scan("events", stop="never")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(pa.table, scan)
        db.close()
        with pytest.raises(OSError, match="closed"):
            reading.result(timeout=60)
