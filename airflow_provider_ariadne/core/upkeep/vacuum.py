"""Deletes what no version needs: list the candidates, commit a fence, then delete those unreferenced at the fence."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from airflow_provider_ariadne.core.errors import CorruptIndexError, InvalidArgumentError, UnsupportedFormatVersionError
from airflow_provider_ariadne.core.lake.listing import open_source
from airflow_provider_ariadne.core.log.commit import Change, commit, retry_until_committed, try_commit
from airflow_provider_ariadne.core.log.intents import intent_of
from airflow_provider_ariadne.core.log.log import version_of
from airflow_provider_ariadne.core.log.manifest import Commit, Manifest, State
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.reports import VacuumReport
from airflow_provider_ariadne.core.storage.base import Stat
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local

# A fence doesn't protect a temporary file that is still being written, so only old ones are deleted.
_TEMP_FILE_SECONDS = 3600
_SHRUNK_MANIFEST_BYTES = 500


def vacuum(stored: StoredIndex, retention_hours: float) -> VacuumReport:
    if not retention_hours >= 0:
        raise InvalidArgumentError(f"retention_hours must be 0 or more, not {retention_hours!r}.")
    stored.snapshot()
    listed = stored.folder.list()
    cutoff = time.time() - retention_hours * 3600
    # With no retention every file counts as old, even if the store's clock is ahead of ours.
    old = {path: stat for path, stat in listed.items() if stat.changed_at <= cutoff or not retention_hours}

    def describe(snapshot: Snapshot) -> Change | None:
        state = snapshot.state
        expired = [intent for intent, started in state.intents.items() if started <= cutoff]
        if not expired and not _unreferenced(stored, old, state):
            return None
        return Change(replace(state.with_abandoned(expired), fence=snapshot.version + 1))

    snapshot, fenced = commit(stored, "vacuum", describe)
    to_delete = (_unreferenced(stored, old, snapshot.state) if fenced else {}) | _abandoned_data(snapshot)
    _delete(stored, to_delete, old, snapshot.version)
    return VacuumReport(len(to_delete), sum(to_delete.values()), snapshot.version)


def is_vacuum_due(snapshot: Snapshot, interval: float) -> bool:
    """Return whether `interval` seconds have passed since the index was created or a vacuum last deleted files."""
    try:
        last = snapshot.stored.log.read(max(snapshot.state.fence, snapshot.state.created_at)).commit
    except CorruptIndexError:
        return True
    return datetime.fromisoformat(last.time).timestamp() <= time.time() - interval


def remove(stored: StoredIndex) -> bool:
    """Delete an index, even a damaged one. Return False if it was already removed."""

    def attempt() -> bool | None:
        listed = stored.folder.list()
        try:
            newest = stored.log.recover()
        except UnsupportedFormatVersionError:
            raise
        except CorruptIndexError:
            version, state, existed = stored.log.last_version(), State(), True
        else:
            if newest is None or newest.state is None:
                raise stored.not_found()
            version, state, existed = newest.commit.version, newest.state, newest.state.definition is not None
        to_delete = _unreferenced(stored, listed, State())
        if existed or to_delete:
            parent, version = Commit(version, "", "", ""), version + 1
            tombstone = State(fence=version, abandoned=state.with_abandoned(state.intents).abandoned)
            if not try_commit(stored, parent, "remove", Change(tombstone)):
                return None
        _delete(stored, to_delete, listed, version)
        return existed

    return retry_until_committed(stored, attempt)


def _unreferenced(stored: StoredIndex, listed: dict[str, Stat], state: State) -> dict[str, int]:
    needed = {blob.path for blob in state.blobs}
    if state.page_map_bytes:
        needed |= stored.file_table(state.file_table).page_map_sizes.keys()
    return {
        f"{stored.folder.url}/{path}": size
        for path, (size, _, changed_at) in listed.items()
        if stored.folder.is_disposable(path)
        and path not in needed
        # A killed Spark leaves folder markers, which obstore lists but can't delete.
        and (size or is_local(stored.folder.url))
        and not (path.endswith(".tmp") and changed_at > time.time() - _TEMP_FILE_SECONDS)
    }


def _abandoned_data(snapshot: Snapshot) -> dict[str, int]:
    """Return the sizes, by URL, of the data files of abandoned appends. No query has ever read them."""
    state = snapshot.state
    return {
        url: stat.size
        for source in (snapshot.definition.sources if state.abandoned else ())
        for url, stat in open_source(snapshot, source).list(None).files.items()
        if intent_of(url) in state.abandoned
    }


def _delete(stored: StoredIndex, urls: dict[str, int], listed: dict[str, Stat], newest: int) -> None:
    folder = stored.folder
    requests_in_parallel(folder.storage.delete, urls, folder.url)
    for staging in {"/".join(path.split("/")[:2]) for path in listed if f"{folder.url}/{path}" in urls}:
        if staging.startswith("staging/"):
            folder.storage.tidy(f"{folder.url}/{staging}")

    def shrink(path: str) -> None:
        # Shrink rather than delete: a stalled writer could otherwise claim the version number again.
        with suppress(CorruptIndexError):
            entry = stored.log.read(version_of(path) or 0).commit
            folder.storage.put(f"{folder.url}/{path}", Manifest(entry, None).encode())

    large = [
        path
        for path, stat in listed.items()
        if 0 < (version_of(path) or 0) < newest and stat.size > _SHRUNK_MANIFEST_BYTES
    ]
    requests_in_parallel(shrink, large, folder.url)
