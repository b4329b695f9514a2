"""Changes an index's definition, and discards whatever the change invalidates."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import (
    ColumnNotFoundError,
    IndexNotFoundInNewSchemaError,
    InvalidArgumentError,
    SchemaMismatchError,
)
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.widening import type_mismatch
from airflow_provider_ariadne.core.included.model import IncludedColumn
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.registry import new_column
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec, Computed, Temporal, include_of, sql_of, with_include
from airflow_provider_ariadne.core.lake.drift import schema_changes
from airflow_provider_ariadne.core.lake.listing import is_in_dataset, list_files
from airflow_provider_ariadne.core.lake.partitions import partition_of
from airflow_provider_ariadne.core.log.commit import Change
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.schema.model import Schema, describe, leaves
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.tables.renames import follow_table


def with_columns(definition: Definition, specs: Iterable[ColumnSpec]) -> Definition:
    for spec in specs:
        if existing := definition.index_in_place_of(spec):
            if not is_same_spec(existing.spec, spec):
                raise InvalidArgumentError(
                    f"Column {spec.name!r} already has the column index {existing.spec}, and only a text index can be "
                    "added beside it. Call drop_column_index() first, or pass sync=True."
                )
            if include_of(spec):
                definition = with_included(definition, existing, include_of(spec))
            continue
        if isinstance(spec, Temporal) and definition.temporal:
            raise InvalidArgumentError(f"An index has one temporal column, and this has {definition.temporal.name!r}.")
        if sql := sql_of(spec):
            from airflow_provider_ariadne.core.predicates.syntax.determinism import require_deterministic

            require_deterministic(spec if isinstance(spec, Computed) else Computed("deleted", sql), definition.schema)
        columns = (*definition.columns, new_column(definition.next_column_id, spec))
        definition = replace(definition, columns=columns, next_column_id=definition.next_column_id + 1)
    return definition


def with_included(definition: Definition, column: ColumnIndex[Any], include: str | Sequence[str]) -> Definition:
    """Change a column index's `include`. Its keys stay indexed."""
    return definition.with_column(replace(column, spec=with_include(column.spec, include)))


def with_table_schema(snapshot: Snapshot, definition: Definition) -> Definition:
    """Update a Delta or Iceberg index's definition to the table's newest schema."""
    table = list_files(replace(snapshot, definition=definition)).table if definition.is_table else None
    return follow_table(definition, table, snapshot.stored.name) if table else definition


def is_same_spec(one: ColumnSpec, other: ColumnSpec) -> bool:
    """Compare two column specs, ignoring `include`, and ignoring case in names but not in SQL."""
    one, other = with_include(one, ()), with_include(other, ())
    return repr(one).lower() == repr(other).lower() and sql_of(one) == sql_of(other)


def with_pinned(name: str, definition: Definition, given: Schema, allow_mismatch: bool) -> Definition:
    old, format_ = definition.schema, format_named(definition.format)
    format_.check_schema(given)
    new = given + old.only(definition.partition_columns)
    if new == old or not old.fields:
        return definition if definition.pinned and new == old else replace(definition, schema=new, pinned=given)
    # Check first what allow_schema_mismatch can't fix, so that recommending it never leads to another error.
    try:
        changed = replace(definition.with_schema(new), pinned=given)
        changed.validate()
    except ColumnNotFoundError as error:
        raise IndexNotFoundInNewSchemaError(
            f"The new schema of index {name!r} lacks an indexed column. {error} Keep it, or call drop_column_index()."
        ) from None
    # Text formats and partition values are parsed on every read, so they can take any type.
    if format_.is_typed and (
        problem := type_mismatch(definition.observed.without(definition.partition_columns), given)
    ):
        raise SchemaMismatchError(
            f"In the files of index {name!r}, {problem.replace('the index', 'the new')}: types can only widen. "
            "Give a type that holds the files' values."
        )
    if not allow_mismatch:
        raise SchemaMismatchError(
            f"Index {name!r} has the schema ({old}), not ({new}). Pass allow_schema_mismatch=True to change it."
        )
    return changed


