"""The part of a query that an index's included columns answer, so that its files needn't be opened."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import In, InRange, key_lists, key_rows
from airflow_provider_ariadne.core.expressions.tree import TRUE, And, ColumnRef, Expression, Or, conjuncts
from airflow_provider_ariadne.core.included.reader import IncludedReader, LookupSize
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.log.file_table import FileTable
from airflow_provider_ariadne.core.planning.composite import composite_probe
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.merging import LiveIds
from airflow_provider_ariadne.core.segments.selection import Selection

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# What decoding an entry costs beyond its bytes, in the planner's unit.
_COST_OF_A_ROW = 40


@dataclass(frozen=True)
class Resources:
    """What a read of included columns may use."""

    # None is a thread for each core.
    threads: int | None = None
    # Whether segments stay mapped for the next read, which counts as this process's memory.
    keeps_mapped: bool = True


@dataclass(frozen=True, eq=False)
class Cover:
    """A covering that holds every column of a query, and the entries to take from it."""

    reader: IncludedReader
    key: tuple[ColumnRef, ...]
    paths: tuple[Path, ...]
    files: FileTable
    # The files whose entries count, and by id those of them that have deleted rows.
    live: LiveIds
    with_deletes: Mapping[int, LakeFile]
    resources: Resources
    selection: Selection | None = None
    # What the selected entries have yet to pass.
    rest: Expression = TRUE
    # In place of `selection`: gives the executors keys to look up, for the first of the key's columns or for all.
    keys: "Callable[[], DataFrame] | None" = None

    @cached_property
    def estimate(self) -> LookupSize:
        assert self.selection is not None
        return self.reader.estimate(self.selection, self.paths)

    @property
    def cost(self) -> int:
        return self.estimate.bytes + _COST_OF_A_ROW * self.estimate.rows

    def selecting(self, filter_: Expression) -> "Cover | None":
        """Select the entries that a filter's keys or range allow. Returns None if it doesn't narrow the key."""
        parts = conjuncts(filter_)
        if Or(()) in parts:
            # No row passes, as when a caller wants only the result's types.
            return self.selecting(In(self.key[0], to_ordinals(pa.array([], to_arrow(self.key[0].type)))))
        if whole := composite_probe(parts, self.key):
            # What is left of a row of keys has lost its pairing with the key, so that test stays whole.
            rest = (part for part, left in zip(parts, whole.rest, strict=True) if left != TRUE)
            return replace(self, selection=whole.keys, rest=And(tuple(rest)))
        tests = (each for each in (*key_lists(filter_), *parts) if isinstance(each, In | InRange))
        if (leaf := next((each for each in tests if each.column == self.key[0]), None)) is None:
            return None
        return replace(self, selection=leaf.selection, rest=And(tuple(each for each in parts if each is not leaf)))

    def selecting_keys(self, ordinals: list[pa.Array], filter_: Expression) -> "Cover":
        """Select the entries of some rows of `keys`."""
        selected = self.selecting(key_rows(dict(zip(self.key, ordinals, strict=False))))
        assert selected
        return replace(selected, rest=filter_)
