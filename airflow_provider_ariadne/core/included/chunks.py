"""Gives a segment's bytes as one buffer, whose chunks are checked against their checksums before they are used."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.segments.selection import concat_ranges
from airflow_provider_ariadne.core.storage.base import IMMUTABLE, DataFile, Stat
from airflow_provider_ariadne.core.storage.folder import Blob, IndexFolder
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel

_CHUNK_BITS = 13
CHUNK_BYTES = 2**_CHUNK_BITS
_CHUNKS_PER_REQUEST = 8 * 2**20 // CHUNK_BYTES


class Ranges(NamedTuple):
    """Half-open ranges of rows or of bytes."""

    starts: np.ndarray
    stops: np.ndarray


def chunk_checksums(body: memoryview, chunks: np.ndarray | None = None) -> np.ndarray:
    """Hash these chunks of a segment's body, or all of them."""
    starts = range(0, len(body), CHUNK_BYTES) if chunks is None else (chunks << _CHUNK_BITS).tolist()
    digest = xxhash.xxh3_64_intdigest
    return np.array([digest(body[start : start + CHUNK_BYTES]) for start in starts], np.uint64)


def require_full_size(folder: IndexFolder, blob: Blob) -> Stat:
    """Return a segment's `stat`. Raise `CorruptIndexError` if it is missing or has the wrong size."""
    stat = folder.storage.stat(f"{folder.url}/{blob.path}")
    if stat is None or stat.size != blob.size:
        raise folder.damaged(blob.path, "fails its checksum" if stat else "is missing") from None
    return stat


@contextmanager
def detecting_truncation(folder: IndexFolder, blob: Blob) -> Iterator[None]:
    """Report a failed read as damage if the segment is missing or cut short. Stores have many errors for that."""
    try:
        yield
    except (OSError, StorageError, ValueError):
        require_full_size(folder, blob)
        raise


class CheckedBytes:
    """A segment's body. Only the ranges that have been passed to `require` may be read."""

    is_remote = False

    def __init__(
        self, folder: IndexFolder, blob: Blob, buffer: pa.Buffer, checksums: np.ndarray, is_checked: np.ndarray
    ) -> None:
        self._folder, self._blob, self._checksums, self._is_checked = folder, blob, checksums, is_checked
        self.buffer, self.view = buffer, memoryview(buffer)
        self.is_all_checked = bool(is_checked.all())

    def require(self, *ranges: Ranges) -> None:
        """Make these ranges of bytes readable. Raise `CorruptIndexError` if any is damaged."""
        if self.is_all_checked or not ranges:
            return
        starts, stops = ranges[0] if len(ranges) == 1 else map(np.concatenate, zip(*ranges, strict=True))
        first, last = starts >> _CHUNK_BITS, (stops - 1) >> _CHUNK_BITS
        chunks = np.concatenate([first, last]) if (last - first).max(initial=0) < 2 else concat_ranges(first, last + 1)
        chunks = chunks[~self._is_checked.take(chunks, mode="clip")]
        if not len(chunks):
            return
        is_wanted = np.zeros(len(self._is_checked), bool)
        is_wanted.put(chunks, True, mode="clip")
        chunks = np.flatnonzero(is_wanted)
        self._load(chunks)
        if (chunk_checksums(self.view, chunks) != self._checksums[chunks]).any():
            raise self._folder.damaged(self._blob.path, "fails its checksum")
        self._is_checked[chunks] = True
        self.is_all_checked = bool(self._is_checked.all())

    def _load(self, chunks: np.ndarray) -> None:
        """Do nothing, since the buffer already has the file's bytes."""


class FetchedBytes(CheckedBytes):
    """The body of a segment in an object store, filled by range requests. Untouched pages take no memory."""

    is_remote = True

    def __init__(self, folder: IndexFolder, blob: Blob, size: int, checksums: np.ndarray) -> None:
        sparse = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        super().__init__(folder, blob, pa.py_buffer(sparse), checksums, np.zeros(len(checksums), bool))
        self.view = memoryview(sparse)

    def _load(self, chunks: np.ndarray) -> None:
        # Several requests of moderate size are quicker than one long one.
        parts = np.split(chunks, np.flatnonzero(np.diff(chunks // _CHUNKS_PER_REQUEST)) + 1)
        requests_in_parallel(self._fetch, parts, self._folder.url)

    def _fetch(self, chunks: np.ndarray) -> None:
        breaks = np.flatnonzero(np.diff(chunks) > 1)
        starts = (chunks[np.append(0, breaks + 1)] << _CHUNK_BITS).tolist()
        stops = ((chunks[np.append(breaks, -1)] + 1) << _CHUNK_BITS).tolist()
        file = DataFile(f"{self._folder.url}/{self._blob.path}", self._blob.size, IMMUTABLE)
        buffers = [self.view[start:stop] for start, stop in zip(starts, stops, strict=True)]
        with detecting_truncation(self._folder, self._blob):
            self._folder.storage.read_ranges(file, starts, buffers)
