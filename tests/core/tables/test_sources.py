"""Tables as sources. The oracle is the format's own Python reader; the integration tests use the Spark connectors."""

import random
import shutil
import uuid
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable

from airflow_provider_ariadne.cli.main import main
from airflow_provider_ariadne.core import Computed, Range, Temporal
from airflow_provider_ariadne.core.errors import (
    FilesChangedError,
    InvalidArgumentError,
    SourceNotFoundError,
    StorageError,
    UnsupportedSourceError,
)
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs.runner import run
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.ui import views
from tests.support.lakes import assert_same, ids, write


def orders(first, count=10):
    numbers = range(first, first + count)
    return {"id": numbers, "total": [n / 2 for n in numbers], "shop": [("a b", "é=/", None)[n % 3] for n in numbers]}


def test_a_history_gives_the_tables_rows_and_reads_only_the_files_that_hold_them(table, indexes):
    chance = random.Random(5)
    table.append(orders(0), ["shop"])
    index = indexes.create("t", sources=[table.path], read_options=table.read_options, columns=["id", Range("total")])
    assert indexes.describe("t").format == table.format
    for step in range(1, 6):
        table.append(orders(10 * step) | ({"note": ["new"] * 10} if step > 2 else {}), ["shop"])
        table.delete(f"id = {chance.randrange(10 * step)}")
        rows, keys = table.rows(), chance.sample(range(10 * step + 10), 6)
        for scan in (index, index.indexed_only(), None):
            scan = scan or (index.update() and index)
            assert_same(scan.lookup({"id": keys}), rows.filter(pc.field("id").isin(keys)))
            assert_same(scan.lookup({"shop": ["é=/"]}), rows.filter(pc.field("shop") == "é=/"))
        for key in ({"id": keys}, {"shop": ["a b"]}):
            assert index.locate_files(key) == set(index.with_source().lookup(key)["_file"].to_pylist())
    assert index.verify().ok
    table.delete("id >= 0")
    assert index.lookup({"id": keys}).column_names == ["id", "total", "shop", "note"]
    assert index.update().files_removed and not index.files()


def test_an_unchanged_table_is_not_read_again(table, indexes, monkeypatch):
    table.append(orders(0))
    index = indexes.create("t", sources=[table.path], read_options=table.read_options, columns=["id"])
    version = index.update().version
    monkeypatch.setattr("airflow_provider_ariadne.core.tables.delta.table.replay", None)
    read, real = [], Storage.read
    monkeypatch.setattr(Storage, "read", lambda self, url, *more: read.append(url) or real(self, url, *more))
    assert ids(index.lookup({"id": [3]})) == [3] and index.update().version == version
    assert not [url for url in read if url.startswith(str(table.path))]


def test_a_table_that_is_made_anew_shares_nothing_with_the_old_one(table, indexes):
    table.append({"id": [1], "other": [2]})
    index = indexes.create("t", sources=[table.path], read_options=table.read_options, columns=["id"])
    index.update()
    shutil.rmtree(table.path)
    with pytest.raises(SourceNotFoundError, match="There is no"):
        index.lookup({"id": [1]})
    if table.format == "iceberg":
        table.catalog.drop_table("shop.orders")
    table.append({"other": [1], "id": [2]})
    assert index.lookup({"id": [1, 2]}).to_pylist() == [{"other": 1, "id": 2}]
    index.update()
    assert list(index.indexes) == ["id"] and not index.locate_files({"id": [1]})


def test_a_table_can_come_after_its_index(table, indexes):
    index = indexes.create(
        "t", format=table.format, sources=[table.path], read_options=table.read_options, columns=["id"]
    )
    assert index.update().missing_sources == [str(table.path)]
    table.append(orders(0))
    assert ids(index.lookup({"id": [3]})) == [3]
    assert index.update().files_added == 1


def test_each_commit_is_one_arrival(delta, indexes):
    def look(announced):
        return run(indexes, jobs.ArrivalsJob("t", min_files=1, quiet_period=60, marker=None, announced=announced))

    def is_fresh():
        return run(indexes, jobs.FreshnessJob("t", 60, None)).done

    delta.append(orders(0))
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    for commit in (lambda: None, lambda: delta.set_deleted(0, [3]), lambda: delta.append(orders(10))):
        before = indexes.describe("t").data_version
        commit()
        arrived = look([])
        assert arrived.done and not look(arrived.announced).done and not is_fresh()
        index.update(quiet_period=60, marker="_SUCCESS")
        assert is_fresh() and not look([]).done and indexes.describe("t").data_version > before


