"""Gives a query its view of the lake: the newest commit with a fresh listing, or a recent one under `cached()`.

On an object store the requests overlap. The version last seen is listed and probed while it is confirmed as the newest.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from airflow_provider_ariadne.core.errors import AriadneError, ColumnNotFoundError, CorruptIndexError, FilesChangedError
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression, restrict
from airflow_provider_ariadne.core.lake.dataset import Dataset, as_indexed, list_dataset
from airflow_provider_ariadne.core.lake.sources import PartitionFilter
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.prefetch import prefetching
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.storage.threads import Background
from airflow_provider_ariadne.core.storage.urls import is_local

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")

# A longer listing gains little from starting a round early, and is wasted if there is a newer version.
_MOST_FILES_LISTED_EARLY = 10_000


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
        with prefetching(spec, snapshot):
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
