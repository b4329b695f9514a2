"""Collects the keys read during a build, as sorted index entries."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.log.definition import RunOwner
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.sorting import Sorter

_SORT_BYTES = 48 * 2**20
# Rows with values are copied twice as they are sorted, so their pieces are smaller.
_INCLUDED_SORT_BYTES = 32 * 2**20
_MIN_SORT_BYTES = 16 * 2**20

Values: TypeAlias = pa.Array | pa.ChunkedArray


class KeySink:
    def __init__(self, owners: Sequence[RunOwner], file_ids: dict[str, int], addressed: Collection[str]) -> None:
        """Entries point at row blocks for the URLs in `addressed`, and at the whole file for all others."""
        self.owners = owners
        self.columns = columns = [each for each in owners if isinstance(each, ColumnIndex)]
        self.coverings = [each for each in owners if isinstance(each, Covering)]
        self.file_ids, self._addressed = file_ids, addressed
        share = max(_SORT_BYTES // max(len(columns), 1), _MIN_SORT_BYTES)
        self._sorters = {column.id: Sorter(share) for column in columns}
        self._sorters |= {
            each.id: Sorter(max(_INCLUDED_SORT_BYTES // len(self.coverings), _MIN_SORT_BYTES))
            for each in self.coverings
        }
        self.counts: dict[int, Counter[str]] = {owner.id: Counter() for owner in owners}
        self._lock = threading.Lock()

    def add(
        self, column: ColumnIndex[Any], url: str, rows: np.ndarray | None, keys: Values, times: Values | None
    ) -> None:
        entries = column.entries(to_ordinals(keys), rows if url in self._addressed else None, times)
        with self._lock:
            self.counts[column.id][url] += len(entries)
        ids = pa.repeat(pa.scalar(self.file_ids[url], pa.int32()), len(entries))
        self._sorters[column.id].add(entries.add_column(1, "file", ids))

    def add_rows(self, covering: Covering, url: str, rows: np.ndarray, values: Sequence[pa.Array]) -> None:
        """Add some rows of a file, given the values of each of the covering's columns."""
        self._sorters[covering.id].add(covering.entries(self.file_ids[url], rows, values))

    def sorted(self, column: RunOwner) -> Iterator[pa.Table]:
        return self._sorters.pop(column.id).sorted()
