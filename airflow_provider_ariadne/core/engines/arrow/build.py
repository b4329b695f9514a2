"""Reads one Parquet file's keys with Arrow, to build an index."""

from collections.abc import Iterator, Sequence

from airflow_provider_ariadne.core.engines.arrow.reader import FileReader, why_not_arrow
from airflow_provider_ariadne.core.engines.sink import KeySink
from airflow_provider_ariadne.core.formats.parquet.decoding import faults
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.log.definition import Definition, RunOwner
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.schema.arrays import column_at, elements_of, follow, key_at
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.storage.storage import Storage


def why_not_built(definition: Definition, zone: str, columns: Sequence[RunOwner], file: LakeFile) -> str | None:
    if any(definition.extractions[column.id].expression for column in columns if isinstance(column, ColumnIndex)):
        return "only Spark evaluates computed columns"
    return why_not_arrow(definition, zone, _stored_columns(definition, columns), [file])


def _stored_columns(definition: Definition, columns: Sequence[RunOwner]) -> tuple[str, ...]:
    return tuple({path[0]: None for column in columns for path in _paths(definition, column)})


def _paths(definition: Definition, owner: RunOwner) -> list[Path]:
    return (
        [each.path for each in owner.columns] if isinstance(owner, Covering) else definition.extractions[owner.id].paths
    )


def read_keys(storage: Storage, definition: Definition, zone: str, file: LakeFile, sink: KeySink) -> None:
    """Add a file's keys to the sink. Raise `BadFileError` if Arrow can't decode or cast them."""
    names = _stored_columns(definition, sink.owners)
    for rows, table in _scan(storage, definition, zone, file, names):
        for covering in sink.coverings:
            sink.add_rows(covering, file.url, rows, [column_at(table, each.path) for each in covering.columns])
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
