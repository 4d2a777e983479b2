"""Signals, forks and exit, each in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import datafusion_fluss as dff

pytestmark = pytest.mark.usefixtures("db")

PRELUDE = """
import os, signal, sys, threading, time
import datafusion_fluss
signal.signal(signal.SIGINT, signal.default_int_handler)
db = datafusion_fluss.connect(sys.argv[1])
db.sql("USE " + sys.argv[2])
scan = db.scan("events", stop="never")
"""


def run(script: str, bootstrap: str, database: str) -> str:
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), bootstrap, database]
    environment = {**os.environ, "PYTHONPATH": str(Path(dff.__file__).parent.parent)}
    return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()


@pytest.mark.parametrize(
    "waiting",
    ["list(scan)", "pyarrow.table(scan)", "db.write('t', scan, mode='create')"],
)
def test_ctrl_c_ends_a_wait(waiting: str, bootstrap: str, database: str) -> None:
    # The timer's thread can send the signal only if the wait has released the GIL.
    script = f"""
        import pyarrow
        try:
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                {waiting}
            except Exception:
                time.sleep(10)
        except KeyboardInterrupt:
            print("interrupted", db.sql("SELECT * FROM events").row_count)
    """
    assert run(script, bootstrap, database) == "interrupted 100"


def test_a_forked_child_gets_an_error(bootstrap: str, database: str) -> None:
    script = """
        if os.fork() == 0:
            connect = lambda: datafusion_fluss.connect(sys.argv[1])
            for use in [lambda: db.sql("SELECT 1"), lambda: next(scan), connect]:
                try:
                    use()
                except datafusion_fluss.UnsupportedError as error:
                    print("forked" in str(error), end=" ")
            sys.exit()
        print(os.wait()[1], db.sql("SELECT * FROM events").row_count)
    """
    assert run(script, bootstrap, database) == "True True True 0 100"


def test_python_exits_cleanly_with_a_scan_running(bootstrap: str, database: str) -> None:
    assert run("next(scan); print('pyarrow' in sys.modules)", bootstrap, database) == "False"
