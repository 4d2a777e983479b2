"""Compares answers, and keeps what is needed to reproduce a difference."""

import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from .model import Table


@dataclass
class Difference:
    statement: str
    session: str
    detail: str
    step: int
    histories: list[str]


@dataclass
class Report:
    seed: int
    statements: int
    compared: int = 0
    seconds: float = 0.0
    # What the run did and met, which shows how much it has covered.
    events: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Difference] = field(default_factory=dict)
    # Why the run ended early, if a server, another client or the test itself has failed.
    breakdown: str = ""

    @property
    def failed(self) -> bool:
        return bool(self.counts or self.breakdown)

    def add(
        self, kind: str, statement: str, session: str, detail: str, step: int, tables: list[Table]
    ) -> None:
        """Counts a difference, and keeps the shortest statement of its kind."""
        self.counts[kind] += 1
        if self.counts[kind] == 1:
            # A long run shows each kind at once, and its history at the end.
            print(f"Step {step}, '{session}': {statement}\n  {detail}", file=sys.stderr)
        if kind not in self.examples or len(statement) < len(self.examples[kind].statement):
            unique = {table.schema.name: table for table in tables}.values()
            histories = [line for table in unique for line in table.history]
            self.examples[kind] = Difference(statement, session, detail, step, histories)

    def __str__(self) -> str:
        lines = []
        for kind, example in self.examples.items():
            lines += [f"== {kind}", "History:", *(f"  {line}" for line in example.histories)]
            lines += [f"Step {example.step}, in the session '{example.session}':"]
            lines += [f"  {example.statement}", f"  {example.detail}", ""]
        lines += [f"{count:6} of: {kind}" for kind, count in self.counts.most_common()]
        if self.breakdown:
            lines.append(f"The run broke down:\n{self.breakdown}")
        lines.append(", ".join(f"{count} {name}" for name, count in sorted(self.events.items())))
        lines.append(
            f"Compared {self.compared} statements in {self.seconds:.0f} s, with "
            f"{self.counts.total()} differences "
            f"(--seed {self.seed} --statements {self.statements})."
        )
        return "\n".join(lines)


def compare(
    got: list[Any], expected: list[Any], *, ordered: bool = False, any_rows: int | None = None
) -> str | None:
    """How two lists of rows differ, if they do."""
    if got == expected and any_rows is None:
        return None
    extra, missing = Counter(got) - Counter(expected), Counter(expected) - Counter(got)
    count = len(expected) if any_rows is None else min(any_rows, len(expected))
    if extra or len(got) != count:
        some = [list(rows.elements())[:3] for rows in (extra, missing)]
        return (
            f"got {len(got)} rows, expected {count}; {extra.total()} extra, such as {some[0]}; "
            f"{missing.total()} missing, such as {some[1]}"
        )
    return f"got the order {got[:10]}, expected {expected[:10]}" if ordered else None


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".replace("\n", " ")


def error_kind(error: Exception) -> str:
    """An error's message without the names and values that vary."""
    cause = str(error).rpartition("caused by\n")[2].partition("\n")[0]
    cause = re.sub(r"'[^']*'|\"[^\"]*\"", "…", cause)
    return "error: " + re.split(r"[(\[]| -?\d", cause)[0][:130].strip()
