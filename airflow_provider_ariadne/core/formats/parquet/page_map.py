"""Maps a Parquet file's rows to the byte ranges of its data pages, and estimates the cost of reading some rows."""

import json
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.parquet.thrift import Struct, read_struct
from airflow_provider_ariadne.core.segments.selection import concat_ranges
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local

MAGIC = b"PAR1"
TAIL_BYTES = 64 * 1024
_HEADER_BYTES = 512
_STREAMED_BYTES = 8 * 2**20

# From parquet.thrift, whose field ids are the numbers that index a `Struct` below.
_DATA_PAGE, DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_DICTIONARY_ENCODINGS = (2, 8)
_REPEATED = 2
BYTE_ARRAY = 6


class Page(NamedTuple):
    """One data page. A column chunk whose pages have no known row boundaries is mapped as a single page."""

    group: int
    rows: int
    start: int
    size: int
    needs_dictionary: int


class Chunk(NamedTuple):
    """One leaf column in one row group. Its dictionary page, if it has one, is at its start."""

    codec: int
    values: int
    start: int
    dictionary_size: int
    uncompressed_size: int


@dataclass(frozen=True)
class MappedColumn:
    """A top-level column: its schema elements as the footer encodes them, and its leaves' physical types."""

    name: str
    elements: list[bytes]
    types: list[int]
    first_leaf: int


@dataclass(frozen=True)
class ReadCost:
    method: Literal["pages", "row groups", "scan"]
    bytes: int


class LeafPages:
    """A leaf column's `Page`s and `Chunk`s, as the rows of two arrays."""

    def __init__(self, pages: np.ndarray, chunks: np.ndarray, is_text: bool) -> None:
        self.pages, self.chunks, self.is_text = pages, chunks, is_text
        self.groups, self.rows, _, self._sizes, needs_dictionary = pages.T
        self._dictionaries = chunks[self.groups, 3] * needs_dictionary
        self.stops = self.rows.cumsum()
        self._pages_in_group = np.bincount(self.groups).tolist()
        # Equal for leaves whose pages hold the same rows.
        self.paging = pages[:, :2].tobytes()
        self.bytes = int(self.fetched(np.arange(len(pages))).sum())
        self.most_bytes_for_a_page = int((self._sizes + self._dictionaries).max(initial=0))
        self.uncompressed_sizes = chunks[:, 4]

    def holding(self, ranges: np.ndarray) -> np.ndarray:
        """Return the numbers of the pages that hold any row in `ranges`."""
        if len(ranges) == 1:
            ((start, stop),) = ranges.tolist()
            return np.arange(bisect_right(self.stops.data, start), bisect_left(self.stops.data, stop) + 1)
        first, last = self.stops.searchsorted(ranges - (0, 1), "right").T
        first[1:] = np.maximum(first[1:], last[:-1] + 1)
        return concat_ranges(first, last + 1)

    def fetched(self, pages: np.ndarray) -> np.ndarray:
        """Return the bytes to fetch for each page. A dictionary counts with the first page that needs it."""
        dictionaries = self._dictionaries[pages]
        if len(pages) > 1 and len(needing := dictionaries.nonzero()[0]) > 1:
            groups = self.groups[pages[needing]]
            dictionaries[needing[1:][groups[1:] == groups[:-1]]] = 0
        return self._sizes[pages] + dictionaries

    def are_whole_groups(self, pages: np.ndarray) -> bool:
        return len(pages) == sum(self._pages_in_group[group] for group in set(self.groups[pages].tolist()))


