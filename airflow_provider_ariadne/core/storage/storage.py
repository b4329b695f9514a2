"""Routes each URL to its store."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.storage.base import ATTEMPTS, WHOLE_BYTES, DataFile, Stat, Store, back_off
from airflow_provider_ariadne.core.storage.local import LocalStore
from airflow_provider_ariadne.core.storage.options import environment_options, with_static_credentials
from airflow_provider_ariadne.core.storage.role import Role
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_hdfs, is_local, split_bucket

# With more subfolders than this, one recursive listing takes fewer requests than listing each.
_MAX_FOLDERS_WALKED = 32


class Storage:
    """Dispatches file operations to each URL's `Store`. `options` are the keyword arguments of obstore's stores."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(options or {})
        self._local = LocalStore()
        self._buckets: dict[str, Store] = {}
        # Set only after unpickling on an executor: each bucket's settings from the driver's environment.
        self._inherited: dict[str, dict[str, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        renews_itself = isinstance(self.options.get("credential_provider"), Role)
        own = {bucket: environment_options(self.options, bucket) for bucket in [*self._buckets] if not is_hdfs(bucket)}
        state = {"_inherited": own | self._inherited}
        return Storage, (self.options if renews_itself else with_static_credentials(self.options),), state

    def store(self, url: str) -> Store:
        if is_local(url):
            return self._local
        bucket = split_bucket(url)[0]
        if bucket not in self._buckets:
            self._buckets[bucket] = self._connect(bucket)
        return self._buckets[bucket]

    def _connect(self, bucket: str) -> Store:
        if is_hdfs(bucket):
            from airflow_provider_ariadne.core.storage.hdfs import HdfsStore

            return HdfsStore(bucket)
        from airflow_provider_ariadne.core.storage.remote import RemoteStore

        return RemoteStore(bucket, self._inherited.get(bucket, {}) | self.options)

    def list(
        self, folder: str, skip: Callable[[str, str], bool] | None = None, expected: Sequence[str] = ()
    ) -> Mapping[str, Stat]:
        return self.store(folder).list(folder, skip, expected)

    def list_pruned(
        self, folder: str, skip: Callable[[str, str], bool], skip_folder: Callable[[str, str], bool], depth: int
    ) -> Mapping[str, Stat]:
        """List files recursively, without entering folders in the top `depth` levels that `skip_folder` rejects."""
        if is_local(folder):
            return self.list(
                folder,
                lambda parent, name: (
                    skip(parent, name)
                    or ("=" in name and os.path.isdir(f"{parent}/{name}") and skip_folder(parent, name))
                ),
            )
        children = getattr(self.store(folder), "children", None)
        if children is None or not depth:
            return self.list(folder, skip)
        files, names = children(folder)
        kept = [f"{folder}/{name}" for name in names if not (skip(folder, name) or skip_folder(folder, name))]
        if len(kept) > _MAX_FOLDERS_WALKED and 2 * len(kept) > len(names):
            return self.list(folder, skip)
        files = {url: stat for url, stat in files.items() if not skip(*url.rsplit("/", 1))}
        below = requests_in_parallel(lambda each: self.list_pruned(each, skip, skip_folder, depth - 1), kept, folder)
        for found in below:
            files |= found
        return files

    def folders(self, folder: str) -> set[str]:
        return self.store(folder).folders(folder)

    def stat(self, url: str) -> Stat | None:
        return self.store(url).stat(url)

    def stat_existing(self, urls: Iterable[str]) -> dict[str, Stat]:
        """Return the `Stat` of each of these files that exists, in order of URL."""
        ordered = sorted(urls)
        # Local paths sort first, so the last URL is remote if any is.
        stats = requests_in_parallel(self.stat, ordered, ordered[-1] if ordered else "/")
        return {url: stat for url, stat in zip(ordered, stats, strict=True) if stat}

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        return self.store(url).read(url, start, length)

    def read_ranges(self, file: DataFile, starts: Sequence[int], buffers: Sequence[memoryview]) -> None:
        self.store(file.url).read_ranges(file, starts, buffers)

    def open(self, file: DataFile, whole_bytes: int = WHOLE_BYTES) -> pa.NativeFile:
        return self.store(file.url).open(file, whole_bytes)

    def create(self, url: str, data: bytes) -> bytes:
        """Create a file unless it exists, and return its stored contents. After `StorageError` it may exist or not."""
        for attempt in range(ATTEMPTS):
            try:
                self.store(url).create(url, data)
                return data
            except (FileExistsError, StorageError) as error:
                failure = error
            # An error doesn't prove that the write failed: its reply may have been lost. Read the file to find out.
            with suppress(FileNotFoundError, StorageError):
                return self.read(url)
            if isinstance(failure, FileExistsError):  # obstore has waited by itself before any other failure.
                back_off(attempt)
        raise StorageError(f"Can't create {url}: {failure}") from failure

    def put(self, url: str, data: bytes | bytearray) -> None:
        self.store(url).put(url, data)

    def move(self, url: str, target: str) -> None:
        self.store(url).move(url, target)

    def delete(self, url: str) -> None:
        self.store(url).delete(url)

    def tidy(self, folder: str) -> None:
        self.store(folder).tidy(folder)

    def is_unchanged(self, file: DataFile) -> bool:
        return file.matches(self.stat(file.url))
