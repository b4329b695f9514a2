"""Binds in-memory keys to the dataset's columns, once for each query."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import BadFileError, InvalidArgumentError, UnreadableFileError
from airflow_provider_ariadne.core.expressions.leaves import all_of, key_rows
from airflow_provider_ariadne.core.expressions.tree import ColumnRef, Expression, Opaque
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.parquet.footer import bounds_of
from airflow_provider_ariadne.core.keys.convert import Zone, is_text, to_array, typed_keys
from airflow_provider_ariadne.core.keys.given import Keys, KeyTables, key_tables
from airflow_provider_ariadne.core.keys.other_side import other_side_frame, path_in, to_result_column
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.planner import AS_OF
from airflow_provider_ariadne.core.schema.arrays import column_at
from airflow_provider_ariadne.core.schema.arrow import to_spark
from airflow_provider_ariadne.core.schema.model import Field, Path, Schema, SparkType, describe
from airflow_provider_ariadne.core.schema.scalars import BINARY_TEXT
from airflow_provider_ariadne.core.segments.keys import is_key_type, shares_ordinals, to_ordinals
from airflow_provider_ariadne.core.segments.selection import RowSet

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from airflow_provider_ariadne.core.keys.frames import FrameKeys

_FILES_SNIFFED = 8


@dataclass(frozen=True)
class KeyTypes:
    """Converts keys to the types of a listed dataset's columns."""

    dataset: Dataset
    zone: Zone
    # Returns a column's path, or raises `ColumnNotFoundError`.
    path_of: Callable[[str], Path]

    def of(self, name: str) -> SparkType:
        """Return a column's type, "void" if it isn't known yet, or `BINARY_TEXT`."""
        if not self.dataset.definition.schema.fields:
            return "void"
        path, type_ = self.path_of(name), self.dataset.definition.type_of(name)
        return BINARY_TEXT if type_ == "binary" and self._holds_text(path) else type_

    def convert(self, name: str, values: object) -> pa.Array:
        return typed_keys(name, values, self.of(name), self.zone)

    def _holds_text(self, path: Path) -> bool:
        """Guess from the footers whether a binary column holds text. Some writers, such as Impala, don't mark it."""
        dataset = self.dataset
        newest = np.flatnonzero(dataset.files.present)[: -_FILES_SNIFFED - 1 : -1]
        for position in newest if format_named(dataset.definition.format).has_row_numbers else ():
            # A bad file fails the query later, if the query needs it.
            with suppress(BadFileError, UnreadableFileError, OSError):
                (file,) = dataset.lake_files(np.array([position]))
                for stored in file.stored_names(path[:1]):
                    if bounds := bounds_of(dataset.storage, file.file, (stored, *path[1:])):
                        return all(map(is_text, bounds))
        return False


@dataclass(frozen=True)
class GivenKeys:
    """The keys of a lookup, or the in-memory side of a join, before the dataset's types are known."""

    # A function for keys in a text file, which can be parsed only once the types are known.
    tables: KeyTables | Callable[[KeyTypes], KeyTables]
    # For a join: the other side's column, by the index's.
    on: Mapping[str, str] | None = None
    # Whether a join's result shows the join columns as they were given, and not in the index's types.
    keeps_types: bool = False

    @classmethod
    def of(cls, keys: "Keys | GivenKeys", on: Mapping[str, str] | None = None) -> "GivenKeys":
        return keys if isinstance(keys, GivenKeys) else cls(key_tables(keys), on)

    def bind(self, types: KeyTypes) -> "BoundKeys":
        tables = self.tables(types) if callable(self.tables) else self.tables
        if self.on is None:
            return _bind_lookup(tables, types)
        if len(tables) > 1:
            raise InvalidArgumentError(
                "A join takes rows of keys. Give several columns as records or a table, not a mapping."
            )
        given = tables[0] or {theirs.strip("`"): [] for theirs in self.on.values()}
        return _bind_join(given, self.on, self.keeps_types, types)


