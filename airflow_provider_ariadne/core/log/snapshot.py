"""Opens a stored index, and reads consistent snapshots of it."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from typing import Any, TypeVar

from airflow_provider_ariadne.core.errors import CommitConflictError, CorruptIndexError, IndexNotFoundError
from airflow_provider_ariadne.core.log import version1
from airflow_provider_ariadne.core.log.definition import Definition, RunOwner
from airflow_provider_ariadne.core.log.file_table import FileTable
from airflow_provider_ariadne.core.log.log import Log, manifest_path
from airflow_provider_ariadne.core.log.manifest import Commit, Manifest, State
from airflow_provider_ariadne.core.log.membership import Layer, Membership
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.segments.reader import SegmentReader
from airflow_provider_ariadne.core.storage.folder import Blob, IndexFolder
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel

T = TypeVar("T")


class StoredIndex:
    """An index's folder and log, with caches of the immutable files that have passed their checksums."""

    def __init__(self, folder: IndexFolder) -> None:
        self.folder, self.storage, self.name = folder, folder.storage, folder.name
        self.catalog_url = folder.url.rpartition("/")[0]
        self.log = Log(folder)
        self.segments = SegmentReader(folder)
        # It may no longer be the newest.
        self.last_snapshot: Snapshot | None = None
        self.file_layer = lru_cache(32)(lambda blob: FileTable.decode(folder.read(blob)))
        self.file_table = lru_cache(2)(self._read_file_table)
        self.membership_layer = lru_cache(32)(self._read_membership_layer)
        self.membership = lru_cache(2)(self._read_membership)

    def _read_file_table(self, layers: tuple[Blob, ...]) -> FileTable:
        return FileTable.of(requests_in_parallel(self.file_layer, layers, self.folder.url))

    def _read_membership(self, layers: tuple[tuple[Blob, ...], ...]) -> Membership:
        firsts = [copies[0] for copies in layers]
        return Membership.of(requests_in_parallel(self.membership_layer, firsts, self.folder.url))

    def _read_membership_layer(self, blob: Blob) -> Layer:
        layer = json.loads(self.folder.read(blob))
        if "excluded" not in layer:
            return layer
        stat = self.storage.stat(f"{self.folder.url}/{blob.path}")
        return version1.membership(layer, stat.changed_at if stat else time.time())

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredIndex, (self.folder,)

    def snapshot(self) -> "Snapshot":
        return self.snapshot_of(self.log.newest())

    def snapshot_of(self, manifest: Manifest | None) -> "Snapshot":
        if manifest is None or manifest.state is None or manifest.state.definition is None:
            raise self.not_found()
        snapshot = self.last_snapshot
        if snapshot is None or snapshot.commit != manifest.commit or snapshot.state != manifest.state:
            snapshot = self.last_snapshot = Snapshot(self, manifest.commit, manifest.state, manifest.state.definition)
        return snapshot

    def not_found(self) -> IndexNotFoundError:
        return IndexNotFoundError(f"There is no index {self.name!r} in {self.catalog_url}. Create it first.")

    def reading(self, read: Callable[["Snapshot"], T], newest: "Snapshot | None" = None) -> T:
        """Call `read` on the newest snapshot, and retry on a newer one if a vacuum deletes its files meanwhile."""
        snapshot = newest or self.snapshot()
        while True:
            try:
                return read(snapshot)
            except CorruptIndexError:
                fence, snapshot = snapshot.state.fence, self.snapshot()
                if snapshot.state.fence == fence:
                    raise


@dataclass(frozen=True)
class Snapshot:
    """One version of an index. Its file table and membership are loaded on first use."""

    stored: StoredIndex
    commit: Commit
    state: State
    definition: Definition
    _derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    _locks: dict[object, Lock] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.stored, self.commit, self.state, self.definition)

    def derived(self, compute: Callable[["Snapshot"], T]) -> T:
        """Return what a pure function gives for this version. One thread computes it, and any others wait."""
        if compute not in self._derived:
            # A forked child may inherit a lock that is held, so each process has its own.
            with self._locks.setdefault((os.getpid(), compute), Lock()):
                if compute not in self._derived:
                    self._derived[compute] = compute(self)
        return self._derived[compute]

    @property
    def version(self) -> int:
        return self.commit.version

    @property
    def manifest_url(self) -> str:
        return f"{self.stored.folder.url}/{manifest_path(self.version)}"

    @property
    def files(self) -> FileTable:
        return self.derived(_file_table)

    @property
    def membership(self) -> Membership:
        return self.derived(_membership)

    @property
    def retired_ids(self) -> int:
        return self.state.next_file_id - len(self.files)

    @property
    def segment_count(self) -> int:
        return sum(len(run.segments) for run in self.state.runs)

    def runs_of(self, owner: RunOwner) -> list[Run]:
        return [run for run in self.state.runs if run.column_id == owner.id]

    def require_same_layouts(self, origin: "Snapshot") -> None:
        """Raise `CommitConflictError` unless inspecting a file gives the same layout as it did under `origin`."""
        now, then = self.definition, origin.definition
        if (now.pinned, now.options, now.sources) != (then.pinned, then.options, then.sources):
            raise CommitConflictError(f"Index {self.stored.name!r} was redefined while its files were read.")

    def require_no_vacuum(self) -> None:
        """Raise `CommitConflictError` if a vacuum has run since this version, as it may have deleted staged files."""
        if self.stored.snapshot().state.fence != self.state.fence:
            raise CommitConflictError(f"Index {self.stored.name!r} was vacuumed while this call had files staged.")


def _file_table(snapshot: Snapshot) -> FileTable:
    return snapshot.stored.file_table(snapshot.state.file_table)


def _membership(snapshot: Snapshot) -> Membership:
    return snapshot.stored.membership(snapshot.state.membership)
