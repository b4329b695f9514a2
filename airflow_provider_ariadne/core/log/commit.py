"""The optimistic commit protocol: compute a change to the newest version, claim the next number, retry on a race."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TypeVar

from airflow_provider_ariadne.core.errors import CommitConflictError, CorruptIndexError, FilesChangedError
from airflow_provider_ariadne.core.log.file_table import FileTable
from airflow_provider_ariadne.core.log.manifest import Commit, Manifest, State
from airflow_provider_ariadne.core.log.membership import Membership
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.retry import retrying
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.storage.folder import Blob, IndexFolder

T = TypeVar("T")

_COMMIT_ATTEMPTS = 1000
_WORK_ATTEMPTS = 50
_MAX_SCHEMA_CHANGES = 20


@dataclass(frozen=True)
class Change:
    """What one commit changes: the new state, and the counts for `history()`."""

    state: State
    # None leaves the stored file table or membership unchanged.
    files: FileTable | None = None
    membership: Membership | None = None
    added: int = 0
    changed: int = 0
    removed: int = 0
    intent: str = ""
    schema_changes: tuple[str, ...] = ()


class Staged:
    """Runs and page maps that are written but not yet committed."""

    def __init__(self, origin: Snapshot, runs: Sequence[Run] = (), page_maps: Sequence[Blob] = ()) -> None:
        self.runs = tuple(runs)
        # Keyed by each blob's original path, which file rows still refer to after a copy.
        self.page_maps = {blob.path: blob for blob in page_maps}
        self._origin = origin
        self._fence = origin.state.fence

    def rebase(self, snapshot: Snapshot) -> None:
        """Make the staged files safe to commit on top of a newer snapshot, copying them if a vacuum has run."""
        folder = snapshot.stored.folder
        if snapshot.state.uid != self._origin.state.uid:
            raise CommitConflictError(f"Index {folder.name!r} was removed and created again during this call.")
        if snapshot.state.fence != self._fence:
            # The vacuum may still be deleting our files, but copies under new names aren't on its list.
            self.runs = tuple(
                replace(run, segments=tuple(replace(each, blob=_copied(folder, each.blob)) for each in run.segments))
                for run in self.runs
            )
            self.page_maps = {path: _copied(folder, blob) for path, blob in self.page_maps.items()}
            self._fence = snapshot.state.fence


def _copied(folder: IndexFolder, blob: Blob) -> Blob:
    try:
        return folder.write(folder.read(blob), blob.path.rpartition(".")[2])
    except CorruptIndexError:
        raise CommitConflictError(f"A vacuum of index {folder.name!r} took this call's uncommitted files.") from None


def commit(
    stored: StoredIndex, operation: str, describe: Callable[[Snapshot], Change | None], staged: Staged | None = None
) -> tuple[Snapshot, Change | None]:
    """Commit the change that `describe` computes from the newest snapshot, and return the new snapshot and that change.

    `describe` is called again after each lost race. If it returns None, nothing is committed.
    """

    def attempt(snapshot: Snapshot) -> tuple[Snapshot, Change | None] | None:
        if staged:
            staged.rebase(snapshot)
        change = describe(snapshot)
        if change is None:
            repair_head(snapshot)
            return snapshot, None
        manifest = try_commit(stored, snapshot.commit, operation, change)
        return (stored.snapshot_of(manifest), change) if manifest else None

    return retry_until_committed(stored, lambda: stored.reading(attempt))


def repair_head(snapshot: Snapshot) -> None:
    """Update a stale head marker, as left by a writer that died right after its commit."""
    head = snapshot.stored.log.head()
    if head is None or head.commit.version < snapshot.version:
        snapshot.stored.log.advance_head(Manifest(snapshot.commit, snapshot.state))


def try_commit(stored: StoredIndex, parent: Commit, operation: str, change: Change) -> Manifest | None:
    """Write the change as the version after `parent`. Return None if another writer took that version first."""
    state, files, now = change.state, change.files, datetime.now(UTC).isoformat()
    counts = change.added, change.changed, change.removed
    entry = Commit(parent.version + 1, uuid.uuid4().hex, now, operation, *counts, intent=change.intent)
    entry = replace(entry, schema_changes=change.schema_changes[:_MAX_SCHEMA_CHANGES])
    if files is None:
        entry = replace(entry, file_count=parent.file_count, data_bytes=parent.data_bytes)
    else:
        good = ~files.is_bad
        entry = replace(entry, file_count=int(good.sum()), data_bytes=int(files.sizes[good].sum()))
        layers = [] if files.touched is None else [*map(stored.file_layer, state.file_table)]
        kept, data = files.next_layer(layers)
        blobs = (*state.file_table[:kept], stored.folder.write(data, "parquet")) if len(files) else ()
        state = replace(state, file_table=blobs, page_map_bytes=sum(files.page_map_sizes.values()))
    if change.membership is not None:
        kept, data = change.membership.next_layer([stored.membership_layer(each[0]) for each in state.membership])
        copies = (stored.folder.write(data, "json"), stored.folder.write(data, "json"))
        state = replace(state, membership=(*state.membership[:kept], copies))
    if any(counts):
        state = replace(
            state,
            data_version=entry.version,
            last_update=now,
            total_added=state.total_added + change.added,
            total_changed=state.total_changed + change.changed,
            total_removed=state.total_removed + change.removed,
        )
    manifest = Manifest(entry, state)
    if not stored.log.claim(manifest):
        return None
    stored.log.advance_head(manifest)
    return manifest


class _VersionTakenError(CommitConflictError):
    """Another writer committed the version first. Unlike other conflicts, this needs only the commit repeated."""


def retry_until_committed(stored: StoredIndex, attempt: Callable[[], T | None]) -> T:
    """Call `attempt` until it returns a value. None means that another writer took its version."""

    def win() -> T:
        if (result := attempt()) is None:
            raise _VersionTakenError(f"Other writers of index {stored.name!r} won {_COMMIT_ATTEMPTS} commits in a row.")
        return result

    return retrying(win, _VersionTakenError, _COMMIT_ATTEMPTS)


def retry_on_conflict(stored: StoredIndex, work: Callable[[Snapshot], T]) -> T:
    """Run `work` on the newest snapshot, and again if another writer or a changed data file invalidates it."""
    return retrying(lambda: stored.reading(work), (CommitConflictError, FilesChangedError), _WORK_ATTEMPTS)
