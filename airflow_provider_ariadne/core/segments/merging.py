"""Merges runs into one sorted stream, which can be split into key ranges for parallel tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.segments.keys import Ordinal
from airflow_provider_ariadne.core.segments.model import Run, Segment
from airflow_provider_ariadne.core.segments.selection import Span, as_numpy
from airflow_provider_ariadne.core.segments.sorting import merge_sorted, shifted
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel

_SEGMENTS_SAMPLED_PER_RANGE, _MIN_SEGMENTS_SAMPLED = 4, 64


class RunReader(Protocol):
    """Reads the sorted entries of one kind of segment."""

    @property
    def folder(self) -> IndexFolder: ...

    def scan(self, run: Run, span: Span) -> Iterator[pa.Table]: ...

    def group_lows(self, segment: Segment) -> np.ndarray: ...


@dataclass(frozen=True)
class LiveIds:
    """A set of file ids, stored as the boundaries of contiguous ranges so that it is small enough to send to tasks."""

    edges: np.ndarray

    @classmethod
    def of(cls, ascending: np.ndarray) -> "LiveIds":
        ids = ascending.astype(np.int64)
        return cls(np.setxor1d(ids, ids + 1, assume_unique=True))

    def kept(self, entries: pa.Table) -> pa.Table:
        ids = as_numpy(entries["file"])
        return entries if self.contains_all(ids.min(), ids.max()) else entries.filter(self.contains(ids))

    def contains(self, ids: np.ndarray) -> np.ndarray:
        return self.edges.searchsorted(ids, "right") % 2 > 0

    def contains_all(self, low: int, high: int) -> bool:
        """Return whether every id from `low` to `high`, inclusive, is live."""
        first = self.edges.searchsorted(low, "right")
        return bool(first % 2 and high < self.edges[first])

    def __len__(self) -> int:
        return int(np.diff(self.edges)[::2].sum())

    def ranks(self, ids: np.ndarray) -> np.ndarray:
        """Return each live id's position in the sorted set."""
        return ids - self._dead_below[self.edges[::2].searchsorted(ids, "right") - 1]

    @cached_property
    def _dead_below(self) -> np.ndarray:
        return np.diff(self.edges, prepend=0)[::2].cumsum()


@dataclass(frozen=True)
class KeyRange:
    """The entries of some runs with keys in [low, above), after `shift` low bits are dropped from hashed keys."""

    runs: Sequence[Run]
    shift: int
    low: Ordinal | None = None
    above: Ordinal | None = None

    def entries(self, reader: RunReader, live: LiveIds | None = None) -> Iterator[pa.Table]:
        def of_run(run: Run) -> Iterator[pa.Table]:
            for entries in filter(len, reader.scan(run, self._span(run))):
                yield shifted(entries if live is None else live.kept(entries), self.shift - run.shift)

        return merge_sorted(map(of_run, self.runs))

    def cut(self, reader: RunReader, count: int) -> list["KeyRange"]:
        """Split into about `count` ranges of equal size, each with only the segments that overlap it."""
        if count < 2 or not self.runs:
            return [self]
        segments = [(segment, self.shift - run.shift) for run in self.runs for segment in run.segments]
        segments.sort(key=lambda each: _shift_keys(each[0].low, -each[1]))
        sample = segments[:: len(segments) // max(_SEGMENTS_SAMPLED_PER_RANGE * count, _MIN_SEGMENTS_SAMPLED) or 1]
        lows = requests_in_parallel(reader.group_lows, [segment for segment, _ in sample], reader.folder.url)
        keys = np.sort(np.concatenate([_shift_keys(each, -bits) for each, (_, bits) in zip(lows, sample, strict=True)]))
        bounds = np.unique(keys[np.arange(1, count) * len(keys) // count]).tolist()
        return [replace(self, low=low, above=above)._trimmed() for low, above in pairwise([None, *bounds, None])]

    def _trimmed(self) -> "KeyRange":
        runs = (replace(run, segments=tuple(run.overlapping(self._span(run)))) for run in self.runs)
        return replace(self, runs=[run for run in runs if run.segments])

    def _span(self, run: Run) -> Span:
        bits = self.shift - run.shift
        return Span(_shift_keys(self.low, bits), _shift_keys(self.above, bits), high_open=True)


def _shift_keys(keys: Any, bits: int) -> Any:
    """Shift hashed keys left by `bits`, or right if it is negative."""
    if not bits or keys is None:
        return keys
    return keys << bits if bits > 0 else keys >> -bits
