"""Lossless type widening for Parquet, ORC and Avro, and the SQL for it where Spark's reader doesn't widen."""

from airflow_provider_ariadne.core.schema.merging import declared, described, paired_leaves, without_notes
from airflow_provider_ariadne.core.schema.model import (
    INTEGERS,
    Array,
    Map,
    Schema,
    SparkType,
    common_decimal,
    describe,
    kind,
    quoted,
)
from airflow_provider_ariadne.core.schema.scalars import DATES_AND_TIMES, SMALL_LONG, DecimalType

_EXACT_AS_DOUBLE = ("byte", "short", "integer", SMALL_LONG, "float", "double")
# Pairs of types with the same physical form, which Spark reads as either. A merge gives the second.
_SAME_BYTES = (("binary", "string"), ("timestamp_ntz", "timestamp"))
_MAX_PRECISION = 38
# Spark's reader widens neither a long to a double nor an unsigned integer, which these types may be.
_NEVER_WIDENED = ("long", SMALL_LONG, DecimalType(20))


def widen(first: SparkType, second: SparkType) -> SparkType | None:
    """Return the type that holds the values of both without loss, or None if there is none."""
    pair = {first, second}
    if all(kind(each) in INTEGERS for each in pair):
        return max(pair, key=lambda each: (INTEGERS.index(kind(each)), each == "long"))
    if all(kind(each) in (*INTEGERS, "decimal") for each in pair):
        decimal = common_decimal(pair)
        return decimal if decimal.precision <= _MAX_PRECISION else None
    if pair <= {"date", "timestamp_ntz", DATES_AND_TIMES}:
        return DATES_AND_TIMES
    if pair.issubset(_EXACT_AS_DOUBLE):
        return "double"
    return next((wide for narrow, wide in _SAME_BYTES if pair == {narrow, wide}), None)


def type_mismatch(stored: SparkType, wanted: SparkType, exactly: bool = False) -> str | None:
    """Return the reason why stored values can't be read losslessly as the wanted type, or None if they can.

    Fields that only one side has are ignored. `exactly` also refuses the pairs in `_SAME_BYTES`.
    """
    for path, one, other in paired_leaves(stored, wanted):
        if other is None:
            continue
        fits = kind(one) == "void" or _is_same(one, other) or without_notes(widen(one, other) or "void") == other
        if not fits or (exactly and any({one, other} == set(pair) for pair in _SAME_BYTES)):
            return f"column {'.'.join(path)!r} is {described(one)}, but the index's schema has {describe(other)}"
    return None


def reads_natively(stored: SparkType, wanted: SparkType) -> bool:
    return all(
        _is_same(one, other) or (without_notes(widen(one, other) or "void") == other and one not in _NEVER_WIDENED)
        for one, other in ((declared(one), other) for _, one, other in paired_leaves(stored, wanted) if other)
    )


def conversion_sql(sql: str, stored: SparkType | None, wanted: SparkType, depth: int = 0) -> str:
    """Return SQL that reshapes a stored value's structs, arrays and maps, so that a cast can finish the conversion."""
    inner = f"x{depth}"
    match stored, wanted:
        case Schema(), Schema():
            members = (
                conversion_sql(f"{sql}.{quoted([each.name])}", found.type if found else None, each.type, depth)
                for each, found in ((each, stored.find(each.name)) for each in wanted.fields)
            )
            return f"IF({sql} IS NULL, NULL, struct({', '.join(members)}))"
        case Array("void"), Array():
            # Spark fails on reading such elements.
            return f"IF({sql} IS NULL, NULL, array_repeat(NULL, size({sql})))"
        case Array(), Array():
            return f"transform({sql}, {inner} -> {conversion_sql(inner, stored.element, wanted.element, depth + 1)})"
        case Map(), Map():
            if without_notes(stored.key) != wanted.key:
                key = conversion_sql(inner, stored.key, wanted.key, depth + 1)
                sql = f"transform_keys({sql}, ({inner}, _) -> {key})"
            value = conversion_sql(inner, stored.value, wanted.value, depth + 1)
            return f"transform_values({sql}, (_, {inner}) -> {value})"
        # A cast would bring in the session's time zone, where Parquet's reader takes the same number.
        case "timestamp_ntz", "timestamp":
            return f"CAST(CAST({sql} AS STRING) || 'Z' AS TIMESTAMP)"
        case "timestamp", "timestamp_ntz":
            return f"TIMESTAMP_NTZ '1970-01-01' + make_dt_interval(0, 0, 0, unix_micros({sql}) * 0.000001)"
    return "NULL" if stored in (None, "void") else sql


def _is_same(one: SparkType, other: SparkType) -> bool:
    return without_notes(one) == other or (one, other) in _SAME_BYTES or (other, one) in _SAME_BYTES
