"""Joins a DataFrame with no scan and no shuffle of the dataset: each executor looks up its own rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.reader import why_not_arrow
from airflow_provider_ariadne.core.engines.spark.session import FixedSettings
from airflow_provider_ariadne.core.expressions.tree import TRUE, never_fails
from airflow_provider_ariadne.core.planning.cover import Cover
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import AS_OF, COVERING
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import preferred_route
from airflow_provider_ariadne.core.query.join_types import JoinType
from airflow_provider_ariadne.core.query.table_join import is_mostly_covered, join_chunks
from airflow_provider_ariadne.core.routes.covering import ON_AN_EXECUTOR, by_key_range, rebatched
from airflow_provider_ariadne.core.routes.executors import ROWS_IN_A_BATCH
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type
from airflow_provider_ariadne.core.schema.model import Schema, leaves, quoted
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.keys import shares_ordinals

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# An executor holds all the rows of a key at once.
_MOST_ROWS_OF_A_KEY = 100_000


def can_join_directly(scan: BoundScan, join: JoinType, cover: Cover, plan: Plan) -> bool:
    """Return whether Arrow is sure to give Spark's result, since a running job can't take another route."""
    (keys,), definition = scan.joins, scan.definition
    theirs = Schema.from_json(keys.original.schema.jsonValue())
    ours = [path[-1] for path in {*map(scan.path_of, keys.names), *scan.output}]
    pairs = [(definition.column_ref(each.name), each) for each in keys.columns]
    segments = (segment for run in cover.reader.runs for segment in run.segments)
    files = [task.file for task in plan.tasks]
    return (
        not (join.keeps_only_the_index or scan.computed or scan.exploded or theirs.widths)
        and all(map(never_fails, (scan.predicate, scan.deleted or TRUE)))
        and all(shares_ordinals(column.type, each.type) and not column.width for column, each in pairs)
        and _passes_through_python(theirs)
        and all(len({name.lower() for name in names}) == len(names) for names in (theirs.names, ours))
        and not any(each.low == each.high and each.entries > _MOST_ROWS_OF_A_KEY for each in segments)
        and is_mostly_covered(plan)
        and not any(file.has_deletes for file in files)
        and not (files and why_not_arrow(definition, scan.zone, scan.stored_columns, files))
    )


def _passes_through_python(columns: Schema) -> bool:
    """Return whether `mapInArrow` can carry these columns. It parses their names, and Arrow has no non-null void."""
    has_plain_names = all({*name}.isdisjoint(".`*") for name in columns.names)
    return has_plain_names and is_arrow_type(columns) and all(type_ != "void" for _, type_ in leaves(columns))


def directly_joined(scan: BoundScan, join: JoinType, cover: Cover, template: "DataFrame") -> "DataFrame":
    """Return the join's rows, with the columns of the `template`."""
    from pyspark.sql.types import StructField, StructType

    (keys,) = scan.joins
    on = {each.name: quoted(each.path) for each in keys.columns}
    first = next(theirs for ours, theirs in on.items() if scan.definition.column_ref(ours) == cover.key[0])
    schema = StructType([StructField(str(at), each.dataType, each.nullable) for at, each in enumerate(template.schema)])
    other_side = by_key_range(keys.original.drop(AS_OF), [first], cover)
    rows = other_side.mapInArrow(partial(_join_partition, _detached(scan), on, join), schema)
    # Spark drops the empty half, but lets the result's columns be named through the other side, as in `df["id"]`.
    return template.limit(0).union(rows)


def _detached(scan: BoundScan) -> BoundScan:
    """Return the scan for a process with no session, and no SQL parser."""
    names = {TIME_ZONE, *(name for column in scan.definition.columns for name in column.settings)}
    settings = FixedSettings({name: scan.setting(name) for name in names}, scan.dataset.storage)
    as_of = scan.as_of and scan.as_of.time
    spec = replace(
        scan.spec, spark=settings, keys=None, predicates=(), limit=None, as_of=as_of, included=ON_AN_EXECUTOR
    )
    return BoundScan(spec, scan.dataset, pushed=scan.predicate, bound_deleted=scan.deleted)


def _join_partition(
    scan: BoundScan, on: Mapping[str, str], join: JoinType, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    # The other routes may need packages that executors lack.
    token = preferred_route.set(COVERING)
    try:
        for rows in join_chunks(scan, rebatched(batches), on, join):
            yield from rows.rename_columns([*map(str, range(rows.num_columns))]).to_batches(ROWS_IN_A_BATCH)
    finally:
        preferred_route.reset(token)
