"""Proves that keys exist from the index alone, without reading any data."""

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.kinds.base import Hits
from airflow_provider_ariadne.core.probing.columns import IndexedColumn
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import Points


def proven_keys(scan: BoundScan, name: str, keys: pa.Array) -> int | None:
    """Count the distinct keys that an exact index holds for unchanged files. Returns None if no index can tell."""
    index = scan.definition.column_named(name)
    if index is None or not index.holds_every_key or scan.latest not in (None, index) or scan.deleted:
        return None
    # A sensor has no session, so it takes the keys to be in the settings that the index was built with.
    if index.name in scan.stale and not index.settings:
        return 0
    hits = IndexedColumn(scan.dataset, index, ~scan.dataset.with_deletes).hits(Points.of(to_ordinals(keys)))
    return len(np.unique(Hits.concat(hits).first))
