"""Sorts and merges entries in bounded memory."""

import tempfile
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from os.path import commonprefix
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.keys import concat_bytes

MERGE_ROWS = 64 * 1024
# Entries with included columns can be of any width, so a merge's step and a spill's batches are bounded in bytes too.
_MERGE_BYTES, _SPILL_BATCH_BYTES = 32 * 2**20, 512 * 1024
# A batch of this many entries fits in the CPU cache.
_CACHED_ROWS = 32 * 1024


def sort_entries(entries: pa.Table) -> pa.Table:
    if entries["key"].type != pa.int64():
        return entries.combine_chunks().take(_argsort_bytes(flat(entries["key"])))
    if entries.column_names == ["key", "file", "block"]:
        is_fragmented = entries["key"].num_chunks * _CACHED_ROWS > 16 * len(entries)
        batches = (entries.combine_chunks() if is_fragmented else entries).to_batches(_CACHED_ROWS)
        parts = [[column.to_numpy() for column in batch.columns] for batch in batches if len(batch)]
        bounds = np.array([[(column.min(), column.max()) for column in part] for part in parts], np.int64)
        least, most = bounds[:, :, 0].min(0).tolist(), bounds[:, :, 1].max(0).tolist()
        widths = [(high - low).bit_length() for low, high in zip(least, most, strict=True)]
        if sum(widths) <= 63:
            return pa.table(_sort_packed(parts, least, widths), entries.column_names)
    entries = entries.combine_chunks()
    return entries.take(_argsort_integers(flat(entries["key"]).to_numpy()))


def _argsort_integers(keys: np.ndarray) -> np.ndarray:
    """Argsort by sorting each key together with its position, which is faster, if they fit in one int64."""
    least, bits = int(keys.min()) if len(keys) else 0, len(keys).bit_length()
    if (int(keys.max(initial=least)) - least).bit_length() + bits > 63:
        return keys.argsort()
    packed = np.subtract(keys, least, out=_allocate(len(keys), np.int64))
    packed <<= bits
    packed += np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 2**bits - 1
    return packed


def _sort_packed(parts: list[list[np.ndarray]], least: list[int], widths: list[int]) -> list[np.ndarray]:
    """Sort entries by packing each into one int64, which is several times faster than an argsort."""
    packed, start = _allocate(sum(len(part[0]) for part in parts), np.int64), 0
    for keys, *others in parts:
        words = np.subtract(keys, least[0], out=packed[start : (start := start + len(keys))])
        for column, low, width in zip(others, least[1:], widths[1:], strict=True):
            if width:
                words <<= width
                words += column
                words -= low
    packed.sort()
    columns = [packed, *(_allocate(len(packed), np.int32) for _ in widths[1:])]
    for start in range(0, len(packed), _CACHED_ROWS):
        words, *others = (column[start : start + _CACHED_ROWS] for column in columns)
        for column, low, width in reversed([*zip(others, least[1:], widths[1:], strict=True)]):
            np.bitwise_and(words, (1 << width) - 1, out=column, casting="unsafe")
            column += low
            words >>= width
        words += least[0]
    return columns


def _allocate(length: int, dtype: type) -> np.ndarray:
    """Allocate an array from Arrow's memory pool, because glibc retains freed arrays in per-thread arenas."""
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)


def _argsort_bytes(keys: pa.Array) -> np.ndarray:
    """Argsort binary keys by their first eight bytes after the common prefix, comparing whole keys only on ties."""
    shared = len(commonprefix(list(pc.min_max(keys).as_py().values())))
    heads = pc.binary_slice(keys, shared, shared + 8)
    padded = pc.binary_slice(concat_bytes(heads, bytes(8)), 0, 8)
    words = np.frombuffer(padded.buffers()[2], ">u8", len(keys)).astype(np.uint64)
    order = words.argsort()
    same = np.diff(words[order]) == 0
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    order[tied] = order[tied][pc.sort_indices(keys.take(order[tied])).to_numpy()]
    return order


