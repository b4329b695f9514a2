"""Reads chosen rows of a file through its page map."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.formats.parquet.batches import (
    BATCH_BYTES,
    DICTIONARY_BYTES,
    GroupRead,
    OpenDecoder,
    TextChunk,
    ranges_within,
    read_rows,
)
from airflow_provider_ariadne.core.formats.parquet.decoding import Excerpt, assembled, column_type, decoder, footer_for
from airflow_provider_ariadne.core.formats.parquet.page_map import MAGIC, LeafPages, MappedColumn, PageMap
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local

_STREAM_BYTES = 4 * 2**20
_LEAST_STEP_BYTES = 2**20


def stream_bytes(leaves: int) -> int:
    """Return pyarrow's read-ahead buffer size for each of this many column chunks."""
    return max(_STREAM_BYTES // leaves, 2**18)


class _AlignedLeaves(NamedTuple):
    """Leaf columns whose pages start at the same rows, so that one decoder reads them all."""

    columns: list[MappedColumn]
    # Keyed by leaf number, counted within `columns`.
    leaves: dict[int, LeafPages]


class _PageFetch:
    """Some pages of aligned leaves, which are fetched and decoded together."""

    def __init__(self, aligned: _AlignedLeaves, pages: np.ndarray) -> None:
        self.aligned = aligned
        # The bytes at file offset `starts[n]` go to `buffer[bounds[n] : bounds[n + 1]]`.
        self.starts: list[int] = []
        self.bounds = [len(MAGIC)]
        self.buffer: pa.Buffer | None = None
        # By row group, then by leaf.
        self.excerpts: dict[int, dict[int, Excerpt]] = {}
        is_contiguous = len(pages) == 1
        for number, leaf in aligned.leaves.items():
            last_group = -1
            for group, rows, start, size, needs_dictionary in leaf.pages[pages].tolist():
                if group != last_group:
                    codec, values, chunk_start, dictionary_size, whole = leaf.chunks[last_group := group].tolist()
                    excerpt = Excerpt(codec, values, self.bounds[-1], start, uncompressed_size=whole)
                    self.excerpts.setdefault(group, {})[number] = excerpt
                if needs_dictionary and dictionary_size:
                    is_contiguous &= chunk_start + dictionary_size == start
                    excerpt.start_in_file = chunk_start
                    self._add(excerpt, chunk_start, dictionary_size)
                    dictionary_size = 0
                self._add(excerpt, start, size)
                excerpt.rows += rows
                excerpt.has_chunk_start = excerpt.start_in_file == chunk_start
                excerpt.has_coded_pages |= bool(needs_dictionary)
                excerpt.has_other_pages |= not needs_dictionary
        # Only a chunk that can't be paged, or a huge page, is this long.
        self.is_streamed = is_contiguous and self.bounds[-1] > BATCH_BYTES

    def _add(self, excerpt: Excerpt, start: int, size: int) -> None:
        bounds = self.bounds
        if self.starts and self.starts[-1] + bounds[-1] - bounds[-2] == start:
            bounds[-1] += size
        else:
            self.starts.append(start)
            bounds.append(bounds[-1] + size)
        excerpt.size += size


class PageReader:
    """Fetches and decodes only the pages that hold the wanted rows, in batches of bounded size."""

    def __init__(self, storage: Storage, file: DataFile, page_map: PageMap, stack: ExitStack) -> None:
        self._storage, self._file, self._map, self._stack = storage, file, page_map, stack
        self.rows, self.bytes_read = page_map.rows, 0

    def read(self, names: Sequence[str], ranges: np.ndarray) -> Iterator[pa.RecordBatch] | None:
        """Return the batches of the rows in `ranges`, or None if the file has none of the columns."""
        if not (columns := self._map.find(names)):
            return None
        groups, split = self._group_by_paging(columns)
        count = sum(len(column.types) for column in columns)
        streams, first_fetches = [], []
        for aligned in chain(groups, *split):
            limit = max(BATCH_BYTES * len(aligned.leaves) // count, _LEAST_STEP_BYTES)
            leaf = next(iter(aligned.leaves.values()))
            pages = leaf.holding(ranges)
            fetches = [_PageFetch(aligned, part) for part in _split(aligned, pages, limit)]
            first_fetches.append(fetches[0])
            # The ranges, counted in the rows of the chosen pages alone.
            stops = leaf.stops[pages]
            wanted = ranges - (stops - leaf.rows[pages].cumsum())[stops.searchsorted(ranges[:, :1], "right")]
            streams.append(self._decoded(fetches, wanted, limit))
        if not is_local(self._file.url):
            self._fetch(first_fetches)
        if len(streams) == 1:
            return streams[0]
        leaves = iter(streams[len(groups) :])
        nested = [_nested([next(leaves) for _ in each], each[0].columns[0]) for each in split]
        order = [column.name for column in columns]
        return (_join_columns(parts).select(order) for parts in _align_batches(streams[: len(groups)] + nested))

    def _group_by_paging(
        self, columns: Sequence[MappedColumn]
    ) -> tuple[list[_AlignedLeaves], list[list[_AlignedLeaves]]]:
        """Group the columns whose pages start at the same rows.

        A nested column whose fields' pages don't align is returned apart, with a group for each field.
        """
        groups: dict[bytes, _AlignedLeaves] = {}
        split = []
        for column in columns:
            leaves = self._map.leaves(column)
            if any(leaf.paging != leaves[0].paging for leaf in leaves[1:]):
                split.append([_AlignedLeaves([column], {number: leaf}) for number, leaf in enumerate(leaves)])
            else:
                aligned = groups.setdefault(leaves[0].paging, _AlignedLeaves([], {}))
                aligned.columns.append(column)
                aligned.leaves.update(enumerate(leaves, len(aligned.leaves)))
        return list(groups.values()), split

    def _decoded(self, fetches: list[_PageFetch], ranges: np.ndarray, limit: int) -> Iterator[pa.RecordBatch]:
        leaves, start = fetches[0].aligned.leaves, 0
        is_flat = all(len(column.elements) == 1 for column in fetches[0].aligned.columns)
        for fetch in fetches:
            (source, open_decoder), reads = self._open(fetch), []
            for place, (group, excerpts) in enumerate(fetch.excerpts.items()):
                texts = [
                    _text_chunk(source, number, each, fetch.is_streamed)
                    for number, each in excerpts.items()
                    if each.has_chunk_start and leaves[number].is_text
                ]
                rows, size = next(iter(excerpts.values())).rows, sum(it.uncompressed_size for it in excerpts.values())
                reads.append(GroupRead(place, rows, self._map.group_rows[group], size, texts))
            # pyarrow 21 can't put the codes of two dictionaries into one batch of a nested column.
            for some in [reads] if is_flat else ([read] for read in reads):
                inside = ranges_within(ranges, start, start := start + sum(read.rows for read in some))
                yield from read_rows(open_decoder, [*leaves], some, inside, limit)

    def _open(self, fetch: _PageFetch) -> tuple[pa.NativeFile, OpenDecoder]:
        self.bytes_read += fetch.bounds[-1] - len(MAGIC)
        if fetch.is_streamed:
            footer = footer_for(fetch.aligned.columns, fetch.excerpts.values(), self._map.writer, in_file=True)
            source = self._stack.enter_context(self._storage.open(self._file))
            metadata, ahead = decoder(pa.BufferReader(MAGIC + footer)).metadata, stream_bytes(len(fetch.aligned.leaves))
            return source, lambda coded: decoder(source, metadata, buffer_size=ahead, read_dictionary=coded)
        if fetch.buffer is None:
            self._fetch([fetch])
        source, fetch.buffer = pa.BufferReader(fetch.buffer), None
        return source, cache(lambda coded: decoder(source, read_dictionary=coded))

    def _fetch(self, fetches: Sequence[_PageFetch]) -> None:
        starts, views = [], []
        for fetch in fetches:
            if not fetch.is_streamed:
                footer = footer_for(fetch.aligned.columns, fetch.excerpts.values(), self._map.writer)
                fetch.buffer = pa.allocate_buffer(fetch.bounds[-1] + len(footer))
                view = memoryview(fetch.buffer).cast("B")
                view[fetch.bounds[-1] :] = footer
                starts += fetch.starts
                views += [view[start:stop] for start, stop in pairwise(fetch.bounds)]
        self._storage.read_ranges(self._file, starts, views)


def _split(aligned: _AlignedLeaves, pages: np.ndarray, limit: int) -> list[np.ndarray]:
    """Split the pages into fetches of about `limit` bytes. A larger page is fetched alone."""
    if len(pages) * sum(leaf.most_bytes_for_a_page for leaf in aligned.leaves.values()) <= limit:
        return [pages]
    cuts, total = [], 0
    for place, size in enumerate(np.sum([leaf.fetched(pages) for leaf in aligned.leaves.values()], 0).tolist()):
        if total and total + size > limit:
            cuts.append(place)
            total = 0
        total += size
    return np.split(pages, cuts) if cuts else [pages]


def _text_chunk(source: pa.NativeFile, leaf: int, excerpt: Excerpt, is_streamed: bool) -> TextChunk:
    source.seek(excerpt.start_in_file if is_streamed else excerpt.start)
    head = memoryview(source.read_buffer(min(excerpt.size, DICTIONARY_BYTES) if is_streamed else excerpt.size))
    size = excerpt.uncompressed_size if excerpt.has_other_pages else 0
    is_mixed = excerpt.has_coded_pages and excerpt.has_other_pages
    return TextChunk(leaf, excerpt.codec, head.cast("B"), excerpt.values, size, may_hold_deltas=is_mixed)


def _align_batches(streams: Sequence[Iterator[pa.RecordBatch]]) -> Iterator[list[pa.RecordBatch]]:
    """Re-slice streams that have equally many rows, so that their batches end at the same rows."""
    heads = [next(stream, None) for stream in streams]
    while held := [head for head in heads if head is not None]:
        rows = min(map(len, held))
        yield [head if len(head) == rows else head.slice(0, rows) for head in held]
        heads = [
            next(stream, None) if len(head) == rows else head.slice(rows)
            for head, stream in zip(held, streams, strict=True)
        ]


def _nested(leaves: Sequence[Iterator[pa.RecordBatch]], column: MappedColumn) -> Iterator[pa.RecordBatch]:
    type_ = column_type(column)
    for parts in _align_batches(leaves):
        yield pa.record_batch([assembled([part.column(0) for part in parts], type_)], [column.name])


def _join_columns(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    names = [name for part in parts for name in part.schema.names]
    return pa.record_batch([values for part in parts for values in part.columns], names)
