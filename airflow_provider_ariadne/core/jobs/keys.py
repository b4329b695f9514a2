"""A job's keys, wherever they come from: a file, a query or values."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from airflow_provider_ariadne.core.catalog import IndexCatalog, spark_provider
from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.jobs.job import KeyFile, KeyQuery, KeySource, KeyValues, Parameters
from airflow_provider_ariadne.core.keys.binding import GivenKeys, KeyTypes
from airflow_provider_ariadne.core.keys.files import KeyFileReader, is_large, read_in_spark
from airflow_provider_ariadne.core.keys.given import KeyTables, key_tables
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.schema.model import SparkType, quoted
from airflow_provider_ariadne.core.storage.urls import canonical

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_provider_ariadne.core.sql.statement import Statement


def join_columns(source: KeySource) -> dict[str, str]:
    """Return the job's `on` with its names quoted. A header or a field is a plain name, even with a dot in it."""
    return {ours: quoted((theirs,)) for ours, theirs in source.on.items()}


def join_keys(catalog: IndexCatalog, source: KeySource) -> GivenKeys | None:
    """Return the other side of a join with all its columns, or None if only Spark should hold it."""
    if isinstance(source, KeyValues):
        return GivenKeys.of(source.values, join_columns(source))
    if isinstance(source, KeyQuery) or is_large(catalog.storage, canonical(source.path), source.format):
        return None
    return GivenKeys(partial(_read, catalog, source), join_columns(source), keeps_types=True)


def key_reader(catalog: IndexCatalog, file: KeyFile, types: KeyTypes) -> KeyFileReader:
    return KeyFileReader(catalog.storage, file.path, _types(file, types), types.zone, file.format)


def key_frame(catalog: IndexCatalog, scan: BoundScan, source: KeySource) -> "tuple[DataFrame, Sequence[Plan]]":
    """Return keys that Spark holds, and the plans of the indexes that they come from."""
    if isinstance(source, KeyQuery):
        return _run_query(catalog, source)
    assert isinstance(source, KeyFile)
    return read_in_spark(spark_provider(catalog), canonical(source.path), _types(source, scan.key_types)), []


def lookup_keys(catalog: IndexCatalog, source: KeySource) -> tuple[GivenKeys, Sequence[Plan]]:
    """Return only the keys, under the index's names, and the plans of the indexes that they come from."""
    if isinstance(source, KeyFile):
        return GivenKeys(lambda types: _renamed(_read(catalog, source, types), source.on)), []
    if isinstance(source, KeyValues):
        return GivenKeys(_renamed(key_tables(source.values), source.on)), []
    frame, plans = _run_query(catalog, source)
    from airflow_provider_ariadne.core.engines.spark.rows import collect

    frame = frame.select(*dict.fromkeys(join_columns(source).values())) if source.on else frame
    return GivenKeys(_renamed(key_tables(collect(frame.distinct())), source.on)), plans


def parse_sql(text: str, parameters: Parameters) -> "Statement":
    from airflow_provider_ariadne.core.sql.statement import Statement  # Jobs with no SQL needn't load the parser.

    return Statement.of(text, parameters)


def _run_query(catalog: IndexCatalog, source: KeyQuery) -> "tuple[DataFrame, Sequence[Plan]]":
    if parse_sql(source.sql, source.parameters).has_effects:
        raise InvalidArgumentError("keys_sql must be a query, since it may run more than once.")
    return catalog.run_sql(source.sql, source.parameters)


def _renamed(tables: KeyTables, on: Mapping[str, str]) -> KeyTables:
    if not on:
        return tables
    given, *others = tables
    if others:
        raise InvalidArgumentError("`on` picks columns of records or a table. A mapping takes the index's own names.")
    columns = {name.lower(): values for name, values in given.items()}
    if given and (absent := [name for name in on.values() if name.lower() not in columns]):
        raise ColumnNotFoundError(f"The keys have no column {absent[0]!r}. Their columns: {', '.join(given)}.")
    return [{ours: columns.get(theirs.lower(), []) for ours, theirs in on.items()}]


def _read(catalog: IndexCatalog, file: KeyFile, types: KeyTypes) -> KeyTables:
    return key_tables(key_reader(catalog, file, types).read_all())


def _types(file: KeyFile, types: KeyTypes) -> dict[str, SparkType]:
    # An index that has seen no file has no types yet.
    return {theirs: "string" if (type_ := types.of(ours)) == "void" else type_ for ours, theirs in file.on.items()}
