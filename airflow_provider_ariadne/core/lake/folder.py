"""Lists a source that is a folder or a glob, skipping the hidden files that Spark skips."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from airflow_provider_ariadne.core.errors import StorageError, UnsupportedSourceError
from airflow_provider_ariadne.core.lake.sources import Listing, PartitionFilter
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.storage.base import KEYS_PER_LIST_RANGE, Stat
from airflow_provider_ariadne.core.storage.listed import Listed
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local, parents
from airflow_provider_ariadne.core.tables.logs import ICEBERG_METADATA, has_iceberg_metadata

_TABLE_FOLDERS = {"_delta_log": "a Delta table", ".hoodie": "a Hudi table", "_spark_metadata": "a streaming sink"}
_NOTABLE_ENDINGS = ("._COPYING_", *ICEBERG_METADATA)


def is_hidden(name: str) -> bool:
    return name[0] == "." or (name[0] == "_" and "=" not in name) or name.endswith("._COPYING_")


def list_visible(storage: Storage, folder: str) -> Mapping[str, Stat]:
    """List the files under a folder that Spark would read."""
    return storage.list(folder, lambda _, name: is_hidden(name))


@dataclass
class FolderSource:
    snapshot: Snapshot
    path: SourcePath

    def list(self, only: PartitionFilter | None) -> Listing:
        path, storage, definition = self.path, self.snapshot.stored.storage, self.snapshot.definition
        catalog_parent, _, catalog_name = self.snapshot.stored.catalog_url.rpartition("/")
        unlisted: set[str] = set()
        known = self.snapshot.files.all_folders if only else frozenset()

        def skip(parent: str, name: str) -> bool:
            if name[0] in "_." or name.endswith(_NOTABLE_ENDINGS):
                is_iceberg = name.endswith(ICEBERG_METADATA) and parent.endswith("/metadata")
                if (name in _TABLE_FOLDERS or is_iceberg) and (not path.glob or path.holds(parent)):
                    raise self._refusal(parent, _TABLE_FOLDERS.get(name, "an Iceberg table"))
                return is_hidden(name)
            return name == catalog_name and parent == catalog_parent

        def skip_folder(parent: str, name: str) -> bool:
            # A folder that no update has seen may bring new columns.
            if only and only.rules_out(name) and f"{parent}/{name}" in known:
                unlisted.add(f"{parent}/{name}")
                return True
            return False

        if only:
            listed = Listed.of(storage.list_pruned(path.root, skip, skip_folder, only.depth))
        else:
            # A short listing needn't wait for the file table.
            is_long = self.snapshot.commit.file_count > KEYS_PER_LIST_RANGE and not is_local(path.root)
            listed = Listed.of(storage.list(path.root, skip, self.snapshot.files.urls if is_long else ()))
        if not listed and not is_hidden(path.root.rpartition("/")[2] or "/") and (file := storage.stat(path.root)):
            listed = Listed.of({path.root: file})
        if path.glob:
            listed = listed.where([*map(path.holds, listed)])
        files = listed.where(listed.sizes)
        if definition.exclude:
            files = files.where([not definition.excludes(url) for url in files])
        exists = bool(listed or unlisted) or (
            not path.glob and (os.path.isdir(path.root) if is_local(path.root) else bool(storage.list(path.root)))
        )
        return Listing(files, () if exists else (path.url,), frozenset(unlisted))

    def exists(self) -> bool:
        root = self.path.root
        return os.path.exists(root) if is_local(root) and not self.path.glob else not self.list(None).missing_sources

    def check(self) -> None:
        """Raise if the source lies within a table or a streaming sink, by looking for its log in the parent folders."""
        storage = self.snapshot.stored.storage
        for folder in [self.path.root, *parents(self.path.root)]:
            try:
                names = storage.folders(folder)
            except StorageError:
                # Credentials often cover only a prefix of the bucket.
                return
            for name in names & _TABLE_FOLDERS.keys():
                raise self._refusal(folder, _TABLE_FOLDERS[name])
            if {"data", "metadata"} <= names and has_iceberg_metadata(storage, folder):
                raise self._refusal(folder, "an Iceberg table")

    def _refusal(self, folder: str, table: str) -> UnsupportedSourceError:
        way_out = "Read it with its own Spark reader, or export it to plain files."
        if table in ("a Delta table", "an Iceberg table"):
            root = folder if "Delta" in table else folder.removesuffix("/metadata")
            way_out = f"Create a new index with {root} as its one source, and no format."
        return UnsupportedSourceError(
            f"Can't index {self.path.url}: {folder} belongs to {table}, whose raw files hold dead rows. {way_out}"
        )
