"""`Index`: a dataset's files, its column indexes and their upkeep."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.engines.workers import Workers
from airflow_provider_ariadne.core.kinds.specs import (
    Bloom,
    ColumnSpec,
    Computed,
    Exploded,
    Range,
    Regular,
    Temporal,
    Text,
)
from airflow_provider_ariadne.core.log.manifest import Commit
from airflow_provider_ariadne.core.log.snapshot import StoredIndex
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.reports import (
    AppendReport,
    CompactReport,
    IndexStats,
    Pending,
    PurgeReport,
    UpdateReport,
    VacuumReport,
    VerifyReport,
)
from airflow_provider_ariadne.core.scan import Scan
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.storage.urls import PathLike
from airflow_provider_ariadne.core.upkeep import define, summary, tracking
from airflow_provider_ariadne.core.upkeep.append import append
from airflow_provider_ariadne.core.upkeep.build import Builder
from airflow_provider_ariadne.core.upkeep.compact import compact
from airflow_provider_ariadne.core.upkeep.erasure import forget_outdated, report_purge
from airflow_provider_ariadne.core.upkeep.pending import Completeness, pending
from airflow_provider_ariadne.core.upkeep.rebuild import reset
from airflow_provider_ariadne.core.upkeep.update import IndexUpdate
from airflow_provider_ariadne.core.upkeep.vacuum import vacuum
from airflow_provider_ariadne.core.upkeep.verify import verify

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Index(Scan):
    """An indexed dataset. It is also a `Scan` of the whole dataset, and is safe to share between threads.

    Each call sees the newest commit. One that writes can be repeated after any error, and raises `StorageError` if
    the store fails, or `CommitConflictError` if other writers undo its work too often.

    Example:
        >>> orders = catalog.get("orders")
        >>> orders.add_index("customer_id")
        >>> orders.update().files_added
    """

    def __init__(self, stored: StoredIndex, spark: SparkProvider) -> None:
        super().__init__(ScanSpec(stored, spark))
        self._stored, self._spark = stored, spark

    def __repr__(self) -> str:
        return f"Index({self.url!r})"

    @property
    def url(self) -> str:
        """The folder in which the index is stored."""
        return self._stored.folder.url

    @property
    def schema(self) -> Schema | None:
        """The columns as of the last update. None until a schema is given or inferred."""
        schema = self._stored.snapshot().definition.schema
        return schema if schema.fields else None

    @property
    def sources(self) -> tuple[SourcePath, ...]:
        """The folders and globs that the index watches."""
        return self._stored.snapshot().definition.sources

    @property
    def indexes(self) -> set[str]:
        """The names of the indexed columns."""
        return {column.name for column in self._stored.snapshot().definition.columns}

    def add_index(self, column: str, include: str | Sequence[str] = ()) -> None:
        """Index every key of a column. As for all kinds, the next update backfills the existing files.

        Args:
            column: The column's name, or a dotted path into a struct.
            include: Columns to store with the keys, or `"*"`, so that a query which needs no others reads no data file.
                It replaces the column's earlier list, unless it is empty.

        Raises:
            ColumnNotFoundError: No file has the column.
            InvalidArgumentError: Its type can't be a key, or it has another kind of column index.
        """
        self._add(Regular(column, include))

    def add_bloom_index(self, column: str, fpr: float = 0.01) -> None:
        """Index hashes of the keys, which suits long strings. It raises as `add_index` does.

        Args:
            column: The column's name.
            fpr: Bounds the chance that a probe of 10,000 keys reads a file needlessly.
        """
        self._add(Bloom(column, fpr))

    def add_range_index(self, column: str) -> None:
        """Index the minimum and maximum of a column in each row group. It raises as `add_index` does."""
        self._add(Range(column))

    def add_text_index(self, column: str) -> None:
        """Index the words of a string column, beside any other column index. It raises as `add_index` does."""
        self._add(Text(column))

    def add_temporal_index(
        self,
        column: str | tuple[str, ...],
        timestamp_column: str | tuple[str, ...],
        deleted: str | None = None,
        include: str | Sequence[str] = (),
    ) -> None:
        """Make the dataset the latest row of each key, for every query. It raises as `add_index` does.

        Args:
            column: The key, or a tuple of the columns that make it up.
            timestamp_column: The column whose greatest value marks the latest row, or a tuple of it and its tie-breaks.
            deleted: A Spark SQL predicate, such as `op = 'd'`. A key whose latest row passes it has no row.
            include: Columns to store with every version of the keys, as for `add_index`.
        """
        self._add(Temporal(column, timestamp_column, deleted, include))

    def add_computed_index(self, name: str, sql_expression: str) -> None:
        """Index an expression, which also becomes a column.

        Args:
            name: The new column's name.
            sql_expression: Spark SQL over one row.

        Raises:
            InvalidArgumentError: It isn't deterministic, or the name is taken.
        """
        self._add(Computed(name, sql_expression))

    def add_exploded_field_index(self, array_column: str, field_path: str | None, as_column: str) -> None:
        """Index an array's elements. It raises as `add_index` does.

        Args:
            array_column: The array.
            field_path: The field of each element, or None for an array of scalars.
            as_column: The new column's name. A query that names it gets a row for each element.
        """
        self._add(Exploded(array_column, field_path, as_column))

    def drop_column_index(self, name: str, kind: str | None = None) -> None:
        """Drop a column's indexes, or only that of one `kind`. Raise `ColumnNotFoundError` if there is none."""
        define.drop_column(self._stored, name, kind)

    def add_file(self, *paths: PathLike) -> None:
        """Track single files, or bring back ones that `delete_files` took out.

        Args:
            *paths: The files.

        Raises:
            SourceNotFoundError: One doesn't exist.
        """
        tracking.add_files(self._stored, paths)

    def has_file(self, path: PathLike) -> bool:
        """Return whether an update or `add_file` has recorded a file, given its path or URL in any equivalent form."""
        return self._stored.reading(lambda snapshot: tracking.has_file(snapshot, path))

    def files(self) -> list[str]:
        """Return the sorted URLs of the files that updates have seen, without listing the sources."""
        return self._stored.reading(lambda snapshot: sorted(snapshot.files.urls))

    def delete_files(self, *paths: PathLike) -> int:
        """Take files out of the dataset, leaving them in storage. A file is included again if it changes.

        Args:
            *paths: The files.

        Returns:
            How many of them were in the dataset.
        """
        return tracking.delete_files(self._stored, paths)

    def remove_source(self, path: PathLike) -> None:
        """Stop watching a source, and forget its files.

        Args:
            path: The source as it was given.

        Raises:
            SourceNotFoundError: The index has no such source.
        """
        tracking.remove_source(self._stored, path)

    def pending(self, *, quiet_period: float | timedelta = 0, marker: str | None = None) -> Pending:
        """List the sources, and compare them with what is indexed.

        Args:
            quiet_period: As for `update`.
            marker: As for `update`.

        Returns:
            What an update with the same arguments would do.

        Raises:
            SourceNotFoundError: A source that held files is gone.
        """
        completeness = Completeness(quiet_period, marker)
        return self._stored.reading(lambda snapshot: pending(snapshot, completeness))

    def update(
        self,
        engine: str = "auto",
        *,
        quiet_period: float | timedelta = 0,
        marker: str | None = None,
        rebuild: bool = False,
    ) -> UpdateReport:
        """Index new and changed files, follow their schema, backfill new columns and forget removed files.

        Args:
            engine: `arrow` works in this process, `spark` on the executors, and `auto` picks the faster.
            quiet_period: A file waits until it has been unchanged for so long, in seconds or as a `timedelta`.
            marker: A file waits until a file of this name, at least as new, is in its folder or one above.
            rebuild: First discard all keys, which restores a damaged index.

        Returns:
            What was done.

        Raises:
            UnreadableFileError: Some files are bad. All the others have been committed.
            SourceNotFoundError: A source that held files is gone.
        """
        work = IndexUpdate(self._stored, Builder(Workers(self._spark, engine)), Completeness(quiet_period, marker))
        if rebuild:
            work.count(reset(self._stored, work.completeness))
        return work.run()

    def append(
        self,
        data: "DataFrame | pa.Table",
        *,
        cluster_by: str | Sequence[str] | None = None,
        append_id: str | int | None = None,
        rows_per_file: int = 1_000_000,
    ) -> AppendReport:
        """Write rows as new files under the first source and index them, all or nothing.

        Args:
            data: The rows.
            cluster_by: The columns by which to sort them. By default, the indexed stored ones.
            append_id: If an append with this id has finished, the call does nothing.
            rows_per_file: The maximum number of rows in a file.

        Returns:
            What was written.

        Raises:
            SchemaMismatchError: The rows have other columns or types than the dataset.
            InvalidArgumentError: The first source is not a folder, or its format can't hold a value.
        """
        id_ = None if append_id is None else str(append_id)
        return append(self._stored, self._spark, data, cluster_by, id_, rows_per_file)

    def compact(self, engine: str = "auto") -> CompactReport:
        """Merge each column's segments into one run, without the keys of files that are gone.

        Args:
            engine: As for `update`.

        Returns:
            The number of segments before and after.
        """
        return compact(self._stored, Workers(self._spark, engine))

    def vacuum(self, retention_hours: float = 168) -> VacuumReport:
        """Delete the index's own unused files, and those of abandoned appends.

        Args:
            retention_hours: Only files at least this old are deleted.

        Returns:
            What was deleted.
        """
        return vacuum(self._stored, retention_hours)

    def purge(self) -> PurgeReport:
        """Remove at once all that the index holds of files that are gone or have changed, such as an erased key.

        It forgets those files, compacts, and vacuums with no retention, so a running writer may redo its work. It
        reads no data: until the next update, queries read each changed file in full.

        Returns:
            What was deleted, and the files in which a table still stores deleted rows.

        Raises:
            SourceNotFoundError: A source that held files is gone.
        """
        forget_outdated(self._stored)
        self.compact()
        return report_purge(self._stored.snapshot(), self.vacuum(0))

    def verify(self, engine: str = "auto") -> VerifyReport:
        """Check all that is stored against its checksums, and the keys and page maps against the data.

        Args:
            engine: As for `update`.

        Returns:
            The problems found. Damage is reported, not raised.
        """
        return verify(self._stored, Builder(Workers(self._spark, engine)))

    def stats(self) -> IndexStats:
        """Return the index's summary and each column's figures, without reading the data."""
        return self._stored.reading(summary.stats)

    def history(self, limit: int = 100) -> list[Commit]:
        """Return up to `limit` commits, newest first, leaving out any whose manifest is damaged."""
        return summary.history(self._stored.snapshot(), limit)

    def _add(self, spec: ColumnSpec) -> None:
        define.add_columns(self._stored, [spec], self._spark)
