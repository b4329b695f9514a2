"""Opens a segment with included columns, and finds the rows of keys in it."""

import os
import time
from typing import Literal
from weakref import WeakValueDictionary

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.included.chunks import (
    CheckedBytes,
    FetchedBytes,
    Ranges,
    detecting_truncation,
    require_full_size,
)
from airflow_provider_ariadne.core.included.decoding import RecordReader, int64_array, text_array
from airflow_provider_ariadne.core.included.layout import Directory, StoredColumn
from airflow_provider_ariadne.core.segments.model import Segment
from airflow_provider_ariadne.core.segments.selection import as_numpy
from airflow_provider_ariadne.core.storage.base import WHOLE_BYTES, Stat
from airflow_provider_ariadne.core.storage.cache import SizedCache
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.urls import is_local

Side = Literal["left", "right"]

_MAX_CACHED_BYTES, _SECONDS_BETWEEN_SWEEPS = 192 * 2**20, 60
# Up to this many comparisons, one pass over whole blocks is quicker than the steps of a binary search.
_MAX_KEYS_COMPARED_AT_ONCE = 4096
_DECODER = msgspec.msgpack.Decoder(Directory)


class OpenSegment:
    """A segment's directory, with a record of which chunks this process has checked."""

    def __init__(self, folder: IndexFolder, segment: Segment, stat: Stat | None) -> None:
        self._folder, self._blob, self.stat = folder, segment.blob, stat
        self._body_size = segment.blob.size - segment.tail_size
        whole = folder.read(segment.blob) if segment.blob.size <= WHOLE_BYTES else b""
        with detecting_truncation(folder, self._blob):
            tail = whole[self._body_size :] or folder.read_unchecked(
                self._blob.path, self._body_size, segment.tail_size
            )
        folder.check(self._blob.path, tail, segment.tail_checksum)
        self.directory = directory = _DECODER.decode(tail)
        self.cached_bytes = len(whole) + len(tail)
        self.rows = directory.records.count
        schema = pa.ipc.read_schema(pa.py_buffer(directory.schema))
        # By the column's position in the covering.
        self.columns = {
            int(each.name): (column, each.type) for each, column in zip(schema, directory.columns, strict=True)
        }
        self.column_bytes = dict(zip(self.columns, directory.column_bytes, strict=True))
        self.has_integer_keys = bool(directory.key.numbers)
        if self.has_integer_keys:
            self.fences = np.frombuffer(directory.fences, np.int64)
        else:
            blocks = -(-self.rows >> directory.block_bits)
            self.fences = as_numpy(text_array(pa.binary(), blocks, pa.py_buffer(directory.fences)))
        self._checksums = np.frombuffer(directory.checksums, np.uint64)
        self._is_checked = np.full(len(self._checksums), bool(whole))
        self._whole = self._checked(pa.py_buffer(whole)) if whole else None
        self._mapped: CheckedBytes | None = None

    @classmethod
    def of(cls, folder: IndexFolder, segment: Segment) -> "OpenSegment":
        return cls(folder, segment, _local_stat(folder, segment))

    def records(self, folder: IndexFolder, release: bool) -> RecordReader:
        """Return a reader of the body. With `release`, a local file stays mapped only as long as that reader lives."""
        body = self._whole or self._mapped
        if body is None and self.stat is None:
            body = FetchedBytes(folder, self._blob, self._body_size, self._checksums)
        elif body is None:
            body = self._checked(self._map())
        if not body.is_remote:
            self._mapped = None if release else body
        return RecordReader(body, self.directory.records)

    def unmap(self) -> None:
        self._mapped = None

    def _checked(self, buffer: pa.Buffer) -> CheckedBytes:
        return CheckedBytes(self._folder, self._blob, buffer[: self._body_size], self._checksums, self._is_checked)

    def _map(self) -> pa.Buffer:
        url = f"{self._folder.url}/{self._blob.path}"
        try:
            # The buffer keeps the mapping, and no file descriptor.
            with pa.memory_map(url) as file:
                return file.read_buffer()
        except FileNotFoundError:
            raise self._folder.damaged(self._blob.path, "is missing") from None
        except OSError as error:
            raise StorageError(f"Can't access {url}: {error}") from error

    def blocks_of(self, keys: np.ndarray, side: Side) -> np.ndarray:
        """Return the last block that starts below each key, or on the right side at or below it, or else block 0."""
        return self.fences[1:].searchsorted(keys, side)

    def rows_of(self, first: np.ndarray, last: np.ndarray) -> Ranges:
        """Return the rows from each first block to each last one."""
        bits = self.directory.block_bits
        return Ranges(first << bits, np.minimum((last + 1) << bits, self.rows))

    def search(self, records: RecordReader, keys: np.ndarray, blocks: np.ndarray, side: Side) -> np.ndarray:
        """Return where each key would be inserted, as `searchsorted` does, given its checked block from `blocks_of`."""
        bits, last, fences = self.directory.block_bits, self.rows - 1, self.fences[blocks]
        at_once = len(keys) << bits <= (_MAX_KEYS_COMPARED_AT_ONCE if self.has_integer_keys else 1024)
        if self.has_integer_keys:
            field, distances = self.directory.key.numbers[0], (keys - fences).view(np.uint64)
            compare, wanted = np.less if side == "left" else np.less_equal, distances[:, None] if at_once else distances

            def is_before(rows: np.ndarray) -> np.ndarray:
                return compare(records.unsigned(field, rows), wanted)
        else:
            texts = pa.array(keys.repeat(2**bits) if at_once else keys, pa.binary())

            def is_before(rows: np.ndarray) -> np.ndarray:
                held = records.checked_text(self.directory.key, pa.binary(), rows.ravel())
                return as_numpy((pc.less if side == "left" else pc.less_equal)(held, texts)).reshape(rows.shape)

        rows = blocks << bits
        if at_once:
            rows += is_before(np.minimum(rows[:, None] + np.arange(2**bits), last)).sum(1)
        else:
            for step in reversed(range(bits)):
                rows += is_before(np.minimum(rows + 2**step, last)) * 2**step
            rows += 1
        # Only the segment's first block can start above its key.
        return np.minimum(rows, self.rows) * (fences < keys if side == "left" else fences <= keys)

    def integer_keys(self, records: RecordReader, rows: np.ndarray) -> np.ndarray:
        return records.numbers(self.directory.key.numbers[0], rows) + self.fences[rows >> self.directory.block_bits]

    def keys(self, records: RecordReader, rows: np.ndarray) -> pa.Array:
        """Return these rows' ordinals, as int64 or binary."""
        if self.has_integer_keys:
            return int64_array(self.integer_keys(records, rows))
        return records.column(self.directory.key, pa.binary(), rows)

    def stored(self, positions: list[int]) -> list[StoredColumn]:
        return [self.columns[position][0] for position in positions if position in self.columns]


