"""Seeded lakes, generated once into .bench/, or the folder that ARIADNE_BENCH_DIR names."""

import gzip
import os
import runpy
import shutil
import subprocess
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

HOME = Path(os.environ.get("ARIADNE_BENCH_DIR", ".bench")).absolute()
ROWS = 50_000_000


def _once(generate):
    def lake():
        folder = HOME / "lakes" / generate.__name__
        if not (folder / "_SUCCESS").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            generate(folder)
            (folder / "_SUCCESS").touch()
        return folder

    return lake


def _shuffled(count):
    return np.random.default_rng(1).permutation(count)


def orders(ids, seed):
    rng, count = np.random.default_rng(seed), len(ids)
    return pa.table(
        {"id": ids, "account": rng.integers(2**62, size=count), "amount": rng.random(count), "fee": rng.random(count)}
    )


def _orders_with_status(ids, seed):
    statuses = pa.array(["placed", "paid", "shipped", "delivered", "returned"])
    return orders(ids, seed).append_column(
        "status", statuses.take(np.random.default_rng(seed).integers(5, size=len(ids)))
    )


def _write(folder, ids, files, table=orders, **options):
    rows = len(ids) // files

    def write(number):
        pq.write_table(
            table(ids[number * rows : (number + 1) * rows], number), folder / f"{number:06d}.parquet", **options
        )

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(files)))


def _keys_only(ids, _):
    return pa.table({"id": ids})


def uuids(count, seed=1):
    raw = np.random.default_rng(seed).bytes(16 * count)
    return [str(uuid.UUID(bytes=raw[start : start + 16], version=4)) for start in range(0, len(raw), 16)]


@_once
def by_pyarrow(folder):
    _write(folder, _shuffled(ROWS), 16, _orders_with_status)


@_once
def by_spark(folder):
    """The main lake: the same rows as `by_pyarrow`, in as many files."""
    from benchmarks.peers import spark

    for file in sorted(by_pyarrow().glob("*.parquet")):
        spark().read.parquet(str(file)).coalesce(1).write.mode("append").parquet(str(folder / "_parts"))
    for file in (folder / "_parts").glob("*.parquet"):
        file.rename(folder / file.name)
    shutil.rmtree(folder / "_parts")


@_once
def five_times(folder):
    _write(folder, _shuffled(5 * ROWS), 80, _orders_with_status)


@_once
def small_files(folder):
    _write(folder, _shuffled(ROWS), 2000)


@_once
def wide(folder):
    """One row group of a million rows of 1.5 KB."""
    count, width = 1_000_000, 1500
    text = np.random.default_rng(1).integers(ord("a"), ord("z") + 1, count * width, np.uint8)
    offsets = np.arange(count + 1, dtype=np.int32) * width
    body = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))
    pq.write_table(pa.table({"id": _shuffled(count), "body": body}), folder / "0.parquet")


@_once
def facts(folder):
    """A table that joins 5 million of the main lake's keys."""
    _write(folder, np.random.default_rng(2).choice(ROWS, 5_000_000, replace=False), 20)


@_once
def random_keys(folder):
    _write(folder, np.random.default_rng(1).integers(2**63 - 1, size=ROWS), 16, _keys_only, use_dictionary=False)


@_once
def uuid_keys(folder):
    _write(folder, uuids(5_000_000), 1000)


@_once
def uuid_orders(folder):
    _write(folder, uuids(5_000_000), 4)


@_once
def versions(folder):
    """Ten versions of each of 5 million keys, in 20 files that follow one another in time."""
    rng = np.random.default_rng(3)
    for number, ids in enumerate(np.split(_shuffled(ROWS) % (ROWS // 10), 20)):
        times = pa.array((number * len(ids) + np.arange(len(ids))) * 10**6, pa.timestamp("us", "UTC"))
        rows = {"id": ids, "changed_at": times, "score": rng.random(len(ids)), "tier": rng.integers(5, size=len(ids))}
        pq.write_table(pa.table(rows), folder / f"{number:06d}.parquet")


@_once
def tiny_files(folder):
    _write(folder, _shuffled(1_000_000), 100_000, _keys_only)


@_once
def gzipped_csv(folder):
    for number, ids in enumerate(np.split(_shuffled(2_000_000), 400)):
        with gzip.open(folder / f"{number:06d}.csv.gz", "wb", compresslevel=1) as file:
            pyarrow.csv.write_csv(orders(ids, number), file)


@_once
def flights(folder):
    """The demo's lake: a file for each day of 2013."""
    demo = runpy.run_path(str(Path(__file__).parents[1] / "demo/run.py"))
    demo["fetch_flights"]()
    with zipfile.ZipFile(demo["DATA"] / "flights.csv.zip") as archive, archive.open("flights.csv") as file:
        rows = pa.csv.read_csv(file, convert_options=pa.csv.ConvertOptions(strings_can_be_null=True))
    days = rows["month"].to_numpy() * 100 + rows["day"].to_numpy()
    for day in np.unique(days):
        pq.write_table(rows.filter(days == day), folder / f"2013-{day:04}.parquet")


@_once
def tpch(folder):
    command = [
        "tpchgen-cli",
        "parquet",
        "--scale-factor=5",
        "--tables=lineitem",
        "--parts=10",
        f"--output-dir={folder}",
    ]
    subprocess.run(command, check=True)
