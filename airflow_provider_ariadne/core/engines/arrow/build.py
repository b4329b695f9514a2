"""Reads one Parquet file's keys with Arrow, to build an index."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from airflow_provider_ariadne.core.engines.arrow.reader import FileReader, why_not_arrow
from airflow_provider_ariadne.core.engines.sink import KeySink
from airflow_provider_ariadne.core.expressions.tree import Formula
from airflow_provider_ariadne.core.formats.parquet.decoding import as_bad_file_error
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.kinds.sources.computed import ComputedIndex
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.log.definition import Definition, RunOwner
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.schema.arrays import column_at, elements_of, follow, key_at
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.storage.storage import Storage


def why_not_built(definition: Definition, zone: str, columns: Sequence[RunOwner], file: LakeFile) -> str | None:
    """Return the reason that only Spark can read these columns' keys from a file, or None."""
    for column in (each for each in columns if isinstance(each, ComputedIndex)):
        if not _formula(definition, column):
            return f"only Spark evaluates the computed column {column.name!r}"
    return why_not_arrow(definition, zone, _stored_columns(definition, columns), [file])


def _stored_columns(definition: Definition, columns: Sequence[RunOwner]) -> tuple[str, ...]:
    names: list[str] = []
    for owner in columns:
        if isinstance(owner, ComputedIndex):
            names += owner.inputs(definition.schema).names
        elif isinstance(owner, Covering):
            names += [each.path[0] for each in owner.columns]
        else:
            names += [path[0] for path in definition.extractions[owner.id].paths]
    return tuple(dict.fromkeys(names))


def _formula(definition: Definition, column: ComputedIndex) -> Formula | None:
    """Return how Arrow computes a column under the settings that the index is built with, if it can."""
    formula = _bound(column.spec.sql_expression, definition.schema, tuple(definition.build_settings.items()))
    return formula if formula and formula.type == definition.extractions[column.id].type else None


@lru_cache(64)
def _bound(sql: str, schema: Schema, settings: tuple[tuple[str, str], ...]) -> Formula | None:
    from airflow_provider_ariadne.core.predicates.binder import bind_formula

    return bind_formula(sql, schema, lambda name: dict(settings).get(name, ""))


def read_keys(storage: Storage, definition: Definition, zone: str, file: LakeFile, sink: KeySink) -> None:
    """Add a file's keys to the sink. Raise `BadFileError` or `InexactError` if Arrow can't give them."""
    names = _stored_columns(definition, sink.owners)
    for rows, table in _scan(storage, definition, zone, file, names):
        for covering in sink.coverings:
            sink.add_rows(covering, file.url, rows, [column_at(table, each.path) for each in covering.columns])
        for column in sink.columns:
            where = definition.extractions[column.id]
            if isinstance(column, ComputedIndex) and (formula := _formula(definition, column)):
                sink.add(column, file.url, rows, formula.values(table), None)
            elif where.array:
                parents, elements = elements_of(column_at(table, where.array))
                sink.add(column, file.url, rows[parents], follow(elements, where.path), None)
            else:
                times = column_at(table, where.time) if where.time else None
                sink.add(column, file.url, rows, key_at(table, where.key_paths), times)


def _scan(
    storage: Storage, definition: Definition, zone: str, file: LakeFile, names: tuple[str, ...]
) -> Iterator[Batch]:
    # A generator, so that the sink's errors, such as a full disk, aren't blamed on the file.
    with (
        as_bad_file_error(file.url),
        FileReader(storage, ReadTask(file, file.file.size), definition.schema, zone) as reader,
    ):
        yield from reader.scan(names)
