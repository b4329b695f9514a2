"""What included columns cost: the build, the size, and the rewriting that daily updates cause."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from airflow_provider_ariadne.core import Regular
from benchmarks import lakes
from benchmarks.measure import alone, record, timed, warm
from benchmarks.suites import INDEXES, catalog, created

TPCH_COLUMNS = ("l_quantity", "l_extendedprice", "l_shipdate", "l_shipmode")
_LANCE = """
import re, sys, time, lance, pyarrow.dataset
started = time.perf_counter()
copy = lance.write_dataset(pyarrow.dataset.dataset(sys.argv[1]), sys.argv[2], mode="overwrite")
copy.create_scalar_index("id", "BTREE")
print(time.perf_counter() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _parquet_bytes(lake, names):
    footers = map(pq.read_metadata, lake.glob("*.parquet"))
    groups = (footer.row_group(number) for footer in footers for number in range(footer.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in names)


def _build(lake, spec):
    index = created("included", lake, spec)
    figures = alone(catalog, "included", "update('arrow')")
    stats = index.stats()
    stored = _parquet_bytes(lake, {spec.name, *stats.column_stats[spec.name].included})
    record(
        f"{lake.name}: build with include",
        figures | {"MB": stats.index_bytes / 1e6, "of Parquet": stats.index_bytes / stored},
    )
    shutil.rmtree(INDEXES / "included")


def included_build():
    lake, copy = lakes.by_spark(), lakes.HOME / "lance" / "timed"
    warm(lake)
    seconds, kilobytes = subprocess.check_output([sys.executable, "-c", _LANCE, lake, copy]).split()
    shutil.rmtree(copy)
    record("by_spark: Lance's copy and B-tree", {"seconds": float(seconds), "peak MB": int(kilobytes) * 1024 / 1e6})
    _build(lake, Regular("id", include="*"))


def included_shapes():
    _build(lakes.tpch() / "lineitem", Regular("l_partkey", include=TPCH_COLUMNS))
    _build(lakes.uuid_keys(), Regular("id", include="*"))
    _build(lakes.wide(), Regular("id", include="*"))


def included_updates(days=40, rows=200_000):
    """Add a file of scattered keys each day, and compare the bytes written with the index's final size."""
    lake, ids = lakes.HOME / "daily", np.random.default_rng(1).permutation(days * rows)
    shutil.rmtree(lake, ignore_errors=True)
    lake.mkdir()
    index, seconds = created("daily", lake, Regular("id", include="*")), []
    for day in range(days):
        pq.write_table(lakes.orders(ids[day * rows :][:rows], day), lake / f"{day}.parquet")
        seconds.append(timed(index.update)[0])
    written = sum(path.stat().st_size for path in Path(index.url).glob("data/*.rows"))
    figures = {"median seconds": float(np.median(seconds)), "longest": max(seconds)}
    record(
        f"daily: {days} updates with include",
        figures | {"writes of a row": written / index.stats().column_stats["id"].included_bytes},
    )
    shutil.rmtree(INDEXES / "daily")
    shutil.rmtree(lake)


SUITES = (included_build, included_shapes, included_updates)
