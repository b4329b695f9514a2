"""Orders the versions of a key in Arrow."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.keys import Ordinal, concat_bytes, to_ordinals
from airflow_provider_ariadne.core.segments.selection import as_numpy, dense_ranks

# A time with no offset counts as UTC, so that the order is the same in every session.
ISO_TIME = (
    r"\A(?P<year>[0-9]{4})-(?P<month>0[1-9]|1[0-2])-(?P<day>[0-9]{2})"
    r"(?:[Tt ](?P<hour>[0-9]{2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)?"
    r" ?(?:[Zz]|UTC|(?P<sign>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?\z"
)
# Gives the seconds of every such time 13 digits, the first of which is 1.
SECONDS_BIAS = 1_100_000_000_000


def latest_rows(keys: pa.Array | pa.ChunkedArray, order: Iterable[pa.Array | pa.ChunkedArray]) -> np.ndarray:
    """Return the ascending numbers of the rows that rank highest for their key, ties included.

    `order` has columns of ordinals or text, in which NULL ranks lowest. Each row with a NULL key stands alone.
    """
    encoded, rows = flat(keys).dictionary_encode(), np.arange(len(keys))
    groups = as_numpy(encoded.indices.fill_null(-1))
    groups = np.where(groups < 0, len(encoded.dictionary) + (groups < 0).cumsum() - 1, groups)
    count = len(encoded.dictionary) + encoded.null_count
    for values in order:
        if len(rows) == count:
            break
        values = flat(values if len(rows) == len(keys) else values.take(rows))
        ranks = values.to_numpy() if values.type == pa.int64() and not values.null_count else dense_ranks(values)
        best = np.full(count, np.iinfo(np.int64).min)
        np.maximum.at(best, groups, ranks)
        is_best = ranks == best[groups]
        rows, groups = rows[is_best], groups[is_best]
    return rows


def at_or_before(order: pa.Array | pa.ChunkedArray, bound: Ordinal) -> np.ndarray:
    """Return whether each `version_order` is within the bound. A version with no time counts as the oldest."""
    return as_numpy(pc.less_equal(order, pa.scalar(bound, order.type)).fill_null(True))


def version_order(times: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the ordinals that order versions. ISO text counts as its instant, and comes after any other text.

    The Spark engine has the same rule in SQL. Both only do arithmetic, so that they agree on 30 February too.
    """
    ordinals = to_ordinals(times)
    if times.type not in (pa.string(), pa.large_string()):
        return ordinals
    parts = pc.extract_regex(ordinals, ISO_TIME)
    fields = dict(zip([each.name for each in parts.type], parts.flatten(), strict=True))

    def number(name: str) -> np.ndarray:
        digits = pc.ascii_lpad(fields[name].cast(pa.string()).fill_null(""), 1, "0")
        return as_numpy(digits.cast(pa.int64()))

    months = ((number("year") - 1970) * 12 + number("month") - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + number("day") - 1
    is_west = as_numpy(pc.equal(fields["sign"], b"-").fill_null(False))
    offset = np.where(is_west, -1, 1) * (number("zone_hour") * 60 + number("zone_minute"))
    seconds = ((days * 24 + number("hour")) * 60 + number("minute") - offset) * 60 + number("second")
    digits = pa.array(seconds + SECONDS_BIAS).cast(pa.string())
    instants = pc.binary_join_element_wise(digits, pc.ascii_rpad(fields["fraction"].cast(pa.string()), 9, "0"), "")
    return pc.coalesce(instants.cast(pa.large_binary()), concat_bytes(b"0", ordinals))
