"""The store on local disk and mounted file systems."""

import errno
import os
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from airflow_provider_ariadne.core.errors import InvalidArgumentError, StorageError
from airflow_provider_ariadne.core.storage.base import DataFile, Stat
from airflow_provider_ariadne.core.storage.listed import Listed


@contextmanager
def _as_storage_error(url: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except OSError as error:
        raise _storage_error(url, error) from error


def _storage_error(url: str, error: OSError) -> StorageError:
    return StorageError(f"Can't access {url}: {error.strerror or error}")


def _to_stat(info: os.stat_result) -> Stat:
    # ctime catches a rewrite that restores mtime, as `cp -p` and rsync do.
    return Stat(info.st_size, f"{info.st_mtime_ns}-{info.st_ctime_ns}", info.st_ctime)


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _fsync_folder(folder: str) -> None:
    with _opened(folder) as descriptor:
        os.fsync(descriptor)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folder(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder)
        _fsync_folder(os.path.dirname(folder))


def _link(temp: str, url: str) -> None:
    try:
        os.link(temp, url)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EMLINK):
            raise
        raise InvalidArgumentError(
            f"The file system of {os.path.dirname(url)} has no hard links, without which two writers could overwrite "
            "each other. If it is a mounted bucket, make the bucket's URL (s3://, gs://, abfss://) the storage path."
        ) from None


class LocalStore:
    def list(self, folder: str, skip: Callable[[str, str], bool] | None = None, expected: Sequence[str] = ()) -> Listed:
        found, waiting = Listed(), [folder]
        urls, sizes, tokens, changed_at = found.urls, found.sizes, found.tokens, found.changed_at
        while waiting:
            parent = waiting.pop()
            # With a directory descriptor, each stat resolves one name instead of the whole path.
            with (
                _as_storage_error(parent),
                suppress(FileNotFoundError, NotADirectoryError),
                _opened(parent) as descriptor,
                os.scandir(descriptor) as entries,
            ):
                for entry in entries:
                    name = entry.name
                    if skip and skip(parent, name):
                        continue
                    try:
                        info = entry.stat()
                    except FileNotFoundError:
                        continue
                    if stat.S_ISREG(info.st_mode):
                        # As `_to_stat`, whose call and tuple would add a third to a listing's time.
                        urls.append(f"{parent}/{name}")
                        sizes.append(info.st_size)
                        tokens.append(f"{info.st_mtime_ns}-{info.st_ctime_ns}")
                        changed_at.append(info.st_ctime)
                    elif stat.S_ISDIR(info.st_mode):
                        waiting.append(f"{parent}/{name}")
        return found

    def folders(self, folder: str) -> set[str]:
        with _as_storage_error(folder), suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            return {entry.name for entry in entries if entry.is_dir()}
        return set()

    def stat(self, url: str) -> Stat | None:
        # A query checks every file that it has read, and context managers would cost more than the call.
        try:
            info = os.stat(url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _storage_error(url, error) from error
        return _to_stat(info) if stat.S_ISREG(info.st_mode) else None

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        # Every query calls this several times, so it has no buffered file and no context manager.
        try:
            descriptor = os.open(url, os.O_RDONLY)
            try:
                left, pieces = os.fstat(descriptor).st_size - start if length is None else length, []
                while left > 0 and (piece := os.pread(descriptor, left, start)):
                    pieces.append(piece)
                    start, left = start + len(piece), left - len(piece)
                return b"".join(pieces)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise _storage_error(url, error) from error

    def read_ranges(self, file: DataFile, starts: Sequence[int], buffers: Sequence[memoryview]) -> None:
        with _as_storage_error(file.url):
            descriptor = os.open(file.url, os.O_RDONLY)
            try:
                for start, buffer in zip(starts, buffers, strict=True):
                    while (count := os.preadv(descriptor, [buffer], start)) and count < len(buffer):
                        start, buffer = start + count, buffer[count:]
                file.require_match(_to_stat(os.fstat(descriptor)))
            finally:
                os.close(descriptor)

    def open(self, file: DataFile, whole_bytes: int) -> pa.NativeFile:
        with _as_storage_error(file.url):
            return pa.OSFile(file.url)

    def create(self, url: str, data: bytes) -> None:
        self._write(url, data, _link)

    def put(self, url: str, data: bytes | bytearray) -> None:
        self._write(url, data, os.replace)

    def move(self, url: str, target: str) -> None:
        with _as_storage_error(url):
            _make_folder(os.path.dirname(target))
            os.replace(url, target)
            _fsync_folder(os.path.dirname(target))

    def delete(self, url: str) -> None:
        with _as_storage_error(url), suppress(FileNotFoundError):
            os.unlink(url)

    def tidy(self, folder: str) -> None:
        for inner, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):
                os.rmdir(inner)

    def _write(self, url: str, data: bytes | bytearray, publish: Callable[[str, str], None]) -> None:
        folder = os.path.dirname(url)
        temp = f"{folder}/.{uuid.uuid4().hex}.tmp"
        with _as_storage_error(url):
            _make_folder(folder)
            try:
                with open(temp, "xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                publish(temp, url)
            finally:
                self.delete(temp)
            _fsync_folder(folder)
