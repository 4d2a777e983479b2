"""The steps of a run: mostly queries, some changes, and now and then DDL or a restart."""

import sys
import time
import traceback
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

from .changes import random_change
from .checks import Checker
from .cluster import TABLETS, Cluster, wait_until
from .datatypes import random_type
from .java import Java, definition
from .model import Table
from .oracle import Oracle
from .predicates import Scope
from .queries import random_query
from .report import Report, describe, error_kind
from .schemas import DATABASE, Column, random_schema
from .sessions import Session, open_sessions

# Whether each table has a primary key, and whether its log expires.
TABLES = [(True, False), (False, False), (True, True), (False, True), (True, False), (False, False)]
FIRST_CHANGES = 18
CHANGE_SHARE = 0.02
DDL_SHARE = 0.0008
# A table is made anew after this many steps, since a long log makes every query slow.
TABLE_LIFE = 12_000
MOST_STEPS_BETWEEN_RESTARTS = 12_000


def run(directory: Path, seed: int, statements: int, *, keep_going: bool) -> Report:
    report, began = Report(seed, statements), time.monotonic()
    with ExitStack() as stack:
        cluster = Cluster(directory)
        stack.callback(cluster.stop)
        cluster.start()
        java = stack.enter_context(closing(Java(directory / "java", cluster.bootstrap)))
        _await_servers(cluster, java)
        java.insist("create_database", database=DATABASE)
        sessions = open_sessions(cluster.bootstrap, directory / "cache")
        sessions = [stack.enter_context(closing(session)) for session in sessions]
        checker = Checker(cluster.bootstrap, java, stack.enter_context(closing(Oracle())), report)
        steps = Steps(cluster, checker, sessions, keep_going)
        try:
            steps.run()
        except (Exception, KeyboardInterrupt):
            # The differences so far are worth reporting, whatever has ended the run.
            report.breakdown = f"At step {checker.step}: {traceback.format_exc()}"
        steps.count_remote_files()
    report.seconds = time.monotonic() - began
    return report


def _await_servers(cluster: Cluster, java: Java) -> None:
    cluster.await_tablets()
    wait_until(
        lambda: java.insist("count_servers") == 1 + TABLETS, "the tablet servers to be known"
    )
    java.reconnect()


