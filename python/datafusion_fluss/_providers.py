"""Tables and the catalog for the ``datafusion`` package's ``SessionContext``."""

import sys

from . import _native
from .errors import UnsupportedError


def _codec(session: object) -> object:
    """The session's codec capsule. Another major version lays it out differently: check first."""
    wanted = _native.DATAFUSION_MAJOR
    found = str(getattr(sys.modules.get("datafusion"), "__version__", "(not imported)"))
    if found.split(".")[0] != str(wanted) or session is None:
        raise UnsupportedError(
            f"datafusion_fluss is built for DataFusion {wanted}, and cannot be registered in "
            f"datafusion {found}. Run: pip install 'datafusion=={wanted}.*'"
        )
    # DataFusion hands a table its context, and a catalog the capsule itself.
    export = getattr(session, "__datafusion_logical_extension_codec__", None)
    return session if export is None else export()


class Table:
    """A Fluss table, for ``SessionContext.register_table``."""

    def __init__(self, table: _native.Table, connection: _native.Connection) -> None:
        self._table = table
        # While this lives, the connection's leases are given back at exit.
        self._connection = connection

    def __datafusion_table_provider__(self, session: object = None) -> object:
        """Export the table through ``datafusion-ffi``."""
        return self._table.export(_codec(session))


class Catalog:
    """A cluster's databases and tables, for ``SessionContext.register_catalog_provider``."""

    def __init__(self, connection: _native.Connection) -> None:
        self._connection = connection

    def __datafusion_catalog_provider__(self, session: object = None) -> object:
        """Export the catalog through ``datafusion-ffi``."""
        return self._connection.catalog().export(_codec(session))
