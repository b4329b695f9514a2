"""The exact index of a stored column. The other kinds are subclasses that override a part of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.functions import before_case_change
from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf, In, InRange, IsNull
from airflow_provider_ariadne.core.expressions.patterns import Like
from airflow_provider_ariadne.core.expressions.regex import NeedsText
from airflow_provider_ariadne.core.expressions.tree import ColumnRef
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec
from airflow_provider_ariadne.core.schema.model import Path, Schema, SparkType, describe, find_path
from airflow_provider_ariadne.core.schema.scalars import ScalarType
from airflow_provider_ariadne.core.segments.addresses import addressed, rows_at
from airflow_provider_ariadne.core.segments.keys import KEY_KINDS, Ordinal, is_key_type, keeps_ordinals, stored_type
from airflow_provider_ariadne.core.segments.selection import Points, Selection, as_numpy
from airflow_provider_ariadne.core.segments.sorting import with_whole_keys
from airflow_provider_ariadne.core.segments.terms import TextSearch

Spec = TypeVar("Spec", bound=ColumnSpec)


@dataclass(frozen=True)
class Extraction:
    """Where a column's values come from: a path in the row, a path in an array's elements, or an expression."""

    type: ScalarType
    path: Path = ()
    array: Path = ()
    expression: str = ""
    time: Path = ()
    # All the columns of a composite key, `path` first. They are extracted as one struct.
    parts: tuple[Path, ...] = ()
    # If `array` is a map, the types of its keys and its values. Each entry is extracted as one struct.
    entry_types: tuple[ScalarType, ...] = ()

    @property
    def key_paths(self) -> tuple[Path, ...]:
        return self.parts or (self.path,)

    @property
    def paths(self) -> list[Path]:
        """The stored columns that it reads, other than through an expression."""
        return [path for path in (self.array or self.path, self.time, *self.parts) if path]


class Hits(NamedTuple):
    """Each address might hold the probe's keys from rank `first` up to, but not including, rank `above`."""

    files: np.ndarray
    blocks: np.ndarray
    first: np.ndarray
    above: np.ndarray

    @classmethod
    def of(cls, entries: pa.Table, selection: Selection) -> "Hits":
        """Return the hits of entries that are all selected. The keys of a span all get rank 0."""
        ranks = selection.ranks(entries["key"]) if isinstance(selection, Points) else np.zeros(len(entries), np.int64)
        return cls(as_numpy(entries["file"]), as_numpy(entries["block"]), ranks, ranks + 1)

    @classmethod
    def concat(cls, hits: Iterable["Hits"]) -> "Hits":
        nothing = cls(*[np.zeros(0, np.int64)] * 4)
        return cls(*map(np.concatenate, zip(nothing, *hits, strict=True)))


class Entries(Protocol):
    """One column's entries, for the files that it covers and that are unchanged."""

    # Whether the probe wants only the latest version of each key.
    latest_only: bool
    # With `latest_only`, the `version_order` of the time at or before which versions count.
    as_of: Ordinal | None

    @property
    def shifts(self) -> set[int]: ...

    def find(self, selection: Selection, shift: int = 0) -> Iterator[pa.Table]: ...

    def urls(self, files: np.ndarray) -> pa.Array: ...


@dataclass(frozen=True)
class ColumnIndex(Generic[Spec]):
    # Never reused. A column gets a new id when its entries become invalid.
    id: int
    spec: Spec
    # A computed column's type, once Spark has analysed it.
    computed_type: str | None = None
    # The session settings on which its keys depend, as they were when it was built.
    settings: dict[str, str] = field(default_factory=dict)
    # Which form its entries have, for a kind that has had several.
    encoding_version: int = 1

    newest_encoding: ClassVar[int] = 1
    # Whether it can say where each of many values lies, as a join needs.
    finds_keys: ClassVar[bool] = True

    @property
    def holds_every_key(self) -> bool:
        """Whether its entries' keys are the column's own values, all of them."""
        return True

    @property
    def name(self) -> str:
        return self.spec.name

    def extraction(self, schema: Schema) -> Extraction:
        path, type_ = schema.resolve(self.name)
        return Extraction(self._key_type(type_), path)

    def inputs(self, schema: Schema) -> Schema:
        """Return the top-level columns that its keys are made from."""
        return schema.only(path[0] for path in self.extraction(schema).paths)

    def is_valid_after(self, old: Schema, new: Schema) -> bool:
        """Return whether the entries are still valid after a schema change."""
        return keeps_ordinals(self.extraction(old).type, self.extraction(new).type) and self._keeps_padding(old, new)

    def _keeps_padding(self, old: Schema, new: Schema) -> bool:
        before, after = self.inputs(old), self.inputs(new)
        return (before.widths, before.defaults) == (after.widths, after.defaults)

    def segment_key_type(self, type_: SparkType) -> pa.DataType:
        return stored_type(type_)

    def entries(self, keys: pa.Array, rows: np.ndarray | None, times: pa.Array | None) -> pa.Table:
        """Return the entries to store for a batch of one file's keys, given as ordinals with their row numbers."""
        return addressed(keys, rows)

    def shift(self, most_keys_in_a_file: int) -> int:
        """Return how many low bits to drop from each stored key."""
        return 0

    def canonical(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Normalize sorted entries so that `verify` can compare them, however the files were batched."""
        for entries in with_whole_keys(batches):
            starts, stops = rows_at(as_numpy(entries["block"]))
            entries = entries.append_column("start", [starts]).append_column("stop", [stops])
            latest = [("time", "max")] if "time" in entries.column_names else []
            yield entries.group_by(["key", "file"]).aggregate([("start", "min"), ("stop", "max"), *latest])

    def serves(self, column: ColumnRef, at: Extraction) -> bool:
        """Return whether its keys, which come from `at`, say something about a column's values."""
        return (at.path, at.array, at.expression) == (column.path, column.array, column.expression)

    def claim(self, leaf: ColumnLeaf) -> Selection | TextSearch | str:
        """Return the keys to probe for a leaf on this index's column, or the reason that it can't answer the leaf."""
        return leaf.selection if isinstance(leaf, In | InRange) else why_no_index_answers(leaf)

    def hits(self, entries: Entries, selection: Selection) -> Iterator[Hits]:
        """Yield the addresses that might hold the selected keys, in steps so that a probe can stop early."""
        return (Hits.of(found, selection) for found in entries.find(selection))

    def _key_type(self, type_: SparkType, role: str = "a key") -> ScalarType:
        if not is_key_type(type_):
            raise InvalidArgumentError(
                f"Can't index {self.name!r}: {role} can't be of type {describe(type_)}. Use one of "
                f"{', '.join(KEY_KINDS)}; a dotted path for a struct's field; add_index for a map or an array of "
                "those; or add_exploded_field_index for an array of structs."
            )
        return type_

    def _require_new_name(self, schema: Schema) -> None:
        if find_path(schema, self.name):
            raise InvalidArgumentError(f"The files already have a column {self.name!r}. Choose another name.")


def why_no_index_answers(leaf: ColumnLeaf) -> str:
    """Return the reason that even an exact index couldn't prune for a leaf, or "" if one could."""
    if isinstance(leaf, IsNull):
        return "IS tests don't prune, since no index holds NULLs"
    if isinstance(leaf, Like | NeedsText):
        subject = before_case_change(leaf.column)
        advice = (
            f". add_text_index({subject.name!r}) and update() would help" if subject.path and not subject.array else ""
        )
        return f"only a text index prunes by text inside a value{advice}"
    return "" if isinstance(leaf, In | InRange) else "an inequality or a NOT rules out too few values to prune"
