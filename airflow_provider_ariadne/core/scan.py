"""`Scan`: an immutable query over an index."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar, overload

import pyarrow as pa

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.keys.binding import GivenKeys
from airflow_provider_ariadne.core.keys.given import Keys
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.counting import count
from airflow_provider_ariadne.core.query.executor import execute, explain, run
from airflow_provider_ariadne.core.query.join_types import Side, join_type
from airflow_provider_ariadne.core.query.lookup import AS_FRAME, as_table, lookup
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.query.streaming import stream
from airflow_provider_ariadne.core.query.table_join import join_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection
    from polars import LazyFrame
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.streaming.readwriter import DataStreamWriter

    from airflow_provider_ariadne.core.keys.frames import FrameKeys

T = TypeVar("T")
On = str | Sequence[str] | Mapping[str, str]


class Scan:
    """An immutable query. Each call that reads sees the newest commit, and the files as they are then.

    Besides the errors that each names, those calls raise `ColumnNotFoundError` for an unknown name,
    `SourceNotFoundError` for a source that doesn't exist, `UnreadableFileError` if they need a bad file,
    `FilesChangedError` if files keep changing under them, and `CorruptIndexError` for a damaged index.

    Example:
        >>> orders.select("id", "total").where("day >= '2024-01-01'").lookup({"customer_id": [7, 42]})
    """

    def __init__(self, spec: ScanSpec) -> None:
        self._spec = spec

    @property
    def name(self) -> str:
        """The index's name."""
        return self._spec.stored.name

    def select(self, *columns: str) -> "Scan":
        """Keep some columns. Join and filter columns need not be among them.

        Args:
            *columns: Names, dotted paths into structs, or `*`.

        Returns:
            The narrower scan.

        Raises:
            InvalidArgumentError: There is no name.
        """
        if not columns:
            raise InvalidArgumentError("select() needs at least one column.")
        return self._with(columns=_names(columns))

    def where(self, sql: "str | Column") -> "Scan":
        """Keep the rows that pass a predicate, pruning on the parts of it that prove something.

        Args:
            sql: Any Spark SQL predicate, or a PySpark Column, which doesn't prune. Several calls add up.

        Returns:
            The narrower scan.

        Raises:
            InvalidArgumentError: It is neither.
        """
        if not isinstance(sql, str) and hasattr(sql, "eqNullSafe"):
            return self._with(filters=(*self._spec.filters, sql))
        if not isinstance(sql, str) or not sql.strip():
            raise InvalidArgumentError(f"where() takes a predicate as Spark SQL text or a Column, not {sql!r}.")
        return self._with(predicates=(*self._spec.predicates, sql))

    def limit(self, rows: int) -> "Scan":
        """Cut the result short, reading no more than it needs.

        Args:
            rows: The most rows to give. Which ones isn't defined.

        Returns:
            The narrower scan.

        Raises:
            InvalidArgumentError: It is not a number of rows.
        """
        before = self._spec.limit
        return self._with(limit=min(_row_count("limit", rows), rows if before is None else before))

    def using(self, *columns: str) -> "Scan":
        """Prune with some columns alone.

        Args:
            *columns: Their names. With none, everything is scanned.

        Returns:
            A scan of the same rows.
        """
        return self._with(using=_names(columns))

    def indexed_only(self) -> "Scan":
        """Skip the listing, for lakes whose files never change.

        Returns:
            A scan of the files and the schema as the last update saw them.
        """
        return self._with(lists_files=False)

    def cached(self, max_age: float | timedelta) -> "Scan":
        """Reuse the commit and the listing between queries, for a service, a notebook or a loop.

        The scans of one `Index` share them, across threads. They are refreshed early after a commit through the same
        catalog, and when a query finds that a file it needs was rewritten, deleted or vacuumed.

        Args:
            max_age: For how many seconds.

        Returns:
            A scan that may not see the changes of that time.

        Raises:
            InvalidArgumentError: It is not a duration of 0 or more.
        """
        seconds = max_age.total_seconds() if isinstance(max_age, timedelta) else max_age
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not seconds >= 0:
            raise InvalidArgumentError(f"cached() takes 0 or more seconds, or a timedelta, not {max_age!r}.")
        return self._with(max_age=float(seconds))

    def all_versions(self) -> "Scan":
        """Look past a temporal index.

        Returns:
            A scan of every stored row, superseded and deleted ones included.
        """
        return self._with(all_versions=True)

    def as_of(self, time: object) -> "Scan":
        """Read a temporal dataset as it was at a time: each key's latest row at or before it.

        Args:
            time: A value of the first ordering column's type, or text that spells one. A row with no time counts as
                the oldest.

        Returns:
            The scan of that time's rows. Filters apply to those, and not to the versions.

        Raises:
            InvalidArgumentError: It is None.
        """
        if time is None:
            raise InvalidArgumentError("as_of() needs a time, not None.")
        return self._with(as_of=time)

    def with_source(self) -> "Scan":
        """Say where each row lies.

        Returns:
            A scan that adds `_file`, the file's URL, and where the format has row numbers `_row`, counting from 0.
        """
        return self._with(with_source=True)

    @overload
    def join(self, df: "DataFrame", on: On, how: str = "inner", *, as_of: str | None = None) -> "DataFrame": ...
    @overload
    def join(self, df: Keys, on: On, how: str = "inner", *, as_of: str | None = None) -> pa.Table: ...
    def join(
        self, df: "DataFrame | Keys", on: On, how: str = "inner", *, as_of: str | None = None
    ) -> "DataFrame | pa.Table":
        """Join a DataFrame or a table in memory, with the index on the left. `df` is evaluated once.

        Args:
            df: The other side: a Spark DataFrame, records, a scan, or a table of pyarrow, pandas, Polars or DuckDB.
            on: A name, a list of names, or `{index_column: df_column}`.
            how: `inner`, `right` or `left_semi`, or any of Spark's aliases for those.
            as_of: A column of `df`. Each of its rows joins its key's version at that time, and a NULL joins none.

        Returns:
            The rows and columns of Spark's own join. Keys in memory give a `pyarrow.Table`, with no JVM if possible.

        Raises:
            UnsupportedJoinTypeError: The join would keep the index's unmatched rows.
        """
        return _joined(at_each_time(self, as_of), df, on, how, "left")

    def run_join(
        self, df: "DataFrame", on: On, how: str = "inner", index_side: Side = "left"
    ) -> "tuple[DataFrame, Plan]":
        """Join as `join` does, and say what that reads.

        Args:
            df: The other side.
            on: A name, a list of names, or `{index_column: df_column}`.
            how: The type of join.
            index_side: `left` or `right`.

        Returns:
            The joined rows, and their plan.
        """
        from airflow_provider_ariadne.core.query.frame_join import join_frame

        join = join_type(how, index_side, self.name)
        return self._run_with(df, on, lambda scan, keys: join_frame(scan, keys, join))

    def join_stream(
        self, stream_df: "DataFrame", on: On, how: str, sink: "Callable[[DataFrame, int], None]"
    ) -> "DataStreamWriter":
        """Join each micro-batch of a stream, with the index on the left.

        Args:
            stream_df: A streaming DataFrame.
            on: As for `join`.
            how: As for `join`.
            sink: Called with each batch's joined rows and its id.

        Returns:
            A writer to start.

        Raises:
            InvalidArgumentError: `stream_df` is no stream, or `sink` no function.
        """
        from airflow_provider_ariadne.core.keys.frames import join_columns

        how, on = join_type(how, "left", self.name).how, _pairs(on)
        # A mistake would otherwise show only in the first batch, in another thread.
        join_columns(stream_df, on)
        if not stream_df.isStreaming or not callable(sink):
            raise InvalidArgumentError("join_stream() takes a streaming DataFrame, and a function as the sink.")
        return stream_df.writeStream.foreachBatch(lambda batch, batch_id: sink(self.join(batch, on, how), batch_id))

    def to_df(self) -> "DataFrame":
        """Read the scan with Spark.

        Returns:
            Its rows. The DataFrame is valid while its files stay unchanged.
        """
        return run(self._spec, lambda scan: execute(scan, AS_FRAME)[0], self._spec.spark.session())

    def to_arrow(self) -> pa.Table:
        """Read the scan into memory, with no JVM wherever Arrow gives Spark's values.

        Returns:
            Its rows.

        Raises:
            LimitExceededError: There are too many rows or bytes. `to_batches` has no limit.
        """
        return run(self._spec, lookup)[0]

    def to_batches(self) -> pa.RecordBatchReader:
        """Stream the scan in bounded memory, with no JVM wherever Arrow gives Spark's values.

        Returns:
            A reader of its rows, in no defined order. It raises if a file changes after the first batch.
        """
        return stream(self._spec)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Let pandas, Polars, DuckDB or pyarrow read `to_batches`. This protocol carries no filter."""
        return self.to_batches().__arrow_c_stream__(requested_schema)

    def count(self) -> int:
        """Count the rows, reading only the columns of the filter.

        Returns:
            How many rows `to_batches` would give.
        """
        return run(self._spec, count)[0]

    def to_polars(self) -> "LazyFrame":
        """Query the scan with Polars, whose filters, columns and limits reach the index.

        Returns:
            A `LazyFrame` with today's columns. Each `collect()` sees the files as they are then.
        """
        from airflow_provider_ariadne.core.frontends.polars_source import lazy_frame

        return lazy_frame(self._spec)

    def to_duckdb(self, name: str, connection: "DuckDBPyConnection | None" = None) -> "DuckDBPyConnection":
        """Query the scan with DuckDB, whose filters and columns reach the index.

        Args:
            name: The name of the temporary view to create.
            connection: Where to create it. By default, a new database in memory.

        Returns:
            The connection.
        """
        from airflow_provider_ariadne.core.frontends.polars_source import duckdb_view

        return duckdb_view(self._spec, name, connection)

    def sample(self, rows: int) -> "DataFrame":
        """Take some rows from as few files as possible. They are not random.

        Args:
            rows: How many.

        Returns:
            That many rows, or all if there are fewer.
        """
        count, session = _row_count("sample", rows), self._spec.spark.session()
        from airflow_provider_ariadne.core.query.sample import sample

        return run(self._spec, lambda scan: sample(scan, count), session)

    def route(self, df: "DataFrame", on: On) -> "DataFrame":
        """Pair keys with files, for work that goes file by file.

        Args:
            df: The keys, with any other columns.
            on: As for `join`.

        Returns:
            `df` with a `file` column: one row for each file that can hold its key.

        Raises:
            LimitExceededError: There are over a million keys, or ten million pairs.
        """
        from airflow_provider_ariadne.core.query.file_pairs import pair_with_files

        return self._run_with(df, on, pair_with_files)

    def lookup(self, keys: Keys) -> pa.Table:
        """Fetch rows by key, with no JVM wherever Arrow gives Spark's values.

        Args:
            keys: A mapping means that each column is in its list. A table or a list of records means any of its rows.

        Returns:
            The matching rows.

        Raises:
            InvalidArgumentError: A key doesn't fit its column's type.
            LimitExceededError: The answer has too many rows or bytes.
        """
        return self.run_lookup(keys)[0]

    def run_lookup(self, keys: Keys) -> tuple[pa.Table, Plan]:
        """Fetch rows as `lookup` does, and say what that read.

        Args:
            keys: As for `lookup`.

        Returns:
            The matching rows, and their plan.
        """
        return run(replace(self._spec, keys=GivenKeys.of(keys)), lookup)

    def locate_files(self, keys: Keys) -> set[str]:
        """Find where keys are, without fetching their rows.

        Args:
            keys: As for `lookup`.

        Returns:
            The files that might hold them.
        """
        return set(in_files(self).explain(keys).files)

    def explain(self, keys: "Keys | GivenKeys | DataFrame | None" = None, on: On | None = None) -> Plan:
        """Say what a query would read, and why.

        Args:
            keys: Those of a lookup, the DataFrame of a join, or nothing for the scan itself.
            on: The join's columns. By default, all of the DataFrame's.

        Returns:
            The plan.
        """
        given: Any = keys
        if hasattr(given, "sparkSession"):
            on = given.columns if on is None else on
            return self._run_with(given, on, lambda scan, keys: explain(scan.with_join(keys), AS_FRAME))
        spec = replace(self._spec, keys=None if given is None else GivenKeys.of(given))
        return run(spec, lambda scan: explain(scan, replace(as_table(scan), may_start_spark=given is None)))

    def _run_with(self, df: "DataFrame", on: On, work: "Callable[[BoundScan, FrameKeys], T]") -> T:
        """Run a query on a DataFrame's keys, which are evaluated once however often the query is retried."""
        from airflow_provider_ariadne.core.keys.frames import FrameKeys

        keys = FrameKeys(df, _pairs(on), as_of=self._spec.as_of_column)
        return run(self._spec, lambda scan: work(scan, keys), df.sparkSession)

    def _with(self, **changes: Any) -> "Scan":
        return Scan(replace(self._spec, **changes))


