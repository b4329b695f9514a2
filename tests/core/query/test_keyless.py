"""Scans with no keys: tables, streams and counts, and computed columns that need no JVM."""

import os
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import (
    AriadneError,
    ColumnNotFoundError,
    Computed,
    Exploded,
    FilesChangedError,
    IndexCatalog,
    InvalidArgumentError,
    Regular,
    Temporal,
    join,
)
from airflow_provider_ariadne.core.engines import budget
from airflow_provider_ariadne.core.expressions.kernels import InexactError
from airflow_provider_ariadne.core.formats.parquet.reader import ParquetReader
from airflow_provider_ariadne.core.query import streaming
from airflow_provider_ariadne.core.routes import pages
from airflow_provider_ariadne.core.routes.covering import CoveringRoute
from tests.support.lakes import assert_same, ids, numbered, write

LABELS = pa.map_(pa.string(), pa.string())


def no_spark():
    raise AssertionError("Spark was asked for")


@pytest.fixture
def offline(tmp_path):
    return IndexCatalog(tmp_path / "indexes", spark=no_spark)


@pytest.fixture
def opened(monkeypatch):
    urls, open_ = [], ParquetReader.__init__
    monkeypatch.setattr(ParquetReader, "__init__", lambda *given: (urls.append(given[2].url), open_(*given))[1])
    return urls


def indexed(catalog, lake, *columns):
    index = catalog.create("t", sources=[lake], columns=columns)
    index.update()
    return index


def events(lake):
    for n in range(4):
        write(
            lake / f"day={n % 2}/{n}.parquet",
            id=[2 * n, 2 * n + 1],
            peer=[10 + n, 3],
            user=[f"É{n}", None],
            labels=pa.array([[("pod", f"p{n}"), ("Pod", "other")], None], LABELS),
            tags=[["a", "b", "c"], []],
        )


def test_every_form_has_sparks_rows(spark, offline, lake):
    events(lake)
    index, plain = indexed(offline, lake, "id"), spark.read.parquet(str(lake))
    for text in ("user ILIKE 'é_' AND labels.pod <> 'p1'", "id > peer OR array_contains(tags, 'x')", "id = 99"):
        scan, expected = index.where(text), plain.where(text).toArrow()
        for rows in (scan.to_arrow(), scan.to_batches().read_all(), pa.table(scan)):
            assert_same(rows, expected)
        assert scan.count() == len(expected)
    assert [len(index.limit(rows).to_batches().read_all()) for rows in (0, 3, 99)] == [0, 3, 8]
    with pytest.raises(ColumnNotFoundError):
        index.select("nothing").to_batches()


def test_a_count_opens_only_what_it_must(offline, lake, opened):
    events(lake)
    index = indexed(offline, lake, "id", Exploded("tags", None, "tag"))
    opened.clear()
    assert (index.count(), index.limit(3).count(), index.where("day = 1").count(), opened) == (8, 3, 4, [])
    write(lake / "day=0/new.parquet", id=[50, 51, 52])
    write(lake / "day=0/0.parquet", id=[0])
    (lake / "day=1/1.parquet").unlink()
    assert (index.count(), index.select("id").with_source().count(), index.indexed_only().count()) == (8, 8, 8)
    assert (index.where("id = 7").count(), index.select("id", "tag").count()) == (1, 6)
    assert not [url for url in opened if url.endswith("1.parquet")]
    with pytest.raises(ColumnNotFoundError):
        index.select("nothing").count()
    (lake / "day=0/bad.parquet").write_text("not Parquet")
    with pytest.raises(AriadneError, match=r"bad\.parquet"):
        index.count()


def test_a_covered_filter_opens_no_file(offline, lake, opened):
    events(lake)
    index = indexed(offline, lake, Regular("id", include=["peer"]))
    opened.clear()
    scan = index.where("id < 5 AND peer = 3")
    assert (scan.count(), index.where("id = 7").count(), ids(scan.select("id").to_batches().read_all())) == (
        2,
        1,
        [1, 3],
    )
    assert index.to_polars().filter(id=2).select("peer").collect().item() == 11
    assert not opened


def test_a_temporal_dataset_gives_its_live_rows(offline, lake):
    write(lake / "0.parquet", id=[1, 2, 3], time=[1, 1, 1], op=["I", "I", "I"])
    write(lake / "1.parquet", id=[1, 2], time=[2, 2], op=["U", " Delete"])
    index = indexed(offline, lake, Temporal("id", "time", deleted="lower(trim(op)) LIKE 'del%'"))
    assert (index.count(), index.all_versions().count(), index.as_of(1).count()) == (2, 5, 3)
    assert ids(index.to_batches().read_all(), "op") == ["I", "U"]


