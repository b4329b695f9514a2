"""Lists the dataset's current files: those of its sources, adjusted for files added or removed individually."""

import logging
import os
from collections.abc import Iterable
from itertools import compress

from airflow_provider_ariadne.core.errors import LimitExceededError, SourceNotFoundError
from airflow_provider_ariadne.core.lake.changes import has_same_contents
from airflow_provider_ariadne.core.lake.files import Files
from airflow_provider_ariadne.core.lake.folder import FolderSource
from airflow_provider_ariadne.core.lake.sources import Listing, PartitionFilter, Source
from airflow_provider_ariadne.core.lake.table_source import TableSource
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.intents import FILE_PREFIX, intent_of, is_unfinished
from airflow_provider_ariadne.core.log.membership import TakenOut
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.storage.base import DataFile, Stat
from airflow_provider_ariadne.core.storage.listed import Listed
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import CORES, Background, in_parallel, requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local

logger = logging.getLogger(__name__)
MOST_FILES = 10_000_000
_LARGE_FILE_TABLE = 20_000


def open_source(snapshot: Snapshot, path: SourcePath) -> Source:
    """Return the folder or table at one of the index's source paths."""
    return (TableSource if snapshot.definition.is_table else FolderSource)(snapshot, path)


def list_files(snapshot: Snapshot, only: PartitionFilter | None = None) -> Listing:
    storage, name, paths = snapshot.stored.storage, snapshot.stored.name, snapshot.definition.sources
    if snapshot.commit.file_count > _LARGE_FILE_TABLE:
        # Arrow decodes it on another core during the listing. Whoever needs it first waits for that, or repeats it.
        Background(lambda: snapshot.files)
    remote = next((path.root for path in paths if not is_local(path.root)), "/")
    listed = requests_in_parallel(lambda path: open_source(snapshot, path).list(only), paths, remote)
    if listed and listed[0].table:
        return listed[0]
    files = Listed.union(each.files for each in listed)
    unlisted = frozenset[str]().union(*(each.unlisted for each in listed))
    missing: list[str] = []
    for path, each in zip(paths, listed, strict=True):
        if each.files or each.unlisted:
            continue
        # An emptied folder is just empty. One that is gone, or the loss of every file, may be an unmounted disk.
        is_lost = not (files or unlisted) or (is_local(path.root) and not os.path.exists(path.root))
        known = [url for url in snapshot.files.urls if path.holds(url)]
        if is_lost and known and not all(map(snapshot.definition.excludes, known)):
            raise SourceNotFoundError(
                f"Source {path.url} of index {name!r} held files and now lists none. Restore it, "
                "or confirm the loss with remove_source() or delete_files()."
            )
        if not known and path.url not in snapshot.state.sources_seen:
            missing += each.missing_sources
    files = Listed.union([files, _added_files(snapshot, files)])
    if len(files) > MOST_FILES:
        raise LimitExceededError(f"Index {name!r} would have over {MOST_FILES:,} files. Split it by source.")
    taken_out = snapshot.membership.taken_out.items()
    left_out = {url for url, version in taken_out if url in files and is_version(storage, url, files[url], version)}
    if ours := [url for url in files if FILE_PREFIX in url]:
        is_new = snapshot.files.positions_of(ours) < 0
        appended = {url: intent_of(url) for url in compress(ours, is_new.tolist())}
        unfinished = {intent for intent in set(appended.values()) if intent and is_unfinished(snapshot, intent)}
        left_out.update(url for url, intent in appended.items() if intent in unfinished)
    if left_out:
        files = files.where([url not in left_out for url in files])
    return Listing(files, tuple(missing), unlisted)


def warn_of_missing(index: str, sources: Iterable[str]) -> None:
    for url in sources:
        logger.warning("Source %s of index %r doesn't exist yet. Queries fail until it does.", url, index)


def compare_listing(snapshot: Snapshot, listing: Listing) -> Files:
    """Compare a listing with the file table. A local file with a new token but the same contents is unchanged."""
    table, storage = snapshot.files, snapshot.stored.storage
    files = Files.as_listed(table, listing.files, listing.unlisted)
    changed = {position: file for position, file in files.changed.items() if is_local(file.url)}
    pairs = list(zip(table.at([*changed]), changed.values(), strict=True))
    same = in_parallel(lambda pair: has_same_contents(storage, pair[0].file, pair[1], pair[0].digest), pairs, CORES)
    if touched := [row._replace(file=file) for (row, file), is_same in zip(pairs, same, strict=True) if is_same]:
        return Files.as_listed(table.with_rows(touched), listing.files, listing.unlisted)
    return files


def _added_files(snapshot: Snapshot, listed: Listed) -> dict[str, Stat]:
    urls = {url for url in snapshot.membership.added if url not in listed}
    found = snapshot.stored.storage.stat_existing(urls)
    if gone := urls - found.keys():
        raise SourceNotFoundError(
            f"File {min(gone)} of index {snapshot.stored.name!r} is gone. "
            "Restore it, or confirm the loss with delete_files()."
        )
    return {url: stat for url, stat in found.items() if stat.size}


def is_version(storage: Storage, url: str, stat: Stat, version: TakenOut) -> bool:
    """Tell whether a file is still the version that was taken out of the dataset."""
    if not version.token:
        return (os.path.getmtime(url) if is_local(url) else stat.changed_at) <= version.before
    before, now = DataFile(url, version.size, version.token), DataFile(url, stat.size, stat.token)
    return has_same_contents(storage, before, now, version.digest)


def is_in_dataset(url: str, definition: Definition, added: frozenset[str]) -> bool:
    if definition.is_table:
        # A table's files may be anywhere.
        return bool(definition.sources)
    return url in added or (any(source.holds(url) for source in definition.sources) and not definition.excludes(url))
