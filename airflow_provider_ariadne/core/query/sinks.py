"""The operators that a local route streams its batches through."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.routes.base import Sink


@dataclass(frozen=True)
class Transform:
    """Applies a function to each batch, given with its task's number."""

    function: Callable[[int, pa.Table], pa.Table]
    sink: Sink

    @property
    def rows_wanted(self) -> int:
        return self.sink.rows_wanted

    def add(self, task: int, rows: pa.Table) -> None:
        self.sink.add(task, self.function(task, rows))


class Collector:
    """Gathers batches in the order of their tasks, and raises `LimitExceededError` as soon as they pass the budget."""

    def __init__(self, budget: Budget, limit: int | None) -> None:
        self._budget, self._limit = budget, sys.maxsize if limit is None else limit
        self._batches: dict[int, list[pa.Table]] = defaultdict(list)
        self._rows = self._bytes = 0
        self._lock = threading.Lock()

    @property
    def rows_wanted(self) -> int:
        return self._limit - self._rows

    def add(self, task: int, rows: pa.Table) -> None:
        with self._lock:
            rows = rows if len(rows) <= self.rows_wanted else rows[: self.rows_wanted]
            self._rows += len(rows)
            self.keep(task, rows)

    def keep(self, task: int, rows: pa.Table) -> None:
        """Take a batch that is within the limit. Only one thread calls this at a time."""
        self._batches[task].append(rows)
        self._bytes += _size_of(rows)
        self._budget.check(self._rows, self._bytes)

    def table(self) -> pa.Table:
        batches = [rows for task in sorted(self._batches) for rows in self._batches[task]]
        # The first batch is empty and gives the types, down to the names within lists and maps.
        if (
            len(batches) == 2
            and not len(batches[0])
            and batches[1].schema.equals(batches[0].schema, check_metadata=True)
        ):
            return batches[1].combine_chunks()
        return pa.concat_tables(batches).combine_chunks()


class RowCounter(Collector):
    """Keeps only the number of rows, which it gives as a table of NULLs."""

    def __init__(self, limit: int | None) -> None:
        super().__init__(Budget(), limit)

    def keep(self, task: int, rows: pa.Table) -> None:
        pass

    def table(self) -> pa.Table:
        return pa.table({"": pa.nulls(self._rows)})


def _size_of(rows: pa.Table) -> int:
    """Return the rows' bytes. A small batch counts as its whole buffers, which are much quicker to measure."""
    return size if (size := rows.get_total_buffer_size()) <= 4096 else rows.nbytes
