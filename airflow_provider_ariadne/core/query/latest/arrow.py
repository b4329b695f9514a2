"""Keeps each key's latest row while a local route streams the versions."""

import sys
import threading
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.expressions.tree import evaluate, is_exact
from airflow_provider_ariadne.core.planning.planner import AS_OF, PATH, ROW_NUMBER
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.latest import UnorderedDeleteError
from airflow_provider_ariadne.core.routes.base import RouteError
from airflow_provider_ariadne.core.schema.arrays import column_at, flat, key_at
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.segments.keys import has_null_part, to_ordinals
from airflow_provider_ariadne.core.segments.selection import Points, as_numpy
from airflow_provider_ariadne.core.segments.versions import latest_rows, version_order

_FILE, _MOMENT = "__ariadne_file", "__ariadne_moment"
# Superseded versions are dropped whenever this much has arrived, or as much as the latest ones take.
_BYTES_HELD = 64 * 2**20


class LatestVersions:
    """A sink that holds the latest version of each key, or in a join with `as_of`, of each key at each of its times."""

    # Any row may supersede one that is held.
    rows_wanted = sys.maxsize

    def __init__(self, scan: BoundScan, budget: Budget) -> None:
        assert scan.latest
        self._scan, self._budget = scan, budget
        self._key = scan.latest.key_paths(scan.definition.schema)
        self._order = scan.latest.order_paths(scan.definition.schema)
        self._moments = _Moments(scan, self._key) if scan.spec.as_of_column else None
        self._held: list[pa.Table] = []
        self._latest_bytes = self._new_bytes = 0
        self._file_numbers: dict[str, int] = {}
        # The rows that may be deletes, and have a NULL in an ordering column.
        self._unordered: list[pa.Table] = []
        self._lock = threading.Lock()

    def add(self, task: int, rows: pa.Table) -> None:
        paths = flat(rows[PATH])
        if self._moments:
            times = version_order(self._times(rows)[0])
            rows = rows.append_column(_MOMENT, self._moments.next_moments(_key_ordinals(rows, self._key), times))
        with self._lock:
            numbers = [
                self._file_numbers.setdefault(url, len(self._file_numbers)) for url in paths.dictionary.to_pylist()
            ]
            rows = rows.drop_columns(PATH).append_column(_FILE, pa.array(numbers, pa.int32()).take(paths.indices))
            if self._scan.deleted and (nulls := [each for each in self._times(rows) if each.null_count]):
                has_null = np.logical_or.reduce([as_numpy(each.is_null()) for each in nulls])
                self._unordered.append(rows.filter(has_null & evaluate(self._scan.deleted, rows)))
            self._held.append(rows.filter(rows[_MOMENT].is_valid()) if self._moments else rows)
            self._new_bytes += self._held[-1].nbytes
            if self._new_bytes > max(_BYTES_HELD, self._latest_bytes):
                self._reduce()

    def result(self) -> pa.Table:
        """Return the latest rows, deletes included. In a join with `as_of`, each has the `AS_OF` that it answers."""
        latest = self._reduce()
        if unordered := [each for each in self._unordered if len(each)]:
            self._require_ordered(pa.concat_tables(unordered), latest)
        if self._moments:
            return self._moments.answers(latest, self._groups(latest))
        return latest.take(np.lexsort([as_numpy(latest[ROW_NUMBER]), self._file_ranks(latest)]))

    def _reduce(self) -> pa.Table:
        versions = pa.concat_tables(self._held)
        order = [*map(version_order, self._times(versions)), pa.array(self._file_ranks(versions)), versions[ROW_NUMBER]]
        self._held = [latest := versions.take(latest_rows(self._groups(versions), order))]
        self._latest_bytes, self._new_bytes = latest.nbytes, 0
        self._budget.check(len(latest), self._latest_bytes)
        return latest

    def _groups(self, rows: pa.Table) -> pa.Array:
        """Return the group within which each version competes."""
        return flat(rows[_MOMENT]) if self._moments else _key_ordinals(rows, self._key)

    def _times(self, rows: pa.Table) -> list[pa.Array]:
        return [column_at(rows, path) for path in self._order]

    def _file_ranks(self, rows: pa.Table) -> np.ndarray:
        """Return each row's file as its place in the order of URLs, which breaks ties."""
        ranks = as_numpy(pc.rank(pa.array([*self._file_numbers], pa.string()))).astype(np.int64)
        return ranks[as_numpy(rows[_FILE])]

    def _require_ordered(self, deletes: pa.Table, latest: pa.Table) -> None:
        """Raise if a delete lost to a live row only because it has NULL where that row has a value."""
        deleted = self._scan.deleted
        if not (deleted and is_exact(deleted)):
            raise RouteError("only Spark can tell whether a row with no time is a delete")
        left, right = (
            pa.table({"key": _key_ordinals(rows, self._key), name: np.arange(len(rows))})
            for name, rows in (("delete", deletes), ("winner", latest))
        )
        pairs = left.join(right, "key", join_type="inner", use_threads=False)
        deletes, winners = deletes.take(pairs["delete"]), latest.take(pairs["winner"])
        is_tied, is_ambiguous = ~evaluate(deleted, winners), np.zeros(len(pairs), bool)
        for ours, theirs in zip(self._times(deletes), self._times(winners), strict=True):
            ours, theirs = version_order(ours), version_order(theirs)
            is_ambiguous |= is_tied & as_numpy(pc.and_(ours.is_null(), theirs.is_valid()))
            is_tied &= as_numpy(pc.coalesce(pc.equal(ours, theirs), pc.and_(ours.is_null(), theirs.is_null())))
        if is_ambiguous.any():
            urls = pa.array([*self._file_numbers]).take(deletes[_FILE].filter(is_ambiguous).unique())
            raise UnorderedDeleteError.in_files(self._scan.dataset.name, urls.to_pylist())


