"""Sets of a dataset's rows, stored as ranges."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from airflow_provider_ariadne.core.lake.files import Files
from airflow_provider_ariadne.core.segments.addresses import END, rows_at
from airflow_provider_ariadne.core.segments.selection import concat_ranges

_ROW_BITS = END.bit_length()


@dataclass(frozen=True, eq=False)
class RowRanges:
    """Sorted, disjoint [start, stop) ranges on a line where the files' rows lie end to end, in order of position."""

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def at(cls, files: np.ndarray, blocks: np.ndarray) -> "RowRanges":
        """Return the rows at some addresses, given in any order."""
        origins, (starts, stops) = files.astype(np.int64) << _ROW_BITS, rows_at(blocks)
        return cls.merged(origins + starts, origins + stops)

    @classmethod
    def whole(cls, mask: np.ndarray) -> "RowRanges":
        origins = mask.nonzero()[0] << _ROW_BITS
        return cls(origins, origins + END)

    @classmethod
    def union(cls, parts: Iterable["RowRanges"]) -> "RowRanges":
        parts = [each for each in parts if len(each.starts)]
        if len(parts) < 2:
            return parts[0] if parts else NO_ROWS
        return cls.merged(
            np.concatenate([each.starts for each in parts]), np.concatenate([each.stops for each in parts])
        )

    @classmethod
    def merged(cls, starts: np.ndarray, stops: np.ndarray) -> "RowRanges":
        if len(starts) < 2:
            return cls(starts, stops)
        starts, stops = np.sort(starts), np.sort(stops)
        is_gap = starts[1:] > stops[:-1]
        return cls(starts[np.append(True, is_gap)], stops[np.append(is_gap, True)])

    def __and__(self, other: "RowRanges") -> "RowRanges":
        first, above = other.stops.searchsorted(self.starts, "right"), other.starts.searchsorted(self.stops)
        ours, theirs = np.repeat(np.arange(len(first)), above - first), concat_ranges(first, above)
        return RowRanges(
            np.maximum(self.starts[ours], other.starts[theirs]), np.minimum(self.stops[ours], other.stops[theirs])
        )

    @cached_property
    def files(self) -> np.ndarray:
        """The positions of the files that have any of the rows, ascending."""
        files = self.starts >> _ROW_BITS
        return files if len(files) < 2 else files[np.append(True, files[1:] != files[:-1])]

    @cached_property
    def is_partial(self) -> bool:
        return bool((self.stops - self.starts < END).any())

    def by_file(self) -> list[np.ndarray | None]:
        """Return each file's ranges in its own row numbers, or None for a whole file."""
        if not self.is_partial:
            return [None] * len(self.files)
        pairs = np.column_stack([self.starts, self.stops]) & END
        bounds = [*self.starts.searchsorted(self.files << _ROW_BITS).tolist(), len(pairs)]
        parts = (pairs[start:stop] for start, stop in pairwise(bounds))
        return [None if each[0, 1] - each[0, 0] == END else each for each in parts]

    def bytes_touched(self, files: Files, page_rows: int) -> float:
        """Estimate the stored size of the pages that hold the rows. A file with no row count is taken whole."""
        origins, counts = self.starts & ~END, np.maximum(files.padded(files.table.row_counts), 1)
        first, above = (self.starts & END) // page_rows, -(-(self.stops & END) // page_rows)
        pages = RowRanges.merged(origins + first, origins + above)
        touched = np.bincount(pages.starts >> _ROW_BITS, (pages.stops - pages.starts) * page_rows, len(counts))
        return float((files.sizes * np.minimum(touched, counts) / counts).sum())


NO_ROWS = RowRanges.whole(np.zeros(0, bool))
