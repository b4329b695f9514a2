"""`IndexCatalog`: the indexes under one storage path."""

import builtins
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from airflow_provider_ariadne.core.definitions import (
    GivenColumn,
    GivenDefinitions,
    as_list,
    column_specs,
    default_source_root,
    is_index_name,
    read_definitions,
    require_index_name,
)
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import (
    CorruptIndexError,
    IndexNotFoundError,
    InvalidArgumentError,
    UnsupportedFormatVersionError,
)
from airflow_provider_ariadne.core.index import Index
from airflow_provider_ariadne.core.log.snapshot import StoredIndex
from airflow_provider_ariadne.core.reports import Advice, ApplyReport, IndexSummary
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import PathLike, canonical
from airflow_provider_ariadne.core.upkeep import define, redefinition, vacuum
from airflow_provider_ariadne.core.upkeep.summary import summarise

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

    from airflow_provider_ariadne.core.planning.plan import Plan
    from airflow_provider_ariadne.core.predicates.syntax.parsed import Arguments


class IndexCatalog:
    """The indexes under one storage path.

    Args:
        storage_path: The folder that holds the indexes. By default, the session's `spark.ariadne.storagePath`.
        spark: A session, or a function that gives one when it is first needed. By default, the active session, or
            one that starts on loopback.
        storage_options: The keyword arguments of obstore's stores. They are never stored.
        cluster: Set it if the `spark` function returns a cluster's session, so that large builds use the cluster.

    Raises:
        InvalidArgumentError: There is no storage path.

    Example:
        >>> catalog = IndexCatalog("s3://lake/_indexes")
        >>> catalog.create("orders", sources=["s3://lake/orders"], columns=["customer_id"]).update()
    """

    def __init__(
        self,
        storage_path: PathLike | None = None,
        *,
        spark: "SparkSession | Callable[[], SparkSession] | None" = None,
        storage_options: Mapping[str, Any] | None = None,
        cluster: bool = False,
    ) -> None:
        self.storage = Storage(storage_options)
        self._spark = SparkProvider(spark, self.storage, cluster)
        if storage_path is None and (session := self._spark.running()):
            storage_path = session.conf.get("spark.ariadne.storagePath", None)
        if storage_path is None:
            raise InvalidArgumentError("Give a storage_path, or set spark.ariadne.storagePath in the Spark session.")
        self.storage_path = canonical(storage_path)
        self._indexes: dict[str, StoredIndex] = {}

    def __repr__(self) -> str:
        return f"IndexCatalog({self.storage_path!r})"

    @property
    def spark(self) -> "SparkSession":
        """The session, which starts now if there is none."""
        return self._spark.session()

    def create(
        self,
        name: str,
        *,
        format: str | None = None,
        sources: PathLike | Iterable[PathLike] = (),
        exclude: str | Iterable[str] = (),
        schema: "Schema | StructType | pa.Schema | str | None" = None,
        read_options: Mapping[str, object] | None = None,
        columns: Iterable[GivenColumn] = (),
        allow_schema_mismatch: bool = False,
        sync: bool = False,
    ) -> Index:
        """Create an index, or add to its definition. Omitted arguments mean the stored ones.

        Args:
            name: Up to 128 ASCII letters, digits, `_`, `-` and single inner dots.
            format: The file format. By default, a Delta or Iceberg table is detected, and anything else is `parquet`.
            sources: Folders or globs, watched recursively.
            exclude: Globs of paths under a source that are never data, such as `**/manifest`.
            schema: Pins the columns and their types. Without one, or with `"infer"`, they are inferred from the files.
            read_options: Spark's reader options. Changing them indexes all files again.
            columns: The column indexes. A plain name means `Regular`, and a mapping has a `kind` and its arguments.
            allow_schema_mismatch: Allows `schema` to replace a different stored schema.
            sync: Makes the stored sources, exclusions and columns exactly those given.

        Returns:
            The index. No file is indexed until its `update`.

        Raises:
            InvalidArgumentError: An argument can't be used, or contradicts what is stored.
            FormatMismatchError: The index has another format.
            SchemaMismatchError: The index has another schema, or its files don't fit this one.
            ColumnNotFoundError: No file has one of the columns.
            SourceNotFoundError: `sync` would replace a source that has files with one that doesn't exist.
            UnsupportedSourceError: A source is a table or a streaming sink that can't be read as plain files.
        """
        paths, globs, pinned, specs = as_list(sources), as_list(exclude), _pinned(schema), column_specs(columns)
        declared = define.CreateArguments(
            format, paths, globs, pinned, read_options, specs, allow_schema_mismatch, sync
        )
        define.create(self._stored(name), declared, self._spark)
        return Index(self._stored(name), self._spark)

    def apply(
        self, indexes: GivenDefinitions, *, source_root: PathLike | None = None, dry_run: bool = False
    ) -> builtins.list[ApplyReport]:
        """Make the definitions of some indexes match those given. Other indexes stay, and no file is indexed.

        Args:
            indexes: A YAML file's path, or a mapping of names to the arguments of `create`.
            source_root: The folder or URL at which relative sources start. By default, the file's folder.
            dry_run: Only report what would change.

        Returns:
            What changed in each index, and which files its next update must read.

        Raises:
            InvalidArgumentError: A definition has a mistake. It also raises as `create` does, at the first index that
                fails.
        """
        reports = []
        for name, given in read_definitions(indexes).items():
            wanted = given.under(source_root or default_source_root(indexes))
            request = replace(define.CreateArguments(**vars(wanted)), schema=_pinned(wanted.schema))
            if wanted.sync:
                # Unlike in `create`, a schema or a read option that is left out is dropped.
                request = replace(request, schema=request.schema or "infer", read_options=wanted.read_options or {})
            reports.append(redefinition.report(define.create(self._stored(name), request, self._spark, dry_run)))
        return reports

    def advise(
        self,
        source: PathLike,
        *,
        columns: str | Iterable[str] = (),
        format: str | None = None,
        exclude: str | Iterable[str] = (),
        schema: str | None = None,
        read_options: Mapping[str, object] | None = None,
    ) -> Advice:
        """Estimate from a sample what an index on each column would cost and save. Nothing is stored.

        Args:
            source: A folder or a glob.
            columns: Names or dotted paths. By default, all that can be keys.
            format: As for `create`.
            exclude: As for `create`.
            schema: As for `create`, in DDL.
            read_options: As for `create`.

        Returns:
            Each column's suggested kind, index size and read cost, and the command that creates the index.

        Raises:
            SourceNotFoundError: The source has no files.
            ColumnNotFoundError: No sampled file has one of the columns.
            InvalidArgumentError: An argument can't be used, or a column's type can't be a key.
            UnreadableFileError: A sampled file is bad.

        Example:
            >>> catalog.advise("s3://lake/orders", columns=["customer_id"]).command
            'ariadne create orders --source s3://lake/orders --index customer_id'
        """
        from airflow_provider_ariadne.core.advice.advise import advise, index_name

        if not isinstance(schema, str | None):
            raise InvalidArgumentError("advise() takes a schema in DDL, such as 'id BIGINT, name STRING'.")
        declared = define.CreateArguments(format, [source], as_list(exclude), _pinned(schema), read_options)
        snapshot = define.draft_snapshot(self._stored(index_name(os.fspath(source))), declared)
        return advise(snapshot, as_list(columns), schema, self._spark)

    def get(self, name: str) -> Index:
        """Open an index, even a damaged one, so that it can be verified and rebuilt.

        Args:
            name: The index's name.

        Returns:
            The index.

        Raises:
            IndexNotFoundError: There is no index of that name.
            UnsupportedFormatVersionError: A newer release wrote it.
        """
        stored = self._stored(name)
        stored.snapshot_of(stored.log.recover())
        return Index(stored, self._spark)

    def exists(self, name: str) -> bool:
        """Return whether there is an index of this name, even a damaged one."""
        try:
            with suppress(CorruptIndexError, UnsupportedFormatVersionError):
                self.get(name)
        except IndexNotFoundError:
            return False
        return True

    def remove(self, name: str) -> bool:
        """Delete an index, never its data files.

        Args:
            name: The index's name.

        Returns:
            False if it was removed already.

        Raises:
            IndexNotFoundError: There has never been an index of that name.
        """
        return vacuum.remove(self._stored(name))

    def list(self) -> builtins.list[str]:
        """Return the names of the indexes, sorted."""
        names = sorted(filter(is_index_name, self.storage.folders(self.storage_path)))
        found = requests_in_parallel(self.exists, names, self.storage_path)
        return [name for name, exists in zip(names, found, strict=True) if exists]

    def describe(self, name: str) -> IndexSummary:
        """Return the named index's summary, without reading its data, or raise `IndexNotFoundError`."""
        return self._stored(name).reading(summarise)

    def describe_all(self) -> builtins.list[IndexSummary]:
        """Return the summary of every index, sorted by name."""
        return requests_in_parallel(self.describe, self.list(), self.storage_path)

    def to_df(self) -> "DataFrame":
        """Return a DataFrame with a row for each index, holding the main fields of its summary."""
        from airflow_provider_ariadne.core.engines.spark.reader import from_arrow

        names = pa.list_(pa.string())
        counts = ("file_count", "data_bytes", "index_bytes", "segment_count", "version")
        schema = pa.schema(
            {"name": pa.string(), "format": pa.string(), "sources": names, "columns": pa.map_(pa.string(), names)}
            | dict.fromkeys(counts, pa.int64())
            | {"last_update": pa.timestamp("us", "UTC")}
        )
        return from_arrow(self.spark, pa.Table.from_pylist([vars(each) for each in self.describe_all()], schema))

    def sql(self, query: str, args: "Arguments" = None) -> "DataFrame":
        """Run a statement, reading only what its filters and joins can match.

        Args:
            query: Spark SQL in which `ariadne.<name>` is a table.
            args: Values for its parameters, as in `spark.sql`.

        Returns:
            What `spark.sql` gives on the whole datasets.

        Raises:
            IndexNotFoundError: It names an index that doesn't exist.
        """
        return self.run_sql(query, args)[0]

    def run_sql(self, query: str, args: "Arguments" = None) -> "tuple[DataFrame, builtins.list[Plan]]":
        """Run a statement as `sql` does, and return its plans too.

        Args:
            query: Spark SQL in which `ariadne.<name>` is a table.
            args: Values for its parameters, as in `spark.sql`.

        Returns:
            The result, and a plan for each reference to an index in the order of the text.
        """
        spark = self.spark
        from airflow_provider_ariadne.core.sql.runner import SqlRunner

        return SqlRunner(self, spark).run(query, args)

    def explain_sql(self, query: str, args: "Arguments" = None) -> "builtins.list[Plan]":
        """Explain what a statement would read, and why. This evaluates the other sides of its joins.

        Args:
            query: Spark SQL in which `ariadne.<name>` is a table.
            args: Values for its parameters, as in `spark.sql`.

        Returns:
            A plan for each reference to an index.
        """
        from airflow_provider_ariadne.core.sql.runner import SqlRunner

        return SqlRunner(self, self.spark).explain(query, args)

    def find_indexes(self, path: PathLike) -> builtins.list[str]:
        """Return the names of the indexes that track a file, given its path or URL in any equivalent form."""
        return [name for name in self.list() if self.get(name).has_file(path)]

    def _stored(self, name: str) -> StoredIndex:
        require_index_name(name)
        if name not in self._indexes:
            self._indexes[name] = StoredIndex(IndexFolder(self.storage, f"{self.storage_path.rstrip('/')}/{name}"))
        return self._indexes[name]


def _pinned(schema: "Schema | StructType | pa.Schema | str | None") -> Schema | Literal["infer"] | None:
    if schema is None:
        return None
    from airflow_provider_ariadne.core.schema.parse import parse_schema

    return "infer" if isinstance(schema, str) and schema == "infer" else parse_schema(schema)


def spark_provider(catalog: IndexCatalog) -> SparkProvider:
    """Return the catalog's session provider, for jobs that read or write other paths with Spark."""
    return catalog._spark
