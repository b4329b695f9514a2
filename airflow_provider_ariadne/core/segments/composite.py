"""Probes the entries of a composite key, by whole keys or by the first column. See `composite_ordinals`."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.segments.keys import Ordinal, delimited
from airflow_provider_ariadne.core.segments.selection import Points, Selection, Span, comparable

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
        keys = comparable(ordinals)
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
        keys = pa.array([key], pa.large_binary() if isinstance(key, bytes) else pa.int64())
        return bytes(delimited(keys)[0].as_py()) + _AFTER * is_after

    return Span(bound(selection.low, selection.low_open), bound(selection.high, not selection.high_open))
