"""Updates an index's definition after its table's schema has changed, so that each index follows a renamed column."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow_provider_ariadne.core.errors import (
    ColumnNotFoundError,
    IndexNotFoundInNewSchemaError,
    InvalidArgumentError,
)
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.sources.computed import columns_named_in
from airflow_provider_ariadne.core.kinds.specs import (
    ALL_COLUMNS,
    Bloom,
    ColumnSpec,
    Exploded,
    Range,
    Regular,
    Text,
    include_of,
    sql_of,
)
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.schema.columns import Column, TableSchema, member_types
from airflow_provider_ariadne.core.schema.model import Array, Path, Schema, find_path, quoted
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot

# The new path of each field that the table still has, by its old path.
_Renames = Mapping[Path, Path]


def follow_table(definition: Definition, table: TableSnapshot, index: str) -> Definition:
    """Return the definition under the table's current schema.

    A renamed column keeps its entries. A dropped column loses its exact, bloom, range or text index, and is an error
    for any other kind, because those decide what the rows are.
    """
    old, new = definition.table, table.schema
    if old == new and definition.partition_columns == table.partition_columns:
        return definition
    updated = replace(definition, table=new, schema=new.struct, observed=new.struct)
    updated = replace(updated, partition_columns=table.partition_columns)
    if old is None or old == new:
        return updated
    renames = dict(_match_fields(old.columns, new.columns, (), ())) if old.table_id == new.table_id else {}
    renamed = _renamed_type(old.struct, renames, ())
    kept, stale = [], []
    for column in definition.columns:
        renamed_index = _renamed_index(column, old, new, renames)
        if not _fits_schema(renamed_index or column, new.struct):
            if isinstance(column.spec, Regular | Bloom | Range | Text):
                continue
            raise IndexNotFoundInNewSchemaError(
                f"The table of index {index!r} no longer has the columns that {column.spec} needs. "
                f"Call drop_column_index({column.name!r}), and add it again with today's names."
            )
        kept.append(renamed_index or column)
        if renamed_index is None or not renamed_index.is_valid_after(renamed, new.struct):
            stale.append(kept[-1])
    # An indexed column may have been renamed to a dropped one's name. Keep the temporal index, or else the valid one.
    by_path = {
        (updated.path_of(each.name) or (each.name,), isinstance(each.spec, Text)): each
        for each in sorted(kept, key=lambda each: (each.spec.kind == "temporal", each not in stale))
    }
    updated = replace(updated, columns=tuple(each for each in kept if each in by_path.values()))
    coverings = (_renamed_covering(each, old, new, renames) for each in definition.coverings)
    return replace(updated, coverings=tuple(filter(None, coverings))).renewed(stale)


def _renamed_covering(covering: Covering, old: TableSchema, new: TableSchema, renames: _Renames) -> Covering | None:
    """Return the covering under the table's current names, or None if one of its columns is gone or was reshaped."""
    columns = []
    for each in covering.columns:
        if (path := renames.get(each.path)) is None:
            return None
        before, after = _column_at(old.columns, each.path), _column_at(new.columns, path)
        if (before.members, before.default) != (after.members, after.default):
            return None
        columns.append(replace(each, path=path, field=replace(each.field, name=path[-1])))
    return replace(covering, columns=tuple(columns))


def _column_at(columns: Sequence[Column], path: Path) -> Column:
    found = next(each for each in columns if each.name == path[0])
    return _column_at(found.members, path[1:]) if path[1:] else found


def _match_fields(
    old: Sequence[Column], new: Sequence[Column], old_path: Path, new_path: Path
) -> Iterator[tuple[Path, Path]]:
    """Yield the old and new path of each field that both schemas have, at any depth."""
    by_identity = {each.identity: each for each in new}
    for before in old:
        if after := by_identity.get(before.identity):
            paths = (*old_path, before.name), (*new_path, after.name)
            yield paths
            yield from _match_fields(_fields(before), _fields(after), *paths)


def _fields(column: Column) -> Sequence[Column]:
    """Return a struct's fields. For an array return its element's, since a `Path` has no step for the element."""
    if isinstance(column.type, Array):
        return _fields(column.members[0])
    return column.members if isinstance(column.type, Schema) else ()


def _renamed_type(type_: Any, renames: _Renames, path: Path) -> Any:
    """Return an old type with its fields renamed, and without the dropped ones."""
    if isinstance(type_, Array):
        return Array(_renamed_type(type_.element, renames, path))
    if not isinstance(type_, Schema):
        return type_
    return Schema.of(
        replace(each, name=renames[inner][-1], type=_renamed_type(each.type, renames, inner))
        for each in type_.fields
        if (inner := (*path, each.name)) in renames
    )


def _renamed_index(
    column: ColumnIndex[Any], old: TableSchema, new: TableSchema, renames: _Renames
) -> ColumnIndex[Any] | None:
    """Return the column index under the table's current names, or None if a column that it reads is gone."""
    # SQL text isn't rewritten, so the columns that it names must be unchanged.
    in_sql = columns_named_in(sql_of(column.spec), old.struct).names
    if in_sql and not (renames and {each for each in old.columns if each.name in in_sql} <= set(new.columns)):
        return None
    with suppress(KeyError):
        return replace(column, spec=_renamed_spec(column.spec, old.struct, renames))
    return None


def _renamed_spec(spec: ColumnSpec, schema: Schema, renames: _Renames) -> ColumnSpec:
    def renamed(name: Any, struct: Any = schema, above: Path = ()) -> Any:
        if not isinstance(name, str):
            return tuple(map(renamed, name))
        path = struct.resolve(name)[0]
        now = renames[(*above, *path)][len(above) :]
        return name if now == path else ".".join(part if part.isidentifier() else quoted([part]) for part in now)

    names = [name for name in ("column", "timestamp_column", "array_column") if hasattr(spec, name)]
    changes = {name: renamed(getattr(spec, name)) for name in names}
    if isinstance(spec, Exploded) and spec.field_path:
        array, type_ = schema.resolve(spec.array_column)
        changes["field_path"] = renamed(spec.field_path, member_types(type_)[0], array)
    if (include := include_of(spec)) and include != ALL_COLUMNS:
        # A dropped column's name stays in the list, and matches nothing.
        changes["include"] = [
            renamed(name) if (found := find_path(schema, name)) and found[0] in renames else name for name in include
        ]
    return replace(spec, **changes)


def _fits_schema(column: ColumnIndex[Any], schema: Schema) -> bool:
    try:
        return bool(column.extraction(schema))
    except (ColumnNotFoundError, InvalidArgumentError):
        return False
