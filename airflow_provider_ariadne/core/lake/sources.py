"""The interface that folders and tables implement to list their data files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from airflow_provider_ariadne.core.lake.partitions import NULL_FOLDER, partition_value, unescaped
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import Selection
from airflow_provider_ariadne.core.storage.base import Stat
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot


@dataclass(frozen=True)
class PartitionFilter:
    """The partitions that a query can match, so that a source needn't list the others."""

    # By the lower-case name of a partition column.
    wanted: Mapping[str, Selection]
    schema: Schema
    # The partition columns in lower case, the outermost first.
    order: tuple[str, ...]
    zone: str

    @property
    def depth(self) -> int:
        """How many levels of folders it takes to reach the last of the wanted columns, in a regular lake."""
        return max(place for place, name in enumerate(self.order, 1) if name in self.wanted)

    def rules_out(self, folder_name: str) -> bool:
        name, _, text = map(unescaped, folder_name.partition("="))
        column, wanted = self.schema.find(name), self.wanted.get(name.lower())
        if not text or column is None or wanted is None:
            return False
        value = partition_value(None if text == NULL_FOLDER else text, column.type, self.zone)
        return value is not None and not wanted.contains(to_ordinals(pa.repeat(value, 1)))[0]


@dataclass(frozen=True)
class SourceFiles:
    files: dict[str, Stat]
    # False where Spark would say that there is no such path.
    exists: bool = True
    # The folders that a partition filter spared from listing.
    unlisted: frozenset[str] = field(default_factory=frozenset)
    # For a table, the snapshot that these files belong to.
    table: TableSnapshot | None = None


class Source(Protocol):
    path: SourcePath

    def list(self, only: PartitionFilter | None) -> SourceFiles:
        """List the source's current data files."""

    def exists(self) -> bool:
        """Return whether Spark would find the path, even if it holds no files."""

    def check(self) -> None:
        """Validate that this path can become a source of the index."""
