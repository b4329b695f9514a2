"""What the definition records about a key's included columns.

Their entries are tables of `key` (an ordinal), `file` (an id), `row` (a number) and the values, which are named by
their column's position in the covering.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.memo import memoized
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import Field, Path, Schema
from airflow_provider_ariadne.core.segments.keys import composite_ordinals, to_ordinals


@dataclass(frozen=True)
class IncludedColumn:
    """A column, or a field of a struct, whose values are stored with the keys."""

    path: Path
    field: Field
    # The session's time zone in which its timestamps were parsed, if they depend on one.
    zone: str = ""

    @cached_property
    def arrow_type(self) -> pa.DataType:
        return to_arrow(self.field.type)


@dataclass(frozen=True)
class Covering:
    """The columns stored with one column index's keys. It has its own runs and covers its own files."""

    # From the same sequence as column ids. A covering gets a new one when its entries become invalid.
    id: int
    column_id: int
    # The key's columns come first. Under one id, columns only widen, change their names, or are added at the end.
    columns: tuple[IncludedColumn, ...]
    key_count: int = 1
    # Whether the order of a file's rows matters, as it does between versions with equal times.
    is_versioned: bool = False

    @property
    def is_composite(self) -> bool:
        return self.key_count > 1

    def column_at(self, path: Path) -> IncludedColumn | None:
        """Return the column that holds a path, which is that column or a field within it."""
        position = self.position_of(path)
        return None if position is None else self.columns[position]

    @memoized
    def position_of(self, path: Path) -> int | None:
        found = (self._positions.get(path[:depth]) for depth in range(len(path), 0, -1))
        return next((position for position in found if position is not None), None)

    @cached_property
    def _positions(self) -> dict[Path, int]:
        return {column.path: position for position, column in enumerate(self.columns)}

    @cached_property
    def stored_positions(self) -> range:
        """The positions of the columns whose values are stored. A key is left out if its ordinals give it back."""
        type_ = self.columns[0].arrow_type
        is_lossy = pa.types.is_floating(type_) or pa.types.is_decimal(type_) or pa.types.is_boolean(type_)
        return range(0 if self.is_composite or is_lossy else 1, len(self.columns))

    def entries(self, file_id: int, rows: np.ndarray, values: Sequence[pa.Array]) -> pa.Table:
        """Build the entries for some rows of a file, given each column's values. A row with no key has none."""
        parts = [*map(to_ordinals, values[: self.key_count])]
        keys = composite_ordinals(parts) if self.is_composite else parts[0]
        entries = pa.table(
            {"key": keys, "file": np.full(len(keys), file_id, np.int32), "row": rows.astype(np.int64, copy=False)}
            | {str(position): values[position] for position in self.stored_positions}
        )
        return entries.filter(keys.is_valid()) if keys.null_count else entries

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("id", "column_id", "key_count", "is_versioned")},
            "paths": [column.path for column in self.columns],
            "zones": [column.zone for column in self.columns],
            "schema": Schema.of(column.field for column in self.columns).type,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Covering":
        fields = Schema.from_json(stored["schema"]).fields
        columns = tuple(map(IncludedColumn, map(tuple, stored["paths"]), fields, stored["zones"]))
        return cls(stored["id"], stored["column_id"], columns, stored["key_count"], stored["is_versioned"])
