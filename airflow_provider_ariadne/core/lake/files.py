"""A dataset's files, by position: first the file table's rows, then the new or changed files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.lake.partitions import Partition
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.file_table import FileRow, FileTable
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.memo import memoized
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.folder import BlobPart
from airflow_provider_ariadne.core.storage.listed import Listed
from airflow_provider_ariadne.core.storage.urls import parents
from airflow_provider_ariadne.core.tables.snapshot import FileMapping

# One boolean for each position.
Mask = np.ndarray


# A smaller file is read whole as quickly as a part of it.
LEAST_ADDRESSED_BYTES = 2 * 2**20


def is_addressed(definition: Definition, size: int) -> bool:
    """Tell whether the index entries of a file of this size point at blocks of rows, not the whole file."""
    return size > LEAST_ADDRESSED_BYTES and format_named(definition.format).has_row_numbers


@dataclass(frozen=True)
class LakeFile:
    """A data file, with all that an engine needs to read it."""

    file: DataFile
    layout: Layout
    partition: Partition
    rows: int | None = None
    page_map: BlobPart | None = None
    digest: str | None = None
    # Whether it stays valid when records are added at its end.
    can_grow: bool = False
    # For a file of a table.
    mapping: FileMapping | None = None

    def stored_names(self, names: Sequence[str]) -> Sequence[str]:
        """Return the file's own names for these top-level columns of the dataset."""
        return self.mapping.stored_names(names) if self.mapping else names

    def why_only_spark(self, columns: Schema) -> str | None:
        """Return the reason why Arrow cannot read these columns from this file, or None if it can."""
        if self.layout.needs_spark:
            return f"only Spark reads the old calendar or the encoding of {self.url}"
        # A table's log gives its defaults, and `mapping` applies them.
        for name in () if self.mapping else columns.defaults:
            if not self.layout.schema.find(name):
                return f"only Spark evaluates the default of {name!r}, which {self.url} lacks"
        return None

    @property
    def has_deletes(self) -> bool:
        return bool(self.mapping and self.mapping.deletes)

    @property
    def url(self) -> str:
        return self.file.url


@dataclass(frozen=True, eq=False)
class Files:
    table: FileTable
    # For each of the table's rows: whether the file is still there, unchanged.
    current: np.ndarray
    # New or changed, in order of URL.
    fresh: list[DataFile]
    # For each of the table's rows: whether it lies in a folder that the query can't match, and that wasn't listed.
    unlisted: np.ndarray | None = None
    # Those of `fresh` that replace a row of the table, by its position.
    changed: Mapping[int, DataFile] = field(default_factory=dict)

    @classmethod
    def as_indexed(cls, table: FileTable) -> "Files":
        return cls(table, np.ones(len(table), bool), [])

    @classmethod
    def as_listed(cls, table: FileTable, listing: Listed, unlisted: frozenset[str] = frozenset()) -> "Files":
        """Compare the file table with a listing. Files in `unlisted` folders count as unchanged."""
        places = table.positions_of(listing.urls)
        is_same = table.has_versions(places, listing.sizes, listing.tokens)
        others = np.flatnonzero(~is_same).tolist()
        fresh = [DataFile(listing.urls[each], listing.sizes[each], listing.tokens[each]) for each in others]
        changed = {place: file for place, file in zip(places[others].tolist(), fresh, strict=True) if place >= 0}
        current, spared = np.zeros(len(table), bool), None
        if unlisted and len(table):
            folders = table.folders.dictionary.to_pylist()
            is_unlisted = [each in unlisted or not unlisted.isdisjoint(parents(each)) for each in folders]
            current = np.array(is_unlisted)[table.folders.indices.to_numpy()]
            current[places[places >= 0]] = False
            spared = current.copy()
        current[places[is_same]] = True
        return cls(table, current, sorted(fresh), spared, changed)

    @cached_property
    def present(self) -> Mask:
        return np.append(self.current, np.ones(len(self.fresh), bool))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.append(self.table.sizes, np.array([file.size for file in self.fresh], np.int64))

    @cached_property
    def urls(self) -> list[str]:
        return self.table.urls + [file.url for file in self.fresh]

    @cached_property
    def folders(self) -> pa.DictionaryArray:
        fresh = pa.array([file.url.rpartition("/")[0] for file in self.fresh], pa.large_string()).dictionary_encode()
        return pa.concat_arrays([self.table.folders, fresh]) if self.fresh else self.table.folders

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.present))

    @cached_property
    def total_bytes(self) -> int:
        return int(self.sizes[self.present].sum())

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Extend the values of the table's rows to all positions, with 0 or False for the fresh files."""
        return np.append(values, np.zeros(len(self.fresh), values.dtype))

    @memoized
    def covered(self, column_id: int) -> Mask:
        """Return the unchanged files whose keys are in a column's index."""
        mask = self.padded(self.current & self.table.covered(column_id))
        mask.flags.writeable = False
        return mask

    @memoized
    def count_covered(self, column_id: int) -> int:
        return int(np.count_nonzero(self.covered(column_id)))

    def at(self, positions: np.ndarray) -> list[FileRow]:
        """Return the file rows at these ascending positions."""
        if not self.fresh:
            return self.table.at(positions)
        known = len(self.table)
        fresh = [FileRow(-1, self.fresh[position - known]) for position in positions[positions >= known].tolist()]
        return self.table.at(positions[positions < known]) + fresh
