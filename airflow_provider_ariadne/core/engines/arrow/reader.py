"""Reads a file's columns as the dataset's schema has them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.parquet.batches import MOST_BATCH_ROWS
from airflow_provider_ariadne.core.formats.parquet.reader import Batch, ParquetReader
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.lake.partitions import partition_value
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.schema.arrays import conform
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type, to_arrow
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.segments.selection import Points
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.tables.deletes import are_deleted


@lru_cache(256)
def arrow_schema(schema: Schema, names: tuple[str, ...]) -> pa.Schema:
    return pa.schema(to_arrow(Schema.of(each for name in names if (each := schema.find(name)))))


@lru_cache(256)
def empty_table(schema: Schema, names: tuple[str, ...]) -> pa.Table:
    return arrow_schema(schema, names).empty_table()


@lru_cache(256)
def _columns_for_arrow(schema: Schema, names: tuple[str, ...]) -> Schema | str:
    """Return the named columns, or the reason that Arrow can't read one of them."""
    columns = schema.only(names)
    odd = (each.name for each in columns.fields if not is_arrow_type(Schema((each,))))
    return next((f"only Spark reads the type of {name!r}" for name in odd), columns)


def why_not_arrow(definition: Definition, zone: str, names: Sequence[str], files: Iterable[LakeFile]) -> str | None:
    """Return the reason that Arrow might read these top-level columns differently from Spark, or None."""
    if not format_named(definition.format).is_read_by_arrow:
        return f"only Spark reads {definition.format}"
    if isinstance(columns := _columns_for_arrow(definition.schema, tuple(names)), str):
        return columns
    for file in files:
        if reason := file.why_only_spark(columns):
            return reason
        if file.partition.pairs and any(value is None for value in _partition_values(file, columns, zone).values()):
            return f"only Spark reads the partition values of {file.url}"
    return None


def _partition_values(file: LakeFile, columns: Schema, zone: str) -> dict[str, pa.Scalar | None]:
    texts = file.partition.values.items()
    return {name: partition_value(text, each.type, zone) for name, text in texts if (each := columns.find(name))}


def conform_table(table: pa.Table, schema: pa.Schema, constants: Mapping[str, pa.Scalar | None]) -> pa.Table:
    """Cast columns as Spark's reader does, matching names without case. A missing one gets its constant, or NULL."""
    found = {name.lower(): column for name, column in zip(table.column_names, table.columns, strict=True)}
    columns = [
        pa.chunked_array([conform(chunk, each.type) for chunk in found[each.name.lower()].chunks], each.type)
        if each.name.lower() in found
        else pa.repeat(constants.get(each.name.lower(), pa.scalar(None, each.type)), table.num_rows)
        for each in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


class FileReader:
    """Reads one Parquet file in the dataset's types. It is not thread-safe, and takes the schema's column names."""

    def __init__(self, storage: Storage, task: ReadTask, schema: Schema, zone: str) -> None:
        self._task, self._ranges, self._schema = task, task.ranges, schema
        self._opened: ParquetReader | None = None
        self._constants = _partition_values(task.file, schema, zone)
        self._storage, self._file, self._mapping = storage, task.file.file, task.file.mapping

    def __enter__(self) -> "FileReader":
        return self

    def __exit__(self, *_: object) -> None:
        if self._opened:
            self._opened.__exit__()

    @property
    def _reader(self) -> ParquetReader:
        self._opened = self._opened or ParquetReader(self._storage, self._file, self._task.page_map)
        return self._opened

    @property
    def bytes_read(self) -> int | None:
        return self._opened.bytes_read if self._opened else 0

    def scan(self, names: tuple[str, ...], keys: Mapping[str, Points] | None = None) -> Iterator[Batch]:
        """Yield the task's rows. Row groups may be skipped whose statistics rule out the `keys` of some column."""
        stored = {each: points for name, points in (keys or {}).items() for each in self._stored((name,))}
        for rows, table in self._batches(self._stored(names), stored):
            table = self._conformed(table, names)
            if self._mapping and self._mapping.deletes:
                is_live = ~are_deleted(self._storage, self._file, self._mapping.deletes, rows)
                rows, table = rows[is_live], table.filter(is_live)
            yield Batch(rows, table)

    def take(self, names: tuple[str, ...], rows: np.ndarray) -> Iterator[pa.Table]:
        """Yield the rows with these ascending row numbers, in batches of bounded size."""
        return (self._conformed(table, names) for table in self._reader.take(self._stored(names), rows))

    def _batches(self, names: Sequence[str], keys: Mapping[str, Points]) -> Iterator[Batch]:
        """Yield the stored columns. With none, as for a count by partition, the file isn't opened."""
        count = self._task.file.rows
        if names or count is None or self._ranges is not None:
            return self._reader.scan(names, self._ranges, keys)
        parts = (np.arange(start, min(start + MOST_BATCH_ROWS, count)) for start in range(0, count, MOST_BATCH_ROWS))
        return (Batch(rows, pa.table({"": pa.nulls(len(rows))}).select([])) for rows in parts)

    def _stored(self, names: tuple[str, ...]) -> Sequence[str]:
        if self._mapping:
            return self._mapping.stored_names(names)
        return [name for name in names if name.lower() not in self._constants] if self._constants else names

    def _conformed(self, stored: pa.Table, names: tuple[str, ...]) -> pa.Table:
        table = self._typed(stored, names)
        for (name,), width in self._schema.widths.items():
            if name in names:
                table = table.set_column(names.index(name), name, pc.utf8_rpad(table[name], width))
        return table

    def _typed(self, stored: pa.Table, names: tuple[str, ...]) -> pa.Table:
        schema = arrow_schema(self._schema, names)
        if self._mapping and names:
            return pa.Table.from_arrays([self._mapping.column(stored, name) for name in names], schema=schema)
        return stored if stored.schema == schema else conform_table(stored, schema, self._constants)
