"""Gives a query its view of the lake: the newest commit with a fresh listing, or a recent one under `cached()`.

On an object store the requests overlap. The version last seen is listed and probed while it is confirmed as the newest.
"""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.errors import AriadneError, ColumnNotFoundError, CorruptIndexError, FilesChangedError
from airflow_provider_ariadne.core.expressions.leaves import all_of, key_lists
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression, restrict
from airflow_provider_ariadne.core.lake.dataset import Dataset, as_indexed, list_dataset
from airflow_provider_ariadne.core.lake.files import Files
from airflow_provider_ariadne.core.lake.sources import PartitionFilter
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.file_table import FileTable
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.probing.columns import IndexedColumn
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.probed import load_page_maps
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.segments.selection import Points, Selection
from airflow_provider_ariadne.core.storage.threads import Background
from airflow_provider_ariadne.core.storage.urls import is_local

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")

# A longer listing gains little from starting a round early, and is wasted if there is a newer version.
_MOST_FILES_LISTED_EARLY = 10_000
# The keys are converted twice, which must cost far less than a request.
_MOST_KEYS, _MOST_CHARACTERS = 256, 4096
# All of an index's page maps come with the first probe if they are this few, and not in a round after it.
_MOST_PAGE_MAPS, _MOST_PAGE_MAP_BYTES = 256, 2**20


def with_view(spec: ScanSpec, work: Callable[[BoundScan], T], session: "SparkSession | None", pushed: Expression) -> T:
    """Bind a query to its view of the lake, and do some work with it. A vacuum meanwhile makes it start again."""
    stored = spec.stored
    if spec.max_age is not None:
        dataset = spec.recent.get(stored, list_dataset if spec.lists_files else as_indexed, spec.max_age)
        try:
            return work(bind_to(spec, dataset, session, pushed))
        except (FilesChangedError, CorruptIndexError):
            # Either may only mean that the view is outdated.
            spec.recent.forget()
    bound = partial(bind, spec, session=session, pushed=pushed)
    if is_local(stored.folder.url):
        return stored.reading(lambda snapshot: work(bound(snapshot)))

    def prepare(snapshot: Snapshot) -> BoundScan:
        with _prefetching(spec, snapshot):
            return bound(snapshot)

    early, newest = _prepare_early(stored.last_snapshot, stored.snapshot, prepare)
    return stored.reading(lambda snapshot: work(early if early and snapshot is newest else prepare(snapshot)), newest)


def _prepare_early(
    known: Snapshot | None, find_newest: Callable[[], Snapshot], prepare: Callable[[Snapshot], BoundScan]
) -> tuple[BoundScan | None, Snapshot]:
    """Return the newest snapshot, with its scan if that could be prepared meanwhile.

    A version that was committed before the listing began, and has no successor later, was the newest when it began.
    """
    if known is None or known.commit.file_count > _MOST_FILES_LISTED_EARLY:
        return None, find_newest()
    finding = Background(find_newest)
    try:
        scan = prepare(known)
    except AriadneError as error:
        if (newest := finding.result()) is known and not isinstance(error, CorruptIndexError):
            raise
        return None, newest
    newest = finding.result()
    return scan if newest is known else None, newest


def bind_to(spec: ScanSpec, dataset: Dataset, session: "SparkSession | None", pushed: Expression) -> BoundScan:
    """Bind a query to a dataset that is already listed."""
    if dataset.table and dataset.table.local_time_columns:
        zone = spec.spark.setting(TIME_ZONE, session) or spec.spark.time_zone()
        dataset = replace(
            dataset, table=dataset.table.in_zone(zone, cache(partial(spec.spark.zone_rules, given=session)))
        )
    scan = BoundScan(spec, dataset, session, pushed=pushed)
    return scan.with_keys(spec.keys) if spec.keys else scan


def bind(
    spec: ScanSpec, snapshot: Snapshot, session: "SparkSession | None" = None, pushed: Expression = TRUE
) -> BoundScan:
    """List the dataset, and bind the query to it."""
    bound, definition = partial(bind_to, spec, session=session, pushed=pushed), snapshot.definition
    if not spec.lists_files:
        return bound(as_indexed(snapshot))
    if can_skip_folders(definition) and spec.using is None and (spec.all_versions or not definition.temporal):
        # A new folder may still bring another partition column, which the query may even name.
        with suppress(ColumnNotFoundError):
            scan = bound(as_indexed(snapshot))
            partitions = restrict(scan.predicate, lambda each: each.top_name.lower() in definition.partition_columns)
            only = PartitionFilter(partitions, definition, scan.zone) if partitions != TRUE else None
            if (dataset := list_dataset(snapshot, only)).definition.schema == definition.schema:
                return replace(scan, dataset=dataset)
    return bound(list_dataset(snapshot))


