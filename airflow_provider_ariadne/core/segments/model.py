"""What the manifest records about segments.

Entries are tables of `key` (an ordinal), `file` (an id), `block` (an address) and, for a temporal index,
`time` (an ordinal or NULL).
"""

from dataclasses import dataclass

import numpy as np

from airflow_provider_ariadne.core.segments.keys import Ordinal
from airflow_provider_ariadne.core.segments.selection import Selection
from airflow_provider_ariadne.core.storage.folder import Blob


@dataclass(frozen=True)
class Segment:
    blob: Blob
    entries: int
    # The tail is the directory of row groups and the Parquet footer.
    tail_size: int
    tail_checksum: str
    low: Ordinal
    high: Ordinal


@dataclass(frozen=True)
class Run:
    """A sequence of segments whose entries are sorted by key across all of them."""

    column_id: int
    segments: tuple[Segment, ...]
    # Added to each stored file id. A commit assigns it, so that racing writers can't collide.
    base: int = 0
    # The number of low bits dropped from each hashed key.
    shift: int = 0
    # The index's count of retired file ids when this run last had no entries of removed files.
    clean_at: int = 0
    # With included columns, an entry is a row and must count once. These files' entries in this run don't count:
    # another writer indexed them first, or they failed, and may be indexed again under the same id.
    excluded: tuple[int, ...] = ()

    @property
    def entries(self) -> int:
        return sum(segment.entries for segment in self.segments)

    @property
    def size(self) -> int:
        return sum(segment.blob.size for segment in self.segments)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each segment's least and greatest key."""
        dtype = object if isinstance(self.segments[0].low, bytes) else np.int64
        lows, highs = np.array([(segment.low, segment.high) for segment in self.segments], dtype).T
        return lows, highs

    def overlapping(self, selection: Selection) -> list[Segment]:
        """Return the segments that might hold a selected key."""
        return [self.segments[position] for position in np.flatnonzero(selection.might_match(*self.bounds()))]
