"""The store on HDFS, through hdfs-native. It takes its settings from HADOOP_CONF_DIR, as Spark does."""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import pyarrow as pa

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.forks import require_usable
from airflow_provider_ariadne.core.retry import retrying
from airflow_provider_ariadne.core.storage.base import ATTEMPTS, DataFile, RangeReader, Stat, back_off
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel

try:
    from hdfs_native import Client, FileReader, FileStatus, WriteOptions
except ModuleNotFoundError:
    raise StorageError("HDFS needs hdfs-native. Run `pip install hdfs-native` wherever Ariadne runs.") from None


@contextmanager
def _as_storage_error(url: str) -> Iterator[None]:
    require_usable("hdfs-native", f"access {url}")
    try:
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except (RuntimeError, OSError, ValueError) as error:
        # The name node sends its whole stack trace.
        cause = str(error).replace("\\n", "\n").partition("\n")[0]
        if "ParentNotDirectoryException" in cause or "is not a directory" in cause:
            raise FileNotFoundError(url) from None
        raise StorageError(f"Can't access {url}: {cause}") from None


def _to_stat(status: FileStatus) -> Stat:
    # The name node stamps a file, to the millisecond, whenever it is written, appended to or truncated.
    return Stat(status.length, str(status.modification_time), status.modification_time / 1000)


class HdfsStore:
    """A `Store` for one name node or name service."""

    def __init__(self, root: str) -> None:
        self._root = root
        with _as_storage_error(root):
            self._client = Client(root)

    def list(
        self, folder: str, skip: Callable[[str, str], bool] | None = None, expected: Sequence[str] = ()
    ) -> dict[str, Stat]:
        found: dict[str, Stat] = {}
        level = [folder]
        while level:
            listings, level = zip(level, requests_in_parallel(self._entries, level, folder), strict=True), []
            for parent, entries in listings:
                for name, status in entries.items():
                    if skip and skip(parent, name):
                        continue
                    if status.isdir:
                        level.append(f"{parent}/{name}")
                    else:
                        found[f"{parent}/{name}"] = _to_stat(status)
        return found

    def folders(self, folder: str) -> set[str]:
        return self.children(folder)[1]

    def children(self, folder: str) -> tuple[dict[str, Stat], set[str]]:
        """Return a folder's direct files and the names of its direct subfolders."""
        entries = self._entries(folder)
        files = {f"{folder}/{name}": _to_stat(status) for name, status in entries.items() if not status.isdir}
        return files, {name for name, status in entries.items() if status.isdir}

    def stat(self, url: str) -> Stat | None:
        with suppress(FileNotFoundError), _as_storage_error(url):
            status = self._client.get_file_info(self._path(url))
            return None if status.isdir else _to_stat(status)
        return None

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        def attempt() -> bytes:
            reader, _ = self._opened(url)
            left = max(len(reader) - start, 0)
            return reader.read_range(start, left if length is None else min(length, left)) if left else b""

        with _as_storage_error(url):
            # A file that is replaced, as the head marker often is, can lose its blocks between the two requests.
            return retrying(attempt, RuntimeError, 2)

    def read_ranges(self, file: DataFile, starts: Sequence[int], buffers: Sequence[memoryview]) -> None:
        def fill(place: int) -> None:
            buffers[place][:] = self._range(file, reader, starts[place], len(buffers[place]))

        reader = self._reader(file)
        requests_in_parallel(fill, range(len(starts)), file.url)

    def open(self, file: DataFile, whole_bytes: int) -> pa.NativeFile:
        fetch = partial(self._range, file, self._reader(file))
        if file.size <= whole_bytes:
            return pa.BufferReader(fetch(0, file.size))
        return pa.PythonFile(RangeReader(fetch, file.size), mode="r")

    def create(self, url: str, data: bytes) -> None:
        self._write(url, data, overwrite=False)

    def put(self, url: str, data: bytes | bytearray) -> None:
        self._write(url, data, overwrite=True)

    def move(self, url: str, target: str) -> None:
        with _as_storage_error(url):
            self._client.mkdirs(os.path.dirname(self._path(target)), create_parent=True)
            self._client.rename(self._path(url), self._path(target), overwrite=True)

    def delete(self, url: str) -> None:
        with suppress(FileNotFoundError), _as_storage_error(url):
            self._client.delete(self._path(url))

    def tidy(self, folder: str) -> None:
        for name in self.folders(folder):
            self.tidy(f"{folder}/{name}")
        # The name node refuses to delete a folder that holds anything.
        with suppress(StorageError):
            if not self._entries(folder) and not self.stat(folder):
                self.delete(folder)

    def _path(self, url: str) -> str:
        return url.removeprefix(self._root) or "/"

    def _entries(self, folder: str) -> dict[str, FileStatus]:
        path = self._path(folder)
        with suppress(FileNotFoundError), _as_storage_error(folder):
            # Listing a file returns that file, which is not a child.
            return {os.path.basename(each.path): each for each in self._client.list_status(path) if each.path != path}
        return {}

    def _opened(self, url: str) -> tuple[FileReader, Stat]:
        """Open a file, retrying while it reads short, as it does until the data nodes report its last block."""
        for attempt in range(ATTEMPTS):
            reader = self._client.read(self._path(url))
            if len(reader) >= (now := _to_stat(self._client.get_file_info(self._path(url)))).size:
                return reader, now
            back_off(attempt)
        raise StorageError(f"Can't read all of {url}: it is still being written.")

    def _reader(self, file: DataFile) -> FileReader:
        """Open a file and check its token. One check covers all reads, since a reader keeps its original blocks."""
        with _as_storage_error(file.url):
            reader, now = self._opened(file.url)
        file.require_match(now)
        return reader

    def _range(self, file: DataFile, reader: FileReader, start: int, length: int) -> bytes:
        try:
            with _as_storage_error(file.url):
                return reader.read_range(start, length) if length else b""
        except StorageError:
            file.require_match(self.stat(file.url))
            raise

    def _write(self, url: str, data: bytes | bytearray, overwrite: bool) -> None:
        """Write to a temporary file and rename it atomically, so that no reader sees a partial file."""
        temp = f"{os.path.dirname(url)}/.{uuid.uuid4().hex}.tmp"
        try:
            with _as_storage_error(url):
                with self._client.create(self._path(temp), WriteOptions(create_parent=True)) as file:
                    file.write(data)
                self._client.rename(self._path(temp), self._path(url), overwrite)
        except (FileExistsError, FileNotFoundError, StorageError):
            self.delete(temp)
            raise
