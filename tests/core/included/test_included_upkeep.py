"""Included columns hold plain Spark's values through builds, schema changes, merges and erasure."""

import os
import uuid
from datetime import date
from decimal import Decimal
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import ColumnNotFoundError, InvalidArgumentError, Regular, Temporal
from airflow_provider_ariadne.core.engines import sink, workers
from airflow_provider_ariadne.core.engines.arrow import build as arrow_build
from airflow_provider_ariadne.core.included import writer
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.log.commit import Staged, commit
from airflow_provider_ariadne.core.segments import sorting
from airflow_provider_ariadne.core.segments.model import Run, Segment
from airflow_provider_ariadne.core.storage.folder import Blob
from airflow_provider_ariadne.core.upkeep import compact
from airflow_provider_ariadne.core.upkeep.batch import IndexedBatch
from airflow_provider_ariadne.core.upkeep.build import Builder
from tests.support.included import included_rows, snapshot_of
from tests.support.lakes import assert_same, bag, ids, numbered, write

ROWS = """
    SELECT IF(id = 3, NULL, id % 7) AS id, concat('n', id) AS name, CAST(id / 7 AS DECIMAL(9, 2)) AS price,
        date_add(DATE'2024-01-01', int(id)) AS day, timestamp_seconds(id * 1000) AS at, id % 2 AS part
        {} FROM range(20)
"""
NESTED = ", IF(id = 5, NULL, struct(array(id, NULL) AS xs, DATE'1600-01-01' AS old)) AS nested"


def covering_id(index):
    return snapshot_of(index).definition.coverings[0].id


@pytest.mark.parametrize(
    ("format_", "engine"),
    [("parquet", "arrow"), ("parquet", "spark"), ("orc", "auto"), ("json", "auto"), ("csv", "auto")],
)
def test_every_format_stores_sparks_values(spark, catalog, lake, format_, engine):
    rows = spark.sql(ROWS.format("" if format_ == "csv" else NESTED))
    rows.write.partitionBy("part").save(str(lake), format_, "overwrite", header=True)
    index = catalog.create("t", sources=[lake], format=format_, columns=[Regular("id", include="*")])
    index.update(engine=engine)
    plain = spark.read.load(str(lake), format_, header=True, inferSchema=True).where("id IS NOT NULL").toArrow()
    stored = included_rows(index).select(index.schema.names)
    assert_same(stored, plain)
    assert [str(each.type) for each in stored.columns] == [str(each.type) for each in plain.columns]
    assert index.verify().ok


def test_a_change_log_in_text_keeps_every_version_with_its_record_number(spark, catalog, lake):
    lake.mkdir(exist_ok=True)
    (lake / "0.csv").write_text("shop,id,at,op,total,note\n1,b,5,u,10,x\n1,b,5,d,20,y\n1,,4,u,30,z\n,a,1,u,40,w\n")
    spec = Temporal(("shop", "id"), "at", deleted="op = 'd'", include="total")
    index = catalog.create("t", sources=[lake], format="csv", columns=[spec])
    index.update()
    stored = included_rows(index, [1], with_row=True).sort_by("_row")
    assert stored.to_pydict() == {
        "shop": [1, 1, 1], "id": ["b", "b", None], "total": [10, 20, 30], "at": [5, 5, 4], "op": ["u", "d", "u"],
        "_row": [0, 1, 2],
    }  # fmt: skip
    assert index.verify().ok


def test_changing_the_list_backfills_only_the_included_columns(catalog, lake):
    write(lake / "0.parquet", id=[1, 2], name=["a", "b"], shop=[{"city": "Oslo", "zip": 1}, None])
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    keys = snapshot_of(index).state.runs
    for include, expected in ((["SHOP.city"], {"shop.city": ["Oslo", None]}), ("name", {"name": ["a", "b"]})):
        index.add_index("id", include=include)
        assert (index.pending().backfill, snapshot_of(index).state.runs) == (1, keys)
        index.update()
        assert included_rows(index).to_pydict() == {"id": [1, 2]} | expected
    assert covering_id(catalog.create("t", columns=["id"])) == covering_id(index)
    catalog.create("t", sources=[lake], columns=["id"], sync=True)
    assert (snapshot_of(index).definition.coverings, snapshot_of(index).state.runs) == ((), keys)
    with pytest.raises(ColumnNotFoundError, match="nmae"):
        index.add_index("id", include=["nmae"])
    with pytest.raises(InvalidArgumentError, match="list of column names"):
        Regular("id", include=[1])


