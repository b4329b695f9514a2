"""Writers race in processes of their own, while readers query and a data file is rewritten again and again."""

import multiprocessing
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_ariadne.core import FilesChangedError, IndexCatalog, Regular
from airflow_provider_ariadne.core.jobs import runner
from airflow_provider_ariadne.core.jobs.job import Destination, JoinJob, KeyFile, LookupJob
from airflow_provider_ariadne.core.lake.folder import list_visible
from airflow_provider_ariadne.core.storage.urls import is_local
from tests.torture.world import COLUMNS, World, assert_answers, rows

STABLE, HOT = range(20), 50


def _write(world, writer, steps, seed):
    """The ids and exclusions that were acknowledged, and the longest call in seconds."""
    rng, index, storage = random.Random(f"{seed}-{writer}"), world.index(), world.storage
    files, appended, excluded, longest = {}, [], {}, 0
    for step in range(steps):
        id_, started = 1000 * (writer + 1) * steps + step, time.monotonic()
        match rng.choices(["update", "delete", "append", "compact", "vacuum", "column"], [8, 2, 2, 2, 1, 1])[0]:
            case "delete" if files:
                url, gone = files.popitem()
                assert index.delete_files(url) == 1
                excluded[url] = gone
                assert not world.found([gone], scan=index)
            case "append":
                index.append(rows([id_]))
                appended.append(id_)
            case "compact":
                index.compact()
            case "vacuum":
                index.vacuum(0)
            case "column" if writer < len(COLUMNS) - 1:
                column = COLUMNS[writer + 1]
                if column.name in index.indexes:
                    index.drop_column_index(column.name)
                world.create(columns=[column])
                assert column.name in index.indexes
            case _:
                url = world.put(f"{writer}-{step}", [id_], storage)
                index.update()
                files[url] = id_
                assert url in index.indexed_only().locate_files({"id": id_})
        longest = max(longest, time.monotonic() - started)
    return [*files.values(), *appended], excluded, longest


def _read(world, stop):
    rng, index, queries = random.Random(0), world.index(), 0
    while not stop.wait(0.02) and queries < 100_000:
        some = rng.sample(STABLE, 3)
        assert world.found(some, rng.choice(["id", "name", "rank"]), index) == dict.fromkeys(some, 1)
        # Each version of the hot file holds one of these keys three times.
        assert list(world.found([HOT, HOT + 1], scan=index).values()) == [3]
        queries += 2
    return queries


def _rewrite(world, stop):
    storage = world.storage
    for generation in range(100_000):
        world.put("hot", [HOT + generation % 2] * 3, storage)
        if stop.wait(random.expovariate(1)):
            return


def _run_operators(world, spark):
    """The join and lookup operators' own jobs, on the hot file."""
    catalog = IndexCatalog(f"{world.root}/indexes", spark=spark, storage_options=world.options)
    key_file = World(f"{world.root}/keys", world.options).put("keys", [HOT, HOT + 1])
    keys, output = KeyFile(key_file, {"id": "id"}), f"{world.root}/out"
    # The oracle's Spark has no S3 connector.
    for job in (LookupJob, JoinJob) if is_local(world.root) else (LookupJob,):
        # Giving up on a file that never holds still is no wrong answer.
        with suppress(FilesChangedError):
            runner.run(catalog, job("t", keys, Destination(output), select=["id"]))
            parts = (catalog.storage.read(url) for url in list_visible(catalog.storage, output))
            found = Counter(id_ for part in parts for id_ in pq.read_table(pa.BufferReader(part))["id"].to_pylist())
            assert list(found.values()) == [3]
            yield 1


def race(world, oracle, writers, steps, seed=0):
    """The commits made, the queries answered meanwhile, and the longest call in seconds."""
    for number in range(4):
        world.put(f"stable-{number}", STABLE[number::4])
    world.put("hot", [HOT] * 3)
    world.create(columns=[Regular("id")]).update()
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(writers + 2, context) as pool:
        stop = manager.Event()
        reader, rewriter = pool.submit(_read, world, stop), pool.submit(_rewrite, world, stop)
        writing, published = [pool.submit(_write, world, n, steps, seed) for n in range(writers)], 0
        try:
            while wait(writing, timeout=1).not_done:
                published += sum(_run_operators(world, oracle.spark))
            results = [each.result() for each in writing]
        finally:
            stop.set()
        queries, _ = reader.result() + published, rewriter.result()
    index = world.index()
    commits = index.stats().version
    index.update()
    index.vacuum(0)
    expected = oracle.ids(world, world.files() - {url for _, excluded, _ in results for url in excluded})
    acknowledged = Counter(each for ids, _, _ in results for each in ids)
    assert {each: count for each, count in expected.items() if each > HOT + 1} == acknowledged
    assert not world.found([each for _, excluded, _ in results for each in excluded.values()])
    assert_answers(world, expected, random.Random(seed))
    assert index.verify().problems == []
    return commits, queries, max(longest for _, _, longest in results)
