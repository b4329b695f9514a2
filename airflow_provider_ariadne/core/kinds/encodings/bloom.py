"""Stores a truncated xxhash64 of each key. That is smaller than the keys, but answers only equality."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import xxhash

from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf, InRange
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Entries, Hits
from airflow_provider_ariadne.core.kinds.specs import Bloom
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.schema.model import SparkType
from airflow_provider_ariadne.core.segments.addresses import addressed
from airflow_provider_ariadne.core.segments.selection import Points, Selection, as_numpy
from airflow_provider_ariadne.core.segments.terms import TextSearch

_SEED = 42
_LEAST_BITS = 32
_PROBE_KEYS = 10_000
_PRIMES = (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)


class BloomIndex(ColumnIndex[Bloom]):
    holds_every_key = False

    def claim(self, leaf: ColumnLeaf) -> Selection | TextSearch | str:
        if isinstance(leaf, InRange):
            return "a bloom index can't answer a comparison. Regular or Range can"
        return super().claim(leaf)

    def segment_key_type(self, type_: SparkType) -> pa.DataType:
        return pa.int64()

    def entries(self, keys: pa.Array, rows: np.ndarray | None, times: pa.Array | None) -> pa.Table:
        entries = addressed(keys, rows)
        return entries.set_column(0, "key", [hashes(flat(entries["key"]))])

    def shift(self, most_keys_in_a_file: int) -> int:
        needed = math.log2(_PROBE_KEYS * max(most_keys_in_a_file, 1)) - math.log2(self.spec.fpr)
        # Only runs with the same hash width can be merged, so the width is rounded up to a multiple of 4 bits.
        return 64 - min(max(4 * math.ceil(needed / 4), _LEAST_BITS), 64)

    def hits(self, entries: Entries, selection: Selection) -> Iterator[Hits]:
        assert isinstance(selection, Points)
        hashed = hashes(selection.keys)
        for shift in entries.shifts:
            wanted = pa.table({"key": hashed >> shift, "rank": np.arange(len(hashed))})
            found = list(entries.find(Points.of(wanted["key"].combine_chunks()), shift))
            if found:
                pairs = pa.concat_tables(found).join(wanted, "key", join_type="inner")
                ranks = as_numpy(pairs["rank"])
                yield Hits(as_numpy(pairs["file"]), as_numpy(pairs["block"]), ranks, ranks + 1)


def hashes(ordinals: pa.Array) -> np.ndarray:
    if ordinals.type != pa.int64():
        digests = (xxhash.xxh64_intdigest(key, _SEED) for key in as_numpy(ordinals))
        return np.fromiter(digests, np.uint64, len(ordinals)).view(np.int64)
    # XXH64 of eight little-endian bytes, for a whole array at once.
    one, two, three, four, five = map(np.uint64, _PRIMES)
    state = _rotate(ordinals.to_numpy().view(np.uint64) * two, 31) * one
    state = _rotate(state ^ (five + np.uint64(_SEED + 8)), 27) * one + four
    state = (state ^ (state >> 33)) * two
    state = (state ^ (state >> 29)) * three
    return (state ^ (state >> 32)).view(np.int64)


def _rotate(words: np.ndarray, bits: int) -> np.ndarray:
    return (words << bits) | (words >> (64 - bits))
