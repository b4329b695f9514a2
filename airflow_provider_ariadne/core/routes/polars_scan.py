"""The `polars` route, for local files of which little can be skipped. Polars decodes twice as fast, without the GIL.

It is trusted only with columns that it reads as exactly the dataset's flat type, and only to narrow the rows down.
Arrow applies the filter again, and fetches the other columns.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.reader import arrow_schema
from airflow_provider_ariadne.core.expressions.tree import TRUE, Leaf, evaluate, leaves_of
from airflow_provider_ariadne.core.forks import polars_is_usable
from airflow_provider_ariadne.core.formats.parquet.batches import BATCH_BYTES, MOST_BATCH_ROWS, expanded
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.kinds.encodings.range import RangeIndex
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.planning.planner import ROW_NUMBER, Offer, ReadSpec, RouteRequest
from airflow_provider_ariadne.core.routes.base import LocalRoute, RouteError, Sink, why_only_spark_reads
from airflow_provider_ariadne.core.routes.pages import batch_to_table, open_task, required_keys, with_other_columns
from airflow_provider_ariadne.core.routes.polars_narrowing import WITH_STATISTICS, narrowing, to_polars
from airflow_provider_ariadne.core.schema.merging import without_notes
from airflow_provider_ariadne.core.schema.model import Schema, quoted
from airflow_provider_ariadne.core.schema.scalars import ScalarType
from airflow_provider_ariadne.core.segments.selection import as_numpy
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import CORES, in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local

# What importing Polars costs, and what it costs for each byte.
STARTUP_COST, BYTE_COST = 32 * 2**20, 0.4
# Polars holds a row group for each core, and counts rows in 32 bits.
_MOST_GROUP_BYTES, _MOST_UNMAPPED_BYTES, _MOST_ROWS = 256 * 2**20, 64 * 2**20, 2**32 - 1
_BATCH_ROWS = 16_384
# Matches are gathered up to this size before Arrow fetches their other columns, several files at a time.
_HELD_BYTES = 32 * 2**20


class PolarsRoute(LocalRoute):
    name = "polars"
    least_cost = STARTUP_COST

    def offer(self, request: RouteRequest) -> Offer | str:
        tasks, spec, keys = request.draft.tasks, request.read, required_keys(request.read.filter)
        if why := why_only_spark_reads(request):
            return why
        if not (
            narrowing(spec.filter) != TRUE
            and tasks
            and polars_is_usable()
            and not request.has_limit
            # Polars holds whole row groups, and would deadlock under a reader that has all of its threads.
            and not request.is_stream
            and not any(task.file.has_deletes for task in tasks)
            and all(is_local(task.file.url) and _fits_in_memory(task, spec.columns) for task in tasks)
            and sum(_MOST_ROWS if task.file.rows is None else task.file.rows for task in tasks) < _MOST_ROWS
            and set(spec.filter_columns) <= _plain_columns(tasks, spec)
        ):
            return "Polars can't be trusted with these files or this filter"
        if keys and _statistics_prune_as_well(tasks, spec, next(iter(keys))):
            tasks = tuple(replace(task, method="row groups") for task in tasks)
        else:
            tasks = tuple(replace(task, bytes=_whole_bytes(task, spec.columns), method="scan") for task in tasks)
        cost = max(self.least_cost, BYTE_COST * sum(task.bytes for task in tasks))
        return Offer(cost, tasks, "so little can be skipped that a scan by Polars is quickest")

    def read(self, storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec, sink: Sink) -> Mapping[str, int]:
        held: list[Batch] = []
        held_bytes = 0

        def complete(part: tuple[int, Batch]) -> None:
            with open_task(storage, tasks[part[0]], spec) as reader:
                for batch in with_other_columns(reader, part[1], spec.columns):
                    sink.add(part[0], batch_to_table(batch, spec, tasks[part[0]].file.url))

        def take(batch: Batch | None) -> None:
            nonlocal held_bytes
            if batch and batch.table.num_columns == len(spec.columns) and not spec.with_position:
                return sink.add(0, batch.table)
            held.extend([batch] if batch else [])
            held_bytes += batch.table.nbytes if batch else 0
            if held and (batch is None or held_bytes > _HELD_BYTES):
                found = Batch.concat(held)
                held.clear()
                held_bytes = 0
                in_parallel(complete, _by_file(found, tasks), CORES)

        _scan(tasks, spec, take)
        take(None)
        return {}


def _scan(tasks: Sequence[ReadTask], spec: ReadSpec, take: Callable[[Batch], None]) -> None:
    """Pass on the plain columns of the rows that pass the filter, numbered through all the files."""
    import polars

    plain, test = _plain_columns(tasks, spec), narrowing(spec.filter)
    tested = [column for leaf in leaves_of(test) if isinstance(leaf, Leaf) for column in leaf.columns]
    wanted = arrow_schema(spec.definition.schema, tuple(name for name in spec.columns if name in plain))
    errors: list[Exception] = []

    def receive(frame: polars.DataFrame) -> bool:
        """Return True to stop the scan."""
        try:
            # Rows that repeat a dictionary's entry share it only for as long as they stay string views.
            for views in frame.to_arrow(compat_level=polars.CompatLevel.newest()).to_batches():
                for batch in expanded(views, BATCH_BYTES):
                    table = pa.Table.from_batches([batch])
                    rows, table = as_numpy(table[ROW_NUMBER]).astype(np.int64), table.select(schema.names).cast(schema)
                    passes = evaluate(spec.filter, table)
                    take(Batch(rows, table) if passes.all() else Batch(rows[passes], table.filter(passes)))
        except Exception as error:
            # Polars would wrap it in an error of its own.
            errors.append(error)
        return bool(errors)

    try:
        rows = polars.scan_parquet(
            [task.file.url for task in tasks],
            row_index_name=ROW_NUMBER,
            glob=False,
            hive_partitioning=False,
            extra_columns="ignore",
            use_statistics=all(column.type in WITH_STATISTICS for column in tested),
        )
        # This leaves out INT96, which Polars reads as nanoseconds that can overflow.
        expected, given = polars.DataFrame(wanted.empty_table()).schema, rows.collect_schema()
        schema = pa.schema(each for each in wanted if given[each.name] == expected[each.name])
        if not set(spec.filter_columns) <= set(schema.names):
            raise RouteError("Polars reads the filter's columns as other types")
        # A name may look like a pattern, so columns are given by position.
        places = {name: place for place, name in enumerate(given)}
        rows = rows.filter(to_polars(test, lambda name: polars.nth(places[name])))
        rows.select(polars.nth([places[name] for name in (ROW_NUMBER, *schema.names)])).sink_batches(
            receive, chunk_size=_BATCH_ROWS, engine="streaming"
        )
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException, pa.ArrowException, OSError) as error:
        raise RouteError(f"Polars couldn't scan the files: {error}") from None
    if errors:
        raise errors[0]


def _by_file(found: Batch, tasks: Sequence[ReadTask]) -> Iterator[tuple[int, Batch]]:
    """Split rows that are numbered through all the files. Yields each task's number with its own rows."""
    firsts = np.cumsum([0, *(task.file.rows or 0 for task in tasks)])
    for number, (start, stop) in enumerate(pairwise(found.rows.searchsorted(firsts).tolist())):
        if start < stop:
            yield number, Batch(found.rows[start:stop] - firsts[number], found.table[start:stop])


