"""Keeps each key's latest row in Spark."""

import re
from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS, column
from airflow_provider_ariadne.core.expressions.tree import to_sql
from airflow_provider_ariadne.core.keys.frames import DRIVER_KEYS, semi_joined
from airflow_provider_ariadne.core.planning.planner import BLOCK, PATH, ROW_NUMBER
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.latest import UnorderedDeleteError
from airflow_provider_ariadne.core.query.latest.pruning import key_columns
from airflow_provider_ariadne.core.schema.model import quoted
from airflow_provider_ariadne.core.segments.versions import ISO_TIME, SECONDS_BIAS

_RANK, _DELETE = "__ariadne_rank", "__ariadne_delete"


def latest_versions(rows: DataFrame, scan: BoundScan) -> DataFrame:
    """Keep the latest row of each key, deletes included. The rows must have their positions."""
    assert scan.latest
    schema, deleted = scan.definition.schema, scan.latest.spec.deleted
    key = [*map(column, scan.latest.key_paths(schema))]
    order = [
        _version_order(column(path)) if schema.resolve(quoted(path))[1] == "string" else column(path)
        for path in scan.latest.order_paths(schema)
    ]
    newest_first = Window.partitionBy(*key).orderBy(
        *(each.desc_nulls_last() for each in (*order, F.col(PATH), F.col(BLOCK), F.col(ROW_NUMBER)))
    )
    added, is_latest = {_RANK: F.row_number().over(newest_first)}, F.col(_RANK) == 1
    if deleted:
        is_delete, whole_key = (
            F.expr(deleted),
            newest_first.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing),
        )
        for place, time in enumerate(order):
            # Of the deletes that have no value in this ordering column, the greatest by the earlier columns.
            earlier = [each.alias(f"order{number}") for number, each in enumerate(order[:place])]
            delete = F.when(time.isNull(), F.when(is_delete, F.struct(*earlier, F.col(PATH))))
            added[f"{_DELETE}{place}"] = F.max(delete).over(whole_key)
        is_latest = F.when(is_latest, _require_ordered(scan.dataset.name, order, is_delete)).otherwise(False)
    stands_alone = reduce(or_, (part.isNull() for part in key))
    return (
        rows.withColumns(added)
        .where(F.when(stands_alone, True).otherwise(is_latest) if deleted else stands_alone | is_latest)
        .drop(*added)
    )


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
        *(column(each.path).alias(f"key{place}") for place, each in enumerate(key_columns(scan)))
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
