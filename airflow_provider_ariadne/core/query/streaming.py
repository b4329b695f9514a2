"""Streams a scan's rows in bounded memory. A thread runs the query, and waits while the reader is behind.

Until the first row is out, the query retries and falls back as any other does. After that it must neither repeat nor
drop a row: Spark finishes each file from the last row that it gave, or else the stream raises.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from queue import Full, Queue
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.errors import AriadneError, CorruptIndexError, FilesChangedError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.lake.changes import require_unchanged
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import PATH, ROW_NUMBER
from airflow_provider_ariadne.core.query.arrow_rows import Collector, project
from airflow_provider_ariadne.core.query.bound import FILE, ROW, BoundScan
from airflow_provider_ariadne.core.query.executor import Consumer, execute, preferred_route, run
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.routes import ROUTES
from airflow_provider_ariadne.core.routes.base import LocalRoute
from airflow_provider_ariadne.core.storage.urls import is_local

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_BATCHES_AHEAD, _MOST_BATCH_ROWS = 4, 131_072
# Spark can't finish rows that come out of order. So this much of them waits, in case their route fails.
_BYTES_HELD_BACK = 32 * 2**20
_SECONDS_BETWEEN_CHECKS = 0.05

# Python joins threads before it runs `atexit`, so an unfinished stream would keep the process alive.
_is_exiting = threading.Event()
threading._register_atexit(_is_exiting.set)  # type: ignore[attr-defined]


class _Closed(Exception):
    """Nobody reads the stream any longer."""


class _Restarted(Exception):
    """The executor has begun another route after some rows went out. The message says why."""


class _Final(Exception):
    """Carries its cause past the loops that would retry the query."""


def stream(spec: ScanSpec, narrow: Callable[[BoundScan], BoundScan] = lambda scan: scan) -> pa.RecordBatchReader:
    """Start a query, and return its rows once their schema is known. `narrow` may change the scan once it is bound."""
    # Spark's active session belongs to the calling thread.
    producer, context = _Producer(replace(spec, spark=spec.spark.pinned()), narrow), Context()
    context.run(preferred_route.set, preferred_route.get())
    threading.Thread(target=context.run, args=[producer.run], name="ariadne-stream").start()
    tables = producer.tables()
    first = next(tables)

    def batches() -> Iterator[pa.RecordBatch]:
        yield from first.to_batches(_MOST_BATCH_ROWS)
        for table in tables:
            yield from table.to_batches(_MOST_BATCH_ROWS)

    return pa.RecordBatchReader.from_batches(first.schema, batches())


class _Producer:
    def __init__(self, spec: ScanSpec, narrow: Callable[[BoundScan], BoundScan]) -> None:
        self._spec, self._narrow = spec, narrow
        self._queue = Queue[pa.Table | BaseException | None](_BATCHES_AHEAD)
        self._is_closed = False
        self._schema: pa.Schema | None = None
        self._rows = 0
        # The number of the last row that each file gave, by URL. None once rows have gone out in another order.
        self._last_rows: dict[str, int] | None = {}

    def tables(self) -> Iterator[pa.Table]:
        """Yield at least one table, in the reader's thread."""
        try:
            while (item := self._queue.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self._is_closed = True

    def run(self) -> None:
        with suppress(_Closed):
            try:
                run(self._spec, self._attempt)
                if not self._rows and self._schema is not None:
                    self._put(self._schema.empty_table())
                self._put(None)
            except BaseException as error:
                self._put(error.__cause__ if isinstance(error, _Final) else error)

    def emit(self, rows: pa.Table, url: str | None = None, last_row: int = 0) -> None:
        """Pass on some of the result. With a `url`, they are that file's matches up to the row numbered `last_row`."""
        if not self._rows:
            self._schema = rows.schema
        if len(rows) and self._rows_wanted:
            self._put(rows[: min(len(rows), self._rows_wanted)].cast(self._schema))
            self._rows += min(len(rows), self._rows_wanted)
            if url is None:
                self._last_rows = None
            elif self._last_rows is not None:
                self._last_rows[url] = last_row
        elif self._is_closed:
            raise _Closed

    @property
    def _rows_wanted(self) -> int:
        return (sys.maxsize if self._spec.limit is None else self._spec.limit) - self._rows

    def _put(self, item: pa.Table | BaseException | None) -> None:
        while not self._is_closed:
            try:
                return self._queue.put(item, timeout=_SECONDS_BETWEEN_CHECKS)
            except Full:
                self._is_closed |= _is_exiting.is_set()
        raise _Closed

    def _attempt(self, scan: BoundScan) -> None:
        scan = self._narrow(scan)
        consumer = Consumer(
            self._from_frame,
            lambda *_: None,
            Budget(rows=sys.maxsize),
            scan.spec.limit,
            # Latest versions are held until all have been seen, and only Spark can hold any number.
            scales_out=bool(scan.latest),
            collector=self._collector,
            is_stream=True,
        )
        try:
            try:
                execute(scan, consumer)
            except _Restarted as cause:
                self._resume(scan, consumer, str(cause))
        except (FilesChangedError, CorruptIndexError) as error:
            if self._rows:
                raise _Final from error
            raise

    def _collector(self, scan: BoundScan, plan: Plan) -> Collector:
        if self._rows:
            raise _Restarted("a route failed in the middle of the stream")
        return _Emitter(scan, plan, self)

    def _from_frame(self, scan: BoundScan, rows: "DataFrame", plan: Plan) -> None:
        if self._rows:
            raise _Restarted(plan.route_reason)
        for table in _spark_tables(rows):
            self.emit(table)

    def _resume(self, scan: BoundScan, consumer: Consumer[None], cause: str) -> None:
        """Have Spark give the rows that haven't gone out."""
        last_rows, width, definition = self._last_rows, len(scan.output), scan.definition
        if not self._rows_wanted:
            return
        is_taken = definition.path_of(FILE) or definition.path_of(ROW)
        if last_rows is None or is_taken or not format_named(definition.format).has_row_numbers:
            raise AriadneError(
                f"The stream of index {scan.dataset.name!r} stopped after {self._rows:,} rows: {cause}. "
                "Use to_arrow() or to_df(), which can start again."
            )

        def from_frame(scan: BoundScan, rows: "DataFrame", plan: Plan) -> None:
            for table in _spark_tables(rows):
                files = table[FILE].combine_chunks().dictionary_encode()
                done = np.array([last_rows.get(url, -1) for url in files.dictionary.to_pylist()], np.int64)
                self.emit(table.filter(table[ROW].to_numpy() > done[files.indices.to_numpy()]).select(range(width)))
                if not self._rows_wanted:
                    return

        rest = scan.with_spec(with_source=True, limit=None)
        execute(rest, replace(consumer, from_frame=from_frame, why_spark=cause, limit=None))


class _Emitter(Collector):
    """Passes a local route's batches on."""

    def __init__(self, scan: BoundScan, plan: Plan, producer: _Producer) -> None:
        super().__init__(Budget(), scan.spec.limit)
        route = ROUTES[plan.route]
        self._is_in_order = isinstance(route, LocalRoute) and route.keeps_row_order and not scan.latest
        # Latest versions come in one batch, after every file has been read.
        self._is_last = bool(scan.latest)
        self._storage, self._producer = scan.dataset.storage, producer
        self._output, self._held = scan.output, deque[pa.Table]()
        self._files = {task.file.url: task.file for task in plan.tasks if is_local(task.file.url)}

    def keep(self, task: int, rows: pa.Table) -> None:
        self._held.append(rows)
        self._bytes += rows.get_total_buffer_size()
        if self._is_in_order or self._bytes > _BYTES_HELD_BACK:
            self._emit_held()

    def table(self) -> pa.Table:
        self._emit_held()
        return pa.table({})

    def _emit_held(self) -> None:
        while self._held:
            rows = self._held.popleft()
            # A file that is replaced under a read gives garbage, which can't be taken back once it is out.
            urls = [] if not len(rows) else [*self._files] if self._is_last else [rows[PATH][0].as_py()]
            require_unchanged(self._storage, (self._files[each] for each in urls if each in self._files))
            url = urls[0] if urls and self._is_in_order else None
            self._producer.emit(project(rows, self._output), url, rows[ROW_NUMBER][-1].as_py() if url else 0)


def _spark_tables(rows: "DataFrame") -> Iterator[pa.Table]:
    from airflow_provider_ariadne.core.engines.spark.rows import collect_lazily

    return collect_lazily(rows)
