"""Keeps a dataset's commit and listing, for the queries that accept an older view of it."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any

from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex


@dataclass(frozen=True)
class _View:
    dataset: Dataset
    # On the monotonic clock, just before the commit was read.
    taken_at: float


class RecentDataset:
    """An index's dataset as it was last listed. It is thread-safe, and only one thread lists at a time."""

    def __init__(self) -> None:
        self._views: dict[Callable[[Snapshot], Dataset], _View] = {}
        # By process id, since a forked child may inherit a lock that is held.
        self._locks: defaultdict[int, Lock] = defaultdict(Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentDataset, ()

    def get(self, stored: StoredIndex, load: Callable[[Snapshot], Dataset], max_age: float) -> Dataset:
        """Return what `load` gave at most `max_age` seconds ago, unless the catalog has seen a newer commit since."""
        oldest = time.monotonic() - max_age

        def kept() -> Dataset | None:
            view, seen = self._views.get(load), stored.last_snapshot
            is_recent = view and seen and view.taken_at >= oldest and view.dataset.snapshot.version >= seen.version
            return view.dataset if view and is_recent else None

        if dataset := kept():
            return dataset
        with self._locks[os.getpid()]:
            if not (dataset := kept()):
                started = time.monotonic()
                dataset = stored.reading(load)
                self._views[load] = _View(dataset, started)
            return dataset

    def forget(self) -> None:
        self._views.clear()
