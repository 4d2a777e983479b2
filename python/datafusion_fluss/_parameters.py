"""Python values as a statement's parameters."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timezone
from decimal import Decimal
from numbers import Integral
from typing import TypeAlias

from .errors import InvalidInputError

Parameter: TypeAlias = bool | int | float | Decimal | str | bytes | date | time | datetime | None
"""A value for ``?`` or ``$1``."""


def encode(parameters: Sequence[Parameter]) -> list[tuple[str, bytes]]:
    """Each value's kind, and its bytes or text."""
    if isinstance(parameters, str | bytes | Mapping):
        raise InvalidInputError("parameters must be a list or tuple, with one value for each")
    encoded = (_encode(value, number) for number, value in enumerate(parameters, 1))
    return [(kind, data.encode() if isinstance(data, str) else data) for kind, data in encoded]


def _encode(value: object, number: int) -> tuple[str, str | bytes]:
    match value:
        case None:
            return "null", ""
        case bool():
            return "bool", str(value).lower()
        case Integral():
            return "int" if -(2**63) <= int(value) < 2**63 else "decimal", str(int(value))
        case float():
            return "float", repr(float(value))
        case Decimal() if value.is_finite():
            return "decimal", format(value, "f")
        case str():
            return "str", value
        case bytes() | bytearray() | memoryview():
            return "bytes", bytes(value)
        case datetime():
            zoned = value.utcoffset() is not None
            text = (value.astimezone(timezone.utc) if zoned else value).isoformat()
            # pandas' Timestamp has nanoseconds, which microseconds would drop.
            unit = "_ns" if getattr(value, "nanosecond", 0) else ""
            return ("instant" if zoned else "timestamp") + unit, text
        case date():
            return "date", value.isoformat()
        case time() if value.tzinfo is None:
            return "time", value.isoformat()
    raise InvalidInputError(
        f"parameter ${number}: this {type(value).__name__} has no SQL value. Pass None, a bool, "
        "int, float, finite Decimal, str, bytes, date, datetime, or a time without a zone."
    )
