"""Resets an index to its definition and membership, which are stored twice and so survive damage."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from airflow_provider_ariadne.core.errors import CorruptIndexError, SourceNotFoundError
from airflow_provider_ariadne.core.lake.changes import wait_out_clock_tick
from airflow_provider_ariadne.core.lake.listing import compare_listing, list_files
from airflow_provider_ariadne.core.log.commit import Change, retry_until_committed, try_commit
from airflow_provider_ariadne.core.log.file_table import FileRow, FileTable
from airflow_provider_ariadne.core.log.manifest import State
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.storage.folder import Blob
from airflow_provider_ariadne.core.upkeep.pending import Completeness


def reset(stored: StoredIndex, completeness: Completeness) -> Change:
    """Commit a version that lists the complete files but has no keys. Queries scan them until the next update."""

    def attempt() -> Change | None:
        # Caches would hide the damage.
        fresh = StoredIndex(stored.folder)
        snapshot = fresh.snapshot_of(fresh.log.recover())
        try:
            change = _without_keys(snapshot, completeness)
        except CorruptIndexError:
            # A vacuum may have taken this version's files.
            if fresh.log.last_version() > snapshot.version:
                return None
            raise
        return change if try_commit(stored, snapshot.commit, "rebuild", change) else None

    return retry_until_committed(stored, attempt)


def _without_keys(snapshot: Snapshot, completeness: Completeness) -> Change:
    stored = snapshot.stored
    state = _readable_parts(stored, snapshot.state)
    if not all(state.membership):
        raise CorruptIndexError(
            f"Index {stored.name!r} can't be rebuilt: both copies of its added and excluded files are lost. "
            f"Restore {stored.folder.url} from a backup, or remove the index and create it again."
        )
    snapshot = replace(snapshot, state=state)
    listing = list_files(snapshot)
    if snapshot.commit.file_count and not (listing.files or listing.table):
        raise SourceNotFoundError(f"Index {stored.name!r} held files and its sources now list none. Restore them.")
    wait_out_clock_tick(listing.files.values())
    files = compare_listing(snapshot, listing)
    known = [row.file for row in files.table.at(np.flatnonzero(files.current))]
    complete = sorted(known + completeness.complete(snapshot, files.fresh, listing.files))
    rows = [FileRow(state.next_file_id + place, file) for place, file in enumerate(complete)]
    definition = snapshot.definition.renewed(snapshot.definition.columns)
    membership = snapshot.membership if state.membership else None
    state = replace(state, definition=definition, runs=(), membership=(), next_file_id=state.next_file_id + len(rows))
    return Change(state, FileTable.empty().with_rows(rows), membership, added=len(rows))


def _readable_parts(stored: StoredIndex, state: State) -> State:
    def is_readable(blob: Blob) -> bool:
        with suppress(CorruptIndexError):
            return stored.folder.read(blob) is not None
        return False

    table = state.file_table if all(map(is_readable, state.file_table)) else ()
    membership = tuple(tuple(filter(is_readable, copies)) for copies in state.membership)
    return replace(state, file_table=table, membership=membership)