class PageMap:
    """A file's schema and page locations, stored in the index so that a read needs no footer. It holds no data."""

    def __init__(self, columns: list[MappedColumn], writer: str, pages: list[np.ndarray], chunks: np.ndarray) -> None:
        self.columns, self.writer, self._pages, self._chunks = columns, writer, pages, chunks
        self.rows, self.groups = int(pages[0][:, 1].sum()) if pages else 0, chunks.shape[1]
        self._by_name = {column.name.lower(): column for column in columns}
        self._leaves: dict[int, list[LeafPages]] = {}

    @cached_property
    def group_rows(self) -> list[int]:
        """The number of rows in each row group."""
        return list(map(int, np.bincount(self._pages[0][:, 0], self._pages[0][:, 1])))

    @property
    def memory_bytes(self) -> int:
        """About how much memory it takes once every column has been read."""
        return sum(2 * pages.nbytes + 2048 for pages in self._pages) + self._chunks.nbytes

    def find(self, names: Iterable[str]) -> list[MappedColumn]:
        """Return the named columns that the file has, ignoring case."""
        return [column for name in dict.fromkeys(map(str.lower, names)) if (column := self._by_name.get(name))]

    def leaves(self, column: MappedColumn) -> list[LeafPages]:
        if (first := column.first_leaf) not in self._leaves:
            self._leaves[first] = [
                LeafPages(self._pages[number], self._chunks[number], type_ == BYTE_ARRAY)
                for number, type_ in enumerate(column.types, first)
            ]
        return self._leaves[first]

    def cost(self, ranges: np.ndarray | None, names: Iterable[str]) -> ReadCost:
        """Return an upper bound on the bytes fetched for these rows and columns, and how they would be read."""
        leaves = self._leaves_of(names)
        whole = sum(leaf.bytes for leaf in leaves)
        if ranges is None:
            return ReadCost("scan", whole)
        kinds = {leaf.paging: leaf for leaf in leaves}
        pages = {paging: leaf.holding(ranges) for paging, leaf in kinds.items()}
        size = sum(sum(leaf.fetched(pages[leaf.paging]).tolist()) for leaf in leaves)
        if size == whole:
            return ReadCost("scan", whole)
        is_by_group = size and all(leaf.are_whole_groups(pages[paging]) for paging, leaf in kinds.items())
        return ReadCost("row groups" if is_by_group else "pages", size)

    def largest_group(self, names: Iterable[str]) -> int:
        """Return the uncompressed size of these columns in the row group where it is largest."""
        return int(np.max(sum(leaf.uncompressed_sizes for leaf in self._leaves_of(names)), initial=0))

    def _leaves_of(self, names: Iterable[str]) -> list[LeafPages]:
        return [leaf for column in self.find(names) for leaf in self.leaves(column)]

    def encode(self) -> bytes:
        columns = [(each.name, [part.hex() for part in each.elements], each.types) for each in self.columns]
        head = json.dumps([self.writer, columns, self.groups, [len(pages) for pages in self._pages]])
        numbers = np.concatenate([*self._chunks, *self._pages, np.empty((0, 5), np.int64)])
        # Each field's differences are small and alike, so they compress well.
        return zlib.compress(head.encode() + b"\n" + np.diff(numbers.T, prepend=0).astype("<i8").tobytes())

    @classmethod
    def decode(cls, data: bytes) -> "PageMap":
        head, _, body = zlib.decompress(data).partition(b"\n")
        writer, described, groups, counts = json.loads(head)
        numbers = np.frombuffer(body, "<i8").reshape(5, -1).cumsum(1).T
        bounds = np.cumsum([groups * len(counts), *counts]).tolist()
        columns, leaf = [], 0
        for name, elements, types in described:
            columns.append(MappedColumn(name, [bytes.fromhex(part) for part in elements], types, leaf))
            leaf += len(types)
        pages = [numbers[start:stop] for start, stop in pairwise(bounds)]
        return cls(columns, writer, pages, numbers[: bounds[0]].reshape(len(counts), groups, 5))


def map_pages(storage: Storage, file: DataFile) -> PageMap:
    """Build a file's page map from its offset index, or else its page headers. Raise `BadFileError` on damage."""
    try:
        return _map_pages(_Window(storage, file), file.size)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, StopIteration):
        raise BadFileError("it can't be read as Parquet (its footer or a page header is damaged)") from None


class _Window:
    """A read buffer over a file. It reads ahead on an object store, so that a sequential pass takes few requests."""

    def __init__(self, storage: Storage, file: DataFile) -> None:
        self._storage, self._file = storage, file
        self._ahead = 0 if is_local(file.url) else _STREAMED_BYTES
        self._start, self._data = 0, bytearray()

    def read(self, start: int, size: int) -> bytes:
        if not 0 <= start < self._file.size:
            raise ValueError("a position is outside the file")
        size = min(size, self._file.size - start)
        if not self._start <= start <= self._start + len(self._data) - size:
            self._start, self._data = start, bytearray(min(max(size, self._ahead), self._file.size - start))
            self._storage.read_ranges(self._file, [start], [memoryview(self._data)])
        return bytes(self._data[start - self._start : start - self._start + size])

    def struct(self, start: int, size: int = _HEADER_BYTES) -> tuple[Struct, int]:
        """Decode the Thrift struct at offset `start`, and return it with its encoded size."""
        try:
            return read_struct(self.read(start, size))
        except IndexError:
            if start + size >= self._file.size:
                raise
            return self.struct(start, size * 16)


