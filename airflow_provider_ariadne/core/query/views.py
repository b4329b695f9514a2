"""Gives a query its view of the lake: the newest commit with a fresh listing, or a recent one under `cached()`.

On an object store the requests overlap. The version last seen is listed and probed while it is confirmed as the newest.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from airflow_provider_ariadne.core.errors import AriadneError, CorruptIndexError, FilesChangedError
from airflow_provider_ariadne.core.expressions.tree import Expression
from airflow_provider_ariadne.core.lake.dataset import Dataset, as_indexed, list_dataset
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.query.bound import BoundScan, bind, bind_to
from airflow_provider_ariadne.core.query.prefetch import prefetching
from airflow_provider_ariadne.core.query.spec import ScanSpec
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
        dataset = spec.recent.get(stored, list_dataset if spec.lists_files else _without_listing, spec.max_age)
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


def _without_listing(snapshot: Snapshot) -> Dataset:
    return list_dataset(snapshot) if snapshot.definition.is_table else as_indexed(snapshot)
