"""Stores only the minimum and maximum key of each row group."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Entries, Hits
from airflow_provider_ariadne.core.kinds.specs import Range
from airflow_provider_ariadne.core.segments import addresses
from airflow_provider_ariadne.core.segments.addresses import address_of, addressed
from airflow_provider_ariadne.core.segments.selection import Selection, Span, as_numpy, distinct


class RangeIndex(ColumnIndex[Range]):
    holds_every_key = False

    def entries(self, keys: pa.Array, rows: np.ndarray | None, times: pa.Array | None) -> pa.Table:
        bounds = distinct(pa.array(list(pc.min_max(keys).as_py().values()), keys.type))
        if rows is None or not len(bounds):
            return addressed(bounds, None)
        first, last = (np.full(len(bounds), row // addresses.BLOCK_ROWS) for row in (rows.min(), rows.max()))
        return pa.table({"key": bounds, "block": address_of(first, last)})

    def canonical(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        return _bounds(batches, ["file"])

    def hits(self, entries: Entries, selection: Selection) -> Iterator[Hits]:
        for bounds in _bounds(entries.find(Span()), ["file", "block"]):
            files, blocks, lows, highs = (as_numpy(bounds[name]) for name in ("file", "block", "key_min", "key_max"))
            first, above = selection.ranks_between(lows, highs)
            inside = first < above
            yield Hits(files[inside], blocks[inside], first[inside], above[inside])


def _bounds(batches: Iterator[pa.Table], by: list[str]) -> Iterator[pa.Table]:
    if found := list(batches):
        yield pa.concat_tables(found).group_by(by).aggregate([("key", "min"), ("key", "max")])
