"""What queries and scans return."""

from __future__ import annotations

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from . import _native
from .errors import InvalidInputError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_Self = TypeVar("_Self", bound="Result")

_SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 200


def _html_table(batches: _native.Batches, is_whole: bool) -> str:
    def line(tag: str, cells: list[str]) -> str:
        cut = (c if len(c) <= _SHOWN_CHARACTERS else c[:_SHOWN_CHARACTERS] + "…" for c in cells)
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cut) + "</tr>"

    names, *rows = batches.cells(_SHOWN_ROWS)
    if not names:
        return "<p>OK</p>"
    if not is_whole:
        summary = f"The first {len(rows)} rows"
    elif batches.num_rows > len(rows):
        summary = f"The first {len(rows)} of {batches.num_rows} rows"
    else:
        summary = "1 row" if len(rows) == 1 else f"{len(rows)} rows"
    head, body = line("th", names), "".join(line("td", row) for row in rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{summary}</p>"


class Batch:
    """Some rows in Arrow's format, which any Arrow library can take without a copy."""

    def __init__(self, batch: _native.Batches) -> None:
        self._batch = batch

    @property
    def num_rows(self) -> int:
        """How many rows it has."""
        return self._batch.num_rows

    @property
    def checkpoint(self) -> str | None:
        """While iterating over a scan, the positions after this batch. Otherwise ``None``."""
        return self._batch.checkpoint

    def to_arrow(self) -> pyarrow.RecordBatch:
        """The rows as a pyarrow batch."""
        import pyarrow

        return pyarrow.record_batch(self)

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        """Export the rows as an Arrow struct array, in their own schema."""
        return self._batch.export_schema(), self._batch.export_array()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows as an Arrow stream, in their own schema."""
        return self._batch.export_stream()

    def __repr__(self) -> str:
        return f"<datafusion_fluss.Batch of {self.num_rows} rows>"

    def _repr_html_(self) -> str:
        return _html_table(self._batch, is_whole=True)


class Result:
    """The rows of a statement.

    Iterating, or handing it to an Arrow library, streams the rows once in bounded memory.
    ``to_arrow``, ``to_pandas``, ``to_polars`` and ``row_count`` keep them, after which they can be
    read any number of times. Closing or dropping a result cancels its query.
    """

    def __init__(self, rows: _native.Rows, written: int | None = None) -> None:
        self._rows = rows
        self._written = written
        self._kept: _native.Batches | None = None

    @property
    def is_unbounded(self) -> bool:
        """Whether the rows follow a log without end."""
        return self._rows.is_unbounded

    @property
    def row_count(self) -> int:
        """How many rows a write wrote or a query returns; 0 for a command."""
        return self._keep().num_rows if self._written is None else self._written

    def to_arrow(self) -> pyarrow.Table:
        """All rows as a pyarrow table, without a copy."""
        import pyarrow

        self._keep()
        return pyarrow.RecordBatchReader.from_stream(self).read_all()

    def to_pandas(self) -> pandas.DataFrame:
        """All rows as a pandas frame. This needs pyarrow too."""
        return self.to_arrow().to_pandas()

    def to_polars(self) -> polars.DataFrame:
        """All rows as a Polars frame."""
        import polars

        self._keep()
        return polars.DataFrame(self)

    def close(self) -> None:
        """Cancel the query, from any thread. A reader that has not finished gets an error."""
        self._rows.close()

    def _keep(self) -> _native.Batches:
        if self._kept is None:
            if self.is_unbounded:
                raise InvalidInputError(
                    "this result is unbounded, so collecting it would never finish. "
                    "Iterate over it, add a LIMIT, or give the scan a stop such as 'latest'."
                )
            self._rows.claim()
            self._kept = self._rows.collect()
        return self._kept

    def __iter__(self) -> Iterator[Batch]:
        """The batches, as they arrive."""
        if self._kept is not None:
            return map(Batch, self._kept.split())
        self._rows.claim()
        return map(Batch, iter(self._rows.next, None))

    def __arrow_c_schema__(self) -> object:
        """Export the schema, for example to ``pyarrow.schema``."""
        return self._rows.export_schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows as an Arrow stream, in their own schema."""
        return (self._rows if self._kept is None else self._kept).export_stream()

    def __repr__(self) -> str:
        return f"<datafusion_fluss.{type(self).__name__}: iterate over it, or call to_arrow()>"

    def _repr_html_(self) -> str | None:
        """The first rows, for a notebook. They can still be read afterwards."""
        shown = self._rows.preview(_SHOWN_ROWS) if self._kept is None else (self._kept, True)
        return None if shown is None else _html_table(*shown)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Scan(Result):
    """An iterator over a table's log that knows its position."""

    def __init__(self, rows: _native.Rows, checkpoint: str) -> None:
        super().__init__(rows)
        self._checkpoint = checkpoint
        self._batches: Iterator[Batch] | None = None

    @property
    def checkpoint(self) -> str:
        """The positions after the rows returned so far, to pass to ``Connection.scan``.

        Rows that another library takes through ``__arrow_c_stream__`` do not move it.
        """
        return (self._kept and self._kept.checkpoint) or self._checkpoint

    def __iter__(self) -> Iterator[Batch]:
        return self if self._kept is None else super().__iter__()

    def __next__(self) -> Batch:
        if self._batches is None:
            self._batches = super().__iter__()
        batch = next(self._batches)
        self._checkpoint = batch.checkpoint or self._checkpoint
        return batch
