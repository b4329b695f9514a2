"""Encodes keys as ordinals: int64 or bytes that are equal and ordered exactly as Spark compares the values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import INTEGERS, SparkType, kind
from airflow_provider_ariadne.core.schema.scalars import ScalarType

Ordinal = int | bytes

KEY_KINDS = (
    *INTEGERS,
    "string",
    "binary",
    "decimal",
    "float",
    "double",
    "boolean",
    "date",
    "timestamp",
    "timestamp_ntz",
)

_MAGNITUDE = np.int64(2**63 - 1)
_MOST_DIGITS_IN_INT64 = 18


def is_key_type(type_: SparkType) -> TypeGuard[ScalarType]:
    return kind(type_) in KEY_KINDS


@lru_cache(256)
def shares_ordinals(first: SparkType, second: SparkType) -> bool:
    """Return whether Spark compares the two types without a cast that could make unequal values equal."""
    return is_key_type(first) and is_key_type(second) and stored_type(first) == stored_type(second)


def keeps_ordinals(before: SparkType, after: SparkType) -> bool:
    """Return whether a column's indexed keys are still valid after its type changes."""
    # The same text, such as 0.1 in a CSV file, parses to different values as a float and as a double.
    return stored_type(before) == stored_type(after) and (before == after or "float" not in (before, after))


def stored_type(type_: SparkType) -> pa.DataType:
    """Return the Arrow type in which segments store keys of this type. Spark can read it too."""
    if type_ in INTEGERS:
        return pa.int64()
    wide = {"float": pa.float64(), "string": pa.large_string(), "binary": pa.large_binary()}
    return wide.get(kind(type_)) or to_arrow(type_)


def to_ordinals(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Encode values as ordinals. NULLs stay NULL, and a struct is encoded as a composite key."""
    type_, types = values.type, pa.types
    if types.is_string(type_) or types.is_binary(type_) or types.is_large_string(type_) or types.is_large_binary(type_):
        return flat(values.cast(pa.large_binary()))
    values = flat(values)
    if types.is_struct(type_):
        return composite_ordinals([*map(to_ordinals, values.flatten())])
    if types.is_date32(type_):
        return values.view(pa.int32()).cast(pa.int64())
    if not types.is_floating(type_) and not types.is_decimal(type_):
        return values if type_ == pa.int64() else values.cast(pa.int64())
    ordinals = _float_ordinals(values) if types.is_floating(type_) else _decimal_ordinals(values)
    return pc.if_else(values.is_valid(), ordinals, None) if values.null_count else ordinals


def composite_ordinals(parts: Sequence[pa.Array]) -> pa.Array:
    """Combine the ordinals of a key's columns into bytes that sort by the first column, then by the others.

    The layout is `first 01 others 01`. A key with a NULL in a later column is `first 00`, so `first` still finds it.
    """
    first, *others = map(delimited, parts)
    return pc.coalesce(concat_bytes(first, b"\1", *others, b"\1"), concat_bytes(first, b"\0"))


def has_null_part(composites: pa.Array) -> pa.Array:
    return pc.ends_with(composites, b"\0")


def delimited(ordinals: pa.Array) -> pa.Array:
    """Encode ordinals as prefix-free bytes in the same order, so that they can be concatenated."""
    if ordinals.type != pa.int64():
        return concat_bytes(pc.replace_substring(ordinals, b"\0", b"\0\1"), b"\0\0")
    words = pa.py_buffer((ordinals.fill_null(0).to_numpy() ^ ~_MAGNITUDE).byteswap())
    encoded = pa.Array.from_buffers(pa.binary(8), len(ordinals), [None, words]).cast(pa.large_binary())
    return pc.if_else(ordinals.is_valid(), encoded, None) if ordinals.null_count else encoded


def concat_bytes(*pieces: pa.Array | bytes) -> pa.Array:
    """Concatenate `large_binary` arrays and constants, row by row."""
    typed = (pa.scalar(each, pa.large_binary()) if isinstance(each, bytes) else each for each in (*pieces, b""))
    return pc.binary_join_element_wise(*typed)


def from_ordinals(ordinals: pa.Array, type_: pa.DataType) -> pa.Array:
    """Decode ordinals, which must have no NULLs, into values of a `stored_type`."""
    if pa.types.is_floating(type_):
        return pa.array(_flip_negatives(ordinals.to_numpy()).view(np.float64))
    if pa.types.is_decimal(type_):
        if type_.precision <= _MOST_DIGITS_IN_INT64:
            low = ordinals.to_numpy()
            raw = np.column_stack([low, low >> 63])
        else:
            raw = _sixteen_bytes(ordinals.cast(pa.binary(16)))[:, ::-1].copy()
            raw[:, 15] ^= 0x80
        return pa.Array.from_buffers(type_, len(ordinals), [None, pa.py_buffer(raw)])
    if pa.types.is_date32(type_):
        return ordinals.cast(pa.int32()).view(type_)
    # A view and not a cast, because Spark's strings need not be valid UTF-8.
    return ordinals.cast(type_) if pa.types.is_boolean(type_) else ordinals.view(type_)


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    return bits ^ ((bits >> 63) & _MAGNITUDE)


def _float_ordinals(values: pa.Array) -> pa.Array:
    # Spark joins NaN to NaN and -0.0 to 0.0, and sorts NaN last.
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = np.where(np.isnan(numbers), np.nan, np.where(numbers == 0, 0.0, numbers))
    return pa.array(_flip_negatives(numbers.view(np.int64)))


def _sixteen_bytes(values: pa.Array) -> np.ndarray:
    return np.frombuffer(values.buffers()[1] or b"", np.uint8, 16 * len(values), 16 * values.offset).reshape(-1, 16)


def _decimal_ordinals(values: pa.Array) -> pa.Array:
    raw = _sixteen_bytes(values)
    if values.type.precision <= _MOST_DIGITS_IN_INT64:
        return pa.array(raw.view(np.int64)[:, 0])
    big_endian = raw[:, ::-1].copy()
    big_endian[:, 0] ^= 0x80
    return pa.Array.from_buffers(pa.binary(16), len(values), [None, pa.py_buffer(big_endian)]).cast(pa.large_binary())


def after_prefix(prefix: bytes) -> bytes | None:
    """Return the exclusive upper bound of the byte strings that start with the prefix, or None if there is none."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None
