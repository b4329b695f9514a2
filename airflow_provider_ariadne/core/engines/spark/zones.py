"""Reads a time zone's rules from Spark's JVM, whose copy of the tz database may differ from this machine's."""

import calendar
import io
import struct
from functools import lru_cache
from zoneinfo import ZoneInfo

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

_DAY, _MINUTE = 86_400, 60
_MARGIN = 2 * _DAY


@lru_cache(256)
def jvm_zone(spark: SparkSession, name: str, year: int) -> ZoneInfo:
    """Return the zone as the JVM has it in one year."""

    def offset(second: Column) -> Column:
        return F.unix_seconds(F.from_utc_timestamp(F.timestamp_seconds(second), name)) - second

    # Find the days on which the offset changes, and then the minutes. The first minute gives the initial offset.
    day, second, start = F.col("id"), F.col("second"), calendar.timegm((year, 1, 1, 0, 0, 0)) - _MARGIN
    days = spark.range(start, start + 366 * _DAY + 2 * _MARGIN, _DAY, 1)
    days = days.where((offset(day) != offset(day + _DAY)) | (day == start))
    minutes = days.select(F.explode(F.sequence(day + _MINUTE, day + _DAY, F.lit(_MINUTE))).alias("second"))
    changes = minutes.where((offset(second) != offset(second - _MINUTE)) | (second == start + _MINUTE))
    times, offsets = zip(*sorted(changes.select(second, offset(second)).collect()), strict=True)
    kinds = [*dict.fromkeys(offsets)]
    # The TZif format, version 2: an empty section for old readers, the changes, the offsets, and no closing rule.
    headers = struct.pack(">5s39x5s27x3l", b"TZif2", b"TZif2", len(times), len(kinds), 1)
    body = struct.pack(f">{len(times)}q{len(times)}B", *times, *map(kinds.index, offsets))
    body += b"".join(struct.pack(">l2x", each) for each in kinds)
    return ZoneInfo.from_file(io.BytesIO(headers + body + b"\0\n\n"))