def test_a_stream_has_no_row_limit_and_stops_when_dropped(offline, lake, opened, monkeypatch):
    numbered(lake, files=40)
    index = indexed(offline, lake, "id")
    monkeypatch.setattr(budget, "MOST_ROWS", 5)
    assert ids(index.to_batches().read_all()) == [*range(400)]
    opened.clear()
    reader = index.to_batches()
    threads = [each for each in threading.enumerate() if each.name == "ariadne-stream"]
    reader.read_next_batch()
    del reader
    for thread in threads:
        thread.join()
    assert len(opened) < 20


def test_spark_finishes_a_stream_from_the_middle_of_a_file(spark, catalog, lake, monkeypatch, small_blocks):
    names = ["a"] * 200_000
    write(lake / "0.parquet", id=range(5), name=names[:5])
    write(lake / "1.parquet", id=range(5, 200_006), name=[*names, "ΟΔΟΣ"])
    monkeypatch.setattr(pages, "workers", lambda _: 1)
    resumed, resume = [], streaming._Producer._resume
    monkeypatch.setattr(streaming._Producer, "_resume", lambda *it: (resumed.append(it[0]._rows), resume(*it)))
    scan = indexed(catalog, lake, "id").select("id").where("lower(name) IN ('a', 'οδος')")
    assert ids(scan.to_batches().read_all()) == [*range(200_006)]
    assert 5 < resumed[0] < 200_000


def test_a_small_stream_of_included_columns_starts_again_in_spark(catalog, lake):
    write(lake / "0.parquet", id=[1], name=["a"])
    index = indexed(catalog, lake, Regular("id", include="*"))
    write(lake / "1.parquet", id=[2], name=["ΟΔΟΣ"])
    scan = index.where("id > 0 AND lower(name) IN ('a', 'οδος')")
    assert (scan.explain().route, ids(scan.to_batches().read_all())) == ("covering", [1, 2])


def test_a_stream_that_cannot_resume_raises(catalog, lake, monkeypatch):
    def read(self, storage, tasks, spec, sink):
        covered(self, storage, tasks, spec, sink)
        raise InexactError("it met an odd value")

    numbered(lake)
    scan, covered = indexed(catalog, lake, Regular("id", include="*")).where("id < 10"), CoveringRoute.read
    monkeypatch.setattr(CoveringRoute, "read", read)
    monkeypatch.setattr(streaming, "_BYTES_HELD_BACK", 0)
    with pytest.raises(AriadneError, match="stopped after 10 rows"):
        scan.to_batches().read_all()


def test_a_file_that_changes_in_mid_stream_raises_and_repeats_nothing(offline, lake):
    files, seen = numbered(lake, files=40), []
    reader = indexed(offline, lake, "id").to_batches()
    write(files[-1], id=[-1], name=["new"])
    with pytest.raises(FilesChangedError):
        seen.extend(each for batch in reader for each in batch["id"].to_pylist())
    assert len(seen) == len({*seen}) > 0 and -1 not in seen


def test_a_stream_of_included_columns_gives_no_row_of_a_new_file_that_was_replaced(offline, lake, monkeypatch):
    def replace_and_read(*given):
        write(lake / "new.parquet", id=[2], name=["replaced"])
        return read(*given)

    write(lake / "0.parquet", id=[1], name=["a"])
    index, read, seen = indexed(offline, lake, Regular("id", include="*")), CoveringRoute.read, []
    write(lake / "new.parquet", id=[2], name=["original"])
    monkeypatch.setattr(CoveringRoute, "read", replace_and_read)
    monkeypatch.setattr(streaming, "_BYTES_HELD_BACK", 0)
    with pytest.raises(FilesChangedError):
        seen.extend(each for batch in index.where("id > 0").to_batches() for each in batch["id"].to_pylist())
    assert seen == [1]


def test_spark_streams_and_counts_what_arrow_cannot(spark, catalog, lake):
    write(lake / "0.parquet", id=[1, 2, 3], at=[datetime(2024, 1, 1, tzinfo=UTC)] * 3)
    scan = indexed(catalog, lake, "id").select("at", "id", "id").where("id % 2 = 1")
    ours, plain = scan.to_batches().read_all(), spark.read.parquet(str(lake)).where("id % 2 = 1")
    assert_same(ours, plain.select("at", "id", "id"))
    assert (scan.count(), scan.limit(1).count(), scan.with_source().where("_row = 0").count()) == (2, 1, 1)


