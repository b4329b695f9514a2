"""Where little can be skipped, Polars scans the files: it decodes about twice as fast as pyarrow, and needs no GIL.

It is trusted only with columns that it reads as exactly the dataset's flat type, and only to narrow the rows down.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.filters import RowFilter
from airflow_provider_ariadne.core.engines.arrow.reader import arrow_schema
from airflow_provider_ariadne.core.engines.base import Budget, Reading
from airflow_provider_ariadne.core.forks import polars_is_usable
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.parquet.decoding import MOST_BATCH_ROWS
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.kinds.range import RangeIndex
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.schema.merging import settled
from airflow_provider_ariadne.core.schema.model import Schema, quoted
from airflow_provider_ariadne.core.segments.keys import from_ordinals
from airflow_provider_ariadne.core.segments.selection import Points, comparable
from airflow_provider_ariadne.core.storage.urls import is_local

if TYPE_CHECKING:
    import polars

logger = logging.getLogger(__name__)
# Less than this doesn't repay importing Polars.
LEAST_BYTES = 32 * 2**20
# Reading this share of the bytes by pages takes as long as scanning all of them.
LEAST_SHARE = 0.4
# Polars holds a row group for each core, and counts rows in 32 bits.
_MOST_GROUP_BYTES, _MOST_UNMAPPED_BYTES, _MOST_ROWS = 256 * 2**20, 64 * 2**20, 2**32 - 1
_BATCH_ROWS = 16_384
_ROW = "__ariadne_row"


def as_dense(tasks: tuple[ReadTask, ...], reading: Reading) -> tuple[ReadTask, ...]:
    """Marked for Polars, and at its cost, if it can scan these files and would be quicker. Otherwise as they are."""
    needed = sum(task.bytes for task in tasks)
    if needed < LEAST_BYTES or not format_named(reading.definition.format).is_read_by_arrow or reading.temporal:
        return tasks
    if not polars_is_usable() or any(task.file.mapping and task.file.mapping.deletes for task in tasks):
        return tasks
    test = RowFilter(reading.condition, reading.definition)
    names = (*test.columns, *reading.columns)
    if not (
        test.required
        and all(is_local(task.file.url) and _fits_in_memory(task, names) for task in tasks)
        and sum(_MOST_ROWS if task.file.rows is None else task.file.rows for task in tasks) < _MOST_ROWS
        and set(test.columns) <= _alike_in_every_file(tasks, reading)
    ):
        return tasks
    if _statistics_prune_as_well(tasks, reading, next(iter(test.required))):
        return tuple(replace(task, method="row groups", is_dense=True) for task in tasks)
    sizes = [_whole_bytes(task, names) for task in tasks]
    if needed < LEAST_SHARE * sum(sizes):
        return tasks
    # The ranges stay, for a read that stops at a limit.
    return tuple(
        ReadTask(task.file, size, task.ranges, task.page_map, "scan", True)
        for task, size in zip(tasks, sizes, strict=True)
    )


def _statistics_prune_as_well(tasks: Sequence[ReadTask], reading: Reading, key: str) -> bool:
    """A range index knows no more of a short row group than the footer does."""
    column = reading.definition.column_named(quoted([key]))
    return (
        isinstance(column, RangeIndex)
        and reading.definition.type_of(column.name) != "string"
        and any(task.method != "scan" for task in tasks)
        and all(task.page_map and task.page_map.rows <= MOST_BATCH_ROWS * task.page_map.groups for task in tasks)
    )


def _whole_bytes(task: ReadTask, names: Sequence[str]) -> int:
    return task.page_map.cost(None, task.file.stored_names(names)).bytes if task.page_map else task.bytes


def _fits_in_memory(task: ReadTask, names: Sequence[str]) -> bool:
    if task.page_map is None:
        return task.bytes <= _MOST_UNMAPPED_BYTES
    return task.page_map.largest_group(task.file.stored_names(names)) <= _MOST_GROUP_BYTES


def _alike_in_every_file(tasks: Sequence[ReadTask], reading: Reading) -> set[str]:
    layouts = {id(task.file.layout): task.file.layout for task in tasks}.values()
    alike = set.intersection(*(_stored_as_they_are(layout, reading.definition.schema) for layout in layouts))
    mappings = [task.file.mapping for task in tasks if task.file.mapping]
    return {name for name in alike if all(each.stored_name(name) == name for each in mappings)}


@lru_cache(256)
def _stored_as_they_are(layout: Layout, schema: Schema) -> set[str]:
    stored = {each.name: each.type for each in settled(layout.schema, "void").fields}
    flat = (each for each in schema.fields if isinstance(each.type, str) and not layout.partition.find(each.name))
    return {each.name for each in flat if stored.get(each.name) == each.type and not each.width}


def scan_dense(
    tasks: Sequence[ReadTask], reading: Reading, test: RowFilter, names: Sequence[str], budget: Budget
) -> Batch | None:
    """Some of the columns of the rows that pass the test, numbered through all the files. None if Polars fails."""
    import polars

    alike, key = _alike_in_every_file(tasks, reading), next(iter(test.required))
    wanted = arrow_schema(reading.definition.schema, tuple(name for name in names if name in alike))
    found: list[Batch] = []
    size = 0

    def keep(frame: polars.DataFrame) -> bool:
        """True stops the scan."""
        nonlocal size
        table = frame.to_arrow()
        rows, table = comparable(table[_ROW]), table.select(schema.names).cast(schema)
        if not (passes := test.passes(table)).all():
            rows, table = rows[passes], table.filter(passes)
        found.append(Batch(rows.astype(np.int64), table))
        size += table.nbytes
        return size > budget.bytes or sum(len(each.rows) for each in found) > budget.rows

    try:
        rows = polars.scan_parquet(
            [task.file.url for task in tasks],
            row_index_name=_ROW,
            glob=False,
            hive_partitioning=False,
            extra_columns="ignore",
            # Old writers ordered strings by signed bytes.
            use_statistics=wanted.field(key).type != pa.string(),
        )
        # This leaves out INT96, which Polars reads as nanoseconds that can overflow.
        expected, given = polars.DataFrame(wanted.empty_table()).schema, rows.collect_schema()
        schema = pa.schema(each for each in wanted if given[each.name] == expected[each.name])
        if not set(test.columns) <= set(schema.names):
            return None
        keys = _as_series(test.required[key], wanted.field(key).type).cast(given[key], strict=False).drop_nulls()
        # A name may look like a pattern, so columns are given by position.
        places = {name: place for place, name in enumerate(given)}
        rows = rows.filter(polars.nth(places[key]).is_in(keys.implode()))
        rows.select(polars.nth([places[name] for name in (_ROW, *schema.names)])).sink_batches(
            keep, chunk_size=_BATCH_ROWS, engine="streaming"
        )
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException, pa.ArrowException, OSError) as error:
        # Our own reader takes more kinds of file, and says what is wrong with the others.
        logger.debug("Polars couldn't scan the files: %s", error)
        return None
    numbers = np.concatenate([np.arange(0), *(each.rows for each in found)])
    budget.check(len(numbers), size)
    return Batch(numbers, pa.concat_tables([schema.empty_table(), *(each.table for each in found)]))


def _as_series(points: Points, type_: pa.DataType) -> "polars.Series":
    import polars

    if type_ == pa.string():
        return polars.Series(points.keys.cast(pa.large_string()))
    return polars.Series(points.keys if pa.types.is_integer(type_) else from_ordinals(points.keys, type_))


def by_file(found: Batch, tasks: Sequence[ReadTask]) -> list[Batch]:
    """With each file's own row numbers."""
    firsts = np.cumsum([0, *(task.file.rows or 0 for task in tasks)])
    cuts = found.rows.searchsorted(firsts).tolist()
    return [
        Batch(found.rows[start:stop] - first, found.table[start:stop])
        for first, start, stop in zip(firsts, cuts, cuts[1:], strict=False)
    ]
