"""A cluster on loopback that grows old in seconds.

`fluss-sql local up` starts one tablet server with fixed settings, so this module starts the JVMs
itself. It signals only its own child processes.
"""

import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from .jars import JAVA_FLAGS, jdk_tool, server_jars

TABLETS = 3
SETTINGS = {
    "default.replication.factor": "3",
    "kv.snapshot.interval": "4s",
    "log.segment.file-size": "2kb",
    "log.index.file-size": "4kb",
    # A segment's index has fewer entries than the segment has batches, as on a real cluster.
    "log.index.interval-size": "1kb",
    "remote.log.task-interval-duration": "1s",
    # An append does not wake a follower's held fetch, so every write waits this long.
    "log.replica.fetch.wait-max-time": "40ms",
    "log.replica.fetch.backoff-interval": "100ms",
    "log.replica.high-watermark.checkpoint-interval": "250ms",
    "server.buffer.memory-size": "64mb",
    "zookeeper.client.session-timeout": "6s",
    "internal.listener.name": "INTERNAL",
}
# However the test ends, its pipe to this shell closes, and the shell kills the server's group.
WATCHDOG = 'exec 3<&0 </dev/null; (read -r line <&3; kill -s KILL 0) & exec "$@" 3<&-'


class Server:
    def __init__(self, home: Path, main_class: str, arguments: list[str]) -> None:
        home.mkdir(parents=True)
        self.home = home
        self._command = [
            *(jdk_tool("java"), *JAVA_FLAGS, f"-Djava.io.tmpdir={home}", "-Dlog4j2.level=INFO"),
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
            *("-Dzookeeper.admin.enableServer=false", "-Dzookeeper.preAllocSize=1024"),
            *("-cp", os.pathsep.join(map(str, server_jars()))),
            *(f"org.apache.fluss.{main_class}", *arguments),
        ]
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = 0

    @property
    def _log(self) -> Path:
        return self.home / f"server-{self._starts}.log"

    def start(self) -> None:
        self._starts += 1
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", WATCHDOG, "watchdog", *self._command],
                cwd=self.home,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def await_line(self, words: str, times: int = 1) -> None:
        def is_logged() -> bool:
            log = self._log.read_text(errors="replace")
            if self._process.poll() is not None:
                raise RuntimeError(f"{self.home.name} has exited. Its log ends:\n{log[-3000:]}")
            return log.count(words) >= times

        wait_until(is_logged, f"{self.home.name} to log '{words}'")

    def stop(self, *, gently: bool = False) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        try:
            if gently:
                process.terminate()
                process.wait(20)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
            process.wait()
            process.stdin.close()


class Cluster:
    def __init__(self, directory: Path) -> None:
        self._remote = directory / "remote"
        ports = _free_ports(1 + 2 * (1 + TABLETS))
        zookeeper = ports.pop()
        self.bootstrap = f"127.0.0.1:{ports[-1]}"

        def fluss(name: str, main_class: str, extra: dict[str, object]) -> Server:
            server = Server(directory / name, main_class, ["--configDir", "."])
            listeners = f"FLUSS://127.0.0.1:{ports.pop()},INTERNAL://127.0.0.1:{ports.pop()}"
            settings = {
                "bind.listeners": listeners,
                "zookeeper.address": f"127.0.0.1:{zookeeper}",
                "data.dir": server.home / "data",
                "remote.data.dir": self._remote,
            }
            lines = (f"{key}: {value}\n" for key, value in (SETTINGS | settings | extra).items())
            (server.home / "server.yaml").write_text("".join(lines))
            return server

        main_class = "shaded.zookeeper3.org.apache.zookeeper.server.ZooKeeperServerMain"
        self._zookeeper = Server(directory / "zookeeper", main_class, ["./zoo.cfg"])
        (self._zookeeper.home / "zoo.cfg").write_text(
            f"dataDir=./data\nclientPort={zookeeper}\nclientPortAddress=127.0.0.1\n"
            "tickTime=500\nmaxSessionTimeout=600000\nforceSync=no\n"
        )
        self._coordinator = fluss("coordinator", "server.coordinator.CoordinatorServer", {})
        self.tablets = [
            fluss(f"tablet-{number}", "server.tablet.TabletServer", {"tablet-server.id": number})
            for number in range(TABLETS)
        ]

    def start(self) -> None:
        self._zookeeper.start()
        self._zookeeper.await_line("binding to port")
        for server in (self._coordinator, *self.tablets):
            server.start()

    def await_tablets(self) -> None:
        for server in self.tablets:
            server.await_line("Registered tablet server")

    def await_deletions(self, count: int) -> None:
        self._coordinator.await_line("Deletion of table with id", count)

    def stop(self) -> None:
        for server in (*self.tablets, self._coordinator, self._zookeeper):
            server.stop()

    def has_lost_records(self, database: str, table: str) -> bool:
        """Whether a table's tiered log has a gap: a new leader can skip a segment of one record."""
        folders = (self._remote / "log" / database).glob(f"{table}-*")
        newest = max(folders, key=lambda folder: int(folder.name.rpartition("-")[2]), default=None)
        for folder, _, names in os.walk(newest) if newest else []:
            for name in (name for name in names if name.endswith(".manifest")):
                # The server may be writing or deleting the file.
                with suppress(OSError, ValueError):
                    segments = json.loads(Path(folder, name).read_text())["remote_log_segments"]
                    ranges = sorted((s["start_offset"], s["end_offset"]) for s in segments)
                    if any(end < start for (_, end), (start, _) in pairwise(ranges)):
                        return True
        return False

    def remote_files(self, suffix: str) -> set[str]:
        # Unlike `Path.rglob`, `os.walk` passes over a folder that a server deletes meanwhile.
        folders = os.walk(self._remote)
        return {
            f"{at}/{name}" for at, _, names in folders for name in names if name.endswith(suffix)
        }


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited three minutes for {what}")
        time.sleep(0.1)


def _free_ports(count: int) -> list[int]:
    """Ports below those of outgoing connections, which could take the port of a stopped server."""
    ports = []
    for port in random.SystemRandom().sample(range(20_000, 32_000), 1000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise RuntimeError("127.0.0.1 has too few free ports for a cluster")
