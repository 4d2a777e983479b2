"""Casts and arithmetic. None can overflow, and DuckDB's side spells out what Flink means."""

from random import Random

from .datatypes import (
    BIGINT,
    DATE,
    DAY,
    DOUBLE,
    INT,
    STRING,
    Type,
    decimal_type,
    scaled,
    timestamp_type,
)
from .dialects import sql
from .relations import Term


def derived(rng: Random, term: Term) -> Term:
    """A random expression over `term`, or `term` itself if its type has none."""
    of, samples = term.type, [value for value in term.samples if value is not None]

    def cast(to: Type, values: list[object] = samples, duck: str | None = None) -> Term:
        cast = sql(f"CAST({{0}} AS {to.sql})", term.sql, duck=duck)
        return Term(cast, to, values, f"CAST({term.label} AS {to.family})")

    def floor(to: Type) -> Term:
        duck = f"({{0}} - ({{0}} % {to.tick} + {to.tick}) % {to.tick})"
        return cast(to, [value - value % to.tick for value in samples], duck)

    def cut(to: Type) -> Term:
        # Like Flink, a cast to fewer digits moves a time before 1970 towards 1970.
        values = [abs(value) // to.tick * to.tick * (-1 if value < 0 else 1) for value in samples]
        return cast(to, values, f"({{0}} - {{0}} % {to.tick})")

    def call(name: str, template: str, to: Type, values: list[object]) -> Term:
        return Term(sql(template, term.sql), to, values, f"{term.label} {name}")

    match of.family, rng.randrange(4):
        case "int", 0:
            return cast(BIGINT)
        case "int", 1:
            return cast(decimal_type(22, 2))
        case "int", 2:
            return cast(STRING, [str(value) for value in samples])
        case "int", 3 if of.size < 64:
            return call("+ 1", "(CAST({} AS BIGINT) + 1)", BIGINT, samples)
        case "int", 3:
            return cast(DOUBLE, [float(value) for value in samples])
        case "decimal", 0 if of.whole_digits <= 18:
            to = INT if of.whole_digits <= 9 else BIGINT
            return cast(to, [int(value) for value in samples], "CAST(trunc({0}) AS BIGINT)")
        case "decimal", 1 if of.size <= 28:
            return cast(decimal_type(of.whole_digits + 1, 0), [int(value) for value in samples])
        case "decimal", 2 | 3 if of.size <= 20:
            scale = max(of.scale, 2)
            to = decimal_type(of.whole_digits + 1 + scale, scale)
            # DuckDB does not widen the sum of a DECIMAL(18) by itself.
            duck = f"(CAST({{0}} AS {to.sql}) + {{1}})"
            if to.size <= 15:
                to, samples = DOUBLE, [float(value) for value in samples]
                duck = f"CAST(CAST({duck} AS VARCHAR) AS DOUBLE)"
            added = sql("({0} + {1})", term.sql, str(scaled(rng.choice([1, 50]), 2)), duck=duck)
            return Term(added, to, samples, "decimal + literal")
        case "float", _:
            return cast(DOUBLE)
        case "string", 0:
            return call("length", "length({})", BIGINT, [len(value) for value in samples])
        case "string", 1:
            return call("||", "({} || 'a')", STRING, [value + "a" for value in samples])
        case "date", _:
            return cast(timestamp_type(3), [*samples, *(v + DAY // 2 for v in samples)], "{0}")
        case "timestamp", 0 | 1:
            return floor(DATE)
        case "timestamp", _:
            return cut(timestamp_type(rng.choice([0, 3, 6])))
    return term
