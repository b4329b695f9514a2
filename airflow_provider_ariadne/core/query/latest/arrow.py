"""Keeps each key's latest row while a local route streams the versions."""

import sys
import threading
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.expressions.tree import evaluate, is_exact
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.planning.planner import ROW_NUMBER
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.latest import UnorderedDeleteError
from airflow_provider_ariadne.core.routes.base import RouteError
from airflow_provider_ariadne.core.schema.arrays import column_at, key_at
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import comparable
from airflow_provider_ariadne.core.segments.versions import latest_rows, version_order

_TASK = "__ariadne_task"
# Superseded versions are dropped whenever this much has arrived, or as much as the latest ones take.
_BYTES_HELD = 64 * 2**20


class LatestVersions:
    """A sink that holds the latest version of each key that it has seen."""

    # Any row may supersede one that is held.
    rows_wanted = sys.maxsize

    def __init__(self, scan: BoundScan, tasks: Sequence[ReadTask], budget: Budget) -> None:
        assert scan.latest
        self._scan, self._tasks, self._budget = scan, tasks, budget
        self._key = scan.latest.key_paths(scan.definition.schema)
        self._order = scan.latest.order_paths(scan.definition.schema)
        self._held: list[pa.Table] = []
        self._latest_bytes = self._new_bytes = 0
        # The rows that may be deletes, and have a NULL in an ordering column.
        self._unordered: list[pa.Table] = []
        self._lock = threading.Lock()

    def add(self, task: int, rows: pa.Table) -> None:
        rows = rows.append_column(_TASK, pa.array(np.full(len(rows), task, np.int32)))
        with self._lock:
            if self._scan.deleted and (nulls := [each for each in self._times(rows) if each.null_count]):
                has_null = np.logical_or.reduce([comparable(each.is_null()) for each in nulls])
                self._unordered.append(rows.filter(has_null & evaluate(self._scan.deleted, rows)))
            self._held.append(rows)
            self._new_bytes += rows.nbytes
            if self._new_bytes > max(_BYTES_HELD, self._latest_bytes):
                self._reduce()

    def result(self) -> pa.Table:
        """Return the latest rows in the order of the files, deletes included."""
        latest = self._reduce()
        if unordered := [each for each in self._unordered if len(each)]:
            self._require_ordered(pa.concat_tables(unordered), latest)
        return latest.sort_by([(_TASK, "ascending"), (ROW_NUMBER, "ascending")]).drop_columns(_TASK)

    def _reduce(self) -> pa.Table:
        versions = pa.concat_tables(self._held)
        # Tasks are in order of URL, so their numbers break ties.
        order = [*map(version_order, self._times(versions)), versions[_TASK], versions[ROW_NUMBER]]
        self._held = [latest := versions.take(latest_rows(self._keys(versions), order))]
        self._latest_bytes, self._new_bytes = latest.nbytes, 0
        self._budget.check(len(latest), self._latest_bytes)
        return latest

    def _times(self, rows: pa.Table) -> list[pa.Array]:
        return [column_at(rows, path) for path in self._order]

    def _keys(self, rows: pa.Table) -> pa.Array:
        """Return the keys' ordinals. A key with a NULL in any column is NULL, and so stands alone."""
        has_null = np.logical_or.reduce([comparable(column_at(rows, path).is_null()) for path in self._key])
        return pc.if_else(has_null, None, to_ordinals(key_at(rows, self._key)))

    def _require_ordered(self, deletes: pa.Table, latest: pa.Table) -> None:
        """Raise if a delete lost to a live row only because it has NULL where that row has a value."""
        deleted = self._scan.deleted
        if not (deleted and is_exact(deleted)):
            raise RouteError("only Spark can tell whether a row with no time is a delete")
        winners = latest.take(pc.index_in(self._keys(deletes), self._keys(latest), skip_nulls=True))
        is_tied, is_ambiguous = ~evaluate(deleted, winners), np.zeros(len(deletes), bool)
        for ours, theirs in zip(self._times(deletes), self._times(winners), strict=True):
            ours, theirs = version_order(ours), version_order(theirs)
            is_ambiguous |= is_tied & comparable(pc.and_(ours.is_null(), theirs.is_valid()))
            is_tied &= comparable(pc.coalesce(pc.equal(ours, theirs), pc.and_(ours.is_null(), theirs.is_null())))
        if is_ambiguous.any():
            urls = (self._tasks[task].file.url for task in deletes[_TASK].filter(is_ambiguous).unique().to_pylist())
            raise UnorderedDeleteError.in_files(self._scan.dataset.name, urls)