@overload
def join(df: "DataFrame", index: Scan, on: On, how: str = "inner", *, as_of: str | None = None) -> "DataFrame": ...
@overload
def join(df: Keys, index: Scan, on: On, how: str = "inner", *, as_of: str | None = None) -> pa.Table: ...
def join(
    df: "DataFrame | Keys", index: Scan, on: On, how: str = "inner", *, as_of: str | None = None
) -> "DataFrame | pa.Table":
    """Join a DataFrame or a table in memory, with the index on the right. `df` is evaluated once.

    Args:
        df: The left side, as for `Scan.join`.
        index: An index, or a scan of one.
        on: A name, a list of names, or `{index_column: df_column}`.
        how: `inner`, `left`, `left_semi` or `left_anti`, or any of Spark's aliases for those.
        as_of: A column of `df`. Each of its rows joins its key's version at that time, and a NULL joins none.

    Returns:
        The rows and columns of Spark's own join. Keys in memory give a `pyarrow.Table`, with no JVM if possible.

    Raises:
        UnsupportedJoinTypeError: The join would keep the index's unmatched rows.
    """
    return _joined(at_each_time(index, as_of), df, on, how, "right")


def in_files(scan: Scan) -> Scan:
    """Return a scan that ignores included columns, so that its plans name the files that hold its rows."""
    return scan._with(included=None)


