"""The `pages` route: Arrow decodes the filter's columns first, and the others only where those hold a match."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.batching import batched
from airflow_provider_ariadne.core.engines.arrow.reader import FileReader
from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.expressions.leaves import key_lists
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression, evaluate
from airflow_provider_ariadne.core.formats.parquet.batches import BATCH_BYTES
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.planning.planner import Offer, ReadSpec, RouteRequest
from airflow_provider_ariadne.core.routes.base import DecodeError, LocalRoute, Sink, why_only_spark_reads, with_position
from airflow_provider_ariadne.core.schema.model import INTEGERS
from airflow_provider_ariadne.core.segments.addresses import BLOCK_ROWS
from airflow_provider_ariadne.core.segments.selection import Points
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import REQUESTS_IN_FLIGHT, in_parallel, workers
from airflow_provider_ariadne.core.storage.urls import is_local

# Matches are gathered up to this many, or to a batch's size, before their other columns are fetched.
_ROWS_PER_TAKE = 16_384
# Up to these sizes, a read spends its time waiting and not on its bytes.
_SMALL_READ_BYTES, _SMALL_TASK_BYTES = 64 * 2**20, 2 * 2**20


class PagesRoute(LocalRoute):
    name = "pages"
    keeps_row_order = True

    def offer(self, request: RouteRequest) -> Offer | str:
        draft = request.draft
        reason = "Arrow reads only what might match, with no JVM"
        return why_only_spark_reads(request) or Offer(draft.bytes_read, draft.tasks, reason)

    def read(self, storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec, sink: Sink) -> Mapping[str, int]:
        fetched, keys = {}, required_keys(spec.filter)
        near = tasks[0].file.url if tasks else "/"
        is_small = not is_local(near) and sum(task.bytes for task in tasks) <= _SMALL_READ_BYTES

        def read_task(number: int) -> None:
            task, url = tasks[number], tasks[number].file.url
            if not sink.rows_wanted:
                fetched[url] = 0
                return
            step, in_one_pass = min(max(sink.rows_wanted, 1), _ROWS_PER_TAKE), _suits_one_pass(task, is_small)
            with open_task(storage, task, spec) as reader:
                for batch in matching_rows(reader, spec, keys, step, in_one_pass):
                    sink.add(number, batch_to_table(batch, spec, url))
                    if not sink.rows_wanted:
                        break
                if reader.bytes_read is not None:
                    fetched[url] = reader.bytes_read

        in_parallel(read_task, range(len(tasks)), REQUESTS_IN_FLIGHT if is_small else workers(near))
        return fetched


def _suits_one_pass(task: ReadTask, is_small_remote_read: bool) -> bool:
    """Return whether to fetch all columns with the filter's, as a second pass would cost more than it could skip."""
    if task.page_map is None or not (is_small_remote_read or task.bytes <= _SMALL_TASK_BYTES):
        return False
    # A second pass costs a round of requests on an object store, and on local disk about as much as a few blocks.
    return not is_local(task.file.url) or (
        task.ranges is not None and sum(stop - start for start, stop in task.ranges.tolist()) <= 4 * BLOCK_ROWS
    )


@contextmanager
def open_task(storage: Storage, task: ReadTask, spec: ReadSpec) -> Iterator[FileReader]:
    """Open a task's file, so that an error in its contents names it."""
    try:
        with FileReader(storage, task, spec.definition.schema, spec.zone) as reader:
            yield reader
    except BadFileError as error:
        raise DecodeError(f"{task.file.url}: {error}", {task.file.url: str(error)}) from None


def required_keys(filter_: Expression) -> dict[str, Points]:
    """Return the top-level columns that must hold one of some keys, and whose Parquet statistics can be trusted."""
    return {
        column.path[0]: leaf.selection
        for leaf in key_lists(filter_)
        if (column := leaf.column).type in (*INTEGERS, "date", "string")
        if len(column.path) == 1 and not column.array and not column.width
    }


def matching_rows(
    reader: FileReader,
    spec: ReadSpec,
    keys: Mapping[str, Points],
    step: int = _ROWS_PER_TAKE,
    in_one_pass: bool = False,
) -> Iterator[Batch]:
    """Yield the rows of one file that pass the filter, fetching the other columns for `step` matches at a time."""
    if spec.filter == TRUE:
        yield from reader.scan(spec.columns)
        return
    if in_one_pass:
        for rows, table in reader.scan(spec.columns, keys):
            if len(matches := evaluate(spec.filter, table).nonzero()[0]):
                yield Batch(rows[matches], table.take(matches))
        return

    def found() -> Iterator[Batch]:
        for rows, table in reader.scan(spec.filter_columns, keys):
            matches = np.flatnonzero(evaluate(spec.filter, table))
            for some in (matches[start : start + step] for start in range(0, len(matches), step)):
                yield Batch(rows[some], table.take(some))

    for held in batched(
        found(), lambda it: it.table.get_total_buffer_size(), BATCH_BYTES, lambda it: len(it.rows), step
    ):
        yield from with_other_columns(reader, Batch.concat(held), spec.columns)


def with_other_columns(reader: FileReader, found: Batch, names: tuple[str, ...]) -> Iterator[Batch]:
    """Fetch those of the named columns that some rows lack."""
    held = found.table.schema.names
    others = tuple(name for name in names if name not in held)
    start = 0
    for taken in reader.take(others, found.rows) if others else [found.table.select([])]:
        rows = slice(start, start := start + len(taken))
        columns = dict(zip((*held, *others), found.table[rows].columns + taken.columns, strict=True))
        yield Batch(found.rows[rows], pa.Table.from_arrays([columns[name] for name in names], names))


def batch_to_table(batch: Batch, spec: ReadSpec, url: str) -> pa.Table:
    if not spec.with_position:
        return batch.table
    return with_position(batch.table, batch.rows, np.zeros(len(batch.rows), np.int32), pa.array([url]))
