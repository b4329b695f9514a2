"""Combines the hits of several key columns: a file matches only if they all hit it for the same row of keys."""

from collections.abc import Iterator, Sequence

import numpy as np

from airflow_provider_ariadne.core.kinds.base import Hits
from airflow_provider_ariadne.core.segments.selection import concat_ranges

_PAIRS_PER_ROUND = 1_000_000


def admitted_pairs(
    ranks: Sequence[np.ndarray], hits: Sequence[Hits], settled: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of matching (key row, file) pairs. `ranks` gives each key row's rank in each column.

    Between batches the caller may mark files in `settled`, which are then skipped.
    """
    spans = [_row_spans(each, found) for each, found in zip(ranks, hits, strict=True)]
    lead = int(np.argmin([(ends - starts).sum() for _, starts, ends in spans]))
    order, starts, ends = spans[lead]
    files = hits[lead].files
    others = [(ranks[column], _Lookup(hits[column], len(order))) for column in range(len(ranks)) if column != lead]
    for _, lookup in others:
        ends = np.where(np.isin(files, lookup.files), ends, starts)
    while True:
        unfinished = (starts < ends) & ~settled[files]
        files, starts, ends = files[unfinished], starts[unfinished], ends[unfinished]
        if not len(files):
            return
        stops = np.minimum(ends, starts + max(_PAIRS_PER_ROUND // len(files), 1))
        rows, paired = order[concat_ranges(starts, stops)], np.repeat(files, stops - starts)
        for column_ranks, lookup in others:
            admitted = lookup.admits(paired, column_ranks[rows])
            rows, paired = rows[admitted], paired[admitted]
        yield rows, paired
        starts = stops


def _row_spans(ranks: np.ndarray, hits: Hits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    order = ranks.argsort()
    ordered = ranks[order]
    return order, ordered.searchsorted(hits.first), ordered.searchsorted(hits.above)


class _Lookup:
    """Lays each file's ranks end to end on one line, where a binary search finds the hit around a point."""

    def __init__(self, hits: Hits, rows: int) -> None:
        self.files = hits.files
        self._width = rows + 2
        starts = self._place(hits.files, hits.first)
        order = starts.argsort()
        self._starts = starts[order]
        self._ends = np.append(0, np.maximum.accumulate(self._place(hits.files, hits.above)[order]))

    def _place(self, files: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return files.astype(np.int64) * self._width + ranks + 1

    def admits(self, files: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        places = self._place(files, ranks)
        return places < self._ends[self._starts.searchsorted(places, "right")]