def with_spark_analysis(definition: Definition, spark: SparkProvider) -> Definition:
    """Fill in computed columns' types, and the session settings on which each column's keys depend."""
    if not definition.schema.fields:
        return definition
    local = _local_times(definition)
    for column in definition.columns:
        if column.extraction(definition.schema).type == "void":
            column = _analysed(column, definition, spark)
        if TIME_ZONE not in column.settings and not local.isdisjoint(column.inputs(definition.schema).names):
            column = replace(column, settings=column.settings | {TIME_ZONE: _build_zone(definition, spark)})
        definition = definition.with_column(column)
    definition = definition.with_coverings()

    def zoned(column: IncludedColumn) -> IncludedColumn:
        needs_zone = not column.zone and column.path[0] in local
        return replace(column, zone=_build_zone(definition, spark)) if needs_zone else column

    coverings = tuple(replace(each, columns=tuple(map(zoned, each.columns))) for each in definition.coverings)
    return replace(definition, coverings=coverings)


def _build_zone(definition: Definition, spark: SparkProvider) -> str:
    """Return the time zone in which the index is built, which is the session's until one is recorded."""
    return definition.build_settings.get(TIME_ZONE) or spark.time_zone()


def _analysed(column: ColumnIndex[Any], definition: Definition, spark: SparkProvider) -> ColumnIndex[Any]:
    """Return a computed column with its type. Spark starts only for an expression that Arrow can't evaluate."""
    from airflow_provider_ariadne.core.predicates.binder import bind_formula

    settings: dict[str, str] = {}

    def setting(name: str) -> str:
        return settings.setdefault(name, _build_zone(definition, spark)) if name == TIME_ZONE else spark.setting(name)

    if formula := bind_formula(column.spec.sql_expression, definition.schema, setting):
        return replace(column, computed_type=describe(formula.type), settings=settings)
    from airflow_provider_ariadne.core.engines.spark.computed import analysed_column

    return analysed_column(spark.session(), definition, column)


def _local_times(definition: Definition) -> set[str]:
    """Return the top-level columns whose timestamps are parsed in the session's time zone."""
    parsed, observed = definition.parsed_columns, dict(leaves(definition.observed))
    times = (path for path, leaf in leaves(parsed) if leaf == "timestamp" and observed.get(path) != "timestamp")
    return set() if definition.time_zone else {path[0] for path in times}


def definition_change(snapshot: Snapshot, definition: Definition) -> Change:
    """Return the change that stores a new definition, dropping the files, layouts and runs that it invalidates."""
    old, files, gone = snapshot.definition, snapshot.files, []
    definition.validate()
    # In text formats, a different schema can parse the same text into different values.
    is_text = not format_named(definition.format).is_typed
    is_reread = is_text and definition.pinned != old.pinned
    # A table's options only say where to find its log.
    is_reread |= definition.options != old.options and not definition.is_table
    if (definition.sources, definition.exclude) != (old.sources, old.exclude):
        added = snapshot.membership.added
        gone = [
            id_ for id_, url in zip(files.ids, files.urls, strict=True) if not is_in_dataset(url, definition, added)
        ]
        files = files.without(gone)
        # Partition folders are relative to the outermost source, so a change of sources can change their values.
        is_reread |= any(
            partition_of(url, old.sources).pairs != partition_of(url, definition.sources).pairs for url in files.urls
        )
    if is_reread and len(files):
        definition = definition.renewed(definition.columns)
    if (is_reread or definition.pinned != old.pinned) and len(files):
        files = files.uninspected()
    definition = definition.with_coverings()
    ids = {each.id for each in definition.run_owners}
    files = files.only_covering(ids)
    state = replace(
        snapshot.state,
        definition=definition,
        runs=tuple(run for run in snapshot.state.runs if run.column_id in ids),
        sources_seen=tuple(each.url for each in definition.sources if each.url in snapshot.state.sources_seen),
    )
    changes = (*schema_changes(old.schema, definition.schema),) if old.schema.fields else ()
    return Change(state, None if files is snapshot.files else files, removed=len(gone), schema_changes=changes)
