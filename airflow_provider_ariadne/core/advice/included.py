"""Estimates what including each column would add to an index, by encoding a few slices of the sample."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.advice.sample import SamplePlan, read_values
from airflow_provider_ariadne.core.engines.arrow.reader import why_not_arrow
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.included.encoding import encoded_size
from airflow_provider_ariadne.core.reports import IncludeAdvice
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type
from airflow_provider_ariadne.core.schema.model import Schema

_SLICES, _SPARK_SLICES = 4, 2
# What an integer key takes in a record, if its values are about as many as its range.
_KEY_BITS = 8


def advise_include(plan: SamplePlan, files: int, data_bytes: int, spark: SparkProvider) -> IncludeAdvice | None:
    """Return the estimates for every top-level column that can be included, or None if the sample has no rows."""
    definition = plan.dataset.definition
    names = [each.name for each in definition.schema.fields if is_arrow_type(Schema((each,)))]
    zone, sampled = definition.time_zone or "", plan.files.values()
    # No JVM is started for the sake of one column.
    by_arrow = [name for name in names if not why_not_arrow(definition, zone, [name], sampled)]
    slices = [each for each in plan.slices if plan.files[each.url].rows != 0][: _SLICES if by_arrow else _SPARK_SLICES]
    pieces = [*read_values(replace(plan, slices=slices), tuple(by_arrow or names), spark)]
    if not (pieces := [piece for piece in pieces if piece.rows]):
        return None
    values = pa.concat_tables(batch.table for piece in pieces for batch in piece.batches)
    growth = data_bytes / sum(piece.bytes for piece in pieces)
    position_bits = np.ceil(np.log2([files, max(piece.file_rows for piece in pieces)])).sum()
    return IncludeAdvice(
        math.ceil(len(values) * growth * (position_bits + _KEY_BITS) / 8),
        {name: encoded_size(flat(values[name]), growth) for name in values.column_names},
    )
