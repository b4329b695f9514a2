"""The file table: one row for each data file that an update has seen, sorted by file id."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.log import version1
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.log.manifest import layers_kept
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.selection import as_numpy
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.folder import BlobPart, checksum
from airflow_provider_ariadne.core.storage.listed import Positions
from airflow_provider_ariadne.core.storage.urls import parents

_TEXT, _LONG = pa.large_string(), pa.int64()
_SCHEMA = pa.schema(
    {"id": pa.int32(), "url": _TEXT, "size": _LONG, "token": _TEXT, "layout_id": _LONG, "error": _TEXT}
    | {"rows": _LONG, "dropped_records": _LONG, "digest": _TEXT}
    | {"map_path": _TEXT, "map_start": _LONG, "map_size": _LONG, "map_checksum": _TEXT}
)
# One more boolean column for each column index says whether its segments hold the file's keys.
_COVERS = "covers_"
_MAX_LOOKUP_TABLE_IDS = 4_000_000
_LARGE_TABLE_ROWS, _MAX_CHUNKS = 20_000, 256
_MOST_ROWS_CACHED_AT_ONCE, _MOST_CACHED_ROWS = 256, 20_000


class FileRow(NamedTuple):
    id: int
    file: DataFile
    # None until the file has been inspected under the current read options.
    layout: Layout | None = None
    # Why the file is unreadable. If `layout` is set too, its types conflict with those of other files.
    error: str | None = None
    rows: int | None = None
    dropped_records: int | None = None
    # A hash of the contents, for local files only.
    digest: str | None = None
    page_map: BlobPart | None = None


class LayoutUse(NamedTuple):
    layout: Layout
    files: int
    first_url: str


@dataclass(frozen=True, eq=False)
class FileTable:
    rows: pa.Table
    layouts: Mapping[int, Layout] = field(default_factory=dict)
    # The ids of the rows added, changed or removed since the table was read. None means all rows.
    touched: frozenset[int] | None = None

    @classmethod
    def empty(cls) -> "FileTable":
        return cls(_SCHEMA.empty_table())

    @classmethod
    def decode(cls, data: bytes) -> "FileTable":
        """Deserialize one stored layer. In a layer, a row with no URL marks its id as deleted."""
        parquet = pq.ParquetFile(pa.BufferReader(data))
        # With threads, Arrow frees the buffer after the read returns, which aborts an exiting interpreter.
        rows = parquet.read(use_threads=False).replace_schema_metadata()
        if "layout" in rows.column_names:
            rows = pa.concat_tables([_SCHEMA.empty_table(), version1.file_rows(rows)], promote_options="default")
        layouts = json.loads((parquet.metadata.metadata or {}).get(b"layouts", "{}"))
        return cls(rows, {int(id_): Layout.from_json(layout) for id_, layout in layouts.items()})

    @classmethod
    def of(cls, layers: Sequence["FileTable"]) -> "FileTable":
        """Merge layers, oldest first, into one table. A later row replaces an earlier one with the same id."""
        rows = pa.concat_tables([_SCHEMA.empty_table(), *(each.rows for each in layers)], promote_options="default")
        ids = as_numpy(rows["id"])
        if rows["url"].null_count or (np.diff(ids) <= 0).any():
            order = ids.argsort(stable=True)
            latest = order[np.append(np.diff(ids[order]) > 0, True)]
            rows = _take_rows(rows, latest[as_numpy(rows["url"].is_valid())[latest]])
        layouts = {id_: layout for each in layers for id_, layout in each.layouts.items()}
        # A large table stays chunked, because copying it would dominate a small update or query.
        stays_chunked = len(rows) >= _LARGE_TABLE_ROWS and rows["id"].num_chunks <= _MAX_CHUNKS
        return cls(rows if stays_chunked else rows.combine_chunks(), layouts, frozenset())

    def next_layer(self, layers: Sequence["FileTable"]) -> tuple[int, bytes]:
        """Serialize the changes as a new layer. Return how many stored layers to keep under it, and its bytes."""
        kept = 0 if self.touched is None else layers_kept([*map(len, layers)], len(self.touched))
        rows = self.rows
        if kept:
            ids = np.unique(
                np.concatenate([np.fromiter(self.touched or (), np.int32), *(each.ids for each in layers[kept:])])
            )
            positions = self.positions(ids)
            is_here = positions >= 0
            rows = self.take(positions[is_here]).take(pa.array(is_here.cumsum() - 1, mask=~is_here))
            rows = rows.set_column(0, "id", pa.array(ids))
        used = {id_: self.layouts[id_].to_json() for id_ in pc.unique(rows["layout_id"]).drop_null().to_pylist()}
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink, rows.schema, compression="zstd", use_dictionary=["layout_id", "map_path"], write_statistics=False
        ) as writer:
            writer.write_table(rows)
            writer.add_key_value_metadata({"layouts": json.dumps(used)})
        return kept, sink.getvalue().to_pybytes()

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> np.ndarray:
        return as_numpy(self.rows["id"])

    @cached_property
    def sizes(self) -> np.ndarray:
        return as_numpy(self.rows["size"])

    @cached_property
    def row_counts(self) -> np.ndarray:
        """Each file's number of rows, or 0 if it is unknown."""
        return as_numpy(self.rows["rows"].fill_null(0))

    @cached_property
    def urls(self) -> list[str]:
        return as_numpy(self.rows["url"]).tolist()

    @cached_property
    def position_of(self) -> Positions:
        # It refers to the column alone, so that no reference cycle keeps a large table alive.
        urls = self.rows["url"]
        return Positions(len(self), urls.to_pylist, partial(_position_in, urls))

    def positions_of(self, urls: Sequence[str]) -> np.ndarray:
        """Return the row position of each URL, or -1 for one that isn't in the table."""
        if len(self) < _LARGE_TABLE_ROWS:
            return np.fromiter(map(self.position_of.by_url.get, urls, repeat(-1)), np.int64, len(urls))
        try:
            wanted = pa.array(urls, pa.large_binary())
        except UnicodeEncodeError:
            # A listed name need not be UTF-8.
            wanted = pa.array([url.encode(errors="surrogateescape") for url in urls], pa.large_binary())
        known = self.rows["url"].cast(wanted.type)
        if len(urls) > len(self) // 2:
            return as_numpy(pc.index_in(wanted, known).fill_null(-1))
        # The smaller side is the one to hash.
        found, positions = as_numpy(pc.index_in(known, wanted).fill_null(-1)), np.full(len(urls), -1)
        positions[found[found >= 0]] = np.flatnonzero(found >= 0)
        return positions

    def has_versions(self, positions: np.ndarray, sizes: Sequence[int], tokens: Sequence[str]) -> np.ndarray:
        """Return whether the file at each position, which may be -1, has that size and token."""
        if not len(self):
            return np.zeros(len(positions), bool)
        is_same = pc.equal(self.rows["token"].take(np.maximum(positions, 0)), pa.array(tokens, _TEXT))
        return (positions >= 0) & as_numpy(is_same) & (self.sizes[positions] == np.array(sizes, np.int64))

    @cached_property
    def folders(self) -> pa.DictionaryArray:
        """Each file's folder."""
        parts = pc.split_pattern(self.rows["url"], "/", max_splits=1, reverse=True)
        return flat(pc.list_element(parts, 0)).dictionary_encode()

    @cached_property
    def all_folders(self) -> frozenset[str]:
        """Every folder that contains a file, directly or in a subfolder."""
        own = self.folders.dictionary.to_pylist() if len(self) else []
        return frozenset(own).union(*map(parents, own))

    @cached_property
    def is_bad(self) -> np.ndarray:
        return as_numpy(self.rows["error"].is_valid())

    @cached_property
    def is_inspected(self) -> np.ndarray:
        return as_numpy(self.rows["layout_id"].is_valid())

    @property
    def page_map_sizes(self) -> dict[str, int]:
        """The number of bytes still referenced in each page map blob, by its path."""
        used = self.rows.filter(self.rows["map_path"].is_valid()).group_by("map_path").aggregate([("map_size", "sum")])
        return dict(zip(used["map_path"].to_pylist(), used["map_size_sum"].to_pylist(), strict=True))

    def layouts_of(self, mask: np.ndarray) -> list[LayoutUse]:
        mask = mask & self.is_inspected
        if len(self.layouts) == 1 and mask.all() and len(self):
            return [LayoutUse(next(iter(self.layouts.values())), len(self), self._first_url)]
        rows = self.rows.select(["layout_id", "url"]).filter(mask)
        uses = rows.group_by("layout_id").aggregate([("url", "count"), ("url", "min")]).to_pylist()
        return [LayoutUse(self.layouts[each["layout_id"]], each["url_count"], each["url_min"]) for each in uses]

    @cached_property
    def _first_url(self) -> str:
        return pc.min(self.rows["url"]).as_py()

    @cached_property
    def _coverage(self) -> dict[int, np.ndarray]:
        names = self.rows.column_names[len(_SCHEMA) :]
        return {int(name.removeprefix(_COVERS)): as_numpy(self.rows[name].fill_null(False)) for name in names}

    def covered(self, column_id: int) -> np.ndarray:
        """Return a mask of the files whose keys are in this column's index."""
        return self._coverage[column_id] if column_id in self._coverage else np.zeros(len(self), bool)

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """Return the row position of each file id, or -1 for an id that isn't in the table."""
        if not len(self):
            return np.full(len(ids), -1)
        if self.ids[-1] - self.ids[0] < _MAX_LOOKUP_TABLE_IDS:
            return self._position_by_id.take(ids - np.int64(self.ids[0] - 1), mode="clip")
        found = np.minimum(self.ids.searchsorted(ids), len(self) - 1)
        return np.where(self.ids[found] == ids, found, -1)

    @cached_property
    def _position_by_id(self) -> np.ndarray:
        """A lookup table from id to position, padded with -1 at both ends. It is faster than a binary search."""
        positions = np.full(int(self.ids[-1] - self.ids[0]) + 3, -1)
        positions[self.ids - (self.ids[0] - 1)] = np.arange(len(self))
        return positions

    def take(self, positions: Sequence[int] | np.ndarray, names: Sequence[str] = ()) -> pa.Table:
        """Return the rows at these positions. Unlike Arrow's `take`, this doesn't concatenate the chunks first."""
        rows, wanted = self.rows.select(names) if names else self.rows, np.asarray(positions, np.int64)
        if rows.column(0).num_chunks < 2:
            return rows.take(wanted)
        pieces = rows.to_batches()
        starts = np.cumsum([0, *map(len, pieces)])
        places = starts.searchsorted(wanted, "right") - 1
        taken = [pieces[place].take(wanted[places == place] - starts[place]) for place in np.unique(places)]
        return pa.Table.from_batches(taken, rows.schema).take(places.argsort(stable=True).argsort())

    def at(self, positions: Sequence[int] | np.ndarray) -> list[FileRow]:
        """Return the rows at these positions. Those of small requests are cached, as lookups ask for them again."""
        if len(positions) > _MOST_ROWS_CACHED_AT_ONCE:
            return self._decoded(positions)
        wanted, cached = [*map(int, positions)], self._cached_rows
        found = {position: row for position in wanted if (row := cached.get(position))}
        if missing := [position for position in wanted if position not in found]:
            if len(cached) > _MOST_CACHED_ROWS:
                cached.clear()
            found.update(zip(missing, self._decoded(missing), strict=True))
            cached.update(found)
        return [found[position] for position in wanted]

    @cached_property
    def _cached_rows(self) -> dict[int, FileRow]:
        return {}

    def _decoded(self, positions: Sequence[int] | np.ndarray) -> list[FileRow]:
        taken = self.take(positions, _SCHEMA.names)
        return [
            FileRow(
                id_, DataFile(url, size, token), self.layouts.get(layout), error, rows, dropped, digest,
                BlobPart(*part) if part[0] else None,
            )
            for id_, url, size, token, layout, error, rows, dropped, digest, *part in zip(
                *(column.to_pylist() for column in taken.columns), strict=True
            )
        ]  # fmt: skip

    def row_of(self, url: str) -> FileRow | None:
        return self.at([self.position_of[url]])[0] if url in self.position_of else None

    def id_of(self, url: str) -> int | None:
        return int(self.ids[self.position_of[url]]) if url in self.position_of else None

    def without(self, ids: Collection[int]) -> "FileTable":
        if not len(ids):
            return self
        return self._changed(_take_rows(self.rows, np.flatnonzero(~np.isin(self.ids, list(ids)))), ids)

    def with_rows(self, rows: Sequence[FileRow], covering: Iterable[int] = ()) -> "FileTable":
        """Insert or replace rows by id, and mark those with no error as covered by the column ids in `covering`."""
        if not rows:
            return self
        values = (
            (
                *(row.id, *row.file, row.layout and _layout_id(row.layout), row.error),
                *(row.rows, row.dropped_records, row.digest, *(row.page_map or [None] * 4)),
            )
            for row in rows
        )
        added = pa.table(list(zip(*values, strict=True)), schema=_SCHEMA)
        before, is_good = self.positions(as_numpy(added["id"])), as_numpy(added["error"].is_null())
        covering = set(covering)
        for each in sorted(covering | self._coverage.keys()):
            covered = np.append(self.covered(each), False)[before] | (each in covering)
            added = added.append_column(f"{_COVERS}{each}", pa.array(covered & is_good))
        table = FileTable.of(
            [self, FileTable(added, {_layout_id(row.layout): row.layout for row in rows if row.layout})]
        )
        return replace(self._changed(table.rows, [row.id for row in rows]), layouts=table.layouts)

    def only_covering(self, column_ids: Collection[int]) -> "FileTable":
        dropped = [f"{_COVERS}{each}" for each in self._coverage if each not in column_ids]
        return FileTable(self.rows.drop_columns(dropped), self.layouts) if dropped else self

    def uninspected(self) -> "FileTable":
        rows = self.rows
        for name in ("layout_id", "error"):
            rows = rows.set_column(_SCHEMA.names.index(name), name, pa.nulls(len(self), _SCHEMA.field(name).type))
        return FileTable(rows)

    def _changed(self, rows: pa.Table, ids: Iterable[int]) -> "FileTable":
        return FileTable(rows, self.layouts, None if self.touched is None else self.touched.union(map(int, ids)))


def _position_in(urls: pa.ChunkedArray, url: str) -> int:
    wanted = pa.scalar(url.encode(errors="surrogateescape"), pa.large_binary())
    return pc.index(urls.cast(wanted.type), wanted).as_py()


def _take_rows(rows: pa.Table, positions: np.ndarray) -> pa.Table:
    """Return the rows at these positions, as zero-copy slices if they form few contiguous ranges."""
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    if len(rows) < _LARGE_TABLE_ROWS or not len(positions) or len(breaks) > _MAX_CHUNKS:
        return rows.take(positions)
    return pa.concat_tables(rows.slice(each[0], len(each)) for each in np.split(positions, breaks))


@lru_cache(1024)
def _layout_id(layout: Layout) -> int:
    return int(checksum(json.dumps(layout.to_json()).encode()), 16) >> 1
