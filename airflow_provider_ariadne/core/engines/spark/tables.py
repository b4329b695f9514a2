"""Lets Spark's plain Parquet reader return a Delta or Iceberg table's rows, with no connector."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.formats.base import SparkScan
from airflow_provider_ariadne.core.formats.parquet import Parquet
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.schema.columns import Binding, Column, TableSchema, bind
from airflow_provider_ariadne.core.schema.merging import without_notes
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Schema, SparkType, quoted
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import in_parallel, workers
from airflow_provider_ariadne.core.tables.deletes import deleted_rows

FILE_NUMBER, WORD, BITS = "__ariadne_file", "__ariadne_word", "__ariadne_bits"
# Spark can read a column as either type of a pair. Casting instead would shift timestamps by the session's zone.
_INTERCHANGEABLE_TYPES = ({"binary", "string"}, {"timestamp", "timestamp_ntz"})
_UUID_SQL = "lower(regexp_replace(hex({}), '(.{{8}})(.{{4}})(.{{4}})(.{{4}})(.+)', '$1-$2-$3-$4-$5'))"


@lru_cache(1024)
def table_scan(table: TableSchema, layout: Layout, partition: tuple[str, ...]) -> tuple[SparkScan, Schema]:
    """Return the scan for files of this layout, with SQL that gives each table column, and their partition schema."""
    bindings = [each for name, each in bind(table, layout.schema, layout.field_ids).items() if name not in partition]
    stored = Schema.of(Field(each.stored_name, _read_type(each)) for each in bindings if each.stored_name is not None)
    columns = tuple((each.column.name, _field_sql(each, "", 0)) for each in bindings)
    return SparkScan(stored, (*Parquet.default_options.items(),), columns), table.struct.only(partition)


def _read_type(binding: Binding) -> SparkType:
    """Return the type to ask Spark's reader for, which has the file's own field names."""
    stored, members = binding.stored_type, binding.members
    match stored:
        case Schema(fields):
            # Dropped fields are read too. Otherwise a struct that has none of the current fields would read as NULL.
            types = {each.stored_name: _read_type(each) for each in members if each.stored_name is not None}
            return Schema.of(Field(each.name, types.get(each.name, without_notes(each.type))) for each in fields)
        case Array():
            return Array(_read_type(members[0]))
        case Map():
            return Map(*map(_read_type, members))
    is_same = {without_notes(stored), binding.column.type} in _INTERCHANGEABLE_TYPES and not binding.column.is_uuid
    return binding.column.type if is_same else without_notes(stored)


def _field_sql(binding: Binding, prefix: str, depth: int) -> str:
    if binding.stored_name is None:
        return _default_sql(binding.column)
    return _value_sql(binding, prefix + quoted([binding.stored_name]), depth)


def _value_sql(binding: Binding, sql: str, depth: int) -> str:
    """Return SQL that reshapes a stored value. The caller's cast then widens it and names struct fields by position."""
    members, item = binding.members, f"x{depth}"
    if _needs_only_cast(binding):
        return sql
    match binding.stored_type:
        case Schema():
            fields = ", ".join(_field_sql(each, f"{sql}.", depth) for each in members)
            return f"IF({sql} IS NULL, NULL, struct({fields}))"
        case Array():
            return f"transform({sql}, {item} -> {_value_sql(members[0], item, depth + 1)})"
        case Map():
            key, value = (_value_sql(each, item, depth + 1) for each in members)
            return f"transform_values(transform_keys({sql}, ({item}, _) -> {key}), (_, {item}) -> {value})"
    return _UUID_SQL.format(sql)


def _needs_only_cast(binding: Binding) -> bool:
    stored = binding.stored_type
    is_in_order = not isinstance(stored, Schema) or stored.names == [each.stored_name for each in binding.members]
    return is_in_order and not binding.column.is_uuid and all(map(_needs_only_cast, binding.members))


def _default_sql(column: Column) -> str:
    if column.default is None:
        return "NULL"
    return f"X'{column.default}'" if column.type == "binary" else f"CAST(X'{column.default.encode().hex()}' AS STRING)"


def deleted_words(storage: Storage, files: Sequence[LakeFile]) -> pa.Table:
    """Return the files' deleted rows as a sparse bitmap, with one row for each 64-bit word that isn't zero."""

    def words_of(number: int) -> pa.Table:
        file = files[number]
        rows = deleted_rows(storage, file.file, file.mapping.deletes if file.mapping else ())
        words, starts = np.unique(rows >> 6, return_index=True)
        bits = np.bitwise_or.reduceat(np.int64(1) << (rows & 63), starts)
        return pa.table({FILE_NUMBER: np.full(len(words), number), WORD: words, BITS: bits})

    return pa.concat_tables(in_parallel(words_of, range(len(files)), workers(files[0].url))).combine_chunks()
