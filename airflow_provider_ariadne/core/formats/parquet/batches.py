"""Decodes row groups in batches of bounded size.

A footer's sizes count a dictionary's entry once, however many rows repeat it. So a text column with a dictionary is
either decoded as codes, which are expanded a slice at a time, or in batches that are sized for its longest entry.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from airflow_provider_ariadne.core.batching import batched
from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.parquet.decoding import dictionary_entries
from airflow_provider_ariadne.core.formats.parquet.page_map import DICTIONARY_PAGE
from airflow_provider_ariadne.core.formats.parquet.thrift import integer, read_struct
from airflow_provider_ariadne.core.schema.arrays import leaf_arrays
from airflow_provider_ariadne.core.segments.selection import concat_ranges

BATCH_BYTES = 16 * 2**20
MOST_BATCH_ROWS = 128 * 1024
# How much of a chunk to read for its dictionary page, where nothing says how long that is.
DICTIONARY_BYTES = 2 * 2**20
# Run-length and delta encodings also hide how wide rows are, so a long read starts with a sample.
_SAMPLE_ROWS, _ROWS_WITHOUT_A_SAMPLE = 4096, 32 * 1024
# pyarrow hashes each entry to decode as codes. That pays if it saves this many copies, or for entries this long.
_COPIES_PER_HASH, _LONG_ENTRY_BYTES = 16, 1024
# It also hashes, and keeps, every value of the plain pages that follow.
_MOST_HASHED_BYTES = 32 * 2**20
# Ranges that are shorter than this on average are quicker to take row by row than to slice.
_SLICED_ROWS = 256
# The few rows that a sparse read keeps of each batch are gathered up to this size.
_GATHERED_BYTES = 16 * 1024
# A bound this small stands in for the size of a few rows' dictionary values, as measuring them would slow a lookup.
_UNMEASURED_BYTES = 16 * 1024
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
# Measuring a dictionary costs as much as reading a row through it, so the result is cached.
_MOST_CACHED_DICTIONARIES = 65_536
_longest_by_digest: dict[int, int] = {}

# Opens a decoder that returns the given leaves as dictionary codes.
OpenDecoder = Callable[[tuple[int, ...]], pq.ParquetReader]


@dataclass(frozen=True)
class TextChunk:
    """A column chunk of strings or binaries that may start with a dictionary page."""

    leaf: int
    codec: int
    head: memoryview
    values: int
    # The chunk's uncompressed size, or 0 if all the pages to decode are known to hold dictionary codes.
    size: int
    # pyarrow can't decode delta-encoded pages as codes, and version 2 writers fall back to those.
    may_hold_deltas: bool


@dataclass(frozen=True)
class GroupRead:
    """One row group to decode, with what the metadata says of its size."""

    group: int
    # Fewer than `rows_in_chunks` if the decoder has only some of the pages.
    rows: int
    rows_in_chunks: int
    uncompressed_size: int
    text_chunks: Sequence[TextChunk]


class _GroupPlan(NamedTuple):
    read: GroupRead
    # The leaves to decode as codes, and a row's estimated size with the other dictionaries expanded.
    coded: tuple[int, ...]
    row_bytes: float


def first_batch_rows(rows: int) -> int:
    """Return the size of the first batch. A long read starts small, to measure the rows' width."""
    return rows if rows <= _ROWS_WITHOUT_A_SAMPLE else _SAMPLE_ROWS


