"""Searches for ids, addresses and words in log lines, through a text index."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import lakes

FILE_ROWS = 625_000
_SYLLABLES = [first + second for first in "bcdfghjklmnprstvwz" for second in ("a", "e", "i", "o", "u", "an", "er")]


def _hex(rng, count, digits):
    text = rng.bytes(count * digits // 2).hex().encode()
    return pa.Array.from_buffers(pa.binary(digits), count, [None, pa.py_buffer(text)]).cast(pa.binary()).cast("string")


def _joined(*parts, separator=""):
    return pc.binary_join_element_wise(*parts, separator)


def _numbers(numbers):
    return pa.array(numbers).cast("string")


def _choice(rng, choices, count):
    return pa.array(choices).take(rng.integers(len(choices), size=count))


def log_lines(count, seed):
    """Requests of about four lines each, interleaved. Users and their addresses recur all over the lake."""
    rng, requests = np.random.default_rng(seed), count // 4
    request = np.clip(np.arange(count) // 4 + rng.integers(-50, 50, count), 0, requests - 1)
    user = rng.integers(2_000_000, size=requests)[request]
    address = user * 2_654_435_761 % 2**32
    ip = _joined(*(_numbers(address >> shift & 255) for shift in (24, 16, 8, 0)), separator=".")
    names = pa.array([first + second for first in _SYLLABLES for second in _SYLLABLES])
    domain = pa.array(["example.com", "example.org", "mail.example.net"]).take(user % 3)
    email = _joined(names.take(user % 997 * 13), ".", names.take(user // 997 * 7), "@", domain)
    uuid = _joined(*(_hex(rng, requests, digits) for digits in (8, 4, 4, 4, 12)), separator="-").take(request)
    took = _numbers(rng.integers(2000, size=count))
    events = [
        _joined("accepted connection from ", ip, " on port 443, protocol TLSv1.3, cipher TLS_AES_256_GCM"),
        _joined("user ", email, " signed in with a password and a one-time code after ", took, " ms"),
        _joined("GET /api/v2/orders/", uuid, " returned status 200 in ", took, " ms"),
        _joined("cache miss for the product catalog, so the query went to the replica and took ", took, " ms"),
    ]
    level = _choice(rng, ["INFO"] * 17 + ["DEBUG", "WARN", "ERROR"], count)
    service = _choice(rng, ["gateway", "checkout", "accounts", "search", "billing"], count)
    worker, trace = _numbers(rng.integers(64, size=count)), _hex(rng, requests, 32).take(request)
    event = pc.choose(rng.integers(len(events), size=count), *events)
    message = _joined(level, " [", service, "-worker-", worker, "] trace_id=", trace, " ", event)
    times = pa.array((1_700_000_000_000 + (seed * count + np.arange(count)) * 10), pa.timestamp("ms", "UTC"))
    return pa.table({"time": times.cast(pa.timestamp("us", "UTC")), "service": service, "message": message})


def logs(files):
    folder = lakes.HOME / "text" / f"logs_{files}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(files):
            pq.write_table(log_lines(FILE_ROWS, number), folder / f"{number:04d}.parquet")
        (folder / "_SUCCESS").touch()
    return folder
