import uuid
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from airflow_provider_ariadne.core import (
    Bloom,
    ColumnNotFoundError,
    Computed,
    Exploded,
    IndexCatalog,
    InvalidArgumentError,
    Range,
    Regular,
    Temporal,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.kinds.encodings.bloom import hashes
from tests.support.lakes import files_read, ids, numbered, write


def build(catalog, lake, *columns):
    index = catalog.create("t", sources=[lake], columns=columns)
    index.update()
    return index


def test_integers_hash_as_xxh64_does():
    numbers = [0, 1, -1, 2**63 - 1, -(2**63), 123456789]
    expected = [xxhash.xxh64_intdigest(number.to_bytes(8, "little", signed=True), 42) for number in numbers]
    assert hashes(pa.array(numbers)).view(np.uint64).tolist() == expected


def test_a_bloom_index_is_small_and_keeps_its_false_positive_rate(catalog, lake):
    random = np.random.default_rng(1)
    keys = [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(110_000)]
    files = [write(lake / f"{n}.pq", k=keys[n * 1000 : (n + 1) * 1000]) for n in range(100)]
    index = build(catalog, lake, Bloom("k"))
    assert index.stats().index_bytes <= 5 * 100_000
    assert len(index.locate_files({"k": keys[100_000:]})) <= 2
    assert index.locate_files({"k": keys[5500]}) == {files[5]}


def test_bloom_runs_of_different_widths_work_together(catalog, lake):
    write(lake / "small.pq", id=[-1])
    index = build(catalog, lake, Bloom("id"))
    write(lake / "large.pq", id=range(100_000))
    index.update()
    assert index.compact().segments_after == 2
    assert ids(index.lookup({"id": [-1, 5]})) == [-1, 5]
    assert index.verify().ok


def test_a_range_is_tested_against_each_key(catalog, lake):
    files = numbered(lake)
    assert build(catalog, lake, Range("id")).locate_files({"id": [0, 49, 100]}) == {files[0], files[4]}


def test_a_column_has_one_kind(catalog, lake):
    numbered(lake)
    index = build(catalog, lake, Regular("id"))
    index.add_index("ID")
    assert index.stats().version == 2
    with pytest.raises(InvalidArgumentError, match="drop_column_index"):
        index.add_range_index("id")
    index.drop_column_index("id")
    index.add_range_index("id")
    assert catalog.describe("t").columns == {"range": ["id"]}
    for call in (index.drop_column_index, index.add_index):
        with pytest.raises(ColumnNotFoundError, match="'nope'"):
            call("nope")


def test_a_later_column_is_right_before_and_after_its_backfill(catalog, lake):
    files = numbered(lake)
    index = build(catalog, lake, Regular("id"))
    index.add_bloom_index("name")
    assert (index.pending().backfill, ids(index.lookup({"name": "n12"}))) == (5, [12])
    assert "5 of them are not yet indexed" in index.explain({"name": "n12"}).columns["name"].reason
    assert index.update().files_added == 0
    assert (index.locate_files({"name": "n12"}), index.stats().column_stats["id"].runs) == ({files[1]}, 1)


class TestTemporal:
    @pytest.fixture
    def files(self, lake):
        return [
            write(lake / "1.pq", id=[1, 2, None], at=[1, 1, 1], city=["Oslo", "Oslo", "Oslo"]),
            write(lake / "2.pq", id=[1], at=[2], city=["Rome"]),
            write(lake / "3.pq", id=[3, 2], at=[1, None], city=["Lima", "Lima"]),
            write(lake / "4.pq", id=[4], at=[1], city=["Kyiv"]),
        ]

    @pytest.fixture
    def index(self, catalog, lake, files):
        return build(catalog, lake, Temporal("id", "at"), Regular("city"))

    def cities(self, spark, index, city):
        joined = index.join(spark.sql(f"SELECT '{city}' AS city"), "city").toArrow()
        found = [joined, index.lookup({"city": city}), index.where(f"city = '{city}'").to_df().toArrow()]
        (agreed,) = {frozenset(table["id"].to_pylist()) for table in found}
        return agreed

    def test_the_key_reads_only_the_latest_files(self, spark, files, index):
        assert files_read(index.join(spark.range(1, 2), "id")) == index.locate_files({"id": 1}) == {files[1]}

    def test_another_column_reads_the_successors_too(self, spark, files, index):
        assert self.cities(spark, index, "Oslo") == {2, None}
        assert index.locate_files({"city": "Oslo"}) == set(files[:2])
        assert self.cities(spark, index.using("city"), "Lima") == {3}

    def test_both_columns_never_revive_a_row(self, index):
        assert ids(index.lookup({"id": [1, 2], "city": ["Oslo"]})) == [2]

    def test_an_unindexed_successor_wins_and_its_deletion_revives(self, spark, lake, index):
        write(lake / "0.pq", id=[2], at=[5], city=["Bern"])
        assert self.cities(spark, index, "Oslo") == {None}
        (lake / "2.pq").unlink()
        assert self.cities(spark, index, "Oslo") == {1, None}

    def test_a_sample_holds_latest_rows(self, index):
        latest = set(map(tuple, index.to_df().collect()))
        for count in (1, 3, 5):
            rows = set(map(tuple, index.sample(count).collect()))
            assert len(rows) == count
            assert rows <= latest

    def test_there_is_one_per_index(self, index):
        with pytest.raises(InvalidArgumentError, match="one temporal column"):
            index.add_temporal_index("at", "id")


class TestComputed:
    @pytest.fixture
    def files(self, lake):
        return [
            write(lake / f"{n}.pq", id=[n], name=["ßa"[n]], at=[datetime(2024, 1, 1 + n, 23, tzinfo=UTC)])
            for n in range(2)
        ]

    @pytest.mark.parametrize(
        "expression",
        ["rand()", "uuid()", "current_date", "current_user()", "unix_timestamp()", "cast('today' as date)",
         "at < 'now'", "max(id)", "explode(array(id))", "shout(name)", "id +", "(SELECT 1)", "array(id)"],
    )  # fmt: skip
    def test_an_unstable_or_unusable_expression_is_refused(self, catalog, lake, files, expression):
        index = catalog.create("t", sources=[lake])
        with pytest.raises(InvalidArgumentError, match="'c'"):
            index.add_computed_index("c", expression)
        assert index.indexes == set()

    def test_create_checks_without_spark(self, tmp_path, lake, files):
        catalog = IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started"))
        with pytest.raises(InvalidArgumentError, match="rand is not deterministic"):
            catalog.create("t", sources=[lake], columns=[Computed("c", "id + rand()")])
        with pytest.raises(ColumnNotFoundError, match="'typo'"):
            catalog.create("t", sources=[lake], columns=[Computed("c", "upper(typo)")])
        assert catalog.create("t", sources=[lake], columns=[Computed("c", "upper(name)")]).indexes == {"c"}

    def test_other_settings_give_right_rows_and_prune_only_where_safe(self, spark, set_conf, catalog, lake, files):
        index = build(catalog, lake, Computed("day", "to_date(at)"), Computed("loud", "upper(name)"))
        second = spark.sql("SELECT DATE'2024-01-02' AS day")
        assert (ids(index.join(second, "day")), index.explain(second).files) == ([1], [files[1]])
        set_conf("spark.sql.session.timeZone", "Asia/Tokyo")
        assert ids(index.join(second, "day")) == [0]
        assert "timeZone=UTC" in index.explain(second).columns["day"].reason
        assert index.lookup({"loud": "SS"}).column_names == ["id", "name", "at", "day", "loud"]
        assert index.locate_files({"loud": "SS"}) == {files[0]}
        late = write(lake / "late.pq", id=[5], name=["x"], at=[datetime(2024, 1, 5, 23, tzinfo=UTC)])
        index.update()
        set_conf("spark.sql.session.timeZone", "UTC")
        assert index.locate_files({"day": date(2024, 1, 5)}) == {late}

    def test_a_file_on_which_the_expression_fails_is_named(self, catalog, lake, set_conf):
        set_conf("spark.sql.ansi.enabled", "true")
        files = [write(lake / f"{n}.pq", text=[text]) for n, text in enumerate(["1", "x", "3"])]
        with pytest.raises(UnreadableFileError, match="CAST_INVALID_INPUT") as raised:
            build(catalog, lake, Computed("number", "cast(text as int)"))
        assert (list(raised.value.files), catalog.describe("t").file_count) == ([files[1]], 2)


def test_only_a_query_that_names_an_exploded_column_is_exploded(spark, catalog, lake):
    first = write(
        lake / "1.pq", id=[1, 2, 3], items=[[{"sku": 7, "n": 1}, {"sku": 8, "n": 2}], [], None], tags=[["a"], ["b"], []]
    )
    write(lake / "2.pq", id=[4], items=[[{"sku": 9, "n": 1}]], tags=[["c", "c"]])
    index = build(
        catalog, lake, Exploded("items", "sku", "sku"), Exploded("items", "n", "n"), Exploded("tags", None, "tag")
    )
    assert ids(index.to_df()) == ids(index.lookup({"id": [1, 2, 3, 4]})) == [1, 2, 3, 4]
    pairs = index.select("sku", "n")
    assert sorted(map(tuple, pairs.to_df().collect())) == [(7, 1), (8, 2), (9, 1)]
    assert pairs.lookup({"sku": 8}).to_pylist() == [{"sku": 8, "n": 2}]
    assert ids(index.lookup({"tag": "c"})) == [4, 4]
    assert files_read(index.join(spark.range(7, 9).toDF("sku"), "sku")) == {first}