def _local_stat(folder: IndexFolder, segment: Segment) -> Stat | None:
    """Return a local segment's `stat`, or None for one in an object store. Reading past a mapped file's end crashes."""
    return require_full_size(folder, segment.blob) if is_local(folder.url) else None


class SegmentCache:
    """The process's open segments. It is shared by all readers, since each Spark task unpickles one of its own."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._segments = SizedCache[OpenSegment](_MAX_CACHED_BYTES)
        self._local = WeakValueDictionary[str, OpenSegment]()
        self._swept_at = time.monotonic()

    def open(self, folder: IndexFolder, segment: Segment) -> OpenSegment:
        def load(stats: list[Stat | None]) -> list[tuple[OpenSegment, int]]:
            opened = OpenSegment(folder, segment, stats[0])
            if opened.stat:
                self._local[url] = opened
            return [(opened, opened.cached_bytes)]

        url = f"{folder.url}/{segment.blob.path}"
        if time.monotonic() - self._swept_at > _SECONDS_BETWEEN_SWEEPS:
            self._unmap_deleted()
        # A mapping shows later writes to its file, so a file with another `stat` is checked afresh.
        return self._segments.load(url, [_local_stat(folder, segment)], load)[0]

    def _unmap_deleted(self) -> None:
        """Unmap the files that a vacuum has deleted, whose disk space a mapping would keep in use."""
        self._swept_at = time.monotonic()
        for url, opened in self._local.copy().items():
            if not os.path.exists(url):
                opened.unmap()


OPEN_SEGMENTS = SegmentCache()
