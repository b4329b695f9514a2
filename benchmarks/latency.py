"""The suites on a lookup's waiting: round trips to S3, serving from `cached()`, and the files that `append` writes."""

import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from airflow_provider_ariadne.core import IndexCatalog, Regular
from airflow_provider_ariadne.core.storage.threads import in_parallel
from benchmarks import lakes, peers
from benchmarks.counting_proxy import BYTES, REQUESTS, ROUNDS, counting_proxy
from benchmarks.measure import race, record
from benchmarks.suites import INDEXES, built, catalog, keys

HOUR = 3600
EVERY_COLUMN = Regular("id", include="*")


@contextmanager
def on_s3(files, column="id"):
    """Yields MinIO and a bucket, which holds the files and their index."""
    from tests.integration.servers.s3 import s3_server

    if not Path(".tools/conda/bin/minio").exists():
        subprocess.run(["tests/integration/install_tools.sh"], check=True)
    with tempfile.TemporaryDirectory(dir=lakes.HOME) as folder, s3_server(Path(folder)) as server:
        bucket = server.new_bucket()
        direct = IndexCatalog(f"{bucket}/indexes", storage_options=server.storage_options)
        in_parallel(lambda file: direct.storage.put(f"{bucket}/lake/{file.name}", file.read_bytes()), files, 2)
        direct.create("t", sources=[f"{bucket}/lake"], columns=[column]).update()
        yield server, bucket


def _s3_contenders(bucket, options):
    def opened(name="t"):
        return IndexCatalog(f"{bucket}/indexes", storage_options=options).get(name)

    index, covered = opened(), opened("covered").cached(HOUR)
    # A process that has been at work has the directories of all segments.
    index.cached(HOUR).explain({"id": keys(200)()})
    covered.lookup({"id": keys(200)()})
    return {
        "Ariadne": lambda wanted: index.lookup({"id": wanted}),
        "Ariadne, cached": lambda wanted: index.cached(HOUR).lookup({"id": wanted}),
        "Ariadne in a new catalog": lambda wanted: opened().lookup({"id": wanted}),
        "Ariadne, cached and covered": lambda wanted: covered.lookup({"id": wanted}),
    }


def s3():
    files = sorted(lakes.by_spark().glob("*.parquet"))
    with on_s3(files) as (server, bucket):
        measure_s3(server, bucket, sum(file.stat().st_size for file in files))


def measure_s3(server, bucket, lake_bytes):
    direct = IndexCatalog(f"{bucket}/indexes", storage_options=server.storage_options)
    direct.create("covered", sources=[f"{bucket}/lake"], columns=[EVERY_COLUMN]).update()
    port = int(server.endpoint.rpartition(":")[2])
    with counting_proxy(port, delay=0.02) as (endpoint, counts):
        options = server.storage_options | {"endpoint": endpoint}
        plain = {name: value for name, value in options.items() if name != "client_options"} | {"allow_http": "true"}
        polars = peers.polars_lookup(f"{bucket}/lake", storage_options=plain, credential_provider=None)
        contenders = _s3_contenders(bucket, options) | {"Polars": polars}
        race("S3: lookup of 10 keys", contenders, keys(10), 7)
        for who, lookup in contenders.items():
            counts[:] = 0, 0, 0
            lookup(keys(10)())
            share = 100 * counts[BYTES] / lake_bytes
            record(f"S3: traffic of {who}", {"requests": counts[REQUESTS], "% of the lake": share})
    # Under a long delay, no request of a round is passed on before its last one arrives.
    with counting_proxy(port, delay=0.3) as (endpoint, counts):
        for who, lookup in _s3_contenders(bucket, server.storage_options | {"endpoint": endpoint}).items():
            counts[:] = 0, 0, 0
            lookup(keys(10)())
            record(f"S3: rounds of {who}", {"rounds": counts[ROUNDS]})


def _keys_a_second(scan, among=range(lakes.ROWS)):
    wanted = keys(2200, among)()
    for key in wanted[:200]:
        scan.lookup({"id": key})
    started = time.perf_counter()
    found = sum(len(scan.lookup({"id": key})) for key in wanted[200:])
    assert found == 2000
    return found / (time.perf_counter() - started)


def serving():
    """One thread looks up one random key after another."""
    main, other = lakes.by_spark(), lakes.by_pyarrow()
    for index in (built(main.name, main), built(other.name, other), built("covered", main, EVERY_COLUMN)):
        figures = {"listing": _keys_a_second(index), "cached": _keys_a_second(index.cached(HOUR))}
        record(f"{index.name}: single keys a second", figures)


def appended():
    """250,000 rows of the main lake, as `append` writes them and as pyarrow does by default."""
    rows = pq.ParquetFile(min(lakes.by_pyarrow().glob("*.parquet"))).read_row_group(0)[:250_000].sort_by("id")
    for name in ("append", "pyarrow"):
        shutil.rmtree(INDEXES / name, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=lakes.HOME) as lake:
            index = catalog.create(name, sources=[lake], columns=["id"])
            if name == "append":
                index.append(rows)
            else:
                pq.write_table(rows, f"{lake}/0.parquet")
                index.update()
            ids = rows["id"].to_pylist()
            plans = [index.run_lookup({"id": key})[1] for key in keys(100, ids)()]
            figures = {"file MB": plans[0].bytes_total / 1e6, "MB a key": sum(it.bytes_read for it in plans) / 1e8}
            record(f"written by {name}", figures | {"keys a second": _keys_a_second(index.cached(HOUR), ids)})
