"""Merges the layouts of a dataset's files into its current schema, and finds the files that conflict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

import numpy as np

from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.lake.partitions import widen_partition
from airflow_provider_ariadne.core.log.definition import NO_SCHEMA, Definition
from airflow_provider_ariadne.core.log.file_table import FileRow, FileTable, LayoutUse
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.schema.merging import (
    MOST_FIELDS,
    TypeConflictError,
    Widen,
    described,
    in_name_order,
    merge,
    without_empty_structs,
    without_notes,
)
from airflow_provider_ariadne.core.schema.model import (
    Array,
    Field,
    Map,
    Path,
    Schema,
    SchemaOrType,
    SparkType,
    describe,
    find_path,
    kind,
    leaves,
    quoted,
)


@dataclass(frozen=True)
class SchemaMerge:
    definition: Definition
    # For each layout that conflicts with the merged schema, the cause.
    conflicts: dict[Layout, str]


@dataclass(frozen=True)
class _MergedSchema:
    # In observed types.
    stored: Schema = NO_SCHEMA
    partition: Schema = NO_SCHEMA

    def plus(self, layout: Layout, widen: Widen) -> "_MergedSchema":
        # A folder's value overrides a file's column of the same name, which only keeps its place.
        own = Schema.of(
            Field(each.name, "void") if layout.partition.find(each.name) else each for each in layout.schema.fields
        )
        return _MergedSchema(merge(self.stored, own, widen), merge(self.partition, layout.partition, widen_partition))

    def schema(self, widen: Widen) -> Schema:
        return merge(self.stored, self.partition, widen)


def follow_files(definition: Definition, table: FileTable, live: np.ndarray, found: Iterable[FileRow]) -> SchemaMerge:
    """Return the definition with the merged schema of the `live` rows and the newly inspected files.

    Where types conflict, already indexed files win, and after them the most common layout.
    """
    by_layout: dict[Layout, list[str]] = {}
    for row in found:
        if row.layout is not None:
            by_layout.setdefault(row.layout, []).append(row.file.url)
    later = [LayoutUse(layout, len(urls), min(urls)) for layout, urls in by_layout.items()]
    if (live & table.is_bad).any():
        later += table.layouts_of(live & table.is_bad)
    groups = (table.layouts_of(live & ~table.is_bad), later)
    uses = [use for group in groups for use in sorted(group, key=lambda use: (-use.files, use.first_url))]
    if not uses or definition.is_table:
        return SchemaMerge(definition, {})
    try:
        return _merge_into(definition, uses)
    except (ColumnNotFoundError, InvalidArgumentError):
        if not definition.schema.fields:
            raise
    unfit = {}
    for use in later:
        try:
            _merge_into(definition, [*groups[0], use])
        except (ColumnNotFoundError, InvalidArgumentError) as error:
            cause = f"its columns don't suit an indexed column, which drop_column_index() can remove. {error}"
            unfit[use.layout] = cause.rstrip(".")
    uses = [use for use in uses if use.layout not in unfit]
    result = _merge_into(definition, uses) if uses else SchemaMerge(definition, {})
    return SchemaMerge(result.definition, result.conflicts | unfit)


def _merge_into(definition: Definition, uses: Sequence[LayoutUse]) -> SchemaMerge:
    format_ = format_named(definition.format)
    named = tuple((use.layout, use.first_url) for use in uses)
    observed, partition, conflicts = _merge_layouts(definition.format, definition.pinned is not None, named)
    if definition.pinned:
        schema = definition.pinned + without_notes(partition, "string")
    else:
        unknown = [each.name for each in observed.only(partition.names).fields if each.type == "void"]
        schema = without_notes(observed, format_.empty_type)
        schema = schema if format_.is_typed else without_empty_structs(schema)
        if unknown:
            types = {name: "string" if definition.indexes_named(name) else "void" for name in unknown}
            schema = Schema.of(replace(each, type=types.get(each.name, each.type)) for each in schema.fields)
        if schema != definition.schema and definition.schema.fields:
            # An indexed column stays when the last file that had it goes.
            for column in definition.columns:
                schema = _with_indexed_columns(schema, column.inputs(definition.schema), definition)
    names = tuple(name.lower() for name in partition.names)
    if (schema, observed, names) != (definition.schema, definition.observed, definition.partition_columns):
        definition = replace(definition.with_schema(schema), observed=observed, partition_columns=names)
    return SchemaMerge(definition, conflicts)


def _with_indexed_columns(schema: Schema, inputs: Schema, definition: Definition) -> Schema:
    is_whole = all(find_path(schema, quoted(path)) for each in definition.extractions.values() for path in each.paths)
    return schema + inputs if is_whole else merge(schema, inputs, _keep_first)


def _keep_first(first: SparkType, second: SparkType) -> SparkType:
    return first


@lru_cache(16)
def _merge_layouts(
    format_name: str, is_pinned: bool, uses: tuple[tuple[Layout, str], ...]
) -> tuple[Schema, Schema, dict[Layout, str]]:
    """Return the merged observed schema, its partition columns, and the cause of each conflicting layout."""
    format_ = format_named(format_name)

    def widen(first: SparkType, second: SparkType) -> SparkType | None:
        # Under a pinned schema each file has been checked by itself, and only the names matter here.
        return format_.widen(first, second) or (first if is_pinned else None)

    merged, accepted, conflicts = _MergedSchema(), list[tuple[Layout, str]](), {}
    for layout, url in uses:
        try:
            wider = merged.plus(layout, widen)
            schema = wider.schema(widen)
        except TypeConflictError as conflict:
            conflicts[layout] = _conflict_message(conflict, accepted)
            continue
        if wider == merged or sum(1 for _ in leaves(schema)) <= MOST_FIELDS:
            merged = wider
            accepted.append((layout, url))
        elif not is_pinned:
            conflicts[layout] = (
                f"it would give the index over {MOST_FIELDS:,} fields. If the names are data, such as ids, "
                "call create() with a schema that has a MAP there, and allow_schema_mismatch=True"
            )
    if len(accepted) > 1:
        # Spark takes the order of the columns from the files in order of path.
        ordered = (layout for layout, _ in sorted(accepted, key=lambda use: use[1]))
        names = reduce(lambda so_far, layout: so_far.plus(layout, _keep_first), ordered, _MergedSchema())
        merged = _MergedSchema(
            _ordered_like(merged.stored, names.stored), _ordered_like(merged.partition, names.partition)
        )
    if format_.sorts_fields:
        merged = replace(merged, stored=in_name_order(merged.stored))
    return merged.schema(widen), merged.partition, conflicts


def _ordered_like(type_: SchemaOrType, model: SparkType) -> SchemaOrType:
    """Return the type with the model's field order, spelling and defaults, at every depth."""
    match type_, model:
        case Schema(), Schema():
            shared = (
                replace(own, name=each.name, type=_ordered_like(own.type, each.type), default=each.default)
                for each in model.fields
                if (own := type_.find(each.name))
            )
            return Schema.of(shared) + type_
        case Array(), Array():
            return Array(_ordered_like(type_.element, model.element))
        case Map(), Map():
            return Map(_ordered_like(type_.key, model.key), _ordered_like(type_.value, model.value))
    return type_


def _conflict_message(conflict: TypeConflictError, accepted: Sequence[tuple[Layout, str]]) -> str:
    columns = ((url, find_path(layout.schema, quoted(conflict.path))) for layout, url in accepted)
    holders = (url for url, found in columns if found and kind(found[1]) != "void")
    return (
        f"column {'.'.join(conflict.path)!r} is {described(conflict.second)}, but it is "
        f"{described(conflict.first)} in {next(holders, 'other files')}, and no type holds the values of both"
    )


def schema_changes(old: SparkType, new: SparkType, path: Path = ()) -> Iterator[str]:
    match old, new:
        case Schema(), Schema():
            for each in new.fields:
                if before := old.find(each.name):
                    yield from schema_changes(before.type, each.type, (*path, each.name))
                else:
                    yield f"added {'.'.join((*path, each.name))}: {describe(each.type)}"
            yield from (f"removed {'.'.join((*path, name))}" for name in old.without(new.names).names)
        case Array(), Array():
            yield from schema_changes(old.element, new.element, path)
        case _ if old != new:
            yield f"changed {'.'.join(path)} from {describe(old)} to {describe(new)}"