def merge_sorted(streams: Iterable[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Merge sorted streams into one, buffering a few batches of each."""
    held: dict[Iterator[pa.Table], list[pa.Table]] = {stream: [] for stream in streams}
    while True:
        for stream, batches in list(held.items()):
            while _has_room(batches, _MERGE_BYTES // len(held)) and (batch := next(stream, None)) is not None:
                batches.append(batch)
            if not any(map(len, batches)):
                del held[stream]
        if not held:
            return
        tables = {stream: pa.concat_tables(batches) for stream, batches in held.items()}
        cutoff = min(table["key"][-1].as_py() for table in tables.values())
        ready = []
        for stream, table in tables.items():
            count = bisect_right(table["key"], cutoff, key=lambda key: key.as_py())
            ready.append(table[:count])
            held[stream] = [table[count:]]
        yield sort_entries(pa.concat_tables(ready)) if len(ready) > 1 else ready[0]


def _has_room(batches: list[pa.Table], most_bytes: int) -> bool:
    return sum(map(len, batches)) < MERGE_ROWS and sum(each.nbytes for each in batches if len(each)) < most_bytes


def with_whole_keys(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Rebatch sorted entries so that all entries of a key are in the same batch."""
    carried: list[pa.Table] = []
    for batch in filter(len, batches):
        start = bisect_left(batch["key"], batch["key"][-1].as_py(), key=lambda key: key.as_py())
        if start:
            yield pa.concat_tables([*carried, batch[:start]])
            carried = []
        carried.append(batch[start:])
    if carried:
        yield pa.concat_tables(carried)


def shifted(entries: pa.Table, bits: int) -> pa.Table:
    """Drop low bits from the entries' hashed keys, which keeps them sorted."""
    return entries.set_column(0, "key", pc.shift_right(entries["key"], bits)) if bits else entries


def release_freed_memory() -> None:
    """Return freed memory to the operating system. Otherwise the allocators' peak grows with every batch."""
    pa.system_memory_pool().release_unused()
    pa.default_memory_pool().release_unused()


class Sorter:
    """A thread-safe external sort of entries, which spills sorted pieces to temporary files."""

    def __init__(self, piece_bytes: int) -> None:
        self._piece_bytes = piece_bytes
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._spills: list[IO[bytes]] = []
        self._lock = threading.Lock()
        self._sorting_slots = threading.Semaphore(3)

    def add(self, entries: pa.Table) -> None:
        if not len(entries):
            return
        with self._lock:
            self._held.append(entries)
            self._held_bytes += entries.get_total_buffer_size() + 1024
            if self._held_bytes < self._piece_bytes:
                return
            self._sorting_slots.acquire()
            piece, self._held, self._held_bytes = self._held, [], 0
        try:
            self._spill(sort_entries(pa.concat_tables(piece)))
        finally:
            del piece
            release_freed_memory()
            self._sorting_slots.release()

    def sorted(self) -> Iterator[pa.Table]:
        last = [sort_entries(pa.concat_tables(self._held))] if self._held else []
        self._held = []
        if not self._spills:
            return iter(last)
        if last:
            self._spill(last.pop())
        return merge_sorted(map(self._read_spill, self._spills))

    def _spill(self, entries: pa.Table) -> None:
        try:
            # It has no name, so a killed process leaves nothing behind.
            spill = tempfile.TemporaryFile()  # noqa: SIM115
            with pa.ipc.new_stream(spill, entries.schema) as writer:
                batch_rows = min(MERGE_ROWS // 4, len(entries) * _SPILL_BATCH_BYTES // entries.nbytes + 1)
                writer.write_table(entries, batch_rows)
            spill.flush()
        except OSError as error:
            raise StorageError(f"Can't sort in {tempfile.gettempdir()}: {error}. Free space, or set TMPDIR.") from error
        self._spills.append(spill)

    @staticmethod
    def _read_spill(spill: IO[bytes]) -> Iterator[pa.Table]:
        with spill:
            spill.seek(0)
            for batch in pa.ipc.open_stream(spill):
                yield pa.Table.from_batches([batch])