class _Moments:
    """The distinct pairs of key and time that a join asks for, numbered in order of key and then of time.

    A version competes only for the first moment of its key at or after it. A moment that none competes for keeps the
    answer of the one before. So the work is a sort, however many versions and moments one key has.
    """

    def __init__(self, scan: BoundScan, key: Sequence[Path]) -> None:
        assert scan.keys and scan.keys.times is not None
        (given,) = scan.keys.tables
        names = {scan.path_of(name): (name,) for name in given.column_names}
        keys, times = _key_ordinals(given, [names[path] for path in key]), version_order(scan.keys.times)
        self._keys = Points.of(keys)
        ranks = self._keys.ranks(keys)
        pairs = pa.table({"key": pa.array(ranks, mask=ranks < 0), "time": times}).drop_null()
        pairs = pairs.sort_by([("key", "ascending"), ("time", "ascending")])
        ranks, values = as_numpy(pairs["key"]), as_numpy(pairs["time"])
        is_new = np.ones(len(pairs), bool)
        is_new[1:] = (ranks[1:] != ranks[:-1]) | (values[1:] != values[:-1])
        self._ranks, self._times, self._values = ranks[is_new], flat(pairs["time"]).filter(is_new), values[is_new]
        # The first moment of the key of each rank, shifted by one so that rank -1 has none.
        self._starts = np.append(0, self._ranks.searchsorted(np.arange(len(self._keys.keys) + 1)))

    def next_moments(self, keys: pa.Array, times: pa.Array) -> pa.Array:
        """Return the number of the moment that each version competes for, or NULL if it is later than all."""
        # Included columns give a key's versions one after another.
        runs = pc.run_end_encode(keys)
        ranks = self._keys.ranks(runs.values).repeat(np.diff(as_numpy(runs.run_ends), prepend=0))
        numbers, ends = self._starts[ranks + 1], self._starts[ranks + 2]
        # A binary search among each key's own moments, of which there is often just one. No time is before them all.
        is_open = as_numpy(times.is_valid()) & (numbers < ends)
        rows, values = np.flatnonzero(is_open), as_numpy(times.filter(is_open))
        low, high = numbers[rows], ends[rows]
        while len(rows):
            middle = (low + high) >> 1
            is_later = values > self._values[middle]
            low, high = np.where(is_later, middle + 1, low), np.where(is_later, high, middle)
            numbers[rows], left = low, np.flatnonzero(low < high)
            rows, values, low, high = rows[left], values[left], low[left], high[left]
        return pa.array(numbers, mask=numbers == ends)

    def answers(self, winners: pa.Table, numbers: pa.Array) -> pa.Table:
        """Return a row for each moment at which its key has a version, given the winner of each competition."""
        rows = np.full(len(self._ranks), -1)
        rows[as_numpy(numbers)] = np.arange(len(winners))
        last_won = np.maximum.accumulate(np.where(rows >= 0, np.arange(len(rows)), 0))
        is_answered = (rows[last_won] >= 0) & (self._ranks[last_won] == self._ranks)
        return winners.take(rows[last_won][is_answered]).append_column(AS_OF, self._times.filter(is_answered))


def _key_ordinals(rows: pa.Table, key: Sequence[Path]) -> pa.Array:
    """Return the keys' ordinals. A key with a NULL in any column is NULL, and so stands alone."""
    ordinals = to_ordinals(key_at(rows, key))
    return ordinals if len(key) == 1 else pc.if_else(has_null_part(ordinals), None, ordinals)
