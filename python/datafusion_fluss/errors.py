"""The exceptions that this package raises."""


class FlussError(Exception):
    """The base of the others, and any failure that has no class of its own."""


class InvalidInputError(FlussError):
    """An option, statement or value is not acceptable."""


class NotFoundError(FlussError):
    """A database, table, partition or file does not exist."""


class AlreadyExistsError(FlussError):
    """A database, table or partition exists already."""


class UnsupportedError(FlussError):
    """This package, or the server's version, cannot do what was asked."""


class UnavailableError(FlussError):
    """A server did not answer in time, or not at all. Trying again may help."""


class DeniedError(FlussError):
    """Authentication failed, or the user lacks a right."""


class CorruptError(FlussError):
    """Bytes from a server or a file are damaged."""


class OffsetOutOfRangeError(FlussError):
    """An offset has expired, or lies beyond the end of its log."""


class TableChangedError(FlussError):
    """A table or partition was dropped or re-created while it was in use."""


class ResourcesExhaustedError(FlussError):
    """The memory pool, or another stated limit, is used up."""


class StorageError(FlussError):
    """A file or object store could not be read or written."""
