"""A forked child gets the right rows or an immediate error. It never hangs."""

import multiprocessing

import numpy as np
import pytest

from airflow_provider_ariadne.core import ForkedProcessError, IndexCatalog
from airflow_provider_ariadne.core.engines.spark.compat import is_connect
from airflow_provider_ariadne.core.forks import polars_is_usable
from airflow_provider_ariadne.core.storage.storage import Storage
from tests.support.aws import aws, no_cloud_environment  # noqa: F401
from tests.support.lakes import ids, numbered, write
from tests.support.tables import Delta, Iceberg


def in_a_child(work, meanwhile=lambda: None):
    """Return what `work` returns in a forked child, or raise what it raises."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run():
        try:
            sender.send((work(), None))
        except Exception as error:
            sender.send((None, error))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    try:
        meanwhile()
        assert receiver.poll(120), "The child hangs."
        result, error = receiver.recv()
    finally:
        child.kill()
        child.join()
    if error:
        raise error
    return result


def indexed(tmp_path, source, **options):
    index = IndexCatalog(tmp_path / "indexes").create("t", sources=[source], columns=["id"], **options)
    index.update()
    return index


def test_a_child_repeats_a_dense_lookup_and_updates(tmp_path, lake, monkeypatch):
    import polars

    random, scans, scan = np.random.default_rng(0), [], polars.scan_parquet
    monkeypatch.setattr(polars, "scan_parquet", lambda *given, **named: scans.append(1) or scan(*given, **named))
    for number in range(4):
        write(lake / f"{number}.parquet", id=random.permutation(400_000) * 4 + number, **{
            name: random.random(400_000) for name in "abc"
        })  # fmt: skip
    index, keys = indexed(tmp_path, lake), list(range(0, 1_600_000, 101))
    assert ids(index.lookup({"id": keys})) == keys and scans and polars_is_usable()
    assert in_a_child(lambda: (polars_is_usable(), ids(index.lookup({"id": keys})))) == (False, keys)
    write(lake / "new.parquet", id=[-1])
    assert in_a_child(lambda: index.update().files_added) == 1


def test_a_child_refuses_an_object_store_that_its_parent_used(aws, lake):  # noqa: F811
    numbered(lake)
    url = f"{aws.new_bucket()}/indexes"
    index = IndexCatalog(url, storage_options=aws.options).create("t", sources=[lake], columns=["id"])
    for work in (index.update, lambda: IndexCatalog(url, storage_options=aws.options).list()):
        with pytest.raises(ForkedProcessError, match=r"obstore.*'spawn'"):
            in_a_child(work)
    assert index.update().files_added == 5


@pytest.mark.parametrize("kind, options", [(Delta, None), (Iceberg, {"guess_version": "true"})])
def test_a_child_follows_a_table(tmp_path, lake, kind, options):
    table = kind(lake)
    table.append({"id": [1]})
    index = indexed(tmp_path, table.path, read_options=options)
    table.append({"id": [2]})
    assert in_a_child(lambda: ids(index.lookup({"id": [1, 2]}))) == [1, 2]


def test_a_child_and_its_parent_use_spark_at_the_same_time(spark, index):
    def ask(number):
        for _ in range(200):
            assert spark.conf.get("spark.ariadne.unset", str(number)) == str(number)
        return ids(index.where(f"id = {number}").to_df())

    if is_connect(spark):
        with pytest.raises(ForkedProcessError, match="Spark Connect"):
            in_a_child(lambda: index.to_df().count())
    else:
        assert in_a_child(lambda: ask(3), meanwhile=lambda: ask(4)) == [3]
    assert ask(5) == [5]


def test_a_child_refuses_hdfs_if_its_parent_used_it():
    # Making a client sends no request.
    Storage().store("hdfs://127.0.0.1:1/a")
    with pytest.raises(ForkedProcessError, match="hdfs-native"):
        in_a_child(lambda: Storage().store("hdfs://127.0.0.1:1/a") is not None)
