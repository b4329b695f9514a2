"""Searches for ids, addresses and words in log lines, through a text index."""

import gzip
import random
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core import IndexCatalog, Text
from benchmarks import lakes, peers
from benchmarks.measure import alone, race, record, timed, warm

FILE_ROWS = 625_000
IDS = {
    "A trace id": "=([0-9a-f]{32})",
    "A UUID": "([0-9a-f-]{36})",
    "An IP address": r"from ([\d.]+)",
    "An e-mail address": r"(\S+@\S+)",
    "Part of a trace id": "=[0-9a-f]{9}([0-9a-f]{12})",
}
IN_CHANGELOGS = {
    "A CVE id": r"(CVE-\d+-\d+)",
    "A bug number": r"#(\d{6,7})",
    "An e-mail address": r"<([a-z.]+@[a-z.]+)>",
    "Part of a name": r"\b[a-z]{2}([a-z]{10})",
    "Common words": lambda: "New upstream release",
}
_SYLLABLES = [first + second for first in "bcdfghjklmnprstvwz" for second in ("a", "e", "i", "o", "u", "an", "er")]

catalog = IndexCatalog(lakes.HOME / "text" / "indexes", spark=peers.spark)
rng = random.Random(7)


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


def changelogs():
    """The lines of the changelogs that this machine's Debian packages have installed."""
    folder = lakes.HOME / "text" / "changelogs"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        paths = sorted(Path("/usr/share/doc").glob("*/changelog*.gz"))
        # The packages of one source share a changelog.
        texts = {gzip.decompress(path.read_bytes()).decode(errors="replace"): path.parent.name for path in paths}
        tables = (
            pa.table({"message": lines, "package": [package] * len(lines)})
            for text, package in texts.items()
            if (lines := [line for line in text.splitlines() if line])
        )
        rows = pa.concat_tables(tables).combine_chunks()
        for number, start in enumerate(range(0, len(rows), FILE_ROWS)):
            pq.write_table(rows.slice(start, FILE_ROWS), folder / f"{number:04d}.parquet")
        (folder / "_SUCCESS").touch()
    return folder


def _needles(lake, pattern):
    """Return a function that gives a fresh match of a pattern, drawn evenly from the distinct ones in one file."""
    lines = polars.read_parquet(lake / "0001.parquet")["message"]
    found = lines.str.extract(pattern).drop_nulls().unique().sort().to_list()
    return lambda: rng.choice(found)


def _scans(lake):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET parquet_metadata_cache = true; SET enable_progress_bar = false")
    rows, message = f"{lake}/*.parquet", polars.col("message")
    return {
        "DuckDB": lambda text: connection.sql(f"FROM '{rows}' WHERE message LIKE '%{text}%'").to_arrow_table(),
        "Polars": lambda text: (
            polars.scan_parquet(rows).filter(message.str.contains(text, literal=True)).collect().to_arrow()
        ),
    }


def _indexed(lake):
    """Return the lake's index. If it has to be built, record what that takes."""
    index = catalog.create(lake.name, sources=[lake], columns=[Text("message")])
    warm(lake)
    if not index.files():
        figures, scan = alone(catalog, lake.name, "update()"), _scans(lake)["DuckDB"]
        figures["DuckDB scans"] = figures["seconds"] / min(timed(lambda: scan("no such text"))[0] for _ in range(3))
        stats = index.stats()
        record(f"Text index of {lake.name}", figures | {"share of the lake": stats.index_bytes / stats.data_bytes})
    return index


def _search(index, text):
    return index.where(f"message LIKE '%{text}%'").to_arrow()


def race_searches(lake, searches, rounds=5):
    index = _indexed(lake)
    contenders = {"Ariadne": partial(_search, index)} | _scans(lake)
    for name, needle in searches.items():
        race(f"{name} in {lake.name}", contenders, needle if callable(needle) else _needles(lake, needle), rounds)


def race_in_spark(lake):
    statement, name = "SELECT * FROM {} WHERE message LIKE '%{}%'", _indexed(lake).name
    peers.spark().read.parquet(str(lake)).createOrReplaceTempView("plain")
    contenders = {
        "Ariadne SQL": lambda text: catalog.sql(statement.format(f"ariadne.{name}", text)).collect(),
        "plain Spark": lambda text: peers.spark().sql(statement.format("plain", text)).collect(),
    }
    needle = _needles(lake, IDS["A trace id"])
    for _ in range(10):
        contenders["Ariadne SQL"](needle())
    race(
        f"A trace id in {name}, in Spark",
        {who: lambda text, run=run: sorted(run(text)) for who, run in contenders.items()},
        needle,
    )


def text():
    race_searches(logs(16), IDS | {"Common words": lambda: "ERROR [billing-worker-7]"})
    race_in_spark(logs(16))
    race_searches(changelogs(), IN_CHANGELOGS)


def large_text():
    """A scan takes long, and as long for any text, so the peers run for only one kind of id."""
    lake = logs(160)
    race_searches(lake, {"A trace id": IDS["A trace id"]}, rounds=1)
    index = catalog.get(lake.name)
    for name, pattern in IDS.items():
        race(f"{name} in {lake.name}, alone", {"Ariadne": partial(_search, index)}, _needles(lake, pattern))
