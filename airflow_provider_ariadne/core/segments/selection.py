"""Describes the keys that a probe looks for: a set (`Points`) or a range (`Span`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.keys import Ordinal

_KEYS_IN_CACHE = 32 * 1024
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def as_numpy(ordinals: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert an array with no NULLs to numpy. Bytes become objects, as numpy's byte strings drop trailing NULs."""
    return flat(ordinals).to_numpy(zero_copy_only=False)


def distinct(ordinals: pa.Array) -> pa.Array:
    """Return the distinct non-NULL ordinals. Integers come sorted, since sorting them is quicker than hashing."""
    if ordinals.type != pa.int64() or ordinals.null_count == len(ordinals):
        return pc.unique(ordinals.drop_null())
    if len(ordinals) == 1:
        return ordinals
    numbers = np.sort((ordinals.drop_null() if ordinals.null_count else ordinals).to_numpy())
    is_repeat = numbers[1:] == numbers[:-1]
    return pa.array(numbers[np.append(True, ~is_repeat)] if is_repeat.any() else numbers)


def dense_ranks(values: pa.Array) -> np.ndarray:
    """Return each value's rank in sorted order, counting from 1. Equal values share one, and NULL gets 0."""
    return as_numpy(pc.if_else(values.is_valid(), pc.rank(values, tiebreaker="dense").cast(pa.int64()), 0))


@dataclass(frozen=True)
class Points:
    """A sorted set of ordinals. A key's position in it is called its rank."""

    keys: pa.Array

    @classmethod
    def of(cls, ordinals: pa.Array) -> "Points":
        keys = distinct(ordinals)
        return cls(keys if keys.type == pa.int64() else keys.sort())

    @cached_property
    def values(self) -> np.ndarray:
        return as_numpy(self.keys)

    def ranks_between(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the half-open range of ranks that lies within each pair of inclusive bounds."""
        return self.values.searchsorted(lows, "left"), self.values.searchsorted(highs, "right")

    def ranks(self, ordinals: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Return each ordinal's rank, or -1 if it is NULL or not in the set."""
        rows, found = self._search(ordinals)
        ranks = np.full(len(ordinals), -1)
        ranks[rows] = found
        return ranks

    def contains(self, ordinals: pa.Array | pa.ChunkedArray) -> np.ndarray:
        result = np.zeros(len(ordinals), bool)
        result[self._search(ordinals)[0]] = True
        return result

    def _search(self, ordinals: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the ordinals that are in the set, in any order, and their ranks."""
        if self.keys.type != pa.int64() or not len(self.keys):
            ranks = as_numpy(pc.index_in(ordinals, self.keys).fill_null(-1))
            rows = np.flatnonzero(ranks >= 0)
            return rows, ranks[rows]
        numbers = as_numpy(ordinals.fill_null(0) if ordinals.null_count else ordinals)
        if min(len(numbers), len(self.keys)) > _KEYS_IN_CACHE and 4 * len(self.keys) >= len(numbers):
            # Searches in ascending order touch the same memory one after another.
            rows = numbers.argsort()
        else:
            rows = np.flatnonzero(self._might_be_here(numbers))
        ranks = np.minimum(self.values.searchsorted(numbers[rows]), len(self.values) - 1)
        is_here = self.values[ranks] == numbers[rows]
        if ordinals.null_count:
            is_here &= as_numpy(ordinals.is_valid())[rows]
        return rows[is_here], ranks[is_here]

    def _might_be_here(self, numbers: np.ndarray) -> np.ndarray:
        # The sieve is a one-hash Bloom filter, built once. It rejects most values before the binary search.
        return numbers == self.values[0] if len(self.keys) == 1 else self._sieve.take(self._slots(numbers))

    @cached_property
    def _sieve_bits(self) -> int:
        return min(max(len(self.keys).bit_length() + 5, 14), 25)

    @cached_property
    def _sieve(self) -> np.ndarray:
        sieve = np.zeros(1 << self._sieve_bits, bool)
        sieve[self._slots(self.values)] = True
        return sieve

    def _slots(self, numbers: np.ndarray) -> np.ndarray:
        mixed = numbers.view(np.uint64) * _GOLDEN_RATIO
        mixed >>= 64 - self._sieve_bits
        return mixed.view(np.int64)

    def might_match(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        first, above = self.ranks_between(lows, highs)
        return first < above

    def pick(self, entries: pa.Table) -> pa.Table:
        """Return the entries whose keys are in the set. The entries must be sorted by key."""
        keys = flat(entries["key"])
        (first,), (above,) = self.ranks_between(as_numpy(keys[:1]), as_numpy(keys[-1:]))
        if keys.type != pa.int64():
            return entries.filter(pc.is_in(keys, self.keys[first:above]))
        wanted, held = self.values[first:above], keys.to_numpy()
        return entries.take(concat_ranges(held.searchsorted(wanted, "left"), held.searchsorted(wanted, "right")))


@dataclass(frozen=True)
class Span:
    """A range of ordinals. A bound of None leaves that end unbounded."""

    low: Ordinal | None = None
    high: Ordinal | None = None
    low_open: bool = False
    high_open: bool = False

    def might_match(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        result = np.ones(len(lows), bool)
        if self.low is not None:
            low = np.array([self.low], highs.dtype)
            result &= highs > low if self.low_open else highs >= low
        if self.high is not None:
            high = np.array([self.high], lows.dtype)
            result &= lows < high if self.high_open else lows <= high
        return result

    def ranks_between(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ranges of ranks as `Points.ranks_between` does, treating the whole span as one key of rank 0."""
        return np.zeros(len(lows), np.int64), self.might_match(lows, highs).astype(np.int64)

    def contains(self, ordinals: pa.Array) -> np.ndarray:
        result, values = as_numpy(ordinals.is_valid()).copy(), as_numpy(ordinals.drop_null())
        result[result] = self.might_match(values, values)
        return result

    def pick(self, entries: pa.Table) -> pa.Table:
        keys = as_numpy(entries["key"])
        return entries.filter(self.might_match(keys, keys))


Selection = Points | Span


class RowSet:
    """Rows of keys, given as one array of ordinals for each column. NULL matches nothing."""

    def __init__(self, ordinals: Sequence[pa.Array]) -> None:
        self._points = [*map(Points.of, ordinals)]
        # Columns are folded in one by one, each pair of ranks becoming a rank again, so that nothing overflows.
        self._pairs: list[Points] = []
        self.own_ranks = self.ranks(ordinals)

    def ranks(self, ordinals: Sequence[pa.Array]) -> np.ndarray:
        """Return a number for each row that identifies its equal in the set, or -1 if there is none."""
        so_far = self._points[0].ranks(ordinals[0])
        for place, (points, keys) in enumerate(zip(self._points[1:], ordinals[1:], strict=True)):
            ranks = points.ranks(keys)
            pairs = pa.array(so_far * len(points.keys) + ranks, mask=(so_far < 0) | (ranks < 0))
            if place == len(self._pairs):
                self._pairs.append(Points.of(pairs))
            so_far = self._pairs[place].ranks(pairs)
        return so_far


def concat_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, end)` for each pair of bounds."""
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(ends - lengths.cumsum(), lengths)
