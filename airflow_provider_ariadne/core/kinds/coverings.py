"""Works out which columns a key's `include` stores under a schema, and whether stored entries outlive a change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.included.model import Covering, IncludedColumn
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.encodings.temporal import TemporalIndex
from airflow_provider_ariadne.core.kinds.specs import ALL_COLUMNS, include_of
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type, to_arrow
from airflow_provider_ariadne.core.schema.columns import member_types
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Path, Schema, SparkType, describe, find_path


@dataclass(frozen=True)
class SchemaChange:
    """What is known about the indexed files when the schema changes."""

    # All their columns, or None if they may have others. A column that they lack is NULL in every stored entry.
    observed: Schema | None = None
    # The top-level columns that are parsed from text, where a new type needn't give a cast of the old value.
    parsed: frozenset[str] = frozenset()


def has_covering(index: ColumnIndex[Any], schema: Schema) -> bool:
    return bool(include_of(index.spec) and schema.fields and not index.extraction(schema).array)


def require_includable(index: ColumnIndex[Any], schema: Schema) -> None:
    """Validate the names in a column index's `include`."""
    include = include_of(index.spec)
    if include and not has_covering(index, schema):
        raise InvalidArgumentError(
            f"The column index on {index.name!r} can't include columns, since an array or a map has many keys in one "
            "row. Leave `include` out."
        )
    for name in () if include == ALL_COLUMNS else include:
        path, type_ = schema.resolve(name)
        if not _is_storable(_column_at(schema, path)):
            raise InvalidArgumentError(
                f"Can't include {name!r} with {index.name!r}: only Spark reads its type, {describe(type_)}. "
                "Leave it out. Queries that need it then read the data files."
            )


def missing_names(index: ColumnIndex[Any], schema: Schema) -> list[str]:
    """Return the names in a column index's `include` that no file has."""
    include = include_of(index.spec)
    return [] if include == ALL_COLUMNS else [name for name in include if not find_path(schema, name)]


def new_covering(id_: int, index: ColumnIndex[Any], schema: Schema) -> Covering:
    """Return the covering of a column index. It leaves out the names that the schema lacks or Arrow can't hold."""
    keys, include = index.extraction(schema).key_paths, include_of(index.spec)
    if include == ALL_COLUMNS:
        paths: list[Path] = [(name,) for name in schema.names]
    else:
        paths = [found[0] for name in include if (found := find_path(schema, name))]
    if isinstance(index, TemporalIndex):
        paths += [*index.order_paths(schema), *((name,) for name in index.deleted_inputs(schema).names)]
    storable = {path: column for path in paths if _is_storable(column := _column_at(schema, path))}
    others = (
        column
        for path, column in storable.items()
        if path not in keys and not any(path[:depth] in storable for depth in range(1, len(path)))
    )
    columns = (*(_column_at(schema, path) for path in keys), *others)
    return Covering(id_, index.id, columns, len(keys), isinstance(index, TemporalIndex))


def evolved(old: Covering, wanted: Covering, change: SchemaChange) -> Covering | None:
    """Return the old covering with the wanted columns, or None if its entries can't give Spark's values for them."""
    unmatched, columns = {column.path: column for column in wanted.columns}, []
    for before in old.columns:
        after = unmatched.pop(before.path, None)
        if after is None or replace(before.field, type=after.field.type) != after.field:
            return None
        if not _is_cast_exact(before.field.type, after.field.type, before.path, change):
            return None
        columns.append(replace(after, zone=before.zone))
    if not all(_is_absent(each.path, change) and not each.field.default for each in unmatched.values()):
        return None
    return replace(old, columns=(*columns, *unmatched.values()))


def _column_at(schema: Schema, path: Path) -> IncludedColumn:
    fields = [*_fields_along(schema, path)]
    # Only a top-level column is padded or has a default, and that default gives its fields' values too.
    width = fields[0].width if len(path) == 1 else 0
    return IncludedColumn(path, replace(fields[-1], width=width, default=fields[0].default))


def _fields_along(type_: SparkType, path: Path) -> Iterator[Field]:
    for name in path:
        found = type_.find(name) if isinstance(type_, Schema) else None
        assert found is not None
        yield found
        type_ = found.type


def _is_storable(column: IncludedColumn) -> bool:
    return is_arrow_type(Schema((column.field,))) and not _has_empty_struct(column.field.type)


def _has_empty_struct(type_: SparkType) -> bool:
    """Return whether a type holds a struct with no fields, which Parquet can't."""
    return type_ == Schema() or any(map(_has_empty_struct, member_types(type_)))


def _is_absent(path: Path, change: SchemaChange) -> bool:
    """Return whether no indexed file has this field. The path has no step for an array's element or a map's value."""
    type_: SparkType | None = change.observed
    for name in path:
        while isinstance(type_, Array | Map):
            type_ = type_.element if isinstance(type_, Array) else type_.value
        if not isinstance(type_, Schema):
            return False
        if (found := type_.find(name)) is None:
            return True
        type_ = found.type
    return False


def _is_cast_exact(old: SparkType, new: SparkType, path: Path, change: SchemaChange) -> bool:
    """Return whether casting stored values gives what Spark reads from their files as the new type."""
    match old, new:
        case _ if old == new:
            return True
        case Schema(), Schema():
            pairs = ((each, new.find(each.name)) for each in old.fields)
            return all(
                after and _is_cast_exact(before.type, after.type, (*path, before.name), change)
                for before, after in pairs
            ) and all(_is_absent((*path, name), change) for name in new.without(old.names).names)
        case Array(), Array():
            return _is_cast_exact(old.element, new.element, path, change)
        case Map(), Map():
            return old.key == new.key and _is_cast_exact(old.value, new.value, path, change)
    before, after, types = to_arrow(old), to_arrow(new), pa.types
    if types.is_integer(before) and types.is_integer(after):
        return before.bit_width <= after.bit_width
    if path[0] in change.parsed:
        return False
    if types.is_decimal(before) and types.is_decimal(after):
        return before.scale <= after.scale and before.precision - before.scale <= after.precision - after.scale
    return after == pa.float64() and before in (pa.int8(), pa.int16(), pa.int32(), pa.float32())
