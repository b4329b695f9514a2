"""Reads one Parquet file's keys with Arrow, to build an index."""

from collections.abc import Iterator, Sequence
from typing import Any

from airflow_provider_ariadne.core.engines.arrow.reader import FileReader, why_not_arrow
from airflow_provider_ariadne.core.engines.sink import KeySink
from airflow_provider_ariadne.core.formats.parquet.decoding import faults
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.schema.arrays import column_at, elements_of, follow, key_at
from airflow_provider_ariadne.core.storage.storage import Storage


def why_not_built(definition: Definition, zone: str, columns: Sequence[ColumnIndex[Any]], file: LakeFile) -> str | None:
    if any(definition.extractions[column.id].expression for column in columns):
        return "only Spark evaluates computed columns"
    return why_not_arrow(definition, zone, _stored_columns(definition, columns), [file])


def _stored_columns(definition: Definition, columns: Sequence[ColumnIndex[Any]]) -> tuple[str, ...]:
    return tuple({path[0]: None for column in columns for path in definition.extractions[column.id].paths})


def read_keys(storage: Storage, definition: Definition, zone: str, file: LakeFile, sink: KeySink) -> None:
    """Add a file's keys to the sink. Raise `BadFileError` if Arrow can't decode or cast them."""
    for rows, table in _scan(storage, definition, zone, file, _stored_columns(definition, sink.columns)):
        for column in sink.columns:
            where = definition.extractions[column.id]
            if where.array:
                parents, elements = elements_of(column_at(table, where.array))
                sink.add(column, file.url, rows[parents], follow(elements, where.path), None)
            else:
                times = column_at(table, where.time) if where.time else None
                sink.add(column, file.url, rows, key_at(table, where.parts or (where.path,)), times)


def _scan(
    storage: Storage, definition: Definition, zone: str, file: LakeFile, names: tuple[str, ...]
) -> Iterator[Batch]:
    # A generator, so that the sink's errors, such as a full disk, aren't blamed on the file.
    with faults(file.url), FileReader(storage, ReadTask(file, file.file.size), definition.schema, zone) as reader:
        yield from reader.scan(names)
