"""Counts a scan's rows, or the keys that exist, reading as little data as possible."""

import sys

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.expressions.tree import TRUE
from airflow_provider_ariadne.core.kinds.base import Hits
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.probing.candidates import Candidates
from airflow_provider_ariadne.core.probing.columns import IndexedColumn
from airflow_provider_ariadne.core.query.arrow_rows import RowCounter
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import Consumer, execute
from airflow_provider_ariadne.core.query.probed import Probed
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import Points


def count(scan: BoundScan) -> tuple[int, Plan]:
    """Return how many rows the scan has, and the plan of what had to be read for that."""
    # An exploded column changes the number of rows, so it stays selected.
    exploded = (path[0] for path in scan.output if path in [(each.name,) for each in scan.exploded])
    # A predicate may test the columns of `with_source()`.
    with_source = scan.spec.with_source and bool(scan.spec.predicates or scan.spec.filters)
    scan, limit = scan.with_spec(columns=tuple(exploded), with_source=with_source), scan.spec.limit
    consumer = Consumer(
        lambda scan, rows, plan: rows.count(),
        lambda _, rows: len(rows),
        Budget(rows=sys.maxsize),
        limit,
        scales_out=True,
        collector=lambda *_: RowCounter(limit),
    )
    if scan.latest or scan.as_of or scan.exploded or scan.predicate != TRUE:
        return execute(scan, consumer)
    recorded, others = _recorded_rows(scan)
    if not others.any() or (limit is not None and recorded >= limit):
        files, reason = scan.dataset.files, "the index has each file's number of rows"
        found = 0
        plan = Plan(scan.dataset.name, (), files.count, files.total_bytes, {}, route="pages", route_reason=reason)
    else:
        found, plan = execute(scan, consumer, Probed(Candidates(RowRanges.whole(others)), TRUE, TRUE))
    return min(recorded + found, sys.maxsize if limit is None else limit), plan


def _recorded_rows(scan: BoundScan) -> tuple[int, np.ndarray]:
    """Return the rows of the files whose count the file table has, and a mask of the other files."""
    dataset, files, table = scan.dataset, scan.dataset.files, scan.dataset.files.table
    is_known = files.current & table.is_inspected & ~table.is_bad & table.rows["rows"].is_valid().to_numpy()
    # A file whose types conflict with the others' fails every query that reads it.
    is_known &= ~dataset.with_deletes[: len(table)] & (not dataset.conflicts)
    return int(table.row_counts[is_known].sum()), files.present & ~files.padded(is_known)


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
