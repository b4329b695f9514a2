"""Makes a definition follow its table's schema. An index stays with its column, whatever that is called now."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow_provider_ariadne.core.errors import (
    ColumnNotFoundError,
    IndexNotFoundInNewSchemaError,
    InvalidArgumentError,
)
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.specs import Bloom, ColumnSpec, Exploded, Range, Regular, sql_of
from airflow_provider_ariadne.core.kinds.transforms.computed import columns_named_in
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.schema.columns import Column, TableSchema, member_types
from airflow_provider_ariadne.core.schema.model import Array, Path, Schema, quoted
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot

# Each field that the table still has, from its old path to its new one.
_Moves = Mapping[Path, Path]


def follow_table(definition: Definition, table: TableSnapshot, index: str) -> Definition:
    """Entries stay valid through a rename. An index that only prunes goes with its dropped column."""
    old, new = definition.table, table.schema
    if old == new and definition.partition_columns == table.partition_columns:
        return definition
    followed = replace(definition, table=new, schema=new.struct, observed=new.struct)
    followed = replace(followed, partition_columns=table.partition_columns)
    if old is None or old == new:
        return followed
    moves = dict(_moves(old.columns, new.columns, (), ())) if old.table_id == new.table_id else {}
    renamed = _renamed_type(old.struct, moves, ())
    kept, stale = [], []
    for column in definition.columns:
        moved = _moved(column, old, new, moves)
        if not _resolves(moved or column, new.struct):
            if isinstance(column.spec, Regular | Bloom | Range):
                continue
            raise IndexNotFoundInNewSchemaError(
                f"The table of index {index!r} no longer has the columns that {column.spec} needs. "
                f"Call drop_column_index({column.name!r}), and add it again with today's names."
            )
        kept.append(moved or column)
        if moved is None or not moved.is_valid_after(renamed, new.struct):
            stale.append(kept[-1])
    # A dropped column's name may have gone to one that has an index already.
    winners = {
        followed.path_of(each.name) or (each.name,): each
        for each in sorted(kept, key=lambda each: (each.spec.kind == "temporal", each not in stale))
    }
    followed = replace(followed, columns=tuple(each for each in kept if each in winners.values()))
    return followed.renewed(stale)


def _moves(old: Sequence[Column], new: Sequence[Column], was: Path, now: Path) -> Iterator[tuple[Path, Path]]:
    by_identity = {each.identity: each for each in new}
    for before in old:
        if after := by_identity.get(before.identity):
            paths = (*was, before.name), (*now, after.name)
            yield paths
            yield from _moves(_fields(before), _fields(after), *paths)


def _fields(column: Column) -> Sequence[Column]:
    """As in a `Path`, an array is looked through."""
    if isinstance(column.type, Array):
        return _fields(column.members[0])
    return column.members if isinstance(column.type, Schema) else ()


def _renamed_type(type_: Any, moves: _Moves, path: Path) -> Any:
    """The old types under the new names."""
    if isinstance(type_, Array):
        return Array(_renamed_type(type_.element, moves, path))
    if not isinstance(type_, Schema):
        return type_
    return Schema.of(
        replace(each, name=moves[inner][-1], type=_renamed_type(each.type, moves, inner))
        for each in type_.fields
        if (inner := (*path, each.name)) in moves
    )


def _moved(column: ColumnIndex[Any], old: TableSchema, new: TableSchema, moves: _Moves) -> ColumnIndex[Any] | None:
    """With today's names for the same columns. None if some of them are gone."""
    # SQL text isn't rewritten, so the columns that it names must be just as they were.
    in_text = columns_named_in(sql_of(column.spec), old.struct).names
    if in_text and not (moves and {each for each in old.columns if each.name in in_text} <= set(new.columns)):
        return None
    with suppress(KeyError):
        return replace(column, spec=_renamed_spec(column.spec, old.struct, moves))
    return None


def _renamed_spec(spec: ColumnSpec, schema: Schema, moves: _Moves) -> ColumnSpec:
    def renamed(name: Any, struct: Any = schema, above: Path = ()) -> Any:
        if not isinstance(name, str):
            return tuple(map(renamed, name))
        path = struct.resolve(name)[0]
        now = moves[(*above, *path)][len(above) :]
        return name if now == path else ".".join(part if part.isidentifier() else quoted([part]) for part in now)

    names = [name for name in ("column", "timestamp_column", "array_column") if hasattr(spec, name)]
    changes = {name: renamed(getattr(spec, name)) for name in names}
    if isinstance(spec, Exploded) and spec.field_path:
        array, type_ = schema.resolve(spec.array_column)
        changes["field_path"] = renamed(spec.field_path, member_types(type_)[0], array)
    return replace(spec, **changes)


def _resolves(column: ColumnIndex[Any], schema: Schema) -> bool:
    try:
        return bool(column.extraction(schema))
    except (ColumnNotFoundError, InvalidArgumentError):
        return False
