"""Converts Arrow rows to Python tuples, and their values to JSON types."""

import json
import math
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


def rows_of(table: "pa.Table", batch_rows: int = 10_000) -> Iterator[tuple[Any, ...]]:
    """Yield a table's rows as tuples, converting one batch at a time."""
    for batch in table.to_batches(batch_rows):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def plain(value: Any) -> Any:
    """Convert a value to JSON types without losing precision. Types that JSON lacks become strings."""
    match value:
        case dict():
            return {name: plain(each) for name, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | int() | float() | str():
            return value
        case bytes():
            return value.hex()
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return value.isoformat()
    return str(value)