def test_a_table_is_only_read(table, indexes):
    table.append(orders(0))
    index = indexes.create("t", sources=[table.path], read_options=table.read_options, columns=["id"])
    file, before = min(index.locate_files({"id": [1]})), sorted(table.path.rglob("*"))
    for change in (lambda: index.append(table.rows()), lambda: index.add_file(file), lambda: index.delete_files(file)):
        with pytest.raises(UnsupportedSourceError, match="its own writer"):
            change()
    index.update()
    index.vacuum(0)
    indexes.remove("t")
    assert sorted(table.path.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"schema": "id BIGINT"}, InvalidArgumentError, "log gives its schema"),
        ({"exclude": ["*.parquet"]}, InvalidArgumentError, "excludes no files"),
        ({"read_options": {"token": "hunter2"}}, InvalidArgumentError, "no read option 'token'"),
        ({"read_options": {"guess_version": "yes"}}, InvalidArgumentError, "guess_version"),
        ({"format": "parquet"}, UnsupportedSourceError, "a table as its one source, and no format"),
    ],
)
def test_what_would_change_a_tables_rows_is_refused(table, indexes, arguments, error, words):
    table.append(orders(0))
    with pytest.raises(error, match=words):
        indexes.create("t", sources=[table.path], **arguments)
    assert indexes.list() == []


def test_other_folders_are_refused(delta, indexes, lake):
    delta.append(orders(0))
    write(lake / "plain/f.parquet", id=[1])
    with pytest.raises(UnsupportedSourceError, match="not the folder of a table in the format 'delta'"):
        indexes.create("t", format="delta", sources=[lake / "plain"])
    with pytest.raises(UnsupportedSourceError, match="not the folder of a table in the format 'iceberg'"):
        indexes.create("t", format="iceberg", sources=[delta.path])
    with pytest.raises(InvalidArgumentError, match="its one source"):
        indexes.create("t", format="delta", sources=[delta.path, lake / "second"])
    (delta.path / ".hoodie").mkdir()
    with pytest.raises(UnsupportedSourceError, match="table, whose raw files"):
        indexes.create("t", sources=[delta.path])


@pytest.mark.parametrize("feature", ["timeTravelToTomorrow", "catalogManaged", "variantShredding"])
def test_an_unknown_reader_feature_is_refused_by_name(delta, indexes, feature):
    delta.append(orders(0))
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    delta.commit(delta.require(feature))
    with pytest.raises(UnsupportedSourceError, match=f"(?i){feature}"):
        index.lookup({"id": [1]})


def test_iceberg_types_and_versions_that_we_lack_are_refused_by_name(iceberg, indexes):
    iceberg.append(orders(0))
    index = indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=["id"])
    newest = max(iceberg.path.glob("metadata/*.json"))
    text = newest.read_text()
    for number, (old, new, named) in enumerate(
        [
            ('"type":"double"', '"type":"time"', "type time of its column 'total'"),
            ('"type":"double"', '"type":"variant"', "variant"),
            ('"format-version":2', '"format-version":4', "'4'"),
        ]
    ):
        newest.with_name(f"9{number}-{uuid.uuid4()}.metadata.json").write_text(text.replace(old, new))
        with pytest.raises(UnsupportedSourceError, match=named):
            index.lookup({"id": [1]})


def test_a_missing_data_file_is_an_error(delta, indexes, monkeypatch):
    monkeypatch.setattr("airflow_provider_ariadne.core.query.executor._ATTEMPTS", 1)
    delta.append(orders(0))
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    next(delta.path.glob("*.parquet")).unlink()
    with pytest.raises(FilesChangedError, match="which is missing"):
        index.lookup({"id": [1]})


def test_a_catalog_settles_which_metadata_is_current_and_its_secrets_stay_out(iceberg, indexes, monkeypatch, tmp_path):
    iceberg.append(orders(0))
    newest = max(iceberg.path.glob("metadata/*.json"))
    shutil.copy(newest, newest.with_name(f"{newest.name[:6]}{uuid.uuid4()}.metadata.json"))
    with pytest.raises(UnsupportedSourceError, match="read_options={'catalog'"):
        indexes.create("t", sources=[iceberg.path], read_options=iceberg.read_options)
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", iceberg.uri)
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__TOKEN", "hunter2")
    for _ in range(2):
        index = indexes.create("t", sources=["shop.orders"], read_options={"catalog": "lake"}, columns=["id"])
    index.update()
    iceberg.append(orders(10))
    assert ids(index.lookup({"id": [3, 13]})) == [3, 13] and index.update().files_added == 1
    assert indexes.describe("t").sources == ["shop.orders"] and index.sources[0].root == str(iceberg.path)
    stored = [each.read_bytes() for each in (tmp_path / "indexes").rglob("*") if each.is_file()]
    assert not any(b"hunter2" in each or b"sqlite" in each for each in stored)
    with pytest.raises(SourceNotFoundError, match="has no table 'shop.gone'"):
        indexes.create("u", sources=["shop.gone"], read_options={"catalog": "lake"})
    monkeypatch.setenv("PYICEBERG_CATALOG__OTHER__URI", "nonsense://user:hunter2@")
    with pytest.raises(StorageError, match="catalog 'other'") as caught:
        indexes.create("u", sources=["shop.orders"], read_options={"catalog": "other"})
    assert "hunter2" not in str(caught.value)


