"""Apache Fluss as Arrow.

::

    import datafusion_fluss

    with datafusion_fluss.connect("localhost:9123") as fluss:
        frame = fluss.sql("SELECT * FROM shop.orders WHERE total > ?", [100]).to_pandas()
"""

import atexit

from . import _native
from ._connection import Connection, connect
from ._parameters import Parameter
from ._providers import Catalog, Table
from ._results import Batch, Result, Scan
from .errors import (
    AlreadyExistsError,
    CorruptError,
    DeniedError,
    FlussError,
    InvalidInputError,
    NotFoundError,
    OffsetOutOfRangeError,
    ResourcesExhaustedError,
    StorageError,
    TableChangedError,
    UnavailableError,
    UnsupportedError,
)

__all__ = [
    "AlreadyExistsError",
    "Batch",
    "Catalog",
    "Connection",
    "CorruptError",
    "DeniedError",
    "FlussError",
    "InvalidInputError",
    "NotFoundError",
    "OffsetOutOfRangeError",
    "Parameter",
    "ResourcesExhaustedError",
    "Result",
    "Scan",
    "StorageError",
    "Table",
    "TableChangedError",
    "UnavailableError",
    "UnsupportedError",
    "__version__",
    "connect",
]

__version__: str = _native.VERSION

atexit.register(_native.shut_down)
