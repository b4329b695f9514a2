"""Guards the rows that Spark writes as CSV or JSON, so that an index reads the same rows back."""

import codecs
import json
from collections.abc import Iterator, Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.formats.spellings import FORMAT_OPTIONS
from airflow_provider_ariadne.core.formats.textual import FULL_TIMES
from airflow_provider_ariadne.core.schema.model import Field, Schema, SparkType, describe, kind, quoted

_HIGHEST_CHARACTER = {"ascii": r"\x7f", "iso8859-1": r"\xff"}


def with_round_trip_checks(rows: DataFrame, format: str, schema: Schema, options: Mapping[str, str]) -> DataFrame:
    """Add checks that fail the write on any value that CSV or JSON wouldn't read back unchanged."""
    for each in schema.fields:
        name, value = each.name, F.col(quoted([each.name]))
        for is_lost, why in _losses(value, each.type, format, options):
            refusal = F.raise_error(F.lit(f"append() can't keep a value of the column {name!r}: {why}."))
            rows = rows.withColumn(name, F.when(is_lost, refusal).otherwise(value))
        if format == "csv" and kind(each.type) in ("float", "double", "decimal"):
            # 1.125 could be read as having a thousands separator, so write it as 1.1250.
            rows = rows.withColumn(name, F.regexp_replace(value.cast("string"), r"^(-?[1-9]\d{0,2}\.\d{3})$", "$10"))
    return rows


def _losses(value: Column, type_: SparkType, format: str, options: Mapping[str, str]) -> Iterator[tuple[Column, str]]:
    if format == "csv" and type_ == "string":
        null = options.get("nullValue", "")
        yield value == null, f"CSV reads {null!r} as NULL. Make it NULL, or choose another read option nullValue"
    if format == "csv" and type_ == "binary":
        yield value.isNotNull(), "CSV has no form for bytes. Encode them as text"
    if format == "csv" and kind(type_) == "decimal" and not options.get("locale", "en").startswith("en"):
        yield value.cast("string").contains("."), "Spark writes decimals with a point, whatever the read option locale"
    as_json = F.to_json(F.struct(value.alias("value")), FULL_TIMES)
    encoding = codecs.lookup(options.get("encoding", "UTF-8")).name
    if not encoding.startswith("utf"):
        # Every other encoding that is in use for data holds ASCII.
        highest = _HIGHEST_CHARACTER.get(encoding, r"\x7f")
        yield as_json.rlike(rf"[^\x00-{highest}]"), f"it has a character that {options['encoding']} may lack"
    formats = {option: options[option] for option in FORMAT_OPTIONS.values() if option in options}
    if formats and any(name in describe(type_) for name in FORMAT_OPTIONS):
        settings = FULL_TIMES | formats | {name: options[name] for name in ("timeZone", "locale") if name in options}
        wrapper = Schema.of([Field("value", type_)])
        back = F.from_json(F.to_json(F.struct(value.alias("value")), settings), json.dumps(wrapper.type), settings)
        yield ~F.to_json(back, FULL_TIMES).eqNullSafe(as_json), f"the read options {formats} would round it"
