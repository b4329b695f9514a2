"""Reads a time zone's rules from Spark's JVM, whose copy of the tz database may differ from this machine's."""

import io
import struct
from functools import lru_cache
from zoneinfo import ZoneInfo

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

_DAY, _MINUTE = 86_400, 60
# The first version of the TZif format counts seconds in 32 bits, which last until 2038.
_LAST_SECOND = 2**31 - 2 * _DAY


@lru_cache(16)
def jvm_zone(spark: SparkSession, name: str) -> ZoneInfo:
    """Return the zone as the JVM has it from 1970 to 2037."""

    def offset(second: Column) -> Column:
        return F.unix_seconds(F.from_utc_timestamp(F.timestamp_seconds(second), name)) - second

    # Find the days on which the offset changes, and then the minutes. The first minute gives the initial offset.
    day, second = F.col("id"), F.col("second")
    days = spark.range(0, _LAST_SECOND, _DAY, 1).where((offset(day) != offset(day + _DAY)) | (day == 0))
    minutes = days.select(F.explode(F.sequence(day + _MINUTE, day + _DAY, F.lit(_MINUTE))).alias("second"))
    changes = minutes.where((offset(second) != offset(second - _MINUTE)) | (second == _MINUTE))
    times, offsets = zip(*sorted(changes.select(second, offset(second)).collect()), strict=True)
    kinds = [*dict.fromkeys(offsets)]
    header = struct.pack(">4s28x3l", b"TZif", len(times), len(kinds), 1)
    body = struct.pack(f">{len(times)}l{len(times)}B", *times, *map(kinds.index, offsets))
    return ZoneInfo.from_file(io.BytesIO(header + body + b"".join(struct.pack(">l2x", it) for it in kinds) + b"\0"))
