"""Converts the times of `as_of` to the type of a temporal dataset's ordering column."""

from contextlib import nullcontext, suppress
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.keys.convert import Zone, to_array, typed_keys, zone_of
from airflow_provider_ariadne.core.schema.arrow import to_arrow, to_spark
from airflow_provider_ariadne.core.schema.model import TIMES, SparkType, describe
from airflow_provider_ariadne.core.segments.keys import shares_ordinals


def typed_times(name: str, given: object, type_: SparkType, zone: Zone) -> pa.Array:
    """Convert `as_of` times as keys are converted, but round down a time that is finer than the column's type."""
    values = to_array(given)
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        values = pc.floor_temporal(values, unit="microsecond")
    if pa.types.is_date(values.type) and type_ in ("timestamp", "timestamp_ntz"):
        values = values.cast(pa.timestamp("us"))
    if pa.types.is_temporal(values.type) and type_ == "string":
        # ISO text counts as its instant.
        values = values.cast(pa.string())
    with suppress(InvalidArgumentError) if type_ in TIMES else nullcontext():
        times = typed_keys(name, values, type_, zone)
        if shares_ordinals(to_spark(times.type), type_) and times.null_count <= _blank_count(values):
            return times
    if type_ in TIMES and (instants := typed_keys(name, values, "timestamp", zone)).type == to_arrow("timestamp"):
        # As in Spark's cast, the session's zone says on which day, and at what time of it, an instant falls.
        rules = cache(partial(zone_of, name, zone))
        local = [each and each.astimezone(rules(each.year)).replace(tzinfo=None) for each in instants.to_pylist()]
        return pa.array([each and each.date() for each in local] if type_ == "date" else local, to_arrow(type_))
    raise InvalidArgumentError(f"as_of takes times of the type of {name!r}, {describe(type_)}, unlike {given!r:.80}.")


def _blank_count(values: pa.Array) -> int:
    if values.type not in (pa.string(), pa.large_string()):
        return int(values.null_count)
    return int(pc.equal(pc.utf8_trim_whitespace(values.fill_null("")), "").true_count)