def read_rows(
    open_decoder: OpenDecoder, leaves: list[int], reads: Sequence[GroupRead], ranges: np.ndarray, limit: int
) -> Iterator[pa.RecordBatch]:
    """Yield exactly the rows in `ranges`, in batches of up to about `limit` bytes, or of one row.

    The ranges count rows through all the groups, and each group must hold some of them.
    """
    rows, start = int(ranges[-1, 1]), 0
    skipped = rows - int((ranges[:, 1] - ranges[:, 0]).sum())
    is_sparse = 2 * skipped > rows
    # Each batch has a fixed cost in Python. A sparse read keeps under half of its rows, so it decodes twice as many.
    most_rows = min(rows, 2 * MOST_BATCH_ROWS if is_sparse else MOST_BATCH_ROWS)
    plans = (_plan(read, limit / most_rows, skipped // len(reads) if is_sparse else 0) for read in reads)
    # Starting to decode has a fixed cost too, so groups with the same coded leaves are decoded in one pass.
    for coded, run in groupby(plans, lambda plan: plan.coded):
        alike = [*run]
        inside = ranges_within(ranges, start, start := start + sum(plan.read.rows for plan in alike))
        batches = _decode(open_decoder(coded), leaves, alike, inside, most_rows, limit)
        for some in batched(batches, pa.RecordBatch.get_total_buffer_size, _GATHERED_BYTES if is_sparse else 0):
            yield from expanded(pa.concat_batches(some) if some[1:] else some[0], limit)


def _decode(
    reader: pq.ParquetReader, leaves: list[int], plans: list[_GroupPlan], ranges: np.ndarray, most_rows: int, limit: int
) -> Iterator[pa.RecordBatch]:
    """Decode row groups up to the last row in `ranges`, and yield those rows with their dictionaries unexpanded."""
    start, stop, row_bytes = 0, int(ranges[-1, 1]), max(plan.row_bytes for plan in plans)

    def fitting(width: float) -> int:
        return max(min(stop - start, most_rows, int(limit / max(width, 1))), 1)

    first = min(fitting(row_bytes), first_batch_rows(stop))
    for batch in reader.iter_batches(first, [plan.read.group for plan in plans], leaves, use_threads=False):
        if len(inside := ranges_within(ranges, start, start := start + len(batch))):
            yield _take_ranges(batch, inside)
        if start >= stop:
            return
        shared = sum(each.dictionary.get_total_buffer_size() for each in leaf_arrays(batch.columns) if _is_coded(each))
        reader.set_batch_size(fitting(max(row_bytes, (batch.get_total_buffer_size() - shared) / max(len(batch), 1))))
    raise BadFileError("it can't be read as Parquet (a column has fewer rows than the footer says)")


def _plan(read: GroupRead, bytes_for_a_row: float, skipped_rows: int) -> _GroupPlan:
    """Choose which of a row group's text columns to decode as codes, and estimate the size of its rows."""
    row_bytes, coded = read.uncompressed_size / read.rows_in_chunks, []
    for chunk in read.text_chunks:
        values_per_row = max(chunk.values / read.rows_in_chunks, 1)
        affordable = bytes_for_a_row / 2 / len(read.text_chunks) / values_per_row
        if (longest := _longest_entry(chunk, affordable, skipped_rows)) is None:
            coded.append(chunk.leaf)
        else:
            row_bytes += longest * values_per_row
    return _GroupPlan(read, tuple(coded), row_bytes)


def _longest_entry(chunk: TextChunk, affordable: float, skipped_rows: int) -> int | None:
    """Return a bound on the length of the dictionary's entries, or None if the chunk is better decoded as codes.

    The page's size is bound enough if it is within `affordable`, the length that every value could have.
    """
    try:
        # The second byte of a page is its type.
        if chunk.head[1:2] != integer(DICTIONARY_PAGE):
            return 0
        header, start = read_struct(bytes(chunk.head[:256]))
        size, compressed, entries = int(header[2]), int(header[3]), int(header[7][1])
    except (LookupError, TypeError, ValueError):
        raise BadFileError("it can't be read as Parquet (a dictionary page's header is damaged)") from None
    data_bytes = math.inf if chunk.may_hold_deltas else chunk.size - size
    # A code takes at most 4 bytes, and a plain value more.
    if entries * _COPIES_PER_HASH < skipped_rows and data_bytes <= 4 * chunk.values:
        return None
    if size <= affordable:
        return size
    page = chunk.head[start : start + compressed]
    longest = _measure_dictionary(page, chunk.codec, size, entries) if len(page) == compressed and entries > 0 else size
    is_long = longest > max(_LONG_ENTRY_BYTES, affordable)
    return None if is_long and data_bytes <= _MOST_HASHED_BYTES else longest


def _measure_dictionary(page: memoryview, codec: int, size: int, entries: int) -> int:
    """Return the length of a dictionary page's longest entry."""
    if (longest := _longest_by_digest.get(digest := xxhash.xxh3_128_intdigest(page))) is None:
        if len(_longest_by_digest) >= _MOST_CACHED_DICTIONARIES:
            _longest_by_digest.clear()
        lengths = pc.binary_length(dictionary_entries(page, codec, size, entries))
        longest = _longest_by_digest[digest] = pc.max(lengths).as_py() or 0
    return int(longest)


def ranges_within(ranges: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Clip sorted row ranges to [start, stop), and count them from `start`."""
    inside = ranges[ranges[:, 1].searchsorted(start, "right") : ranges[:, 0].searchsorted(stop)] - start
    if len(inside):
        inside[0, 0], inside[-1, 1] = max(inside[0, 0], 0), min(inside[-1, 1], stop - start)
    return inside


def _take_ranges(batch: pa.RecordBatch, ranges: np.ndarray) -> pa.RecordBatch:
    """Select ranges of a batch. The result is a copy unless it is the whole batch, so the rest can be freed."""
    if len(ranges) > 8 and (ranges[:, 1] - ranges[:, 0]).sum() < _SLICED_ROWS * len(ranges):
        # Not every pyarrow can take from string views.
        with suppress(pa.ArrowNotImplementedError):
            return batch.take(concat_ranges(*ranges.T))
    slices = [batch.slice(start, stop - start) for start, stop in ranges.tolist()]
    return batch if len(slices[0]) == len(batch) else pa.concat_batches(slices)


def expanded(batch: pa.RecordBatch, limit: int) -> Iterator[pa.RecordBatch]:
    """Yield a batch's rows with dictionaries decoded, in slices whose repeated values take at most `limit` bytes."""
    shared = [at for at, type_ in enumerate(batch.schema.types) if _has_shared_values(type_)]
    if len(batch) > 1 and sum(map(_repeated_bytes, leaf_arrays(map(batch.column, shared)))) > limit:
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            # A cast may convert the values of a list that lie outside a slice, so copy the slice first.
            yield from expanded(pa.concat_batches([half]), limit)
        return
    for at in shared:
        field = batch.field(at).with_type(type_ := _decoded_type(batch.field(at).type))
        batch = batch.set_column(at, field, batch.column(at).cast(type_))
    yield batch


def _has_shared_values(type_: pa.DataType) -> bool:
    """Return whether a type has dictionaries or views at any depth, whose values rows can share."""
    if count := type_.num_fields:
        return any(_has_shared_values(type_.field(at).type) for at in range(count))
    return isinstance(type_, pa.DictionaryType) or type_.id in _VIEWS


def _decoded_type(type_: pa.DataType) -> pa.DataType:
    """Return the type with plain strings and binaries in place of dictionaries and views."""
    if pa.types.is_dictionary(type_):
        return type_.value_type
    fields = [(each := type_.field(at)).with_type(_decoded_type(each.type)) for at in range(type_.num_fields)]
    if all(each == type_.field(at) for at, each in enumerate(fields)):
        return _VIEWS.get(type_.id, type_)
    if pa.types.is_struct(type_):
        return pa.struct(fields)
    return pa.map_(*fields[0].type) if pa.types.is_map(type_) else pa.list_(fields[0])


def _is_coded(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def _repeated_bytes(array: pa.Array) -> int:
    """Return the total length of a dictionary array's or a view array's values, which rows can share."""
    if array.type.id in _VIEWS and len(array):
        # Each view is 16 bytes, and starts with its value's length.
        return int(np.frombuffer(array.buffers()[1], "<u4", 4 * len(array), 16 * array.offset)[::4].sum())
    if _is_coded(array) and array.type.value_type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        if (most := len(array) * array.dictionary.get_total_buffer_size()) <= _UNMEASURED_BYTES:
            return int(most)
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return 0
