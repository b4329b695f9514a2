"""A scan as a Polars IO source, which DuckDB can read too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from airflow_provider_ariadne.core.errors import ForkedProcessError, InvalidArgumentError, UnsupportedTypeError
from airflow_provider_ariadne.core.expressions.tree import TRUE, Or, restrict
from airflow_provider_ariadne.core.forks import polars_is_usable
from airflow_provider_ariadne.core.frontends.polars_filters import implied_by
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import run
from airflow_provider_ariadne.core.query.lookup import lookup
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.query.streaming import stream
from airflow_provider_ariadne.core.schema.model import quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def lazy_frame(spec: ScanSpec) -> pl.LazyFrame:
    """Return the scan as a `LazyFrame`. Its columns are fixed now, and each `collect()` sees the files as they are."""
    if not polars_is_usable():
        raise ForkedProcessError(
            "Polars would hang here: this process was forked after its parent had imported it. Use to_batches(), or "
            "start workers with multiprocessing's 'spawn' method."
        )
    # Polars calls the source in threads of its own.
    spec = replace(spec, spark=spec.spark.pinned())
    first, empty = run(spec, lambda scan: (scan, lookup(replace(scan, pushed=Or(())))[0]))
    if len({*empty.column_names}) < empty.num_columns:
        raise InvalidArgumentError(f"Polars needs columns with distinct names, not {empty.column_names}. Use select().")
    schema = pl.DataFrame(empty).schema
    return register_io_source(partial(_frames, spec, first, schema), schema=schema)


def duckdb_view(spec: ScanSpec, name: str, connection: "DuckDBPyConnection | None") -> "DuckDBPyConnection":
    if connection is None:
        try:
            import duckdb
        except ImportError:
            raise InvalidArgumentError("to_duckdb() needs DuckDB: pip install duckdb") from None
        connection = duckdb.connect()
    return connection.register(name, lazy_frame(spec))


def _frames(
    spec: ScanSpec,
    first: BoundScan,
    schema: pl.Schema,
    names: list[str] | None,
    predicate: pl.Expr | None,
    limit: int | None,
    _batch_rows: int | None,
) -> Iterator[pl.DataFrame]:
    """Yield the rows that Polars asks for. As in its own scans, the limit applies before the predicate.

    Only this thread may call Polars. It can be one of Polars' own, and if all of those wait here, no other call ends.
    """
    names, paths = [*schema] if names is None else names, dict(zip(schema, first.output, strict=True))
    tested = [] if predicate is None else predicate.meta.root_names()
    # A frame with no columns would lose its height.
    read = [*dict.fromkeys([*names, *tested])] or [*schema][:1]
    limit = min((each for each in (limit, spec.limit) if each is not None), default=None)
    stored = {name: paths[name] for name in tested if paths[name][0] not in first.source_columns}
    implied = implied_by(predicate, first, stored) if predicate is not None and limit is None else TRUE

    def narrow(scan: BoundScan) -> BoundScan:
        # An exploded column changes the number of rows, so it stays selected.
        own = (paths[name][0] if paths[name][0] in scan.source_columns else quoted(paths[name]) for name in read)
        scan = scan.with_spec(columns=(*own, *(each.name for each in scan.exploded)))
        # A column's type may have changed since.
        return replace(scan, pushed=restrict(implied, lambda column: scan.column_ref(column.name) == column))

    for batch in stream(replace(spec, limit=limit), narrow):
        frame = _to_frame(batch.select(range(len(read))).rename_columns(read))
        if frame.dtypes != [schema[name] for name in read]:
            raise UnsupportedTypeError("A column's type has changed since to_polars() was called. Call it again.")
        frame = frame if predicate is None else frame.filter(predicate)
        yield frame if read == names or not names else frame[names]


def _to_frame(batch: pa.RecordBatch) -> pl.DataFrame:
    """Convert a batch for Polars, which takes its strings to be valid UTF-8 without checking."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid as error:
        raise UnsupportedTypeError(f"Polars can't hold these values: {error}. Use to_batches().") from None
    return pl.DataFrame(batch)
