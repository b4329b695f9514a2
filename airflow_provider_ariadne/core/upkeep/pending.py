"""Compares the sources with the index, to find the work that an update has to do."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain

import numpy as np

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.lake.listing import compare_listing, list_files
from airflow_provider_ariadne.core.lake.sources import Listing
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.reports import Pending
from airflow_provider_ariadne.core.storage.base import DataFile, Stat
from airflow_provider_ariadne.core.storage.urls import is_local, is_within, parents


@dataclass(frozen=True)
class Completeness:
    """The rule for when a new or changed file counts as fully written."""

    quiet_period: float | timedelta = 0
    marker: str | None = None

    def __post_init__(self) -> None:
        if self.marker is not None and (not self.marker or "/" in self.marker):
            raise InvalidArgumentError(f"A marker is a file name such as '_SUCCESS', not {self.marker!r}.")

    def complete(self, snapshot: Snapshot, files: list[DataFile], listing: Mapping[str, Stat]) -> list[DataFile]:
        if snapshot.definition.is_table:
            # A file is complete once a commit names it.
            return files
        quiet = self.quiet_period.total_seconds() if isinstance(self.quiet_period, timedelta) else self.quiet_period
        latest = time.time() - quiet if quiet else float("inf")
        roots = [source.root for source in snapshot.definition.sources]

        @cache
        def marked_at(folder: str) -> float:
            folders = [folder, *(each for each in parents(folder) if any(is_within(each, root) for root in roots))]
            stats = (snapshot.stored.storage.stat(f"{each}/{self.marker}") for each in folders)
            return max((stat.changed_at for stat in stats if stat), default=float("-inf"))

        def is_complete(url: str) -> bool:
            changed_at = listing[url].changed_at
            # An object store's HEAD, unlike its listing, gives whole seconds.
            written_at = changed_at if is_local(url) else int(changed_at)
            return changed_at <= latest and (not self.marker or written_at <= marked_at(url.rpartition("/")[0]))

        return [file for file in files if is_complete(file.url)]


@dataclass(frozen=True)
class PendingWork:
    """The files that an update must index, inspect again or forget."""

    arrived: list[DataFile]
    waiting: list[DataFile]
    removed: list[FileRow]
    unreadable: list[FileRow]
    uninspected: list[FileRow]
    # Files with new tokens but the same contents, as after a chmod.
    touched: list[FileRow]
    # The ids of files that are gone or have changed.
    outdated_ids: list[int]
    backfill: list[FileRow]

    @classmethod
    def find(cls, snapshot: Snapshot, listing: Listing, completeness: Completeness) -> "PendingWork":
        files = compare_listing(snapshot, listing)
        table, arrived = files.table, completeness.complete(snapshot, files.fresh, listing.files)
        outdated, good = table.at(np.flatnonzero(~files.current)), files.current & ~table.is_bad
        uninspected = table.at(np.flatnonzero(good & ~table.is_inspected))
        return cls(
            arrived,
            sorted(set(files.fresh) - set(arrived)),
            [row for row in outdated if row.file.url not in listing.files],
            table.at(np.flatnonzero(files.current & table.is_bad)),
            uninspected,
            table.at(table.positions(np.array(sorted(table.touched or ()), np.int64))),
            [row.id for row in outdated],
            [*uninspected, *chain.from_iterable(files_to_backfill(snapshot, files.current).values())],
        )

    @property
    def to_read(self) -> list[DataFile]:
        return self.arrived + [row.file for row in (*self.unreadable, *self.backfill)]


def files_to_backfill(snapshot: Snapshot, live: np.ndarray) -> dict[tuple[int, ...], list[FileRow]]:
    """Group the inspected files that some column indexes don't cover yet, by the ids of those columns."""
    table, found = snapshot.files, dict[tuple[int, ...], list[FileRow]]()
    owners = snapshot.definition.run_owners if snapshot.definition.schema.fields else ()
    coverage = {owner.id: table.covered(owner.id) for owner in owners}
    is_covered = np.logical_and.reduce([live, *coverage.values()])
    lacking = np.flatnonzero(live & table.is_inspected & ~table.is_bad & ~is_covered)
    for position, row in zip(lacking, table.at(lacking), strict=True):
        found.setdefault(tuple(each for each, covered in coverage.items() if not covered[position]), []).append(row)
    return found


def unindexed_table_commit(snapshot: Snapshot, listing: Listing) -> str | None:
    return listing.table.version if listing.table and listing.table.version != snapshot.state.table_version else None


def pending(snapshot: Snapshot, completeness: Completeness) -> Pending:
    listing = list_files(snapshot)
    work, known = PendingWork.find(snapshot, listing, completeness), snapshot.files.position_of
    return Pending(
        added=[file.url for file in work.arrived if file.url not in known],
        changed=[file.url for file in work.arrived if file.url in known],
        removed=sorted(row.file.url for row in work.removed),
        errors={row.file.url: row.error or "" for row in work.unreadable},
        waiting=[file.url for file in work.waiting],
        backfill=len(work.backfill),
        bytes=sum(file.size for file in work.to_read),
        tokens={file.url: file.token for file in work.arrived},
        missing_sources=[*listing.missing_sources],
        table_commit=unindexed_table_commit(snapshot, listing),
        newest_file_at=_newest_file_at(listing),
    )


def _newest_file_at(listing: Listing) -> datetime | None:
    if not listing.files:
        return None
    seconds = listing.table.written_at if listing.table else max(stat.changed_at for stat in listing.files.values())
    return datetime.fromtimestamp(seconds, UTC)
