"""The interface that folders and tables implement to list their data files."""

from dataclasses import dataclass
from typing import Protocol

from airflow_provider_ariadne.core.expressions.tree import Expression, columns_needed
from airflow_provider_ariadne.core.lake.partitions import NULL_FOLDER, PartitionValues, partition_value, unescaped
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.schema.model import quoted
from airflow_provider_ariadne.core.storage.listed import Listed
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot


@dataclass(frozen=True)
class PartitionFilter:
    """The partitions that a query can match, so that a source needn't list the others."""

    # What the query implies about the partition columns.
    predicate: Expression
    definition: Definition
    zone: str

    @property
    def depth(self) -> int:
        """How many levels of folders it takes to reach the last of the tested columns, in a regular lake."""
        tested, levels = columns_needed(self.predicate), enumerate(self.definition.partition_columns, 1)
        return max((level for level, name in levels if name in tested), default=1)

    def rules_out(self, folder_name: str) -> bool:
        name, _, text = map(unescaped, folder_name.partition("="))
        if not text or name.lower() not in columns_needed(self.predicate):
            return False
        column = self.definition.column_ref(quoted([name]))
        value = partition_value(None if text == NULL_FOLDER else text, column.type, self.zone)
        return value is not None and not PartitionValues(column, [value]).might_pass(self.predicate)[0]


@dataclass(frozen=True)
class Listing:
    """The data files of one source, or of a whole dataset."""

    files: Listed
    # The URLs of the sources that Spark wouldn't find. A dataset counts only those that never held a file.
    missing_sources: tuple[str, ...] = ()
    # The folders that a partition filter spared from listing.
    unlisted: frozenset[str] = frozenset()
    # For a table, the snapshot that these files belong to.
    table: TableSnapshot | None = None


class Source(Protocol):
    def list(self, only: PartitionFilter | None) -> Listing:
        """List the source's current data files."""

    def exists(self) -> bool:
        """Return whether Spark would find the path, even if it holds no files."""

    def check(self) -> None:
        """Validate that this path can become a source of the index."""