def test_computed_indexes_prune_for_any_spelling(spark, offline, lake):
    events(lake)
    expressions = {"pod": "labels.pod", "who": "lower(user)", "is_low": "id < peer"}
    index = indexed(offline, lake, "id", "peer", *(Computed(*each) for each in expressions.items()))
    plain = spark.read.parquet(str(lake)).selectExpr("*", *(f"{sql} AS {name}" for name, sql in expressions.items()))
    assert_same(index.to_arrow(), plain)
    assert index.lookup({"who": ["é2"]})["pod"].to_pylist() == ["p2"]
    for text, files in {
        "labels['pod'] = 'p1'": 1,
        "element_at(LABELS, 'pod') IN ('p1', 'p2') AND LCASE(`user`) = 'é2'": 1,
        "user ILIKE 'É3%'": 1,
        "labels.Pod = 'other'": 4,
        "12 IN (id, peer) OR pod = 'p0'": 2,
    }.items():
        assert len(index.where(text).explain().files) == files, text
        assert_same(index.where(text).to_arrow(), plain.where(text))
    assert index.verify().ok
    in_sql = IndexCatalog(offline.storage_path, spark=spark)
    rows, (plan,) = in_sql.run_sql("SELECT id FROM ariadne.t e WHERE e.labels['pod'] = 'p1'")
    assert (ids(rows), len(plan.files)) == ([2], 1)


def test_spark_computes_the_keys_that_arrow_cannot(catalog, offline, lake):
    write(lake / "0.parquet", id=[0], word=["ΟΔΟΣ"])
    write(lake / "1.parquet", id=[1], word=["Road"])
    index = catalog.create("t", sources=[lake], columns=["id", Computed("low", "lower(word)")])
    with pytest.raises(InvalidArgumentError, match=r"can't compute the keys .*0\.parquet"):
        index.update(engine="arrow")
    assert index.update().engine and index.lookup({"low": ["οδος"]})["id"].to_pylist() == [0]
    assert offline.get("t").lookup({"low": ["road"]})["id"].to_pylist() == [1]
    assert offline.get("t").select("word").lookup({"id": [0]}).num_rows == 1


def test_a_scan_can_be_the_keys(offline, lake):
    events(lake)
    index = indexed(offline, lake, "id")
    keys = index.select("peer").where("id = 1")
    assert index.select("id").join(keys, {"id": "peer"}).to_pylist() == [{"id": 3, "peer": 3}]
    assert join(keys, index.select("id"), {"id": "peer"}).to_pylist() == [{"peer": 3, "id": 3}]
    with pytest.raises(ColumnNotFoundError, match="nothing"):
        index.join(index.select("nothing"), "id")


def test_one_key_in_the_only_file_is_not_spread(offline, lake):
    numbered(lake, files=1)
    assert indexed(offline, lake, "id").explain({"id": [3]}).columns["id"].reason == "1 of 1 files might match"


WITHOUT_JAVA = """
import sys
from datetime import UTC, datetime
import pandas, polars, pyarrow as pa, pyarrow.parquet as pq
from airflow_provider_ariadne.cli.main import main
from airflow_provider_ariadne.core import Computed, IndexCatalog

for n in range(30):
    pq.write_table(pa.table({"id": [n], "at": [datetime(2024, 3, n + 1, 3, tzinfo=UTC)]}), f"lake/{n}.parquet")
index = IndexCatalog("indexes").create("t", sources=["lake"], columns=["id", Computed("day", "to_date(at)")])
index.update()
scan = index.where("CAST(at AS DATE) = '2024-03-10' AND at > TIMESTAMP '2024-03-10 22:30:00'")
print(scan.to_arrow()["id"].to_pylist(), len(scan.explain().files), scan.count(), len(polars.DataFrame(scan)))
print(index.to_polars().filter(id=3).collect()["day"][0])
print(index.to_duckdb("t").sql("SELECT count(*) FROM t").fetchall())
unfinished = index.to_batches()
sys.argv[1:] = ["count", "t", "--storage-path", "indexes", "--where", "day < '2024-03-05'"]
main()
"""


def test_a_new_process_with_no_java(lake):
    environment = os.environ | {"PATH": "", "JAVA_HOME": "", "TZ": "America/New_York"}
    command = [sys.executable, "-c", WITHOUT_JAVA]
    done = subprocess.run(command, cwd=lake.parent, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["[10] 1 1 1", "2024-03-03", "[(30,)]", "5"], done.stderr
