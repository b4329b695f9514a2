"""`Scan.route`: pairs each row of a DataFrame with the files that can hold its key."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.reader import column, from_arrow
from airflow_provider_ariadne.core.errors import InvalidArgumentError, LimitExceededError
from airflow_provider_ariadne.core.keys.frames import DRIVER_KEYS, FrameKeys, JoinColumn
from airflow_provider_ariadne.core.probing.frames import FrameProbe
from airflow_provider_ariadne.core.query.bound import BoundScan

MOST_PAIRS = 10_000_000


def pair_with_files(scan: BoundScan, keys: FrameKeys) -> DataFrame:
    if "file" in (name.lower() for name in keys.frame.columns):
        raise InvalidArgumentError("route() adds a column 'file', which the DataFrame already has. Rename it.")
    scan = scan.with_join(keys)
    prober, allowed = scan.latest_prober, scan.dataset.files.present
    if not scan.latest:
        allowed = np.isin(np.arange(len(allowed)), prober.rows_that_may_pass(scan.predicate).files)
    urls, probe = pa.array(scan.dataset.files.urls, pa.string()), FrameProbe(prober, scan.spec.spark, keys)
    if not probe.columns:
        return _with_files(keys, [], pa.table({"file": urls.filter(allowed)}))
    has_no_null = " AND ".join(f"{each.alias} IS NOT NULL" for each in probe.columns)
    values = to_table(probe.values().where(has_no_null).distinct().limit(DRIVER_KEYS + 1))
    limit = LimitExceededError(f"route() takes at most {DRIVER_KEYS:,} keys and {MOST_PAIRS:,} pairs of key and file.")
    if len(values) > DRIVER_KEYS:
        raise limit
    given = values.select([each.alias for each in probe.columns])
    pairs = [given[:0].append_column("file", urls[:0])]
    for numbers, positions in prober.pairs(probe.ordinals(values), ~allowed):
        pairs.append(given.take(numbers).append_column("file", urls.take(positions)))
        if sum(map(len, pairs)) > MOST_PAIRS:
            raise limit
    return _with_files(keys, probe.columns, pa.concat_tables(pairs).combine_chunks())


def _with_files(keys: FrameKeys, by: Sequence[JoinColumn], pairs: pa.Table) -> DataFrame:
    table = from_arrow(keys.frame.sparkSession, pairs).distinct()
    present = [column(each.path).isNotNull() for each in keys.columns]
    equal = [column(each.path) == F.col(each.alias) for each in by]
    return keys.frame.join(table, present + equal).drop(*(each.alias for each in by))
