"""Runs one query or one change, and holds its outcome against the oracle and the model."""

import time
from dataclasses import dataclass, field

import datafusion_fluss

from . import pyfluss
from .changes import Change
from .datatypes import Row
from .java import Java
from .model import Table
from .oracle import Oracle
from .predicates import Scope
from .queries import Query, simpler_queries
from .report import Report, compare, describe, error_kind
from .sessions import Session

# A kind of difference, and its details.
Finding = tuple[str, str]


@dataclass
class Checker:
    bootstrap: str
    java: Java
    oracle: Oracle
    report: Report
    step: int = 0
    # The tables of a query that has said that a server lost records, and its message.
    said_lost: tuple[list[Table], str] | None = None
    _expiry_checked: dict[str, float] = field(default_factory=dict)

    def note(self, table: Table, who: str, what: str) -> None:
        table.history.append(f"/* step {self.step}, {who} */ {what}")

    def differs(self, finding: Finding, statement: str, who: str, tables: list[Table]) -> None:
        self.report.add(finding[0], statement, who, finding[1], self.step, tables)

    def follow_expiry(self, tables: list[Table], *, max_age: float = 0.0) -> bool:
        """Asks Java's client where the logs start now, and says whether any start has moved."""
        moved = False
        for table in tables:
            schema, now = table.schema, time.monotonic()
            if schema.expires and now - self._expiry_checked.get(schema.name, 0.0) >= max_age:
                self._expiry_checked[schema.name] = now
                starts = {
                    name: at for name, at in self.java.insist("earliest", schema).items() if at
                }
                if starts != table.earliest:
                    table.earliest, moved = starts, True
                    self.note(table, "the server", f"the log now starts at {starts}")
                    self.oracle.load(table)
                    self.report.events["expiries"] += 1
        return moved

    def query(self, session: Session, scope: Scope, query: Query) -> None:
        tables = [relation.table for relation in scope.relations]
        while finding := self._judge(session, scope, query):
            finding, statement = self._simplify(session, scope) or (finding, query.sql.ours)
            if not self.follow_expiry(tables):
                self.differs(finding, statement, session.name, tables)
                break
            # Records have expired since the model last looked, perhaps under a cursor too.
            for relation in scope.relations:
                relation.may_fail |= relation.table.schema.expires
        self.report.compared += 1
        self.report.events["queries"] += 1

    def _judge(self, session: Session, scope: Scope, query: Query) -> Finding | None:
        pending = self.oracle.start(query.sql.duck)
        got, expected = session.rows(query.sql.ours), pending.result()
        if isinstance(got, datafusion_fluss.OffsetOutOfRangeError) and any(
            relation.may_fail for relation in scope.relations
        ):
            return None
        if isinstance(got, datafusion_fluss.OffsetOutOfRangeError) and "has lost" in str(got):
            self.said_lost = [relation.table for relation in scope.relations], describe(got)
            return None
        if isinstance(got, Exception):
            return error_kind(got), describe(got)
        detail = compare(got, expected, ordered=query.ordered, any_rows=query.any_rows)
        # A condition that no row can meet may spare the read, and so its error. So may a limit.
        may_spare = " WHERE " in query.sql.ours or query.any_rows is not None
        if got and not may_spare and scope.relations[0].must_fail:
            return "an expired start is not refused", f"got {len(got)} rows"
        return (f"wrong rows: {query.label}", detail) if detail else None

    def _simplify(self, session: Session, scope: Scope) -> tuple[Finding, str] | None:
        """The first part of a statement that goes wrong by itself."""
        for query in simpler_queries(scope):
            if finding := self._judge(session, scope, query):
                return finding, query.sql.ours
        return None

    def change(self, session: Session, scope: Scope, table: Table, change: Change) -> bool:
        """Makes a change, and says whether the model can go on with the table."""
        schema, write = table.schema, change.write
        is_ours = change.writer in ("sql", "arrow")
        who = session.name if is_ours else change.writer
        statement = change.statement or f"{change.label} into {schema.name}: {write.rows}"
        outcome = self._write(session, table, change)
        expected = table.changes(write)
        records, ends = self.java.new_records(table)
        logged = [(record.kind, record.row) for record in records]
        detail = compare(_by_key(table, logged), _by_key(table, expected))
        has_key_twice = table.has_key_twice(records)

        finding = None
        if isinstance(outcome, Exception) and not change.must_fail:
            finding = f"{error_kind(outcome)} (in a change)", describe(outcome)
        elif change.must_fail and not isinstance(outcome, datafusion_fluss.FlussError):
            finding = (
                f"not refused: {change.label}",
                f"got {outcome!r}, and the log gained {logged}",
            )
        elif has_key_twice:
            finding = f"wrong bucket: {change.label}", f"a key is in two buckets after {records}"
        elif detail:
            finding = f"wrong log: {change.label}", f"in the log, Java's client {detail}"
        elif not change.must_fail and outcome != len(write.rows):
            finding = f"wrong count: {change.label}", f"got {outcome}, expected {len(write.rows)}"
        if finding:
            self.differs(finding, statement, who, [table, *(r.table for r in scope.relations)])
        self.report.compared += is_ours
        self.report.events["changes" if is_ours else f"writes by {who}"] += 1

        if has_key_twice:
            return False
        table.ends = ends
        if records:
            self.note(table, who, statement)
            table.log += records
            # After a difference, the model follows the log, so that one fault is reported once.
            table.apply(logged if detail else expected, pyfluss=change.writer == "pyfluss")
            self.oracle.load(table)
        return True

    def _write(self, session: Session, table: Table, change: Change) -> int | Exception:
        schema, write = table.schema, change.write
        if change.writer == "sql":
            return session.execute(change.statement)
        if change.writer == "arrow":
            return session.write(schema, write)
        for partition in {str(spec): spec for spec in map(table.partition, write.rows)}.values():
            if not table.has_partition(partition):
                self.java.call("create_partition", schema, spec=partition)
        try:
            if change.writer == "java":
                self.java.write(schema, write)
            else:
                pyfluss.write(self.bootstrap, schema, write)
        except Exception as error:
            return RuntimeError(f"{change.writer} could not write: {error!r}")
        return len(write.rows)


def _by_key(table: Table, changes: list[tuple[str, Row]]) -> list[object]:
    """The changes of each key in their order, since there is none between keys."""
    if not table.schema.primary_key:
        return list(changes)
    keys: dict[Row, list[tuple[str, Row]]] = {}
    for kind, row in changes:
        # Without old rows in the log, the server writes most inserts as updates.
        kind = "+U" if kind == "+I" and not table.schema.logs_old_rows else kind
        keys.setdefault(table.key(row), []).append((kind, row))
    return [tuple(changes) for changes in keys.values()]