@dataclass(frozen=True)
class BoundKeys:
    """Keys in their columns' types. A row of the dataset matches if it equals some row of every table."""

    # Under the index's names. A key that its column can't hold has become NULL.
    tables: list[pa.Table]
    given: KeyTables = field(default_factory=list)
    # For a join: all columns of the other side, row for row with the one table, and its join columns.
    other_side: pa.Table | None = None
    on: Mapping[str, str] = field(default_factory=dict)
    # For a join with `as_of`: the time of each of those rows.
    times: pa.Array | None = None

    @property
    def names(self) -> list[str]:
        return [name for table in self.tables for name in table.column_names]

    @property
    def schema(self) -> Schema:
        return Schema.of(Field(each.name, to_spark(each.type)) for table in self.tables for each in table.schema)

    def predicate(self, column_ref: Callable[[str], ColumnRef]) -> Expression:
        """Return the test that a row matches. A column whose keys Spark would have to cast is opaque."""
        parts: list[Expression] = []
        for table in (each.drop_null() for each in self.tables):
            ordinals: dict[ColumnRef, pa.Array] = {}
            for name in table.column_names:
                column, theirs = column_ref(name), to_spark(table[name].type)
                if column in ordinals and shares_ordinals(column.type, theirs):
                    # One column that is joined twice matches only where both keys agree.
                    is_equal = pc.equal(ordinals[column], to_ordinals(table[name]))
                    ordinals[column] = pc.if_else(is_equal, ordinals[column], None)
                elif shares_ordinals(column.type, theirs) and not (self.on and column.width):
                    ordinals[column] = to_ordinals(table[name])
                else:
                    parts.append(Opaque(_why_not_comparable(column.type, theirs), (column.name,)))
            parts.append(key_rows(ordinals))
        return all_of(parts)

    def frames(self, spark: "SparkSession", definition: Definition) -> "tuple[FrameKeys, ...]":
        """Return the keys as DataFrames, for Spark to join."""
        from airflow_provider_ariadne.core.keys.frames import FrameKeys

        if self.other_side is not None:
            table = self.other_side if self.times is None else self.other_side.append_column(AS_OF, self.times)
            return (FrameKeys(other_side_frame(spark, table, self.on), self.on),)
        return tuple(FrameKeys.of_table(spark, table.drop_null(), definition) for table in self.tables)

    def missing(self, found: Mapping[str, pa.Array], definition: Definition) -> list[pa.Table] | None:
        """Return each table's distinct keys that a lookup didn't find, or None where only Spark's casts could tell."""
        missing = []
        for table, given in zip(self.tables, self.given, strict=True):
            names = table.column_names
            if any(
                definition.width_of(name) or not shares_ordinals(definition.type_of(name), to_spark(table[name].type))
                for name in names
            ):
                return None
            # A key that has become NULL is shown as it was given.
            shown = pa.table(
                {name: to_result_column(name, given[name]) if table[name].null_count else table[name] for name in names}
            )
            ranks = RowSet([to_ordinals(found[name]) for name in names]).ranks([*map(to_ordinals, table.columns)])
            absent = shown.filter(ranks < 0).drop_null()
            firsts = np.unique(RowSet([*map(to_ordinals, absent.columns)]).own_ranks, return_index=True)[1]
            missing.append(absent.take(np.sort(firsts)))
        return missing


def _why_not_comparable(ours: SparkType, theirs: SparkType) -> str:
    if ours == "void":
        return "it is not yet indexed, so update() would help"
    if ours == theirs == "string":
        return "only Spark joins on a CHAR column"
    return f"type mismatch: it is {describe(ours)} and the keys are {describe(theirs)}"


def _bind_lookup(tables: KeyTables, types: KeyTypes) -> BoundKeys:
    definition = types.dataset.definition

    def typed(name: str, values: object) -> pa.Array:
        keys, width = types.convert(name, values), definition.width_of(name)
        # As with `=` in SQL, a key finds a CHAR column's value without its padding.
        return pc.utf8_rpad(pc.utf8_rtrim(keys, " "), width) if width and keys.type == pa.string() else keys

    if not all(tables):
        # An empty key list has no column names, so pick one. An indexed one lets the plan skip every file.
        names = [each.name for each in definition.schema.fields if is_key_type(each.type)] or ["key"]
        tables = [{min(names, key=lambda name: definition.column_named(name) is None): []}]
    return BoundKeys([pa.table({name: typed(name, each[name]) for name in each}) for each in tables], tables)


def _bind_join(given: Mapping[str, object], on: Mapping[str, str], keeps_types: bool, types: KeyTypes) -> BoundKeys:
    """Convert the join columns to the index's types. The result has those types too, unless a value would be lost."""
    top_level = {name.lower(): name for name in given}
    sources = {ours: top_level.get(theirs.strip("`").lower()) for ours, theirs in on.items()}
    typed = {ours: types.convert(ours, given[name]) for ours, name in sources.items() if name}
    shown = {sources[ours]: keys for ours, keys in typed.items() if not keeps_types}

    def column(name: str) -> pa.Array:
        keys = shown.get(name)
        is_lossless = keys is not None and (not keys.null_count or to_array(given[name]).null_count == keys.null_count)
        return to_result_column(name, keys if is_lossless else given[name])

    other_side = pa.table({name: column(name) for name in given})
    nested = {ours: column_at(other_side, path_in(other_side, on[ours])) for ours in on.keys() - typed.keys()}
    keys = {ours: typed[ours] if ours in typed else types.convert(ours, nested[ours]) for ours in on}
    return BoundKeys([pa.table(keys)], other_side=other_side, on=on)
