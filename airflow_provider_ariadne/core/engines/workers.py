"""Decides whether upkeep runs in this process or on Spark's executors, and splits it into tasks.

Work is estimated in single-core seconds.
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
# The smallest task that is worth Spark's scheduling overhead.
MIN_TASK_SECONDS = 0.5
_MAX_TASK_SECONDS = 10
# The startup cost of the executors' Python workers, and that of a new session.
_START_SECONDS, _SESSION_SECONDS = 3, 30
# Executors sort in pieces and then merge those, which takes twice the CPU.
_EXECUTOR_COST = 2
_REQUESTS_PER_TASK = 4


@dataclass(frozen=True)
class TaskPool:
    """Runs one piece of work as tasks: many on Spark's executors, or a single multi-threaded one in this process."""

    snapshot: Snapshot
    tasks: int = 1
    # None in this process.
    session: "SparkSession | None" = None

    @property
    def is_remote(self) -> bool:
        return self.session is not None

    def threads(self, near: str) -> int:
        """Return the number of threads for one task, whose files are in the same store as the URL `near`."""
        if not self.is_remote:
            return workers(near)
        return 1 if is_local(near) else _REQUESTS_PER_TASK

    def map(self, function: Callable[[T], R], tasks: Sequence[T]) -> Iterable[R]:
        if self.session is None:
            return in_parallel(function, tasks, CORES)
        from airflow_provider_ariadne.core.engines.spark.executors import map_tasks

        storage, url = self.snapshot.stored.storage, self.snapshot.manifest_url
        return map_tasks(self.session, partial(_run_on_shared_storage, storage, url, function), tasks)

    def split(self, items: Sequence[T], weights: Iterable[float]) -> list[Sequence[T]]:
        """Split the items into one contiguous slice per task, with about equal total weights."""
        sizes = np.fromiter(weights, float)
        ends = (sizes.cumsum() - sizes / 2).searchsorted(np.arange(1, self.tasks) * sizes.sum() / self.tasks).tolist()
        return [items[start:end] for start, end in zip([0, *ends], [*ends, len(items)], strict=True)]

    def map_items(
        self, function: Callable[[T], R], items: Sequence[T], weights: Iterable[float], near: str
    ) -> Iterator[R]:
        """Map a function over many small items, batching them into tasks by weight."""
        shares = list(filter(None, self.split(items, weights)))
        return chain.from_iterable(self.map(partial(in_parallel, function, threads=self.threads(near)), shares))


def _run_on_shared_storage(storage: Storage, url: str, function: Callable[[T], R], task: T) -> R:
    """Run a task, unless its executor can't see a file of the index and so would write to a disk of its own."""
    if not storage.stat(url):
        raise StorageError(f"An executor doesn't see {url}. The driver and all executors must share storage.")
    return function(task)


@dataclass
class Workers:
    """Chooses where one upkeep call runs, given the user's `engine` argument."""

    spark: SparkProvider
    engine: str = "auto"
    _executors: "SparkSession | None" = field(default=None, init=False)
    # True if executors were wanted but can't import our code or reach the storage.
    lacks_executors: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InvalidArgumentError(f"Unknown engine {self.engine!r}. Use one of: {', '.join(ENGINES)}.")

    def expect(self, snapshot: Snapshot, seconds: float, data: Sequence[str] = ()) -> None:
        """Use the executors from now on, if `seconds` of work repay their start and they can reach the `data` URLs."""
        start = _START_SECONDS if self.spark.running() else _SESSION_SECONDS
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
        """Return the number of executor cores in use, or 0 if work runs in this process."""
        if self._executors is None:
            return 0
        from airflow_provider_ariadne.core.engines.spark.executors import core_count

        return core_count(self._executors)

    def pool(self, snapshot: Snapshot, seconds: float, force_remote: bool = False) -> TaskPool:
        """Return a pool sized for this much work. Small work stays in this process unless `force_remote` is set."""
        tasks = int(seconds / MIN_TASK_SECONDS)
        if self._executors is None or not (tasks or force_remote):
            return TaskPool(snapshot)
        if tasks > 1:
            cores = self.cores()
            tasks = min(tasks, cores * math.ceil(seconds / cores / _MAX_TASK_SECONDS))
        return TaskPool(snapshot, max(tasks, 1), self._executors)
