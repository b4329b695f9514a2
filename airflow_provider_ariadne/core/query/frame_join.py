"""Joins a scan's rows with a DataFrame in Spark, giving the columns that plain Spark gives.

A direct join needs no scan and no shuffle: each executor looks up its own rows in the included columns.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from airflow_provider_ariadne.core.engines.arrow.reader import why_not_arrow
from airflow_provider_ariadne.core.engines.spark.estimates import count_and_size, has_fixed_width
from airflow_provider_ariadne.core.engines.spark.reader import column
from airflow_provider_ariadne.core.engines.spark.session import FixedSettings
from airflow_provider_ariadne.core.expressions.tree import TRUE, never_fails
from airflow_provider_ariadne.core.keys.frames import FrameKeys, join_columns
from airflow_provider_ariadne.core.planning.cover import Cover
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import AS_OF, COVERING, SPARK_SCAN
from airflow_provider_ariadne.core.query.bound import FILE, ROW, BoundScan
from airflow_provider_ariadne.core.query.executor import Consumer, execute, preferred_route
from airflow_provider_ariadne.core.query.join_types import JoinType
from airflow_provider_ariadne.core.query.spark_rows import limited, no_rows, selected
from airflow_provider_ariadne.core.query.table_join import drop_unused_columns, is_mostly_covered, join_chunks
from airflow_provider_ariadne.core.routes import ROUTES
from airflow_provider_ariadne.core.routes.base import LocalRoute
from airflow_provider_ariadne.core.routes.covering import ON_AN_EXECUTOR, by_key_range, rebatched
from airflow_provider_ariadne.core.routes.executors import ROWS_IN_A_BATCH
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type
from airflow_provider_ariadne.core.schema.model import Schema, leaves, lowered, quoted
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.keys import shares_ordinals

_BROADCAST_ROWS, _BROADCAST_BYTES = 100_000, 32 * 2**20
# A shuffle of less than this is as quick as measuring the other side for a broadcast.
_LEAST_BYTES_WORTH_A_BROADCAST = 4 * 2**20
# An executor holds all the rows of a key at once.
_MOST_ROWS_OF_A_KEY = 100_000


def join_frame(scan: BoundScan, keys: FrameKeys, join: JoinType) -> tuple[DataFrame, Plan]:
    consumer = Consumer(partial(joined, join), does_joins=True, join_directly=partial(_joined_directly, join))
    return execute(drop_unused_columns(scan.with_join(keys), join), consumer)


def joined(join: JoinType, scan: BoundScan, ours: DataFrame, plan: Plan) -> DataFrame:
    """Join the scan's rows with its one DataFrame."""
    (keys,) = scan.joins
    theirs, output, paths = keys.frame, scan.output, [*map(scan.path_of, keys.names)]
    if plan.route == SPARK_SCAN and plan.bytes_read >= _LEAST_BYTES_WORTH_A_BROADCAST:
        theirs = _broadcast_if_small(keys) if join.how == "inner" or join.keeps_only_the_index else theirs
    elif isinstance(ROUTES[plan.route], LocalRoute) and keys.are_few_and_local and not join.is_semi_or_anti:
        # Two sides in one partition each join with no exchange, whereas a broadcast is a job of its own. Spark would
        # move a semi or an anti join below the coalesce. Every type of join can build its right side.
        theirs = theirs.coalesce(1)
        ours, theirs = (
            (ours, theirs.hint("shuffle_hash")) if join.side == "left" else (ours.hint("shuffle_hash"), theirs)
        )
    condition: list[str] | list[Column]
    pairs, times = list(zip(paths, keys.columns, strict=True)), [AS_OF] * bool(scan.spec.as_of_column)
    pairs += [((name,), join_columns(theirs, {name: name})[0]) for name in times]
    aliases = [f"__ariadne_join{place}" for place in range(len(pairs))]
    if all(len(path) == 1 and lowered(path) == lowered(each.path) for path, each in pairs):
        # Equal names: Spark keeps one copy of each join column.
        unselected = [path for path, _ in pairs if path not in output]
        ours = ours if output == [(name,) for name in ours.columns] else selected(ours, unselected + output)
        condition = [path[0] for path, _ in pairs]
        hidden = [path[0] for path in unselected] if join.keeps_only_the_index else times
    else:
        hidden = aliases + times
        ours = selected(
            ours, output, *(f"{quoted(path)} AS {alias}" for (path, _), alias in zip(pairs, aliases, strict=True))
        )
        condition = [F.col(alias) == theirs[quoted(each.path)] for (_, each), alias in zip(pairs, aliases, strict=True)]
    left, right = (ours, theirs) if join.side == "left" else (theirs, ours)
    result = left.join(right, condition, join.how)
    return limited(scan, result.drop(*hidden) if hidden else result)


def _broadcast_if_small(keys: FrameKeys) -> DataFrame:
    """Hint a broadcast if the side is small. Spark can't tell how few rows a filter leaves, and we have counted."""
    frame, collected = keys.frame, keys.collected
    if collected is None or len(collected) > _BROADCAST_ROWS:
        return frame
    measured_keys = {
        each.path[0] for each in keys.columns if len(each.path) == 1 and each.alias in collected.column_names
    }
    others = [each for each in frame.schema if each.name not in measured_keys]
    if all(has_fixed_width(each.dataType) for each in others):
        size = collected.nbytes + 8 * len(others) * len(collected)
    else:
        size = count_and_size(frame)[1]
    return frame.hint("broadcast") if size <= _BROADCAST_BYTES else frame


def _joined_directly(join: JoinType, scan: BoundScan, cover: Cover, plan: Plan) -> DataFrame | None:
    if not _can_join_directly(scan, join, cover, plan):
        return None
    (keys,), definition = scan.joins, scan.definition
    added = {FILE: F.lit(None).cast("string"), ROW: F.lit(None).cast("long")}
    ours = no_rows(scan).select("*", *(added[name].alias(name) for name in scan.source_columns))
    if scan.spec.as_of_column:
        ours = ours.withColumn(AS_OF, column(scan.time_column.path))
    # A right join has the same columns as an inner one, and its join columns are the other side's own.
    are_alike = all(
        (definition.path_of(it.name), definition.type_of(it.name)) == (it.path, it.type) for it in keys.columns
    )
    like = JoinType("right", "left") if join == JoinType("inner", "left") and are_alike else join
    template = joined(like, scan.with_spec(limit=None), ours, plan)
    on = {each.name: quoted(each.path) for each in keys.columns}
    first = next(theirs for name, theirs in on.items() if definition.column_ref(name) == cover.key[0])
    schema = StructType([StructField(str(at), each.dataType, each.nullable) for at, each in enumerate(template.schema)])
    other_side = by_key_range(keys.original.drop(AS_OF), [first], cover)
    rows = other_side.mapInArrow(partial(_join_partition, _detached(scan), on, join), schema)
    # Spark drops the empty half, but lets the result's columns be named through the other side, as in `df["id"]`.
    return limited(scan, template.limit(0).union(rows))


def _can_join_directly(scan: BoundScan, join: JoinType, cover: Cover, plan: Plan) -> bool:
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
