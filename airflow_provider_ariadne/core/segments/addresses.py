"""An entry's address within its file: some adjacent blocks of rows, or the whole file, as one int32."""

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.segments.selection import as_numpy, dense_ranks, distinct

BLOCK_ROWS = 4096
WHOLE_FILE = -1
# A row number past the end of any file.
END = 2**40 - 1
# An address has the first block's number in its low bits, and the count of further blocks in its high bits.
_BLOCK_BITS, _MAX_BLOCKS = 20, 2**11
# A key in more blocks of a batch than this gets one entry that spans them all.
_MAX_ENTRIES_PER_KEY = 8


def address_of(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Encode block ranges, from `first` to `last` inclusive, as addresses. One that doesn't fit is the whole file."""
    fits = (last < 2**_BLOCK_BITS) & (last - first < _MAX_BLOCKS)
    return np.where(fits, first | (last - first) << _BLOCK_BITS, WHOLE_FILE).astype(np.int32)


def rows_at(addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decode addresses into the start (inclusive) and stop (exclusive) of their row ranges."""
    is_whole, packed = addresses == WHOLE_FILE, addresses.astype(np.int64)
    first = packed & (2**_BLOCK_BITS - 1)
    above = first + (packed >> _BLOCK_BITS) + 1
    return np.where(is_whole, 0, first * BLOCK_ROWS), np.where(is_whole, END, above * BLOCK_ROWS)


def whole_files(count: int) -> pa.Array:
    return pa.array(np.full(count, WHOLE_FILE, np.int32))


def addressed(keys: pa.Array, rows: np.ndarray | None, times: pa.Array | None = None) -> pa.Table:
    """Build the entries for a batch of keys: `key`, `block` and, given `times`, `time`.

    An address at which a key has several times gets two entries, with the earliest and the latest.
    `rows` has each key's row number. If it is None, the entries address the whole file.
    """
    if rows is None and times is None:
        keys = distinct(keys)
        return pa.table({"key": keys, "block": whole_files(len(keys))})
    blocks = np.zeros(len(keys), np.int64) if rows is None else rows // BLOCK_ROWS
    if keys.null_count:
        valid = keys.is_valid()
        keys, blocks, times = keys.filter(valid), blocks[as_numpy(valid)], times and times.filter(valid)
    if not len(keys) or (keys.type == pa.int64() and not _has_repeats(keys.to_numpy())):
        addresses = blocks.astype(np.int32) if blocks.max(initial=0) < 2**_BLOCK_BITS else address_of(blocks, blocks)
    else:
        keys, addresses, times = _grouped(keys, blocks, times)
    columns = {"key": keys, "block": whole_files(len(keys)) if rows is None else addresses}
    return pa.table(columns if times is None else columns | {"time": times})


def _has_repeats(keys: np.ndarray) -> bool:
    keys = np.sort(keys)
    return bool((keys[1:] == keys[:-1]).any())


def _grouped(
    keys: pa.Array, blocks: np.ndarray, times: pa.Array | None
) -> tuple[pa.Array, np.ndarray, pa.Array | None]:
    encoded, bits = keys.dictionary_encode(), int(blocks.max()).bit_length()
    pairs = encoded.indices.to_numpy().astype(np.int64) << bits | blocks
    order = None if times is None else pairs.argsort()
    pairs = np.sort(pairs) if order is None else pairs[order]
    codes, blocks = pairs >> bits, pairs & ((1 << bits) - 1)
    starts = np.flatnonzero(np.append(True, pairs[1:] != pairs[:-1]))
    is_rare = np.bincount(codes[starts]) <= _MAX_ENTRIES_PER_KEY
    starts = starts[is_rare[codes[starts]] | np.append(True, np.diff(codes[starts]) > 0)]
    last = blocks[np.append(starts[1:], len(blocks)) - 1]
    keys, addresses = encoded.dictionary.take(codes[starts]), address_of(blocks[starts], last)
    if times is None:
        return keys, addresses, None
    ranks = dense_ranks(times)
    latest, earliest = (each.reduceat(ranks[order] << 32 | order, starts) for each in (np.maximum, np.minimum))
    differing = np.flatnonzero(latest >> 32 != earliest >> 32)
    entries, rows = np.append(np.arange(len(starts)), differing), np.append(latest, earliest[differing])
    return keys.take(entries), addresses[entries], times.take(rows & (2**32 - 1))
