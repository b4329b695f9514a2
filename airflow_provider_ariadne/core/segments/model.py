"""What the manifest records about segments.

Entries are tables of `key` (an ordinal), `file` (an id), `block` (an address) and, for a temporal index,
`time` (an ordinal or NULL).
"""

from dataclasses import dataclass

from airflow_provider_ariadne.core.segments.keys import Ordinal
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
    """Segments that are in key order as a whole."""

    column_id: int
    segments: tuple[Segment, ...]
    # Added to each stored file id. A commit assigns it, so that racing writers can't collide.
    base: int = 0
    # Low bits cut from each hashed key.
    shift: int = 0
    # How many ids the index had retired when this run was last free of dead ones.
    clean_at: int = 0

    @property
    def entries(self) -> int:
        return sum(segment.entries for segment in self.segments)
