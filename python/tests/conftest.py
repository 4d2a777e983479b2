"""One real cluster for the whole run, and a database for each test."""

import os
import socket
import subprocess
import uuid
from collections.abc import Iterator

import pytest

import datafusion_fluss


@pytest.fixture(scope="session")
def fluss_sql() -> str:
    """The path of the `fluss-sql` binary."""
    path = os.environ.get("FLUSS_SQL")
    if not path:
        pytest.fail("set FLUSS_SQL to the path of the fluss-sql binary")
    return os.path.abspath(path)


@pytest.fixture(scope="session")
def bootstrap(fluss_sql: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of a cluster that this run starts and stops."""
    directory = str(tmp_path_factory.mktemp("cluster"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    try:
        up = [fluss_sql, "local", "up", "--dir", directory, "--port", port]
        yield subprocess.check_output(up, text=True, timeout=900).strip()
    finally:
        subprocess.run([fluss_sql, "local", "down", "--dir", directory], check=True, timeout=120)


@pytest.fixture
def database(bootstrap: str) -> Iterator[str]:
    """The name of a fresh, empty database."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    with datafusion_fluss.connect(bootstrap) as connection:
        connection.sql(f"CREATE DATABASE {name}")
        yield name
        connection.sql(f"DROP DATABASE IF EXISTS {name} CASCADE")


@pytest.fixture
def db(bootstrap: str, database: str) -> Iterator[datafusion_fluss.Connection]:
    """A connection in `database`, whose log table `events` holds (0, 'n0') to (99, 'n99')."""
    with datafusion_fluss.connect(bootstrap) as connection:
        connection.sql(f"USE {database}")
        connection.sql("CREATE TABLE events (id BIGINT, name STRING) WITH ('bucket.num' = '3')")
        rows = ", ".join(f"({i}, 'n{i}')" for i in range(100))
        connection.sql(f"INSERT INTO events VALUES {rows}")
        yield connection
