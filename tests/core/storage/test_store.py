"""What every store must do. ARIADNE_TEST_STORE and ARIADNE_TEST_STORE_OPTIONS (JSON) name an object store to test."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import FilesChangedError, IndexCatalog, InvalidArgumentError, Regular
from airflow_provider_ariadne.core.storage import remote
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import canonical, is_local


@pytest.fixture
def storage():
    return Storage(json.loads(os.environ.get("ARIADNE_TEST_STORE_OPTIONS", "{}")))


@pytest.fixture
def root(tmp_path):
    return canonical(f"{os.environ.get('ARIADNE_TEST_STORE', tmp_path)}/{uuid.uuid4().hex}")


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, row_group_size=50_000)
    return sink.getvalue().to_pybytes()


def test_write_read_move_and_delete(storage, root):
    storage.put(f"{root}/a/b", b"0123456789")
    assert [storage.read(f"{root}/a/b", *part) for part in ((), (7,), (2, 3))] == [b"0123456789", b"789", b"234"]
    assert (storage.folders(root), storage.stat(f"{root}/a")) == ({"a"}, None)
    storage.move(f"{root}/a/b", f"{root}/c/d")
    assert list(storage.list(root)) == [f"{root}/c/d"]
    for _ in range(2):
        storage.delete(f"{root}/c/d")
    assert storage.list(root) == {}
    with pytest.raises(FileNotFoundError):
        storage.read(f"{root}/c/d")


def test_ranges_are_read_from_the_listed_version_only(storage, root):
    data = np.random.default_rng(1).bytes(500_000)
    storage.put(f"{root}/f", data)
    file, starts = DataFile(f"{root}/f", *storage.stat(f"{root}/f")[:2]), [499_990, 0, 10, 50, 300_000]
    buffers = [memoryview(bytearray(10)) for _ in starts]
    storage.read_ranges(file, starts, buffers)
    assert buffers == [data[start : start + 10] for start in starts]
    storage.put(f"{root}/f", data[::-1])
    with pytest.raises(FilesChangedError):
        storage.read_ranges(file, starts, buffers)


def test_racing_creates_agree_on_one_winner(storage, root):
    with ThreadPoolExecutor(8) as pool:
        held = list(pool.map(lambda number: storage.create(f"{root}/{number // 8}", b"%d" % number), range(80)))
    assert held == [storage.read(f"{root}/{number // 8}") for number in range(80)]
    assert [int(winner) // 8 for winner in held[::8]] == list(range(10))


def test_a_lost_create_fails_no_later_request(storage, root):
    """MinIO drops the connection after refusing a create."""
    storage.put(f"{root}/taken", b"first")

    def lose_then_write(number):
        url = f"{root}/{number}"
        for request, *arguments in [
            (storage.put, url, b"x"),
            (storage.move, url, url + "b"),
            (storage.delete, url + "b"),
        ]:
            assert storage.create(f"{root}/taken", b"second") == b"first"
            request(*arguments)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lose_then_write, range(60)))
    assert list(storage.list(root)) == [f"{root}/taken"]


def test_odd_names_list_as_they_were_written(storage, root):
    urls = {f"{root}/{name}" for name in ("a b+c", "é😀", "p=x%3Ay/f", "a#1", "q?[1]*{x}", "it's")}
    for url in urls:
        storage.put(url, url.encode())
    storage.put(f"{root}-sibling/x", b"x")
    assert {url: storage.read(url).decode() for url in storage.list(root)} == {url: url for url in urls}


def test_tokens_agree_between_list_and_stat_and_follow_changes(storage, root):
    url = f"{root}/a"
    storage.put(url, b"one")
    file = DataFile(url, *storage.list(root)[url][:2])
    assert storage.is_unchanged(file)
    storage.put(url, b"three")
    assert not storage.is_unchanged(file)
    if not is_local(url):
        with pytest.raises(FilesChangedError):
            storage.open(file).read()


def test_an_index_and_its_lake_live_in_the_store(storage, root):
    catalog = IndexCatalog(f"{root}/indexes", storage_options=storage.options)
    storage.put(f"{root}/lake/p=a b/big.parquet", parquet(id=range(0, 600_000, 3)))
    storage.put(f"{root}/lake/p=c/small.parquet", parquet(id=[1]))
    index = catalog.create("t", sources=[f"{root}/lake"], columns=[Regular("id")])
    assert index.update().files_added == 2
    assert index.append(pa.table({"id": [4], "p": ["c"]})).files_added == 1
    index.compact()
    assert index.vacuum(0).files_deleted > 0
    assert index.lookup({"id": [1, 2, 4, 599_997]}).sort_by("id").to_pydict() == {
        "id": [1, 4, 599_997],
        "p": ["c", "c", "a b"],
    }
    assert (index.verify().problems, catalog.list(), catalog.remove("t"), catalog.list()) == ([], ["t"], True, [])


def test_a_large_file_is_searched_in_parts_and_keeps_its_order(storage, root):
    noise = np.random.default_rng(1).random(400_000)
    storage.put(f"{root}/lake/a.parquet", parquet(id=np.arange(400_000) % 70_000, row=range(400_000), noise=noise))
    index = IndexCatalog(f"{root}/indexes", storage_options=storage.options).create("t", sources=[f"{root}/lake"])
    rows = list(range(5, 400_000, 70_000))
    assert index.lookup({"id": 5}).to_pydict() == {"id": [5] * 6, "row": rows, "noise": noise[rows].tolist()}


@pytest.mark.parametrize(
    "given, expected",
    [
        ("HDFS://n:8020/k/", "hdfs://n:8020/k"),
        ("s3a://b/k/", "s3://b/k"),
        ("abfs://c@a.dfs.core.windows.net/k", "abfss://c@a.dfs.core.windows.net/k"),
        ("file:///a%20b/../c%20d", "/c d"),
        ("//a/b%20", "/a/b%20"),
    ],
)
def test_each_file_has_one_spelling(given, expected):
    assert canonical(given) == expected


@pytest.mark.parametrize(
    "url", ["", "ftp://n/x", "hdfs:///x", "hdfs://me:hunter2@n/x", "s3://b/a/../c", "s3://key:hunter2@b/k"]
)
def test_unusable_urls_are_refused_without_repeating_secrets(url):
    with pytest.raises(InvalidArgumentError) as raised:
        canonical(url)
    assert "hunter2" not in str(raised.value)


def test_a_listing_split_by_earlier_names_misses_nothing(monkeypatch, storage, root):
    monkeypatch.setattr(remote, "KEYS_PER_LIST_RANGE", 3)
    names = [f"{stem}{tail}" for stem in "abcdefghijklmnopqrstuvwx" for tail in ("-1", ".2", "/3", "é", "%41")]
    urls = [f"{root}/{name}" for name in names]
    for url in urls:
        storage.put(url, b"x")
    assert set(storage.list(root, None, [*urls[10:90], f"{root}/gone"])) == set(urls)