def can_skip_folders(definition: Definition) -> bool:
    """Return whether partitions that a query rules out needn't be listed.

    Any new file could add a column or widen a type, unless a pinned schema fixes every column, partitions included.
    """
    pinned, partitions = definition.pinned, definition.partition_columns
    return bool(pinned and partitions and not definition.is_table and all(map(pinned.find, partitions)))


@contextmanager
def _prefetching(spec: ScanSpec, snapshot: Snapshot) -> Iterator[None]:
    """Fetch the file table, the membership, and the segments' groups and page maps for a few keys, during the block.

    It only fills caches. Its errors are dropped, since the query meets them again if it needs those bytes.
    """
    fetches: list[Callable[[], object]] = []
    with suppress(AriadneError):
        fetches = [partial(snapshot.stored.segments.prefetch, *each) for each in _probes(spec, snapshot)]
    loads: list[Callable[[], object]] = [lambda: snapshot.files, lambda: snapshot.membership]
    started = [Background(each) for each in loads + fetches]
    try:
        yield
        if fetches:
            with suppress(AriadneError):
                snapshot.derived(_load_all_page_maps)
    finally:
        for each in started:
            with suppress(AriadneError):
                each.result()


@dataclass
class _Recorder(IndexedColumn):
    """Stands in for a column's entries, to learn what its index would look up in them."""

    probes: list[tuple[list[Run], Selection]] = field(default_factory=list)

    def find(self, selection: Selection, shift: int = 0) -> Iterator[pa.Table]:
        runs = self.dataset.snapshot.runs_of(self.index)
        self.probes.append(([run for run in runs if run.shift == shift], selection))
        return iter(())


def _early_predicate(spec: ScanSpec, without_files: Dataset) -> Expression:
    """Return what a few keys or a short filter test, as far as the manifest alone can tell."""
    keys, definition = spec.keys, without_files.definition
    if keys is None:
        if not 0 < sum(map(len, spec.predicates)) <= _MOST_CHARACTERS:
            return TRUE
        from airflow_provider_ariadne.core.predicates.binder import bind_predicate

        bound = (
            bind_predicate(sql, definition, spec.spark.setting, lambda it: [None] * len(it)) for sql in spec.predicates
        )
        return all_of(bound)
    if callable(keys.tables) or any(
        isinstance(each, Sized) and len(each) > _MOST_KEYS for table in keys.tables for each in table.values()
    ):
        return TRUE
    return keys.bind(BoundScan(spec, without_files).key_types).predicate(definition.column_ref)


def _probes(spec: ScanSpec, snapshot: Snapshot) -> list[tuple[list[Run], Selection]]:
    """Return what the query will probe first."""
    definition = snapshot.definition
    if spec.using is not None or not definition.schema.fields:
        return []
    without_files = Dataset(snapshot, definition, Files.as_indexed(FileTable.empty()))
    scan = BoundScan(spec, without_files)
    # Included columns have entries of their own.
    covering = {
        each.column_id for each in definition.coverings if spec.included and all(map(each.column_at, scan.output))
    }
    predicate = _early_predicate(spec, without_files)
    probes: list[tuple[list[Run], Selection]] = []
    for leaf in key_lists(predicate):
        for index in definition.indexes_on(leaf.column):
            if index.id not in covering and isinstance(claim := index.claim(leaf), Points):
                list(_Recorder(without_files, index, probes=probes).hits(claim))
                break
    return probes


def _load_all_page_maps(snapshot: Snapshot) -> None:
    table = snapshot.files
    if 0 < snapshot.state.page_map_bytes <= _MOST_PAGE_MAP_BYTES and len(table) <= _MOST_PAGE_MAPS:
        rows = table.at(np.arange(len(table)))
        load_page_maps(snapshot.stored.folder, [row.page_map for row in rows if row.page_map])
