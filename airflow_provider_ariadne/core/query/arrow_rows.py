"""Streams a local route's stored rows through the query's operators in Arrow."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.reader import empty_table
from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.expressions.tree import Expression, evaluate, is_stored, restrict
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import PATH, ROW_NUMBER, ReadSpec
from airflow_provider_ariadne.core.query.bound import FILE, ROW, BoundScan
from airflow_provider_ariadne.core.query.latest.arrow import LatestVersions
from airflow_provider_ariadne.core.routes.base import LocalRoute, Sink
from airflow_provider_ariadne.core.routes.pages import batch_to_table
from airflow_provider_ariadne.core.schema.arrays import column_at, elements_of, follow
from airflow_provider_ariadne.core.schema.model import Path


@dataclass(frozen=True)
class _Transform:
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


def read_locally(
    scan: BoundScan,
    route: LocalRoute,
    plan: Plan,
    read: ReadSpec,
    predicate: Expression,
    budget: Budget,
    collector: Collector,
) -> tuple[pa.Table, Plan]:
    """Return the query's rows, and the plan with the bytes that were really fetched.

    Rows that are handed over to Spark may be more than the query's, and have no derived columns yet.
    """
    predicate, is_final = restrict(predicate, is_stored), not plan.is_handed_over

    def finish(_: int, rows: pa.Table) -> pa.Table:
        if is_final and scan.deleted:
            rows = rows.filter(~evaluate(scan.deleted, rows))
        if is_final and scan.exploded:
            rows = _exploded(rows, scan)
        return rows.filter(evaluate(predicate, rows))

    def add_source(_: int, rows: pa.Table) -> pa.Table:
        return rows.append_column(FILE, rows[PATH].cast(pa.string())).append_column(ROW, rows[ROW_NUMBER])

    def to_result(_: int, rows: pa.Table) -> pa.Table:
        rows = reduce(lambda table, each: table.append_column(each.name, each.values(rows)), computed, rows)
        return rows.drop_columns(only_tested)

    wanted = {path[0] for path in (*scan.output, *map(scan.path_of, scan.key_names))}
    computed = [scan.column_ref(each.name) for each in scan.computed if each.name in wanted]
    # These may be far larger than the answer, whose budget they mustn't use up.
    only_tested = [name for name in read.columns if wanted and name not in wanted]
    last: Sink = _Transform(to_result, collector) if is_final and (computed or only_tested) else collector
    # A plain scan's route has applied the whole predicate already.
    latest = LatestVersions(scan, budget) if scan.latest and (is_final or not scan.hands_over_all_versions) else None
    output: Sink = _Transform(finish, last) if latest or (is_final and scan.exploded) else last
    sink = _Transform(add_source, latest or output) if scan.source_columns else latest or output
    # An empty batch gives the result its columns even if nothing matches.
    sink.add(0, batch_to_table(Batch(np.arange(0), empty_table(scan.definition.schema, read.columns)), read, ""))
    fetched = route.read(scan.dataset.storage, plan.tasks, read, sink)
    if latest:
        output.add(0, latest.result())
    if fetched:
        plan = replace(plan, tasks=tuple(replace(it, bytes=fetched.get(it.file.url, it.bytes)) for it in plan.tasks))
    return collector.table(), plan


def project(rows: pa.Table, paths: Sequence[Path]) -> pa.Table:
    return pa.Table.from_arrays([column_at(rows, path) for path in paths], [path[-1] for path in paths])


def _exploded(rows: pa.Table, scan: BoundScan) -> pa.Table:
    """Return a row for each element of the arrays that the scan explodes. Fields of one array share one explode."""
    columns = [scan.definition.column_ref(each.name) for each in scan.exploded]
    for array in dict.fromkeys(each.array for each in columns):
        parents, elements = elements_of(column_at(rows, array))
        rows = rows.take(parents)
        for each in (each for each in columns if each.array == array):
            rows = rows.append_column(each.name, follow(elements, each.path))
    return rows


def _size_of(rows: pa.Table) -> int:
    """Return the rows' bytes. A small batch counts as its whole buffers, which are much quicker to measure."""
    return size if (size := rows.get_total_buffer_size()) <= 4096 else rows.nbytes
