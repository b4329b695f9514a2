"""Chooses who does an index's upkeep, this process's threads or Spark's executors, and cuts the work to suit.

Work is measured in the seconds that one core would take.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import InvalidArgumentError, StorageError
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.storage.options import is_true
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import CORES, in_parallel, workers
from airflow_provider_ariadne.core.storage.urls import is_local

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")
R = TypeVar("R")

ENGINES = ("auto", "arrow", "spark")
# Less work than this is done before a Spark task could have started.
MIN_TASK_SECONDS = 0.5
_MAX_TASK_SECONDS = 10
# Starting the executors' Python, and starting a session too.
_START_SECONDS, _SESSION_SECONDS = 3, 30
# Executors sort in pieces and then merge those, which takes twice the CPU.
_EXECUTOR_COST = 2
_REQUESTS_PER_TASK = 4


@dataclass(frozen=True)
class TaskPool:
    """Runs one piece of work as tasks: many on Spark's executors, or a single multi-threaded one in this process."""

    tasks: int = 1
    # Both are None in this process.
    session: "SparkSession | None" = None
    storage_check: "SharedStorageCheck | None" = None

    @property
    def is_remote(self) -> bool:
        return self.session is not None

    def threads(self, near: str) -> int:
        """Return the number of threads for one task, whose files are in the same store as the URL `near`."""
        if not self.is_remote:
            return workers(near)
        return 1 if is_local(near) else _REQUESTS_PER_TASK

    def map(self, function: Callable[[T], R], tasks: Sequence[T]) -> Iterable[R]:
        if self.session is None or self.storage_check is None:
            return in_parallel(function, tasks, CORES)
        from airflow_provider_ariadne.core.engines.spark.executors import map_tasks

        return map_tasks(self.session, partial(self.storage_check.run, function), tasks)

    def split(self, items: Sequence[T], weights: Iterable[float]) -> list[Sequence[T]]:
        """For each task, some adjacent items of about the same weight in all."""
        sizes = np.fromiter(weights, float)
        ends = (sizes.cumsum() - sizes / 2).searchsorted(np.arange(1, self.tasks) * sizes.sum() / self.tasks).tolist()
        return [items[start:end] for start, end in zip([0, *ends], [*ends, len(items)], strict=True)]

    def map_items(
        self, function: Callable[[T], R], items: Sequence[T], weights: Iterable[float], near: str
    ) -> Iterator[R]:
        """For items that are too small to be a task each."""
        shares = list(filter(None, self.split(items, weights)))
        return chain.from_iterable(self.map(partial(in_parallel, function, threads=self.threads(near)), shares))


@dataclass(frozen=True)
class SharedStorageCheck:
    """Fails a task whose executor can't see a file of the index, and so would write to a disk of its own."""

    storage: Storage
    url: str

    def run(self, function: Callable[[T], R], task: T) -> R:
        if not self.storage.stat(self.url):
            raise StorageError(f"An executor doesn't see {self.url}. The driver and all executors must share storage.")
        return function(task)


@dataclass
class Workers:
    spark: SparkProvider
    engine: str = "auto"
    _executors: "SparkSession | None" = field(default=None, init=False)
    # Whether they were wanted, but can't do our work.
    lacks_executors: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InvalidArgumentError(f"Unknown engine {self.engine!r}. Use one of: {', '.join(ENGINES)}.")

    def expect(self, snapshot: Snapshot, seconds: float, data: Sequence[str] = ()) -> None:
        """Engages the executors if so much work pays for them, and they can see the index and these files."""
        start = _START_SECONDS if self.spark.at_hand() else _SESSION_SECONDS
        might_pay = self.engine == "auto" and seconds / CORES > start and self.spark.has_cluster()
        if self._executors or self.lacks_executors or not (might_pay or (self.engine == "spark" and seconds)):
            return
        session, storage = self.spark.session(), snapshot.stored.storage
        from airflow_provider_ariadne.core.engines.spark.executors import can_work, core_count

        is_fixed = might_pay and not is_true(session.conf.get("spark.dynamicAllocation.enabled", "false"))
        if is_fixed and _START_SECONDS + _EXECUTOR_COST * seconds / core_count(session) > seconds / CORES:
            return
        if can_work(session, storage, [snapshot.manifest_url, *data]):
            self._executors = session
        self.lacks_executors = self._executors is None

    def cores(self) -> int:
        """Of the engaged executors. 0 without those."""
        if self._executors is None:
            return 0
        from airflow_provider_ariadne.core.engines.spark.executors import core_count

        return core_count(self._executors)

    def pool(self, snapshot: Snapshot, seconds: float, force_remote: bool = False) -> TaskPool:
        """Work that `force_remote` goes to engaged executors even if it is little."""
        storage, tasks = snapshot.stored.storage, int(seconds / MIN_TASK_SECONDS)
        if self._executors is None or not (tasks or force_remote):
            return TaskPool()
        if tasks > 1:
            cores = self.cores()
            tasks = min(tasks, cores * math.ceil(seconds / cores / _MAX_TASK_SECONDS))
        return TaskPool(max(tasks, 1), self._executors, SharedStorageCheck(storage, snapshot.manifest_url))