def _map_pages(window: _Window, size: int) -> PageMap:
    tail = window.read(max(size - TAIL_BYTES, 0), TAIL_BYTES)
    if tail[-4:] != MAGIC:
        raise ValueError("no footer")
    length = int.from_bytes(tail[-8:-4], "little")
    footer, _ = read_struct(window.read(size - 8 - length, length), verbatim=2)
    columns, is_repeated = _columns(footer[2])
    groups = [group for group in footer[4] if group[3]]
    # The offset indexes lie together. Reading them all first keeps the walk over the other chunks in one pass.
    indexes = [[_page_locations(window, chunk) for chunk in group[1]] for group in groups]
    pages: list[list[Page]] = [[] for _ in is_repeated]
    chunks = np.zeros((len(pages), len(groups), 5), np.int64)
    for number, (group, locations) in enumerate(zip(groups, indexes, strict=True)):
        for leaf in range(len(pages)):
            meta = group[1][leaf][3]
            start = min(offset for offset in (meta[9], meta.get(11)) if offset)
            found = _pages_from_index(meta, start, locations[leaf], number, group[3])
            found = found or _pages_from_headers(window, meta, start, number, group[3], is_repeated[leaf])
            pages[leaf] += found
            chunks[leaf, number] = Chunk(meta[4], meta[5], start, found[0].start - start, meta[6])
    # Only for its own early releases does pyarrow read pages differently.
    writer = footer[6].decode() if footer.get(6, b"").startswith(b"parquet-cpp") else ""
    return PageMap(columns, writer, [np.array(each, np.int64).reshape(-1, 5) for each in pages], chunks)


def _columns(schema: list[bytes]) -> tuple[list[MappedColumn], list[bool]]:
    """Return the top-level columns, and for each leaf whether it is inside a list or a map."""
    elements = iter(schema[1:])
    is_repeated: list[bool] = []

    def subtree(encoded: bytes, is_in_list: bool) -> Iterator[tuple[bytes, Struct]]:
        element, _ = read_struct(encoded)
        yield encoded, element
        is_in_list |= element.get(3) == _REPEATED
        if _is_leaf(element):
            is_repeated.append(is_in_list)
        for _ in range(element.get(5, 0)):
            yield from subtree(next(elements, b""), is_in_list)

    columns = []
    for top in elements:
        first_leaf = len(is_repeated)
        encoded, decoded = zip(*subtree(top, False), strict=True)
        if not (types := [element[1] for element in decoded if _is_leaf(element)]):
            raise ValueError("a group has no fields")
        columns.append(MappedColumn(decoded[0][4].decode(), list(encoded), types, first_leaf))
    return columns, is_repeated


def _is_leaf(element: Struct) -> bool:
    return 1 in element and not element.get(5)


def _page_locations(window: _Window, chunk: Struct) -> list[Struct]:
    return window.struct(chunk[4], chunk[5])[0][1] if chunk.get(4) else []


def _pages_from_index(meta: Struct, start: int, locations: list[Struct], group: int, rows: int) -> list[Page]:
    """Return a chunk's pages from its offset index, or none if that is missing or contradicts the footer."""
    firsts = [each[3] for each in locations] + [rows]
    starts = [each[1] for each in locations] + [start + meta[7]]
    # A writer that gives up on its dictionary never returns to it.
    page_counts = meta.get(13, [])
    plain = sum(each[3] for each in page_counts if each[1] != DICTIONARY_PAGE and each[2] not in _DICTIONARY_ENCODINGS)
    encoded = len(locations) - plain if starts[0] > start else 0
    pages = [
        Page(group, firsts[number + 1] - each[3], each[1], each[2], number < encoded)
        for number, each in enumerate(locations)
    ]
    is_whole = all(page.rows > 0 and page.start + page.size == end for page, end in zip(pages, starts[1:], strict=True))
    return pages if is_whole and firsts[0] == 0 and starts[0] >= start else []


def _pages_from_headers(
    window: _Window, meta: Struct, start: int, group: int, rows: int, is_repeated: bool
) -> list[Page]:
    """Return a chunk's pages by reading each page header in turn."""
    pages, at, values = [], start, 0
    while values < meta[5]:
        header, size = window.struct(at)
        if header[3] < 0:
            raise ValueError("a page has a negative size")
        size += header[3]
        if header[1] in (_DATA_PAGE, _DATA_PAGE_V2):
            if header[1] == _DATA_PAGE:
                # It counts values, and in a repeated column needn't start at a row.
                held, page_rows, encoding = header[5][1], 0 if is_repeated else header[5][1], header[5][2]
            else:
                held, page_rows, encoding = header[8][1], header[8][3 if is_repeated else 1], header[8][4]
            values += held
            if held:
                pages.append(Page(group, page_rows, at, size, encoding in _DICTIONARY_ENCODINGS))
        at += size
    if pages and sum(page.rows for page in pages) == rows and all(page.rows > 0 for page in pages):
        return pages
    return [Page(group, rows, start, at - start, False)]