def test_wider_types_and_new_columns_need_no_backfill_until_a_column_goes(catalog, lake):
    write(lake / "0.parquet", id=pa.array([1], pa.int32()), x=pa.array([0.5], pa.float32()), s=[{"a": Decimal("1.5")}])
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="*")])
    index.update()
    before = covering_id(index)
    newer = write(lake / "1.parquet", id=[2**40], x=[0.1], s=[{"a": Decimal("22.25"), "b": 1}], day=[date(2024, 1, 1)])
    index.update()
    old = {"id": 1, "x": 0.5, "s": {"a": Decimal("1.50"), "b": None}, "day": None}
    assert (covering_id(index), included_rows(index, [1]).to_pylist(), index.verify().ok) == (before, [old], True)
    assert bag(included_rows(index)) == bag(index.lookup({"id": [1, 2**40]}))
    os.remove(newer)
    index.update()
    assert covering_id(index) != before
    assert included_rows(index).to_pylist() == [{"id": 1, "x": 0.5, "s": {"a": Decimal("1.5")}}]


def test_a_column_that_a_pinned_schema_hid_is_backfilled(catalog, lake):
    numbered(lake, 1, 2)
    index = catalog.create("t", sources=[lake], schema="id long", columns=[Regular("id", include="*")])
    index.update()
    catalog.create("t", schema="infer").update()
    assert included_rows(index).to_pydict() == {"id": [0, 1], "name": ["n0", "n1"]}


def test_purge_erases_the_values_of_removed_files(catalog, lake):
    for n in range(3):
        write(lake / f"{n}.parquet", id=[n], secret=[f"secret of {n}"])
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="*")])
    index.update()

    def stored_secrets():
        stored = b"".join(path.read_bytes() for path in Path(index.url).rglob("*") if path.is_file())
        return [n for n in range(3) if f"secret of {n}".encode() in stored]

    assert stored_secrets() == [0, 1, 2]
    os.remove(lake / "1.parquet")
    index.purge()
    assert (stored_secrets(), ids(included_rows(index))) == ([0, 2], [0, 2])


def test_a_name_that_no_file_has_is_reported_and_included_once_one_does(catalog, lake, caplog):
    lake.mkdir(exist_ok=True)
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include=["late"])])
    write(lake / "0.parquet", id=[0])
    index.update()
    assert "no file has with 'id': late" in caplog.text
    write(lake / "1.parquet", id=[1], late=["x"])
    index.update()
    assert included_rows(index).to_pydict() == {"id": [0, 1], "late": [None, "x"]}


def test_an_array_key_includes_nothing(catalog, lake):
    write(lake / "0.parquet", tags=[[1, 2]], name=["a"])
    with pytest.raises(InvalidArgumentError, match="many keys in one row"):
        catalog.create("t", sources=[lake], columns=[Regular("tags", include="*")])


@pytest.fixture
def awaiting_backfill(catalog, lake):
    numbered(lake, 3, 2)
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    index.add_index("id", include="name")
    return index


def test_a_file_that_two_writers_backfill_counts_once(awaiting_backfill, lake, monkeypatch):
    index, build = awaiting_backfill, Builder.build

    def build_and_lose_a_race(builder, snapshot, rows, columns):
        built = build(builder, snapshot, rows, columns)
        with mock.patch.object(Builder, "build", lambda other, at, some, ids: build(other, at, some[:1], ids)):
            index.update()
        return built

    monkeypatch.setattr(compact, "_TINY_BYTES", 0)
    with mock.patch.object(Builder, "build", build_and_lose_a_race):
        index.update()
    for runs in (2, 1):
        assert (ids(included_rows(index)), index.stats().column_stats["id"].included_files) == ([*range(6)], 3)
        assert len(snapshot_of(index).state.runs) == 1 + runs and index.verify().ok
        index.compact()


def test_a_file_that_vanishes_during_its_backfill_counts_once(awaiting_backfill, lake):
    index, read_keys = awaiting_backfill, arrow_build.read_keys

    def read_and_lose(storage, definition, zone, file, sink):
        read_keys(storage, definition, zone, file, sink)
        if file.url.endswith("f1.parquet"):
            os.rename(lake, f"{lake}-away")
            raise FileNotFoundError(file.url)

    with mock.patch.object(arrow_build, "read_keys", read_and_lose), mock.patch.object(workers, "workers", lambda _: 1):
        index.update()
    os.rename(f"{lake}-away", lake)
    assert index.pending().backfill == 2
    index.update()
    assert (ids(included_rows(index)), index.verify().ok) == ([*range(6)], True)


def test_a_file_that_is_bad_for_a_while_counts_once(catalog, lake):
    write(lake / "0.parquet", id=[0], name=["a"])
    write(lake / "1.parquet", id=[1], name=["b"])
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="name")])
    index.update()
    snapshot = snapshot_of(index)
    row = snapshot.files.at([1])[0]
    for state in (row._replace(error="for a while"), row):
        commit(snapshot.stored, "update", IndexedBatch(snapshot, [state], False, Staged(snapshot)).change)
    index.update()
    assert (ids(included_rows(index)), index.verify().ok) == ([0, 1], True)


