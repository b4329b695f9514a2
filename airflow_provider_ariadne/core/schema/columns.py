"""Maps the columns of a Delta or Iceberg table to those that each data file stores.

A table renames, drops and adds columns without rewriting its files, so a name in a file says little. A `Column` says
how to recognise one, and `bind` finds it in a file.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.schema.arrays import with_members
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import Array, Map, Path, Schema, SparkType, describe, kind

# Parquet's field ids. The path names struct fields, and has a number for an array's element or a map's key or value.
FieldIds = tuple[tuple[Path, int], ...]

_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


@dataclass(frozen=True)
class Column:
    """A table's column, or a field, element, key or value nested in one."""

    name: str
    type: SparkType
    # It survives a rename. A column that is dropped and added again gets another.
    identity: str = ""
    field_id: int | None = None
    # What it is called in a file that has no field ids.
    stored_names: tuple[str, ...] = ()
    # Its value in a file that lacks it, as text that a cast reads, or in hexadecimal for bytes. None is NULL.
    default: str | None = None
    # Stored as 16 bytes, and read as text.
    is_uuid: bool = False
    # A struct's fields, an array's element, or a map's key and value.
    members: tuple["Column", ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Serialize the column without its type, which is stored in the schema."""
        fields = vars(self) | {"type": None, "members": [each.to_json() for each in self.members]}
        return {name: value for name, value in fields.items() if value not in (None, (), []) and value is not False}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], type_: SparkType) -> "Column":
        members = tuple(map(cls.from_json, stored.get("members", ()), member_types(type_)))
        return cls(**{**stored, "type": type_, "members": members, "stored_names": (*stored.get("stored_names", ()),)})


@dataclass(frozen=True)
class TableSchema:
    # Identities are those of one table. Another that is made in its place has another id.
    table_id: str
    struct: Schema
    columns: tuple[Column, ...]

    def __hash__(self) -> int:
        return hash(self.struct)

    def to_json(self) -> dict[str, Any]:
        return {"table_id": self.table_id, "columns": [each.to_json() for each in self.columns]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], struct: Schema) -> "TableSchema":
        return cls(stored["table_id"], struct, tuple(map(Column.from_json, stored["columns"], member_types(struct))))


@dataclass(frozen=True)
class Binding:
    """The match between a table's column and the column that one file stores for it."""

    column: Column
    # None if the file lacks it.
    stored_name: str | None = None
    stored_type: SparkType = "void"
    members: tuple["Binding", ...] = ()


def member_types(type_: SparkType) -> list[SparkType]:
    match type_:
        case Schema(fields):
            return [each.type for each in fields]
        case Array(element):
            return [element]
        case Map(key, value):
            return [key, value]
    return []


def field_ids(type_: pa.Schema | pa.DataType, path: Path = ()) -> Iterator[tuple[Path, int]]:
    """Yield the path and the Parquet field id of each column and struct field that has one."""
    if isinstance(type_, pa.Schema | pa.StructType):
        for each in type_:
            if id_ := (each.metadata or {}).get(b"PARQUET:field_id"):
                yield (*path, each.name), int(id_)
            yield from field_ids(each.type, (*path, each.name))
    elif pa.types.is_map(type_):
        yield from field_ids(type_.key_type, (*path, "0"))
        yield from field_ids(type_.item_type, (*path, "1"))
    elif type_.num_fields:
        yield from field_ids(type_.value_type, (*path, "0"))


@lru_cache(1024)
def bind(table: TableSchema, stored: Schema, ids: FieldIds) -> dict[str, Binding]:
    """Match the table's columns to a file's, keyed by the table's top-level names."""
    return {each.column.name: each for each in bind_columns(table.columns, stored, ids)}


def bind_columns(columns: Sequence[Column], stored: Schema, ids: FieldIds) -> tuple[Binding, ...]:
    """Match columns to a file's by field id or stored name. Raise `BadFileError` if the file can't fit."""
    if not ids and not any(each.stored_names for each in columns):
        raise BadFileError("it has no field ids, and the table has no name mapping (schema.name-mapping.default)")
    return _bind_fields(columns, stored, dict(ids), ())


def _bind_fields(columns: Sequence[Column], stored: Schema, ids: Mapping[Path, int], path: Path) -> tuple[Binding, ...]:
    by_id = {ids.get((*path, each.name)): each for each in stored.fields}
    bindings = []
    for column in columns:
        if ids and column.field_id is not None:
            found = by_id.get(column.field_id)
        else:
            # Iceberg's name mapping is case-sensitive. Delta, whose columns then have no field ids, is not.
            names = [name for name in column.stored_names if column.field_id is None or name in stored.names]
            found = next(filter(None, map(stored.find, names)), None)
        bindings.append(_bind(column, found.type, ids, (*path, found.name)) if found else Binding(column))
    return tuple(bindings)


def _bind(column: Column, stored: SparkType, ids: Mapping[Path, int], path: Path) -> Binding:
    if kind(stored) == "void":
        return Binding(Column(column.name, column.type))
    if (column.members or member_types(stored)) and kind(stored) != kind(column.type):
        raise BadFileError(f"column {column.name!r} is {describe(stored)}, but the table has {describe(column.type)}")
    if isinstance(stored, Schema):
        return Binding(column, path[-1], stored, _bind_fields(column.members, stored, ids, path))
    pairs = enumerate(zip(column.members, member_types(stored), strict=True))
    members = tuple(_bind(each, type_, ids, (*path, str(at))) for at, (each, type_) in pairs)
    return Binding(column, path[-1], stored, members)


def project(stored: pa.Table, binding: Binding) -> pa.ChunkedArray:
    """Return a table's column from a file's rows, applying renames, casts and defaults."""
    type_ = to_arrow(binding.column.type)
    if binding.stored_name is None:
        return pa.chunked_array([_default_values(binding.column, type_, stored.num_rows)])
    return pa.chunked_array([_project(each, binding, type_) for each in stored[binding.stored_name].chunks], type_)


def _default_values(column: Column, type_: pa.DataType, rows: int) -> pa.Array:
    if column.default is None:
        return pa.nulls(rows, type_)
    value = bytes.fromhex(column.default) if column.type == "binary" else column.default
    return pa.repeat(pa.scalar(value).cast(type_), rows)


def _project(values: pa.Array, binding: Binding, type_: pa.DataType) -> pa.Array:
    if binding.stored_name is None:
        return _default_values(binding.column, type_, len(values))
    if not binding.members and values.type == type_:
        return values
    values, members = getattr(values, "storage", values), binding.members
    if pa.types.is_struct(type_):
        stored = (values if each.stored_name is None else values.field(each.stored_name) for each in members)
        return with_members(values, type_, list(map(_project, stored, members, (each.type for each in type_))))
    if pa.types.is_map(type_):
        keys = _project(values.keys, members[0], type_.key_type)
        items = _project(values.items, members[1], type_.item_type)
        return with_members(values, type_, [keys, items])
    if pa.types.is_list(type_):
        values = values.cast(pa.list_(values.type.value_field))
        return with_members(values, type_, [_project(values.values, members[0], type_.value_type)])
    return _uuid_text(values) if binding.column.is_uuid else values.cast(type_)


def _uuid_text(values: pa.Array) -> pa.Array:
    octets = np.frombuffer(values.buffers()[1] or b"", np.uint8, 16 * len(values), 16 * values.offset)
    digits = _HEX_DIGITS[np.stack([octets >> 4, octets & 15], axis=1)].reshape(-1, 32)
    text = pa.py_buffer(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).tobytes())
    return pa.Array.from_buffers(pa.binary(36), len(values), [values.is_valid().buffers()[1], text]).cast(pa.string())
