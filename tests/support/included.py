"""Reads an index's included columns directly, whichever route a query would take."""

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.included.reader import IncludedReader
from airflow_provider_ariadne.core.log.snapshot import StoredIndex
from airflow_provider_ariadne.core.segments.merging import LiveIds
from airflow_provider_ariadne.core.segments.selection import Points, Span
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.storage import Storage


def snapshot_of(index):
    return StoredIndex(IndexFolder(Storage(), index.url)).snapshot()


def included_rows(index, keys=None, with_row=False):
    """Return the stored values of some integer keys, or of all keys, in columns that are named by their paths."""
    snapshot = snapshot_of(index)
    (covering,) = snapshot.definition.coverings
    reader = IncludedReader(snapshot.stored.folder, covering, tuple(snapshot.runs_of(covering)))
    live = LiveIds.of(snapshot.files.ids[snapshot.files.covered(covering.id)])
    paths = [column.path for column in covering.columns]
    found = [*reader.find(Span() if keys is None else Points.of(pa.array(keys)), paths, live, with_positions=True)]
    rows = pa.concat_tables(pa.table(each.columns, [*map(".".join, paths)]) for each in found)
    return rows.append_column("_row", [np.concatenate([each.rows for each in found])]) if with_row else rows