def at_each_time(scan: Scan, column: str | None) -> Scan:
    """Return the scan for a join in which each row of the other side has its own time, in this column."""
    if column is not None and not (isinstance(column, str) and column):
        raise InvalidArgumentError(f"A join's as_of names a column, unlike {column!r}. For one time, use as_of(time).")
    return scan._with(as_of_column=column) if column else scan


def _joined(scan: Scan, other: Any, on: On, how: str, side: Side) -> "DataFrame | pa.Table":
    if spec_of(scan).as_of_column and join_type(how, side, scan.name).keeps_only_the_index:
        raise InvalidArgumentError("With as_of, a semi join keeps the other side's rows. Use join(df, index, ...).")
    if hasattr(type(other), "sparkSession"):
        return scan.run_join(other, on, how, side)[0]
    join, keys = join_type(how, side, scan.name), GivenKeys.of(other, _pairs(on))
    return run(replace(spec_of(scan), keys=keys), lambda bound: join_table(bound, join))[0]


def spec_of(scan: Scan) -> ScanSpec:
    """Return the query behind a scan, for the layers above."""
    return scan._spec


def _row_count(call: str, rows: int) -> int:
    if type(rows) is not int or not 0 <= rows < 2**31:
        raise InvalidArgumentError(f"{call}() takes a number of rows from 0 to {2**31 - 1:,}, not {rows!r}.")
    return rows


def _listed(columns: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(columns[0] if len(columns) == 1 and isinstance(columns[0], list | tuple) else columns)


def _names(columns: Sequence[Any]) -> tuple[str, ...]:
    names = _listed(columns)
    if not all(isinstance(name, str) for name in names):
        raise InvalidArgumentError(f"Give columns by name, not as {names!r}.")
    return names


def _pairs(on: On) -> dict[str, str]:
    given = [*on.items()] if isinstance(on, Mapping) else [(name, name) for name in _listed([on])]
    if not given or not all(isinstance(name, str) for pair in given for name in pair):
        raise InvalidArgumentError(
            f"`on` takes a name, names or {{index_column: df_column}}, not {on!r}. "
            "For any other condition, join with to_df(), or use catalog.sql()."
        )
    return dict(given)
