"""Hashes entries with values of any type, so that `verify` can compare them with the data."""

import numpy as np
import pyarrow as pa
import xxhash

from airflow_provider_ariadne.core.included.encoding import words_of
from airflow_provider_ariadne.core.schema.arrays import elements_of, flat
from airflow_provider_ariadne.core.segments.selection import comparable

_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


def row_hashes(rows: pa.Table) -> np.ndarray:
    """Return an int64 for each row that depends on every bit of its values."""
    return _combined(len(rows), [_hashes(flat(column)) for column in rows.columns]).view(np.int64)


def _hashes(values: pa.Array) -> np.ndarray:
    type_, types, count = values.type, pa.types, len(values)
    if values.null_count == count:
        return np.zeros(count, np.uint64)
    if types.is_struct(type_):
        parts = [*map(_hashes, values.flatten())]
    elif types.is_list(type_) or types.is_map(type_):
        parents, elements = elements_of(values.view(pa.list_(type_.field(0))))
        places = np.arange(len(parents)) - parents.searchsorted(parents)
        parts = [np.zeros(count, np.uint64)]
        np.add.at(parts[0], parents, _combined(len(parents), [places, _hashes(elements)]))
    elif type_ in (pa.string(), pa.binary(), pa.large_binary()):
        encoded = (values.view(pa.binary()) if type_ == pa.string() else values).fill_null(b"").dictionary_encode()
        digests = np.fromiter(map(xxhash.xxh3_64_intdigest, comparable(encoded.dictionary)), np.uint64)
        parts = [digests[encoded.indices.to_numpy()]]
    else:
        parts = words_of(values)
    return _combined(count, parts) * comparable(values.is_valid())


def _combined(count: int, parts: list[np.ndarray]) -> np.ndarray:
    state = np.full(count, _MULTIPLIERS[0])
    for part in parts:
        state += part.astype(np.uint64)
        for multiplier in _MULTIPLIERS:
            state *= multiplier
            state ^= state >> 32
    return state
