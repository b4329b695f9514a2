"""Estimates from a sample the size of an index and of its included columns, and the share that lookups would read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.advice.sample import SampledRows, SamplePlan, read_values
from airflow_provider_ariadne.core.engines.arrow.reader import why_not_arrow
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.included.encoding import encoded_size
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.specs import Range
from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.reports import IncludeAdvice
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type
from airflow_provider_ariadne.core.schema.model import Schema, SparkType
from airflow_provider_ariadne.core.segments.addresses import rows_at
from airflow_provider_ariadne.core.segments.selection import as_numpy, distinct
from airflow_provider_ariadne.core.segments.sorting import shifted, sort_entries
from airflow_provider_ariadne.core.segments.writer import encode_entries

# The size of the directory of a segment with one row group.
_DIRECTORY_BYTES = 800
# The number of simulated lookups, and a cap on their keys in one file. That many already touch every page.
_TRIALS, _MAX_TRIAL_KEYS = 12, 5000
_SLICES, _SPARK_SLICES = 4, 2
# What an integer key takes in a record, if its values are about as many as its range.
_KEY_BITS = 8


class ColumnSample:
    """One column's sampled keys. The estimates assume that lookups pick uniformly among its distinct values."""

    def __init__(
        self, exact: ColumnIndex[Any], type_: SparkType, pieces: Sequence[SampledRows], data_bytes: int
    ) -> None:
        """`exact` is the index whose keys count: whole values, or words."""
        self._exact, self._name, self._type, self._pieces = exact, exact.name, type_, pieces
        self.data_bytes, self.has_pages = data_bytes, any(piece.page_map for piece in pieces)
        self._weights = np.array([piece.bytes for piece in pieces])
        self._sampled_share = min(self._weights.sum() / data_bytes, 1)
        self._exact_entries = [self._entries(piece, exact) for piece in pieces]
        self._distinct = [distinct(flat(each["key"])) for each in self._exact_entries]
        counted = pa.chunked_array(self._distinct).value_counts()
        self._sampled_keys = counted.field("values")
        # The range of the lake's integer keys, extrapolated from the sample's.
        self._key_span = _span(self._sampled_keys) * (len(pieces) + 1) / max(len(pieces) - 1, 1)
        self.distinct_keys = self._estimate_distinct(as_numpy(counted.field("counts")))

    def index_bytes(self, column: ColumnIndex[Any]) -> int:
        """Estimate the index's size by encoding the sample. Key bytes scale with distinct keys, the rest with rows."""
        is_exact = column == self._exact
        by_piece = self._exact_entries if is_exact else [self._entries(each, column) for each in self._pieces]
        entries = pa.concat_tables(by_piece)
        if not len(entries):
            return 0
        most = max(len(each) * piece.file_rows / piece.rows for each, piece in zip(by_piece, self._pieces, strict=True))
        entries = shifted(sort_entries(entries), column.shift(round(most)))
        key_type = column.segment_key_type(self._type)
        (fixed, fixed_keys), (size, keys) = _encoded_size(entries[:1], key_type), _encoded_size(entries, key_type)
        is_range = isinstance(column.spec, Range)
        growth = 1 / self._sampled_share if is_range else self.distinct_keys / len(self._sampled_keys)
        keys -= fixed_keys
        return round(_DIRECTORY_BYTES + fixed + keys * growth + (size - fixed - keys) / self._sampled_share)

    def exact_share(self, keys: int) -> float:
        """Estimate the share of the lake that a lookup of this many keys reads through an exact index."""
        random = np.random.default_rng(keys)
        shares = [
            self._share_of_file(piece, entries, piece_keys, keys, random)
            for piece, entries, piece_keys in zip(self._pieces, self._exact_entries, self._distinct, strict=True)
        ]
        return float(np.average(shares, weights=self._weights))

    def range_shares(self, counts: Sequence[int]) -> list[float]:
        """Estimate the share read through a range index for each key count: the pieces whose bounds hold a key."""
        # 10,000 keys are enough to tell scattered keys from sorted ones.
        subsample = self._sampled_keys[:: len(self._sampled_keys) // 10_000 + 1]
        inside = [self._keys_in_bounds(each, subsample) if len(each) else 0 for each in self._distinct]
        chances = [[self._hit_probability(each, keys) for each in inside] for keys in counts]
        return np.average(chances, axis=1, weights=self._weights).tolist()

    def _hit_probability(self, piece_keys: float, keys: int, copies: float = 1) -> float:
        """Return the chance that `keys` distinct random keys hit any of `copies` pieces with `piece_keys` keys each."""
        total = max(self.distinct_keys, 1)
        return 1 - min((1 - min(keys / total, 1)) ** (piece_keys * copies), (1 - min(piece_keys / total, 1)) ** keys)

    def _estimate_distinct(self, pieces_holding: np.ndarray) -> int:
        """Estimate the distinct keys, by fitting a gamma distribution to those seen in one, two or three pieces."""
        seen, pieces = len(self._sampled_keys), len(self._pieces)
        once, twice, thrice = (int(np.count_nonzero(pieces_holding == count)) for count in (1, 2, 3))
        if not once or self._sampled_share > 0.999:
            return seen
        # Good-Turing: how often a key that was seen once, or twice, would appear in another sample of this size.
        again = 2 * twice / once * pieces / max(pieces - 1, 1)
        scale = max(3 * thrice / max(twice, 1) * pieces / max(pieces - 2, 1) - again, 1e-9)
        shape = again / scale - 1 or 1e-9
        unseen = -once * math.expm1(-shape * math.log1p(scale * (1 / self._sampled_share - 1))) / (shape * scale)
        # Sorted keys that span many pieces look unique, but there can't be more integers than their range holds.
        return round(min(seen + unseen, self._key_span or math.inf))

    def _keys_in_bounds(self, piece_keys: pa.Array, subsample: pa.Array) -> float:
        """Estimate how many of the lake's distinct keys lie between a piece's minimum and maximum."""
        low, high = pc.min_max(piece_keys).values()
        inside = pc.and_(pc.greater_equal(subsample, low), pc.less_equal(subsample, high)).true_count
        own = pc.is_in(piece_keys, subsample).true_count
        keys = len(piece_keys) + (inside - own) / max(len(subsample) - own, 1) * (self.distinct_keys - len(piece_keys))
        # A few pieces of a large lake may not overlap each other, though each overlaps many that weren't sampled.
        return max(keys, self.distinct_keys * _span(piece_keys) / self._key_span) if self._key_span else keys

    def _entries(self, piece: SampledRows, column: ColumnIndex[Any]) -> pa.Table:
        entries = pa.concat_tables(
            column.entries(flat(table[self._name]), rows if piece.is_addressed else None, None)
            for rows, table in piece.batches
        )
        return entries.add_column(1, "file", pa.repeat(pa.scalar(piece.file_slice.position, pa.int32()), len(entries)))

    def _share_of_file(
        self, piece: SampledRows, entries: pa.Table, piece_keys: pa.Array, keys: int, random: np.random.Generator
    ) -> float:
        """Simulate the share of a file that a lookup reads, modelling the file as independent copies of the piece."""
        length = piece.file_rows / piece.rows
        is_read, page_map = self._hit_probability(len(piece_keys), keys, length), piece.page_map
        if not is_read or page_map is None:
            return is_read
        pairs = round(len(piece_keys) * length)
        count = min(max(round(pairs * keys / self.distinct_keys / is_read), 1), pairs, _MAX_TRIAL_KEYS)
        names, costs = [each.name for each in page_map.columns], []
        for _ in range(-(-_TRIALS // len(self._pieces))):
            evenly = (np.arange(count) + random.random(count)) * pairs / count
            copies, ranks = np.divmod(evenly.astype(np.int64), len(piece_keys))
            wanted, shifts = piece_keys.take(ranks), copies * piece.rows - piece.batches[0].rows[0]
            hits = entries.filter(pc.is_in(entries["key"], wanted))
            hits = hits.join(pa.table({"key": wanted, "shift": shifts}), "key", use_threads=False)
            starts, stops = (each + as_numpy(hits["shift"]) for each in rows_at(as_numpy(hits["block"])))
            rows = RowRanges.merged(starts.clip(0, page_map.rows - 1), stops.clip(1, page_map.rows))
            costs.append(page_map.cost(np.column_stack([rows.starts, rows.stops]), names).bytes)
        return is_read * float(np.mean(costs)) / piece.file.file.size


def _span(ordinals: pa.Array) -> int:
    """Return the size of the range that integer keys span, or 0 for byte keys."""
    low, high = pc.min_max(ordinals).as_py().values()
    return high - low + 1 if isinstance(low, int) else 0


def _encoded_size(entries: pa.Table, key_type: pa.DataType) -> tuple[int, int]:
    """Return the bytes of a segment with these entries, and those of its key column alone."""
    data = encode_entries(entries, key_type)
    footer = pq.read_metadata(pa.BufferReader(data))
    groups = map(footer.row_group, range(footer.num_row_groups))
    return len(data), sum(group.column(0).total_compressed_size for group in groups)


def advise_include(plan: SamplePlan, files: int, data_bytes: int, spark: SparkProvider) -> IncludeAdvice | None:
    """Return the estimates for every top-level column that can be included, or None if the sample has no rows."""
    definition = plan.dataset.definition
    names = [each.name for each in definition.schema.fields if is_arrow_type(Schema((each,)))]
    zone, sampled = definition.time_zone or "", plan.files.values()
    # No JVM is started for the sake of one column.
    by_arrow = [name for name in names if not why_not_arrow(definition, zone, [name], sampled)]
    slices = [each for each in plan.slices if plan.files[each.url].rows != 0][: _SLICES if by_arrow else _SPARK_SLICES]
    pieces = [*read_values(replace(plan, slices=slices), tuple(by_arrow or names), spark)]
    if not (pieces := [piece for piece in pieces if piece.rows]):
        return None
    values = pa.concat_tables(batch.table for piece in pieces for batch in piece.batches)
    growth = data_bytes / sum(piece.bytes for piece in pieces)
    position_bits = np.ceil(np.log2([files, max(piece.file_rows for piece in pieces)])).sum()
    return IncludeAdvice(
        math.ceil(len(values) * growth * (position_bits + _KEY_BITS) / 8),
        {name: encoded_size(flat(values[name]), growth) for name in values.column_names},
    )