class Steps:
    def __init__(
        self, cluster: Cluster, checker: Checker, sessions: list[Session], keep_going: bool
    ) -> None:
        self._cluster, self._checker, self._sessions = cluster, checker, sessions
        self._java, self._report, self._keep_going = checker.java, checker.report, keep_going
        self._tables: dict[int, Table] = {}
        self._drops = 0
        self._remote_files: dict[str, set[str]] = {".log": set(), "_METADATA": set()}

    def run(self) -> None:
        report = self._report
        restart_every = min(report.statements * 11 // 20 + 1, MOST_STEPS_BETWEEN_RESTARTS)
        replace_every = TABLE_LIFE // len(TABLES)
        while report.compared < report.statements and self._goes_on():
            rng, step = self._next_step(), self._checker.step
            missing = [slot for slot in range(len(TABLES)) if slot not in self._tables]
            # A short run has few steps, and so needs a larger share of them to be DDL.
            chance, ddl_share = rng.random(), max(DDL_SHARE, 4 / report.statements)
            if missing:
                self._create(rng, missing[0])
            elif report.compared >= restart_every * (report.events["restarts"] + 1):
                self._restart(rng)
            elif step % replace_every == 0:
                self._drop(rng, step // replace_every % len(TABLES))
            elif chance < ddl_share:
                self._alter(rng, self._tables[rng.randrange(len(TABLES))])
            elif chance < ddl_share + CHANGE_SHARE:
                self._change(rng, rng.randrange(len(TABLES)))
            else:
                self._query(rng, rng.choice(self._sessions))
            if self._checker.said_lost:
                self._check_loss()
            if step % 250 == 0:
                self.count_remote_files()
            if step % 5000 == 0:
                print(
                    f"{report.compared} compared, {report.counts.total()} differ", file=sys.stderr
                )

    def count_remote_files(self) -> None:
        for suffix, name in ((".log", "tiered segments"), ("_METADATA", "snapshots")):
            self._remote_files[suffix] |= self._cluster.remote_files(suffix)
            self._report.events[name] = len(self._remote_files[suffix])

    def _goes_on(self) -> bool:
        return self._keep_going or not self._report.failed

    def _next_step(self) -> Random:
        """Each step has its own generator, so that the cluster's timing changes no later step."""
        self._checker.step += 1
        return Random(f"{self._report.seed}/{self._checker.step}")

    def _all_tables(self) -> list[Table]:
        return [table for _, table in sorted(self._tables.items())]

    def _query(self, rng: Random, session: Session) -> None:
        tables = self._all_tables()
        self._checker.follow_expiry(tables, max_age=3.0)
        scope = Scope(rng, tables, session.utc_offset)
        self._checker.query(session, scope, random_query(scope))

    def _check_loss(self) -> None:
        """Holds a claim that records are lost against the servers' files, and drops the table."""
        (tables, message), self._checker.said_lost = self._checker.said_lost, None
        lost = [t for t in tables if self._cluster.has_lost_records(DATABASE, t.schema.name)]
        if not lost:
            self._checker.differs(("no records are lost", message), "", "a session", tables)
        for slot in [slot for slot, table in self._tables.items() if any(table is t for t in lost)]:
            self._report.events["logs in which a server lost a record"] += 1
            self._drop(self._next_step(), slot)

    def _change(self, rng: Random, slot: int) -> None:
        session, table = rng.choice(self._sessions), self._tables[slot]
        # A change cannot be judged if the rows that it reads may expire under it.
        steady = [t for t in self._all_tables() if t.schema.primary_key or not t.schema.expires]
        scope = Scope(rng, steady or [table], session.utc_offset)
        change = random_change(scope, self._checker.oracle, table)
        if not self._checker.change(session, scope, table, change):
            self._drop(rng, slot)

    def _ddl(self, rng: Random, table: Table, statement: str, op: str, **fields: object) -> None:
        """Runs DDL in one of the sessions, or has Java's client do the same behind their backs."""
        if rng.random() < 0.4:
            # A coordinator misses the columns added to a table that took its name too soon. Our own
            # CREATE TABLE waits by itself.
            self._cluster.await_deletions(self._drops)
            self._checker.note(table, "java", statement)
            self._java.call(op, table.schema, **fields)
        else:
            session = rng.choice(self._sessions)
            self._checker.note(table, session.name, statement)
            if isinstance(error := session.execute(statement), Exception):
                finding = error_kind(error), describe(error)
                self._checker.differs(finding, statement, session.name, [table])
                raise error
        self._java.reconnect()
        self._report.events["DDL statements"] += 1

    def _create(self, rng: Random, slot: int) -> None:
        keyed, expires = TABLES[slot]
        # A new table takes the name of a dropped one, which the sessions may remember.
        table = Table(random_schema(rng, f"t{slot}", keyed=keyed, expires=expires))
        self._ddl(rng, table, table.schema.ddl(), "create_table", **definition(table.schema))
        _, table.ends = self._java.new_records(table)
        self._checker.oracle.load(table)
        self._tables[slot] = table
        for _ in range(FIRST_CHANGES):
            if slot in self._tables and self._goes_on():
                self._change(self._next_step(), slot)

    def _drop(self, rng: Random, slot: int) -> None:
        table = self._tables.pop(slot)
        self._ddl(rng, table, f"DROP TABLE {table.schema.name}", "drop_table")
        self._drops += 1

    def _alter(self, rng: Random, table: Table) -> None:
        schema = table.schema
        partition = table.partition(rng.choice(table.samples)) if table.samples else {}
        if partition and table.has_partition(partition) and rng.random() < 0.4:
            spec = ", ".join(f"{key} = '{value}'" for key, value in partition.items())
            statement = f"ALTER TABLE {schema.name} DROP PARTITION ({spec})"
            self._ddl(rng, table, statement, "drop_partition", spec=partition)
            table.drop_partition(partition)
        else:
            column = Column(f"n{len(schema.columns)}", random_type(rng))
            statement = f"ALTER TABLE {schema.name} ADD COLUMN {column.name} {column.type.sql}"
            self._ddl(rng, table, statement, "add_column", name=column.name, type=column.type.sql)
            table.add_column(column)
        self._checker.oracle.load(table)

    def _restart(self, rng: Random) -> None:
        """Moves a server's leaders away. One session reads meanwhile; the others miss the move."""
        number, gently = rng.randrange(TABLETS), rng.random() < 0.3
        # A server may lose the rows of the last moment, until its followers know their watermark.
        time.sleep(1)
        server = self._cluster.tablets[number]
        server.stop(gently=gently)
        server.start()
        for table in self._tables.values():
            how = "stopped" if gently else "killed"
            self._checker.note(table, "the test", f"tablet server {number} is {how} and restarted")
        session = rng.choice(self._sessions)
        steady = [table for table in self._all_tables() if not table.schema.expires]
        for _ in range(20):
            scope = Scope(self._next_step(), steady, session.utc_offset)
            self._checker.query(session, scope, random_query(scope))
        _await_servers(self._cluster, self._java)
        self._report.events["restarts"] += 1