def test_verify_finds_a_wrong_value(catalog, lake):
    files = numbered(lake, 2)
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="*")])
    entries = Covering.entries

    def with_a_typo(covering, file_id, rows, values):
        return entries(covering, file_id, rows, [values[0], pc.replace_substring(values[1], "n13", "n31")])

    with mock.patch.object(Covering, "entries", with_a_typo):
        index.update()
    (problem,) = index.verify().problems
    assert f"differs from the included values in {files[1]}" in problem


def test_executors_build_and_merge_the_same_rows(catalog, lake, monkeypatch):
    monkeypatch.setattr(workers, "MIN_TASK_SECONDS", 1e-9)
    files = [write(lake / f"{n}.pq", id=range(n, 40_000, 3), name=[*map(str, range(n, 40_000, 3))]) for n in range(4)]
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="*")])
    index.update("spark")
    assert len(snapshot_of(index).state.runs[-1].segments) > 1
    assert_same(included_rows(index), pq.read_table(lake))
    os.remove(files[0])
    index.update("arrow"), index.compact("spark")
    assert included_rows(index).equals(pq.read_table(lake).sort_by("id"))


def test_wide_rows_and_one_hot_key_are_sorted_in_bounded_steps(catalog, lake, monkeypatch):
    for module, name in ((sink, "_INCLUDED_SORT_BYTES"), (sink, "_MIN_SORT_BYTES"), (sorting, "_MERGE_BYTES")):
        monkeypatch.setattr(module, name, 100_000)
    monkeypatch.setattr(sorting, "_SPILL_BATCH_BYTES", 5000)
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 200_000)
    for n in range(12):
        write(lake / f"{n}.pq", id=[7, n] * 50, text=[f"{n} {row}" * 300 for row in range(100)])
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include="*")])
    index.update()
    assert max(each.blob.size for each in snapshot_of(index).state.runs[-1].segments) < 300_000
    assert_same(included_rows(index, [3, 7]), pq.read_table(lake, filters=[("id", "in", [3, 7])]))


def test_a_year_of_daily_updates_rewrites_a_row_at_most_five_times():
    def run(size):
        return Run(1, (Segment(Blob(str(uuid.uuid4()), size, ""), 1, 0, "", 0, 0),))

    day, rewrites, written, most_runs = 10**8, {}, 0, 0
    for _ in range(365):
        rewrites[run(day)] = 0
        if merged := compact.similar_runs([*rewrites]):
            written += (size := sum(each.size for each in merged))
            rewrites[run(size)] = 1 + max(map(rewrites.pop, merged))
        most_runs = max(most_runs, len(rewrites))
    assert (max(rewrites.values()), round(written / day / 365, 1), most_runs) == (5, 3.5, 11)


def test_an_overwritten_lake_frees_its_old_rows(catalog, lake, monkeypatch):
    monkeypatch.setattr(compact, "_TINY_BYTES", 0)
    index = catalog.create("t", sources=[lake], schema="id long, v long", columns=[Regular("id", include="*")])
    entries = []
    for day in range(4):
        write(lake / "all.parquet", id=range(10), v=[day] * 10)
        index.update()
        snapshot = snapshot_of(index)
        entries.append(sum(run.entries for run in snapshot.runs_of(snapshot.definition.coverings[0])))
    assert entries == [10, 20, 10, 20]


def test_times_that_depend_on_the_session_record_its_zone(spark, catalog, lake):
    lake.mkdir(exist_ok=True)
    (lake / "0.csv").write_text("id,at,name\n1,2024-01-01 12:00:00,a\n")
    index = catalog.create("t", sources=[lake], format="csv", columns=[Regular("id", include="*")])
    index.update()
    zone = spark.conf.get("spark.sql.session.timeZone")
    assert [column.zone for column in snapshot_of(index).definition.coverings[0].columns] == ["", zone, ""]
    (lake / "1.csv").write_text("id,at,name\n2,2024-01-01 12:00:00,b\n")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Kathmandu")
    try:
        index.update()
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    assert_same(included_rows(index), spark.read.csv(str(lake), header=True, inferSchema=True))


def test_advice_and_stats_give_the_size_of_including(catalog, lake):
    random = np.random.default_rng(0)
    for ids_ in np.split(random.permutation(80_000), 8):
        columns = {"amount": random.random(10_000), "state": random.choice(["new", "paid"], 10_000)}
        write(lake / f"{ids_[0]}.parquet", id=ids_, tags=[[int(n)] for n in ids_], **columns)
    advice = catalog.advise(lake, columns=["id"]).include
    index = catalog.create("t", sources=[lake], columns=[Regular("id", include=["amount", "state", "tags"])])
    index.update()
    stats = index.stats().column_stats["id"]
    assert (stats.included, stats.included_files) == (("amount", "state", "tags"), 8)
    assert advice.entry_bytes + sum(map(advice.column_bytes.get, stats.included)) == pytest.approx(
        stats.included_bytes, 0.1
    )
