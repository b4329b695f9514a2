"""Runs our functions in the Python of a session's executors.

A function and its arguments travel only inside the job's pickled closure, which Spark shows in no plan, page or log.
"""

import logging
import pickle
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TypeVar
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from airflow_provider_ariadne.core.engines.spark.compat import is_connect
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS
from airflow_provider_ariadne.core.engines.spark.session import is_cluster
from airflow_provider_ariadne.core.engines.spark.shipping import core_checksum, ship_core
from airflow_provider_ariadne.core.errors import AriadneError
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

T = TypeVar("T")
R = TypeVar("R")

logger = logging.getLogger(__name__)
# Results arrive only when a job ends, so jobs stay short. A few tasks per core let an elastic cluster grow.
TASKS_PER_CORE = 4
_MIN_VERSIONS = {"msgspec": 0, "numpy": 2, "pyarrow": 21}
_INSTALL_HINT = "Install the driver's version of Python there, with: pyarrow>=21 numpy>=2 msgspec obstore xxhash"
_CAUSE = re.compile(r"(No module named|Cannot run program|Python in worker has|PACKAGE_NOT_INSTALLED).{0,200}")


@dataclass
class _ExecutorStatus:
    """The cached result of checking a session's executors."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    has_python: bool | None = None
    modules: dict[str, bool] = field(default_factory=dict)
    logged: set[str] = field(default_factory=set)


_sessions: WeakKeyDictionary[SparkSession, _ExecutorStatus] = WeakKeyDictionary()


def can_work(spark: SparkSession, storage: Storage, urls: Iterable[str]) -> bool:
    """Return whether the executors can run our code and see these files, logging the reason if they can't."""
    status = _sessions.setdefault(spark, _ExecutorStatus())
    with status.lock:
        problem = ""
        if status.has_python is None:
            problem = _python_problem(spark)
            status.has_python = not problem
        if status.has_python and (is_cluster(spark) or is_connect(spark)):
            files = [DataFile(url, stat.size, stat.token) for url in urls if (stat := storage.stat(url))]
            (problem,) = map_tasks(spark, partial(_storage_problem, storage), [files])
        if problem and problem not in status.logged:
            status.logged.add(problem)
            logger.warning("The driver does work that Spark's executors could share. %s", problem)
        return bool(status.has_python) and not problem


def can_import(spark: SparkSession, module: str) -> bool:
    """Return whether executors that `can_work` also have an optional module."""
    modules = _sessions[spark].modules
    if module not in modules:
        (modules[module],) = map_tasks(spark, _is_installed, [module])
    return modules[module]


def _is_installed(module: str) -> bool:
    return find_spec(module) is not None


def _python_problem(spark: SparkSession) -> str:
    try:
        ship_core(spark)
        (cause,) = map_tasks(spark, _import_problem, [core_checksum()])
    except (*SPARK_ERRORS, ImportError) as error:
        cause = found[0] if (found := _CAUSE.search(str(error))) else str(error).strip().partition("\n")[0][:200]
    return cause and f"They can't run our code: {cause}. {_INSTALL_HINT}"


def _import_problem(drivers_checksum: str) -> str:
    if core_checksum() != drivers_checksum:
        return "another version of Ariadne is loaded there"
    for name, least in _MIN_VERSIONS.items():
        if int((version := import_module(name).__version__).partition(".")[0]) < least:
            return f"{name} is only {version}"
    return ""


def _storage_problem(storage: Storage, files: Sequence[DataFile]) -> str:
    try:
        unseen = [file.url for file in files if not storage.is_unchanged(file)]
    except (AriadneError, ImportError, OSError) as error:
        return f"Their Python can't reach the store: {error}"
    return f"They don't see {unseen[0]} as the driver does. Use storage that both share." if unseen else ""


def core_count(spark: SparkSession) -> int:
    """Return the current number of executor cores, read from a query plan so that it works on Connect too."""
    plan = spark.sql("EXPLAIN SELECT * FROM range(1)").collect()[0][0]
    return int(re.findall(r"splits=(\d+)", plan)[0])


def map_tasks(spark: SparkSession, function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R]:
    """Run a function on the executors, once for each task.

    Our own errors are re-raised here. On any other, Spark retries the task, and it keeps one attempt's result.
    """
    done = 0
    while done < len(tasks):
        count = TASKS_PER_CORE * (core_count(spark) if len(tasks) - done > TASKS_PER_CORE else 1)
        some = [pickle.dumps(task) for task in tasks[done : done + count]]
        outcomes = numbered(spark, len(some)).mapInArrow(partial(_run_task, function, some), "outcome binary")
        for (outcome,) in outcomes.collect():
            result, error = pickle.loads(outcome)
            if error:
                raise error
            yield result
        done += count


def numbered(spark: SparkSession, count: int, size: int = 0) -> DataFrame:
    """Return a DataFrame of `count` partitions, each holding its own number for `number_in` to read.

    Its size estimate is about `size` bytes, so that Spark doesn't broadcast a large result derived from it.
    """
    step = size // (8 * count) + 1
    return spark.range(0, count * step, 1, count).where(f"id % {step} = 0").selectExpr(f"id DIV {step} AS id")


def number_in(batches: Iterable[pa.RecordBatch]) -> int:
    (number,) = [number for batch in batches for number in batch["id"].to_pylist()]
    return number


def _run_task(
    function: Callable[[T], R], tasks: Sequence[bytes], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    try:
        outcome = pickle.dumps((function(pickle.loads(tasks[number_in(batches)])), None))
    except (AriadneError, FileNotFoundError) as error:
        outcome = pickle.dumps((None, error))
    yield pa.record_batch({"outcome": pa.array([outcome], pa.binary())})
