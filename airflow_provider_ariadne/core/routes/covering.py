"""The `covering` route: rows come from the index's included columns, in this process or on Spark's executors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.batching import batched
from airflow_provider_ariadne.core.engines.arrow.reader import arrow_schema
from airflow_provider_ariadne.core.expressions.tree import TRUE, evaluate, total_part
from airflow_provider_ariadne.core.included.reader import Matches
from airflow_provider_ariadne.core.planning.cover import Cover, Resources
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.planning.planner import COVERING, Offer, ReadSpec, RouteRequest
from airflow_provider_ariadne.core.routes.base import LocalRoute, Sink, SparkRoute, with_position
from airflow_provider_ariadne.core.routes.executors import fetch_on_executors, to_spark_batches
from airflow_provider_ariadne.core.routes.pages import PagesRoute
from airflow_provider_ariadne.core.routes.spark_scan import SparkScanRoute
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import as_numpy
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local
from airflow_provider_ariadne.core.tables.deletes import are_deleted

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Spark gives each task one core.
ON_AN_EXECUTOR = Resources(threads=1)
# Each lookup visits every segment that its keys touch, so Spark's small batches are gathered first.
_CHUNK_ROWS, _CHUNK_BYTES = 512 * 1024, 32 * 2**20


class CoveringRoute(LocalRoute, SparkRoute):
    name = COVERING

    def offer(self, request: RouteRequest) -> Offer:
        cover = request.read.cover
        assert cover
        reason = f"the index on {cover.key[0].name!r} includes every column that is needed"
        return Offer(0, request.draft.tasks, reason + ", and the executors look up the keys" * bool(cover.keys))

    def read(self, storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec, sink: Sink) -> Mapping[str, int]:
        assert spec.cover
        for rows in _covered_rows(storage, spec.cover, spec) if sink.rows_wanted else ():
            sink.add(0, rows)
            if not sink.rows_wanted:
                break
        return PagesRoute().read(storage, tasks, spec, sink) if tasks else {}

    def frame(self, spark: "SparkSession", storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec) -> "DataFrame":
        """Return a lazy DataFrame of the rows of `cover.keys`, and of all rows of the files that aren't covered."""
        assert spec.cover and spec.cover.keys
        keys = spec.cover.keys()
        # dropna() would also drop NaN, which is a key.
        keys = keys.where(" AND ".join(f"{name} IS NOT NULL" for name in keys.columns))
        keys = by_key_range(keys, keys.columns, spec.cover).distinct()
        cover = replace(spec.cover, keys=None, resources=ON_AN_EXECUTOR)
        spec = replace(spec, filter=total_part(spec.filter), cover=None)
        rows = fetch_on_executors(partial(_look_up, storage, cover, spec), keys, spec)
        return rows.unionByName(SparkScanRoute().frame(spark, storage, tasks, spec)) if tasks else rows


def by_key_range(rows: "DataFrame", key: Sequence[str], cover: Cover) -> "DataFrame":
    """On an object store, give each task one range of keys, so that no two fetch the same bytes."""
    return rows if is_local(cover.reader.folder.url) else rows.repartitionByRange(*key)


def rebatched(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather batches into tables of bounded rows and bytes."""
    groups = batched(batches, lambda batch: batch.nbytes, _CHUNK_BYTES, len, _CHUNK_ROWS)
    return filter(len, map(pa.Table.from_batches, groups))


def _look_up(
    storage: Storage, cover: Cover, spec: ReadSpec, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for keys in rebatched(batches):
        for rows in _covered_rows(storage, cover.selecting_keys([*map(to_ordinals, keys.columns)], spec.filter), spec):
            yield from to_spark_batches(rows, spec)


def _covered_rows(storage: Storage, cover: Cover, spec: ReadSpec) -> Iterator[pa.Table]:
    """Yield the selected entries that pass the filter, as rows of the dataset."""
    assert cover.selection is not None
    schema, resources = arrow_schema(spec.definition.schema, spec.columns), cover.resources
    needs_positions = spec.with_position or bool(cover.with_deletes)
    for matches in cover.reader.find(
        cover.selection, cover.paths, cover.live, needs_positions, not resources.keeps_mapped, resources.threads
    ):
        values = dict(zip(cover.paths, matches.columns, strict=True))
        rows = pa.table([_assembled((each.name,), each.type, values, matches.count) for each in schema], schema=schema)
        if spec.with_position:
            assert matches.rows is not None
            files = pa.array(matches.files).dictionary_encode()
            urls = cover.files.take(cover.files.positions(as_numpy(files.dictionary)), ["url"])["url"]
            rows = with_position(rows, matches.rows, as_numpy(files.indices), flat(urls))
        if cover.with_deletes:
            rows = rows.filter(~_are_deleted(storage, cover, matches))
        yield rows if cover.rest == TRUE else rows.filter(evaluate(cover.rest, rows))


def _assembled(
    path: Path, type_: pa.DataType, values: Mapping[Path, pa.ChunkedArray], count: int
) -> pa.Array | pa.ChunkedArray:
    """Return the column at a path. Of a struct, the fields that the query doesn't need are NULL."""
    if path in values:
        return values[path]
    if not any(each[: len(path)] == path for each in values):
        return pa.nulls(count, type_)
    fields = [flat(_assembled((*path, each.name), each.type, values, count)) for each in type_]
    return pa.StructArray.from_arrays(fields, fields=list(type_))


def _are_deleted(storage: Storage, cover: Cover, matches: Matches) -> np.ndarray:
    assert matches.files is not None and matches.rows is not None
    result, order = np.zeros(matches.count, bool), np.lexsort([matches.rows, matches.files])
    ids, starts = np.unique(matches.files[order], return_index=True)
    for id_, at in zip(ids.tolist(), np.split(order, starts[1:]), strict=True):
        if (file := cover.with_deletes.get(id_)) and file.mapping:
            result[at] = are_deleted(storage, file.file, file.mapping.deletes, matches.rows[at])
    return result
