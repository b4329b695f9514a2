"""Orders the versions of a key in Arrow."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import comparable

# A time with no offset counts as UTC, so that the order is the same in every session.
ISO_TIME = (
    r"\A(?P<year>[0-9]{4})-(?P<month>0[1-9]|1[0-2])-(?P<day>[0-9]{2})"
    r"(?:[Tt ](?P<hour>[0-9]{2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)?"
    r" ?(?:[Zz]|UTC|(?P<sign>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?\z"
)
# Gives the seconds of every such time 13 digits, the first of which is 1.
SECONDS_BIAS = 1_100_000_000_000


def latest_rows(keys: pa.ChunkedArray, order: Sequence[pa.Array | pa.ChunkedArray]) -> np.ndarray:
    """Return the numbers of the rows that rank highest for their key, ties included, in key order.

    A NULL in `order` ranks lowest. Each row with a NULL key stands alone.
    """
    names = [*map(str, range(len(order)))]
    versions = pa.table([keys, *order], ["key", *names])
    rows = comparable(pc.sort_indices(versions, [("key", "ascending"), *((name, "descending") for name in names)]))
    if len(rows) < 2:
        return rows
    ordered = versions.take(rows)
    sorted_keys = flat(ordered["key"])
    starts_a_key = np.append(True, comparable(pc.not_equal(sorted_keys[1:], sorted_keys[:-1]).fill_null(True)))
    winners = np.flatnonzero(starts_a_key)[starts_a_key.cumsum() - 1]
    is_tied = np.ones(len(rows), bool)
    for values in (ordered[name] for name in names):
        best = values.take(winners)
        is_tied &= comparable(pc.coalesce(pc.equal(values, best), best.is_null()))
    return rows[is_tied]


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
        return comparable(digits.cast(pa.int64()))

    months = ((number("year") - 1970) * 12 + number("month") - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + number("day") - 1
    is_west = comparable(pc.equal(fields["sign"], b"-").fill_null(False))
    offset = np.where(is_west, -1, 1) * (number("zone_hour") * 60 + number("zone_minute"))
    seconds = ((days * 24 + number("hour")) * 60 + number("minute") - offset) * 60 + number("second")
    digits = pa.array(seconds + SECONDS_BIAS).cast(pa.string())
    instants = pc.binary_join_element_wise(digits, pc.ascii_rpad(fields["fraction"].cast(pa.string()), 9, "0"), "")
    zero, nothing = (pa.scalar(value, pa.large_binary()) for value in (b"0", b""))
    return pc.coalesce(instants.cast(pa.large_binary()), pc.binary_join_element_wise(zero, ordinals, nothing))
