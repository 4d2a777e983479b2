"""A session on a Fluss cluster."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from . import _native
from ._parameters import Parameter, encode
from ._providers import Catalog, Table
from ._results import Result, Scan
from .errors import InvalidInputError


def connect(
    bootstrap_servers: str = "localhost:9123",
    options: Mapping[str, str | int | bool] | None = None,
) -> Connection:
    """Connect to a cluster.

    Args:
        bootstrap_servers: ``HOST:PORT``, or several separated by commas.
        options: Client options under Fluss's own keys, such as ``client.request-timeout``.

    Raises:
        UnavailableError: No server answered.
        DeniedError: The credentials were refused.
    """
    pairs = [
        (key, str(value).lower() if isinstance(value, bool) else str(value))
        for key, value in (options or {}).items()
    ]
    return Connection(_native.Connection(bootstrap_servers, pairs))


class Connection:
    """A SQL session on a cluster, from ``connect``. Threads can share one.

    Outside SQL, a table is named ``database.table``, or ``table`` in the current database, without
    quotes.
    """

    def __init__(self, connection: _native.Connection) -> None:
        self._connection: _native.Connection | None = connection

    def sql(self, query: str, parameters: Sequence[Parameter] | None = None) -> Result:
        """Run one statement.

        A command or a write has finished when this returns. A query runs as its result is read.

        Args:
            query: DataFusion's SQL, or Flink's DDL.
            parameters: One value for each ``?``, or for ``$1``, ``$2`` and so on.
        """
        return Result(*self._open().sql(query, encode(() if parameters is None else parameters)))

    def scan(
        self,
        table: str,
        *,
        start: str | datetime | None = None,
        stop: str | datetime | None = None,
        metadata: bool = False,
        checkpoint: str | None = None,
    ) -> Scan:
        """Read a table's log, batch by batch, with the position after each.

        Args:
            table: The table. Its columns are followed by ``__row_kind``.
            start: ``"earliest"`` (the default), ``"latest"``, ``"full"`` (the current rows, then
                the changes), a time, or offsets such as ``"0:120,1:98"``. A time without a zone
                is in UTC.
            stop: ``"latest"`` (the default), ``"never"``, a time, or offsets.
            metadata: Whether to add ``__bucket``, ``__offset`` and ``__timestamp``.
            checkpoint: Where to resume: the ``checkpoint`` of an earlier scan or of a batch.
        """
        return Scan(
            *self._open().scan(table, (_cursor(start), _cursor(stop), metadata), checkpoint)
        )

    def write(
        self,
        table: str,
        data: object,
        *,
        mode: Literal["append", "create", "create_or_append"] = "append",
    ) -> int:
        """Append to a log table or upsert into a primary-key table, and return the row count.

        There is no transaction: if the write fails, some rows may have been written.

        Args:
            table: The table, whose columns are matched by name.
            data: Anything with ``__arrow_c_stream__`` or ``__arrow_c_array__``: data from pyarrow,
                pandas, Polars, DuckDB or DataFusion, or a result of this package.
            mode: ``"append"`` needs the table to exist, ``"create"`` makes a log table with the
                data's columns, and ``"create_or_append"`` makes it if it is missing.
        """
        return self._open().write(table, _stream(data), mode)

    def table(
        self,
        table: str,
        *,
        start: str | datetime | None = None,
        stop: str | datetime | None = None,
        metadata: bool = False,
    ) -> Table:
        """A table to register in a ``datafusion.SessionContext``.

        It holds the current rows or, given any of ``scan``'s arguments, the log.
        """
        is_log = start is not None or stop is not None or metadata
        log = (_cursor(start), _cursor(stop), metadata) if is_log else None
        connection = self._open()
        return Table(connection.table(table, log), connection)

    def catalog(self) -> Catalog:
        """The cluster as a live catalog, to register in a ``datafusion.SessionContext``."""
        return Catalog(self._open())

    def close(self) -> None:
        """Cancel the results that are still being read, and give back their snapshot leases."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _open(self) -> _native.Connection:
        connection = self._connection
        if connection is None:
            raise InvalidInputError("the connection is closed: call connect() again")
        return connection

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _cursor(cursor: str | datetime | None) -> str | None:
    return cursor.isoformat() if isinstance(cursor, datetime) else cursor


def _stream(data: Any) -> object:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame) and not any(data.index.names):
        # A filtered frame would export its row labels as one more column.
        data = data.reset_index(drop=True)
    if hasattr(data, "__arrow_c_stream__"):
        return data.__arrow_c_stream__()
    if hasattr(data, "__arrow_c_array__"):
        return _native.Batches.from_array(*data.__arrow_c_array__()).export_stream()
    raise InvalidInputError(
        f"cannot write a {type(data).__name__}: it has neither __arrow_c_stream__ nor "
        "__arrow_c_array__. Make it a table first, for example with pyarrow.table()."
    )
