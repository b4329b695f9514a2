"""How many rounds of requests a lookup waits for on S3, and that overlapping them loses nothing."""

import io
import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import Bloom, CorruptIndexError, IndexCatalog, IndexNotFoundError, Regular
from airflow_provider_ariadne.core.included import segment
from airflow_provider_ariadne.core.lake import files as lake_files
from airflow_provider_ariadne.core.segments import reader, writer
from airflow_provider_ariadne.core.storage.cache import SizedCache
from tests.support.aws import aws, no_cloud_environment  # noqa: F401
from tests.support.lakes import ids

FILES, ROWS = 4, 20_000
# Long enough for a busy client to send all that it can without an answer.
QUIET_SECONDS = 0.15


class Lake:
    def __init__(self, server, column):
        self.server, self.bucket = server, server.new_bucket()
        self.storage = self.catalog().storage
        for number in range(FILES):
            self.put(number, np.arange(ROWS) * FILES + number)
        self.catalog().create("t", sources=[f"{self.bucket}/lake"], columns=[column]).update()

    def catalog(self):
        return IndexCatalog(f"{self.bucket}/indexes", storage_options=self.server.options)

    def put(self, name, keys):
        rows = pa.table({"id": keys, "amount": np.random.default_rng(0).random(len(keys))})
        pq.write_table(rows, file := io.BytesIO(), use_dictionary=False, data_page_size=8000)
        self.storage.put(f"{self.bucket}/lake/{name}.parquet", file.getvalue())

    @contextmanager
    def rounds(self):
        """Hold all requests until the client sends no more, and count how often that happens."""
        rounds, changed = [[]], threading.Condition()

        def hold(request):
            with changed:
                (own := rounds[-1]).append(request.path)
                place = len(own)
                changed.wait_for(lambda: own is not rounds[-1], QUIET_SECONDS)
                if own is rounds[-1] and place == len(own):
                    rounds.append([])
                    changed.notify_all()
                changed.wait_for(lambda: own is not rounds[-1])

        self.server.answer = hold
        try:
            yield rounds
        finally:
            self.server.answer = lambda request: None
            rounds.pop()

    def assert_rounds(self, expected, scan, read=lambda scan, keys: scan.lookup({"id": keys})):
        """A pause of the client can split a round, and nothing can join two. So a higher count is tried again."""
        keys = [*range(3, FILES * ROWS, 7919)][:10]
        for _ in range(5):
            with mock.patch.object(reader, "_groups", SizedCache(2**20)), self.rounds() as rounds:
                assert ids(read(scan(), keys)) == keys
            if len(rounds) <= expected:
                break
        assert len(rounds) == expected, rounds


@pytest.fixture
def s3_lake(request, aws, monkeypatch):  # noqa: F811
    # Data files and segments are read in parts, as large ones are.
    monkeypatch.setattr(lake_files, "LEAST_ADDRESSED_BYTES", 0)
    monkeypatch.setattr(segment, "WHOLE_BYTES", 0)
    monkeypatch.setattr(reader, "WHOLE_BYTES", 0)
    monkeypatch.setattr(writer, "GROUP_ENTRIES", 64)
    return Lake(aws, getattr(request, "param", Regular("id")))


@pytest.mark.parametrize("s3_lake", [Regular("id"), Bloom("id")], indirect=True)
def test_rounds_for_ten_keys(s3_lake):
    index = s3_lake.catalog().get("t")
    index.cached(600).lookup({"id": [0, 1, 2, 3]})
    s3_lake.assert_rounds(5, lambda: s3_lake.catalog().get("t"))
    s3_lake.assert_rounds(2, lambda: index)
    s3_lake.assert_rounds(2, lambda: index, lambda scan, keys: scan.where(f"id IN {(*keys,)}").to_arrow())
    s3_lake.assert_rounds(2, lambda: index.cached(600))


@pytest.mark.parametrize("s3_lake", [Regular("id", include="*")], indirect=True)
def test_rounds_for_ten_covered_keys(s3_lake):
    index = s3_lake.catalog().get("t")
    assert index.cached(600).run_lookup({"id": 0})[1].route == "covering"
    s3_lake.assert_rounds(5, lambda: segment.OPEN_SEGMENTS.clear() or s3_lake.catalog().get("t"))
    s3_lake.assert_rounds(2, lambda: index)
    s3_lake.assert_rounds(1, lambda: index.cached(600))


def test_the_version_last_seen_never_answers_for_a_newer_one(s3_lake):
    index, other = s3_lake.catalog().get("t"), s3_lake.catalog().get("t")
    assert ids(index.lookup({"id": [-1, 5]})) == [5]
    other.append(pa.table({"id": [-1], "amount": [0.5]}))
    other.delete_files(f"{s3_lake.bucket}/lake/1.parquet")
    assert ids(index.lookup({"id": [-1, 5]})) == [-1]
    other.compact(), other.vacuum(0)
    s3_lake.put("new", np.array([-2]))
    assert ids(index.lookup({"id": [-2, -1, 40_000]})) == [-2, -1, 40_000]
    s3_lake.catalog().remove("t")
    with pytest.raises(IndexNotFoundError):
        index.lookup({"id": 1})


def test_a_file_replaced_just_before_its_pages_are_fetched_is_noticed(s3_lake):
    def replace_once(request):
        if request.path.endswith("lake/1.parquet"):
            s3_lake.server.answer = lambda request: None
            s3_lake.put(1, np.array([5, 5]))

    index = s3_lake.catalog().get("t")
    s3_lake.server.answer = replace_once
    assert ids(index.lookup({"id": 5})) == [5, 5]


@pytest.mark.parametrize("ending", ["data/", ".pages", "log/"])
def test_damage_raises_though_it_was_met_while_prefetching(s3_lake, ending):
    index = s3_lake.catalog().get("t")
    for url in s3_lake.storage.list(index.url):
        if ending in url:
            s3_lake.storage.put(url, bytes(len(s3_lake.storage.read(url))))
    with pytest.raises(CorruptIndexError):
        index.lookup({"id": 5})