def _statistics_prune_as_well(tasks: Sequence[ReadTask], spec: ReadSpec, key: str) -> bool:
    """Return whether Polars can skip as much by the footers, as it can where a range index has short row groups."""
    column = spec.definition.column_named(quoted([key]))
    return (
        isinstance(column, RangeIndex)
        and spec.definition.type_of(column.name) != "string"
        and any(task.method != "scan" for task in tasks)
        and all(task.page_map and task.page_map.rows <= MOST_BATCH_ROWS * task.page_map.groups for task in tasks)
    )


def _whole_bytes(task: ReadTask, names: Sequence[str]) -> int:
    return task.page_map.cost(None, task.file.stored_names(names)).bytes if task.page_map else task.bytes


def _fits_in_memory(task: ReadTask, names: Sequence[str]) -> bool:
    if task.page_map is None:
        return task.bytes <= _MOST_UNMAPPED_BYTES
    return task.page_map.largest_group(task.file.stored_names(names)) <= _MOST_GROUP_BYTES


def _plain_columns(tasks: Sequence[ReadTask], spec: ReadSpec) -> set[str]:
    """Return the flat columns that every file stores under the dataset's name and type."""
    layouts = {id(task.file.layout): task.file.layout for task in tasks}.values()
    alike = set.intersection(*(_plain_columns_of(layout, spec.definition.schema) for layout in layouts))
    mappings = [task.file.mapping for task in tasks if task.file.mapping]
    return {name for name in alike if all(each.stored_name(name) == name for each in mappings)}


@lru_cache(256)
def _plain_columns_of(layout: Layout, schema: Schema) -> set[str]:
    stored = {each.name: each.type for each in without_notes(layout.schema).fields}
    flat = (
        each for each in schema.fields if isinstance(each.type, ScalarType) and not layout.partition.find(each.name)
    )
    return {each.name for each in flat if stored.get(each.name) == each.type and not each.width}