def test_icebergs_own_types_are_read_as_its_connector_has_them(iceberg, catalog, spark):
    keys = [uuid.UUID(int=number * 2**100 + 171) for number in range(3)]
    uuids = pa.array([*(key.bytes for key in keys), None], pa.uuid())
    iceberg.append({"key": uuids, "code": pa.array([b"ab", b"cd", None, b"ef"], pa.binary(2))})
    index = catalog.create("t", sources=[iceberg.path], read_options=iceberg.read_options, columns=["key"])
    index.update()
    expected = pa.table({"key": [*map(str, keys), None], "code": [b"ab", b"cd", None, b"ef"]})
    assert_same(index.lookup({"key": keys[1:]}), expected[1:3])
    assert_same(index.to_df(), expected)


def test_the_command_and_the_page_take_a_table(table, indexes, monkeypatch, capfd):
    table.append(orders(0))
    monkeypatch.setenv("ARIADNE_STORAGE_PATH", indexes.storage_path)
    options = [f"--read-option={name}={value}" for name, value in table.read_options.items()]
    assert main(["create", "t", "--source", str(table.path), "--index", "id", *options]) == 0
    assert "parquet" in views.pending(indexes.get("t"), brief=False)
    for command in (["update", "t"], ["describe", "t"], ["lookup", "t", "id=7"]):
        assert main(command) == 0
    printed = capfd.readouterr().out
    assert table.format in printed and "3.5" in printed
    assert min(indexes.get("t").files()) in views.located(indexes.get("t"), "id", "7")


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_delta_partitions_time_with_no_offset_is_the_sessions(delta, catalog, set_conf, has_checkpoint):
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    delta.append({"id": [1], "at": [noon]}, ["at"])
    (first,) = delta.actions("add")
    shutil.copy(next(delta.path.rglob("*.parquet")), delta.path / "local.parquet")
    delta.commit({"add": first | {"path": "local.parquet", "partitionValues": {"at": "2024-01-01 12:00:00"}}})
    if has_checkpoint:
        DeltaTable(delta.path).create_checkpoint()
        (delta.path / f"_delta_log/{0:020}.json").unlink()
    index = catalog.create("t", sources=[delta.path], columns=["id", "at"])
    index.update()
    for zone, local in (("America/New_York", noon.replace(hour=17)), ("UTC", noon)):
        set_conf("spark.sql.session.timeZone", zone)
        assert ids(index.lookup({"id": 1}), "at") == ids(index.to_df(), "at") == [noon, local]
        assert len(index.lookup({"at": local})) == 1 + (local == noon)


def test_a_delta_partitions_local_time_takes_the_jvms_rules_in_a_changed_zone(spark, delta, catalog, set_conf):
    delta.append({"id": [1], "at": [datetime(2026, 12, 1, 12, tzinfo=UTC)]}, ["at"])
    (log,) = delta.path.glob("_delta_log/*.json")
    log.write_text(log.read_text().replace("T12:00:00.000000Z", " 12:00:00"))
    set_conf("spark.sql.session.timeZone", "America/Vancouver")
    index = catalog.create("t", sources=[delta.path], columns=["id"])
    assert ids(index.to_arrow(), "at") == ids(spark.sql("SELECT timestamp'2026-12-01 12:00' AS at"), "at")


def test_entries_of_local_partition_times_prove_nothing_in_another_zone(delta, catalog, set_conf):
    noons = [datetime(2024, 1, day, 12, tzinfo=UTC) for day in (1, 2)]
    delta.append({"id": [1, 2], "at": noons, "version": [1, 1], "name": ["a", "b"]}, ["at"])
    (log,) = delta.path.glob("_delta_log/*.json")
    log.write_text(log.read_text().replace("T12:00:00.000000Z", " 12:00:00"))
    set_conf("spark.sql.session.timeZone", "America/New_York")
    kinds = {"latest": [Temporal(("id", "at"), "version"), "name"], "hours": [Computed("h", "hour(at)"), "at"]}
    for name, columns in kinds.items():
        catalog.create(name, sources=[delta.path], columns=columns).update()
    assert ids(catalog.get("latest").lookup({"name": "b"})) == [2]
    assert not run(catalog, jobs.KeysPresentJob("hours", {"at": noons})).done
    set_conf("spark.sql.session.timeZone", "UTC")
    assert ids(catalog.get("hours").where("h = 12").to_df()) == [1, 2]


def test_a_delta_partitions_empty_text_is_not_null(delta, indexes):
    delta.append({"id": [1, 2, 3], "shop": ["", None, "a"]}, ["shop"])
    index = indexes.create("t", sources=[delta.path], columns=["id"])
    assert index.lookup({"id": [1, 2]}).sort_by("id")["shop"].to_pylist() == ["", None]
    assert ids(index.lookup({"shop": ""})) == [1]
