"""The sessions under test. They stay open for the whole run, so what they remember grows old."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

import datafusion_fluss

from .datatypes import SECOND, Row
from .encoding import from_arrow, to_arrow
from .model import Write
from .schemas import DATABASE, Schema

T = TypeVar("T")
NO_CACHE = {"client.scanner.cache.memory-size": "0"}
HANG_SECONDS = 120


class Session:
    def __init__(self, name: str, bootstrap: str, options: dict[str, str], *settings: str) -> None:
        self.name = name
        self.utc_offset = 0
        options = {"client.request-timeout": "60s", **options}
        self._connection = datafusion_fluss.connect(bootstrap, options)
        for statement in (f"USE {DATABASE}", *settings):
            self._connection.sql(statement)

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: str) -> list[Row] | Exception:
        return _outcome(lambda: from_arrow(self._connection.sql(query).to_arrow()))

    def execute(self, statement: str) -> int | Exception:
        return _outcome(lambda: self._connection.sql(statement).row_count)

    def write(self, schema: Schema, write: Write) -> int | Exception:
        arrays = {
            column.name: to_arrow([row[i] for row in write.rows], column.type)
            for i, column in enumerate(schema.columns)
        }
        return _outcome(lambda: self._connection.write(schema.name, pa.table(arrays)))


def open_sessions(bootstrap: str, cache: Path) -> list[Session]:
    # Three sessions share the disk, as processes would.
    disk = {"client.scanner.cache.dir": str(cache)}
    small = {
        "client.scanner.log.fetch.max-bytes-for-bucket": "2kb",
        "client.scanner.cache.memory-size": "256kb",
        "client.lookup.max-batch-size": "3",
    }
    batches = "SET datafusion.execution.batch_size = 16"
    # This zone is eight hours ahead of UTC in every year.
    zoned = Session("cache, UTC+8", bootstrap, {}, "SET 'table.local-time-zone' = 'Etc/GMT-8'")
    zoned.utc_offset = 8 * 3600 * SECOND
    return [
        Session("both caches", bootstrap, disk),
        Session("disk cache", bootstrap, NO_CACHE | disk),
        Session("no cache", bootstrap, NO_CACHE),
        Session(
            "no cache, no lookup joins", bootstrap, NO_CACHE | {"client.lookup.join.max-rows": "0"}
        ),
        Session("small cache, fetches and batches", bootstrap, small | disk, batches),
        zoned,
    ]


def _outcome(work: Callable[[], T]) -> T | Exception:
    """The answer or the error. A statement that hangs gets an error too."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"no answer in {HANG_SECONDS} s")

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(HANG_SECONDS)
    try:
        return work()
    except Exception as error:
        return error
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
