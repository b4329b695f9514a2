"""The `Store` protocol, and the types that all stores share."""

import io
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import sleep
from typing import NamedTuple, Protocol

import pyarrow as pa

from airflow_provider_ariadne.core.errors import FilesChangedError

# The number of attempts for requests that the store's client doesn't retry itself.
ATTEMPTS = 8
# A remote file up to this size is fetched whole, since range requests would save no time.
WHOLE_BYTES = 256 * 1024
# Byte ranges closer than this are fetched together, which is cheaper than another request.
GAP_BYTES = 64 * 1024
# Just under one page of results, so that each key range of a parallel listing takes one request.
KEYS_PER_LIST_RANGE = 900
# The token prefix of files listed in a table's log. They never change, and the store can't check their tokens.
IMMUTABLE = "log:"


def back_off(failures: int) -> None:
    """Sleep before a retry, with exponential backoff and jitter."""
    sleep(random.uniform(0.5, 1) * 0.02 * 2**failures)


def nearby_ranges(starts: Sequence[int], sizes: Sequence[int], gap: int = GAP_BYTES) -> list["MergedRange"]:
    """Merge the byte ranges that lie at most `gap` apart, so that each result takes one request."""
    merged: list[MergedRange] = []
    for each in sorted(range(len(starts)), key=starts.__getitem__):
        if not merged or starts[each] > merged[-1].stop + gap:
            merged.append(MergedRange(starts[each], starts[each], []))
        merged[-1].stop = max(merged[-1].stop, starts[each] + sizes[each])
        merged[-1].members.append(each)
    return merged


@dataclass(slots=True)
class MergedRange:
    start: int
    stop: int
    # The numbers of the ranges that it holds.
    members: list[int]


class Stat(NamedTuple):
    size: int
    token: str
    # In epoch seconds.
    changed_at: float


class DataFile(NamedTuple):
    url: str
    size: int
    token: str

    @property
    def is_immutable(self) -> bool:
        return self.token.startswith(IMMUTABLE)

    def matches(self, now: Stat | None) -> bool:
        """Return whether a fresh `stat` result shows this same version of the file."""
        return now is not None and now.size == self.size and (now.token == self.token or self.is_immutable)

    def require_match(self, now: Stat | None) -> None:
        """Raise `FilesChangedError` unless a fresh `stat` result shows this same version of the file."""
        if not self.matches(now):
            raise FilesChangedError(f"{self.url} changed while it was being read.")


class RangeReader(io.RawIOBase):
    """A seekable file object that reads through `fetch(start, length)`."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        length = left if size < 0 else min(size, left)
        data = self._fetch(self._position, length) if length > 0 else b""
        self._position += len(data)
        return data


class Store(Protocol):
    """A file system or a bucket. Reads raise `FileNotFoundError` for a missing file, and `StorageError` otherwise."""

    def list(
        self, folder: str, skip: Callable[[str, str], bool] | None = None, expected: Sequence[str] = ()
    ) -> Mapping[str, Stat]:
        """List files recursively. `skip(parent, name)` leaves out a file or a whole subfolder.

        `expected` are URLs from an earlier listing, used only to split a long listing into parallel requests.
        """

    def folders(self, folder: str) -> set[str]:
        """Return the names of a folder's direct subfolders."""

    def stat(self, url: str) -> Stat | None:
        """Return a file's size and change token, or None if there is no file at the URL."""

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes: ...

    def read_ranges(self, file: DataFile, starts: Sequence[int], buffers: Sequence[memoryview]) -> None:
        """Fill each buffer from its offset in `starts`. Raise `FilesChangedError` if the file has changed."""

    def open(self, file: DataFile, whole_bytes: int) -> pa.NativeFile:
        """Open a file for random access.

        An object store fetches a file of up to `whole_bytes` in one request, and raises `FilesChangedError` if the file
        has changed.
        """

    def create(self, url: str, data: bytes) -> None:
        """Write atomically and durably, or raise `FileExistsError`."""

    def put(self, url: str, data: bytes | bytearray) -> None:
        """Write or replace, atomically and durably."""

    def move(self, url: str, target: str) -> None:
        """Move a file within one disk or bucket, replacing the target."""

    def delete(self, url: str) -> None:
        """Delete a file, if it exists."""

    def tidy(self, folder: str) -> None:
        """Remove the folder's empty subfolders, and the folder itself if it is then empty."""
