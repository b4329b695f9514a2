"""Keeps each key's latest row in Spark."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS, column, struct_type, with_all_columns
from airflow_provider_ariadne.core.expressions.leaves import AtOrBefore
from airflow_provider_ariadne.core.expressions.tree import to_sql
from airflow_provider_ariadne.core.keys.frames import DRIVER_KEYS, FrameKeys, JoinColumn, semi_joined
from airflow_provider_ariadne.core.planning.planner import AS_OF, BLOCK, PATH, ROW_NUMBER
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.latest import UnorderedDeleteError
from airflow_provider_ariadne.core.schema.model import INTEGERS, Field, Schema, SparkType, describe, kind, quoted
from airflow_provider_ariadne.core.segments.keys import is_key_type
from airflow_provider_ariadne.core.segments.versions import ISO_TIME, SECONDS_BIAS

_RANK, _DELETE, _VERSION = "__ariadne_rank", "__ariadne_delete", "__ariadne_version"
_POSITION = (PATH, BLOCK, ROW_NUMBER)


def at_or_before(rows: DataFrame, as_of: AtOrBefore) -> DataFrame:
    """Keep the stored rows that count at a time."""
    type_, time = as_of.column.type, column(as_of.column.path)
    text = as_of.time if type_ in ("string", "binary") else as_of.time.cast(pa.string())
    bound = F.lit(text[0].as_py()).cast(struct_type(Schema.of([Field("time", type_)]))["time"].dataType)
    return rows.where(time.isNull() | (_ordered(time, type_) <= _ordered(bound, type_)))


def of_wanted_keys(rows: DataFrame, scan: BoundScan, matching_keys: pa.Table | None) -> DataFrame:
    """Keep the versions of the keys that chose the files.

    Another key's successor may be in a file that isn't read. Its old row would pass as latest, and might fail a cast
    that Spark evaluates before the join.
    """
    # A join with `as_of` keeps only its own keys anyway.
    key, joins = scan.temporal_key, [each for each in scan.joins if each.are_probed and not scan.spec.as_of_column]
    if matching_keys is not None:
        named = matching_keys.rename_columns([each.name for each in key])
        joins = [FrameKeys.of_table(rows.sparkSession, named, scan.definition)]
    for keys in joins:
        if on := [each for each in keys.columns if scan.definition.column_ref(each.name) in key]:
            rows = rows.join(keys.values(on), [_is_same_key(scan, each) for each in on], "left_semi")
    return rows


def _is_same_key(scan: BoundScan, theirs: JoinColumn) -> Column:
    """Compare as the join will, but without failing on text that a filter may remove before the join casts it."""
    sides = [quoted(scan.path_of(theirs.name)), theirs.alias]
    types = [scan.definition.type_of(theirs.name), theirs.type]
    # Without ANSI mode no cast fails. With it, these are the types to which Spark casts text.
    if types.count("string") == 1 and scan.setting("spark.sql.ansi.enabled").lower() == "true":
        text = types.index("string")
        wide = dict.fromkeys(INTEGERS, "long") | dict.fromkeys(("float", "decimal"), "double")
        if is_key_type(other := types[1 - text]):
            sides[text] = f"try_cast({sides[text]} AS {wide.get(kind(other)) or describe(other)})"
    return F.expr(" <=> ".join(sides))


def latest_versions(rows: DataFrame, scan: BoundScan) -> DataFrame:
    """Keep the latest row of each key, deletes included. The rows must have their positions.

    In a join with `as_of`, that is a row for each of the other side's keys and times, with the time as `AS_OF`.
    """
    assert scan.latest
    schema, deleted = scan.definition.schema, scan.latest.spec.deleted
    key = [*map(column, scan.latest.key_paths(schema))]
    order = [_ordered(column(path), schema.resolve(quoted(path))[1]) for path in scan.latest.order_paths(schema)]
    newest_first = Window.partitionBy(*key).orderBy(
        *(each.desc_nulls_last() for each in (*order, *map(F.col, _POSITION)))
    )
    added, check = {}, F.lit(True)
    if deleted:
        whole_key = newest_first.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
        for place, time in enumerate(order):
            # Of the deletes that have no value in this ordering column, the greatest by the earlier columns.
            earlier = [each.alias(f"order{number}") for number, each in enumerate(order[:place])]
            delete = F.when(time.isNull(), F.when(F.expr(deleted), F.struct(*earlier, F.col(PATH))))
            added[f"{_DELETE}{place}"] = F.max(delete).over(whole_key)
        check = _require_ordered(scan.dataset.name, order, F.expr(deleted))
    if scan.spec.as_of_column:
        return _at_each_time(rows, scan, key, order, added).where(check).drop(*added)
    stands_alone, is_first = reduce(or_, (part.isNull() for part in key)), F.col(_RANK) == 1
    # Spark drops most superseded rows before its shuffle only if it sees a plain test of the rank.
    is_latest = (
        F.when(stands_alone, True).when(is_first, check).otherwise(False) if deleted else stands_alone | is_first
    )
    return rows.withColumns(added | {_RANK: F.row_number().over(newest_first)}).where(is_latest).drop(*added, _RANK)


def _at_each_time(
    rows: DataFrame, scan: BoundScan, key: Sequence[Column], order: Sequence[Column], added: Mapping[str, Column]
) -> DataFrame:
    """Sort the join's times in among each key's versions, and give each the last version before it."""
    (keys,) = scan.joins
    aliases = {scan.path_of(each.name): each.path for each in keys.columns}
    names = [f"key{place}" for place in range(len(key))]
    moments = keys.frame.select(
        *(column(aliases[it.path]).alias(name) for it, name in zip(scan.temporal_key, names, strict=True)), AS_OF
    )
    moments = moments.where(reduce(and_, (F.col(name).isNotNull() for name in moments.columns)))
    wanted = moments.toDF(*(f"{_VERSION}{name}" for name in moments.columns))
    wanted = wanted.hint("broadcast") if keys.collected is not None else wanted
    rows = rows.join(
        wanted, [ours == wanted[f"{_VERSION}{name}"] for ours, name in zip(key, names, strict=True)], "left_semi"
    )
    fetched, ties = scan.definition.schema.only(scan.stored_columns), [*order[1:], *map(F.col, _POSITION)]
    # Spark Connect refuses `withColumns` of none.
    versions = (rows.withColumns(dict(added)) if added else rows).select(
        *(ours.alias(name) for ours, name in zip(key, names, strict=True)),
        order[0].alias("time"),
        F.struct(*(each.alias(f"tie{place}") for place, each in enumerate(ties))).alias("ties"),
        F.struct(*(column((name,)) for name in (*fetched.names, *_POSITION, *added))).alias(_VERSION),
    )
    moments = moments.distinct().withColumn("time", _ordered(F.col(AS_OF), scan.time_column.type))
    oldest_first = Window.partitionBy(*names).orderBy("time", F.col(AS_OF).isNotNull(), "ties")
    so_far = F.last(_VERSION, ignorenulls=True).over(oldest_first.rowsBetween(Window.unboundedPreceding, 0))
    both = versions.unionByName(moments, allowMissingColumns=True).withColumn(_VERSION, so_far)
    found = both.where(F.col(AS_OF).isNotNull() & F.col(_VERSION).isNotNull()).select(f"{_VERSION}.*", AS_OF)
    return with_all_columns(found, fetched, scan.definition, [*_POSITION, *added, AS_OF])


def _ordered(time: Column, type_: SparkType) -> Column:
    return _version_order(time) if type_ == "string" else time


def _require_ordered(index: str, order: Sequence[Column], is_delete: Column) -> Column:
    """Return true for a latest row, or fail if a delete lost to it only by having NULL where it has a value."""
    before, _, after = str(UnorderedDeleteError.in_files(index, ["\0"])).partition("\0")
    check = F.when(is_delete, True)
    for place, time in enumerate(order):
        delete = F.col(f"{_DELETE}{place}")
        ties = (delete[f"order{number}"].eqNullSafe(each) for number, each in enumerate(order[:place]))
        error = F.raise_error(F.concat(F.lit(before), delete[PATH], F.lit(after))).cast("boolean")
        check = check.when(reduce(and_, ties, delete.isNotNull() & time.isNotNull()), error)
    return check.otherwise(True)


def distinct_keys(scan: BoundScan, rows: DataFrame) -> DataFrame:
    """Return the keys in the rows of a `matching_versions` scan."""
    rows = semi_joined(rows.where(to_sql(scan.pushed)), scan.joins, scan.definition)
    return rows.select(
        *(column(each.path).alias(f"key{place}") for place, each in enumerate(scan.temporal_key))
    ).distinct()


def _version_order(text: Column) -> Column:
    """Apply the rule of `segments.versions.version_order` in Spark."""
    names, pattern = re.findall(r"\?P<(\w+)>", ISO_TIME), re.sub(r"\?P<\w+>", "", ISO_TIME)
    parts = {name: F.regexp_extract(text, pattern, group) for group, name in enumerate(names, 1)}
    year, month, day, hour, minute, second, zone_hour, zone_minute = (
        F.concat(F.lit("0"), parts[name]).cast("long") for name in names if name not in ("fraction", "sign")
    )
    days = F.unix_date(F.make_date(year.cast("int"), month.cast("int"), F.lit(1))) + day - 1
    offset = F.when(parts["sign"] == "-", -1).otherwise(1) * (zone_hour * 60 + zone_minute)
    seconds = ((days * 24 + hour) * 60 + minute - offset) * 60 + second
    instant = F.concat((seconds + SECONDS_BIAS).cast("string"), F.rpad(parts["fraction"], 9, "0"))
    return F.when(text.rlike(pattern), instant).otherwise(F.concat(F.lit("0"), text))


def collect_keys(scan: BoundScan, rows: DataFrame) -> pa.Table | None:
    """Bring `distinct_keys` to the driver, or return None if they are too many."""
    try:
        keys = to_table(distinct_keys(scan, rows).limit(DRIVER_KEYS + 1))
    except SPARK_ERRORS:
        # A superseded row may fail a computed column that the query never evaluates on it.
        return None
    return keys if len(keys) <= DRIVER_KEYS else None
