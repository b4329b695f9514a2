"""Probes the entries of a composite key, by whole keys or by the first column. See `composite_ordinals`."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.segments.keys import Ordinal, composite_ordinals, delimited
from airflow_provider_ariadne.core.segments.selection import Points, Selection, Span, as_numpy

# Sorts above whatever follows a key's first column.
_AFTER = b"\2"


class WholeKeys(Points):
    """Whole composite keys. Plain `Points` are taken as values of the key's first column."""


class Prefixes(Points):
    """A set of prefixes, each of which selects all the keys that start with it."""

    @cached_property
    def ends(self) -> np.ndarray:
        return self.values + np.array(_AFTER, object)

    def ranks_between(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.ends.searchsorted(lows, "left"), self.values.searchsorted(highs, "right")

    def ranks(self, ordinals: pa.Array | pa.ChunkedArray) -> np.ndarray:
        keys = as_numpy(ordinals)
        first, above = self.ranks_between(keys, keys)
        return np.where(first < above, first, -1)

    def pick(self, entries: pa.Table) -> pa.Table:
        return entries.filter(self.ranks(entries["key"]) >= 0)


def by_first_column(selection: Selection) -> Selection:
    """Convert a selection on a key's first column into one on composite keys. Points keep their ranks."""
    if isinstance(selection, Points):
        return selection if isinstance(selection, WholeKeys) else Prefixes(delimited(selection.keys))

    def bound(key: Ordinal | None, is_after: bool) -> bytes | None:
        if key is None:
            return None
        return _delimited(key) + _AFTER * is_after

    return Span(bound(selection.low, selection.low_open), bound(selection.high, not selection.high_open))


def by_second_column(first: pa.Array, selection: Selection) -> Selection:
    """Return the keys of two columns whose second is selected, and whose first is the one ordinal in `first`."""
    if isinstance(selection, Points):
        return Points.of(composite_ordinals([pa.repeat(first[0], len(selection.keys)), selection.keys]))
    start = _delimited(first[0].as_py())
    low = b"\1" if selection.low is None else b"\1" + _delimited(selection.low) + _AFTER * selection.low_open
    high = _AFTER if selection.high is None else b"\1" + _delimited(selection.high) + _AFTER * (not selection.high_open)
    return Span(start + low, start + high)


def _delimited(key: Ordinal) -> bytes:
    return bytes(delimited(pa.array([key], pa.large_binary() if isinstance(key, bytes) else pa.int64()))[0].as_py())
