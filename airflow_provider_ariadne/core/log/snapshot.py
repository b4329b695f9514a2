"""Opens a stored index, and reads consistent snapshots of it."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from airflow_provider_ariadne.core.errors import CommitConflictError, CorruptIndexError, IndexNotFoundError
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.log import version1
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.file_table import FileTable
from airflow_provider_ariadne.core.log.log import Log, manifest_path
from airflow_provider_ariadne.core.log.manifest import Commit, Manifest, State
from airflow_provider_ariadne.core.log.membership import Layer, Membership
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.segments.reader import SegmentReader
from airflow_provider_ariadne.core.storage.folder import Blob, IndexFolder

T = TypeVar("T")


class StoredIndex:
    """An index's folder and log, with caches of the immutable files that have passed their checksums."""

    def __init__(self, folder: IndexFolder) -> None:
        self.folder, self.storage, self.name = folder, folder.storage, folder.name
        self.catalog_url = folder.url.rpartition("/")[0]
        self.log = Log(folder)
        self.segments = SegmentReader(folder)
        self.file_layer = lru_cache(32)(lambda blob: FileTable.decode(folder.read(blob)))
        self.file_table = lru_cache(2)(lambda blobs: FileTable.of([*map(self.file_layer, blobs)]))
        self.membership_layer = lru_cache(32)(self._read_membership_layer)
        self.membership = lru_cache(2)(
            lambda layers: Membership.of([self.membership_layer(each[0]) for each in layers])
        )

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
        return Snapshot(self, manifest.commit, manifest.state, manifest.state.definition)

    def not_found(self) -> IndexNotFoundError:
        return IndexNotFoundError(f"There is no index {self.name!r} in {self.catalog_url}. Create it first.")

    def reading(self, read: Callable[["Snapshot"], T]) -> T:
        """Call `read` on the newest snapshot, and retry on a newer one if a vacuum deletes its files meanwhile."""
        snapshot = self.snapshot()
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

    @property
    def version(self) -> int:
        return self.commit.version

    @property
    def manifest_url(self) -> str:
        return f"{self.stored.folder.url}/{manifest_path(self.version)}"

    @cached_property
    def files(self) -> FileTable:
        return self.stored.file_table(self.state.file_table)

    @cached_property
    def membership(self) -> Membership:
        return self.stored.membership(self.state.membership)

    @property
    def retired_ids(self) -> int:
        return self.state.next_file_id - len(self.files)

    @property
    def segment_count(self) -> int:
        return sum(len(run.segments) for run in self.state.runs)

    def runs_of(self, column: ColumnIndex[Any] | Covering) -> list[Run]:
        return [run for run in self.state.runs if column.owns(run)]

    def require_no_vacuum(self) -> None:
        """Raise `CommitConflictError` if a vacuum has run since this version, as it may have deleted staged files."""
        if self.stored.snapshot().state.fence != self.state.fence:
            raise CommitConflictError(f"Index {self.stored.name!r} was vacuumed while this call had files staged.")
