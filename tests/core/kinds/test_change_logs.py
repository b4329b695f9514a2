"""Composite keys, tie-breaks and deletes, against a window in plain Spark. ARIADNE_SEEDS=20 runs more histories."""

import os
import random
from datetime import date
from decimal import Decimal
from functools import reduce
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import ColumnNotFoundError, IndexCatalog, InvalidArgumentError, Regular, Temporal
from airflow_provider_ariadne.core.engines.spark import executors
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.segments import addresses
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from tests.support.lakes import assert_same, files_read, ids, write
from tests.support.routes import preferring
from tests.support.spark import plain_reader

# Values whose bytes could run into the next column's.
VALUES = [
    pa.array([-(2**63), -1, 0, 256, 2**63 - 1]),
    pa.array(["", "a", "a\0", "a\0\1", "a\1", "z" * 300]),
    pa.array([date(1500, 1, 1), date(1970, 1, 1), date(2024, 2, 29)]),
    pa.array([Decimal(-1), Decimal(0), Decimal("1E30")], pa.decimal128(38, 2)),
]
LOG = Temporal(("tenant", "id"), ("at", "seq"), deleted="op = 'd'")


def test_composite_keys_sort_as_their_columns_do():
    for first, second in product(VALUES, repeat=2):
        rows, columns = zip(*product(range(len(first)), range(len(second))), strict=True)
        keys = pa.StructArray.from_arrays([first.take([*rows]), second.take([*columns])], ["a", "b"])
        ordinals = to_ordinals(keys).to_pylist()
        assert ordinals == sorted(set(ordinals))


def latest_rows(spark, lake):
    newest = Window.partitionBy("tenant", "id").orderBy(
        *(F.col(name).desc_nulls_last() for name in ("at", "seq", "_metadata.file_name", "_metadata.row_index"))
    )
    rows = plain_reader(spark).parquet(str(lake)).withColumn("n", F.row_number().over(newest))
    return rows.where("(n = 1 OR tenant IS NULL OR id IS NULL) AND op IS DISTINCT FROM 'd'").drop("n").toArrow()


def matching(rows, keys):
    wanted = keys.drop_null().to_pylist()
    return rows.filter(pa.array([row in wanted for row in rows.select(keys.column_names).to_pylist()], pa.bool_()))


@pytest.mark.parametrize("seed", range(3 * int(os.environ.get("ARIADNE_SEEDS", 1))))
def test_history(request, spark, catalog, lake, monkeypatch, seed):
    rng, is_paged = random.Random(seed), seed % 3 != 1
    if is_paged:
        monkeypatch.setattr(addresses, "BLOCK_ROWS", 2)
        request.getfixturevalue("small_blocks")
    pools = {
        "tenant": VALUES[seed % 4],
        "id": VALUES[(seed + 1 + seed // 4) % 4],
        "at": pa.array([1, 2]),
        "seq": VALUES[seed % 3 % 2],
        "op": pa.array(["c", "u", "d"]),
        "city": pa.array(range(12)),
    }

    def draw(names, count):
        picks = {name: rng.choices([*range(len(pools[name]))] * 2 + [None], k=count) for name in names}
        return pa.table({name: pools[name].take(pa.array(picks[name], pa.int8())) for name in names})

    def land(number):
        rows = draw(pools, 8).append_column("row", [range(number * 8, number * 8 + 8)])
        # A delete that can't be ordered is an error.
        ops = pc.if_else(pc.and_(rows["at"].is_valid(), rows["seq"].is_valid()), rows["op"], "u")
        write(lake / f"part-{number}.pq", rows.set_column(rows.column_names.index("op"), "op", ops))

    for number in range(4, 14):
        land(number)
    index = catalog.create("t", sources=[lake], columns=[LOG, Regular("city"), *[Regular("id")] * (seed % 2)])
    # So that Spark's own reader takes the keys.
    monkeypatch.setattr(executors, "can_work", lambda *_: False)
    index.update("spark" if seed % 3 == 0 else "arrow")
    land(14)
    (lake / "part-5.pq").unlink()
    index.update()
    assert index.verify().ok
    land(3)
    land(9)
    plain = latest_rows(spark, lake)
    shapes = [["tenant", "id"], ["tenant"], ["id"], ["city"], ["tenant", "city"], ["id", "city", "tenant"]]
    for on in shapes * 3:
        keys = draw(on, rng.choice([1, 4]))
        assert_same(index.lookup(keys), matching(plain, keys))
        lists = {name: keys[name] for name in on}
        assert_same(index.lookup(lists), reduce(matching, (keys.select([name]) for name in on), plain))

    oracle, queries = from_arrow(spark, plain), []
    for on in shapes[seed % 3 :: 3]:
        keys = from_arrow(spark, draw(on, 4))
        queries.append((index.join(keys, on, "left_semi"), oracle.join(keys, on, "left_semi")))
    low = ("-1", "'a'", "DATE '1970-01-01'", "0")[seed % 4]
    for text in rng.sample([f"tenant > {low}", f"tenant <= {low} AND id IS NULL", f"tenant = {low} OR city = 3"], 2):
        queries.append((index.where(text).to_df(), oracle.where(text)))
    ours, expected = (
        reduce(DataFrame.unionByName, (rows.withColumn("query", F.lit(n)) for n, rows in enumerate(side)))
        for side in zip(*queries, strict=True)
    )
    assert_same(ours, expected)


def test_the_old_version_of_another_key_fails_no_cast(spark, catalog, lake):
    write(lake / "0.parquet", id=[2, 3, None], at=[1, 1, 1], city=["a", "b", "a"], text=["1", "x", "1"])
    write(lake / "1.parquet", id=[3], at=[2], city=["b"], text=["2"])
    index = catalog.create("t", sources=[lake], columns=[Temporal("id", "at"), "city"])
    index.update()
    test, keys = "cast(text AS int) = 1", spark.sql("SELECT 2L AS id, 'a' AS city")
    plain = spark.read.parquet(str(lake)).where("text <> 'x'").where(test)
    for where in (f"{test} AND city = 'a'", f"{test} AND id = 2 OR {test} AND id = 4"):
        assert_same(index.where(where).to_df(), plain.where(where))
        assert_same(index.where(where).sample(9), plain.where(where))
    with preferring("pages"):
        assert ids(index.where(test).join(spark.sql("SELECT '2' AS id"), "id", "left_semi")) == [2]
    for on in ("id", "city"):
        expected = plain.join(keys, on, "left_semi").select(plain.columns)
        assert_same(index.where(test).lookup(keys.select(on).toArrow()), expected)
        assert_same(index.where(test).join(keys, on, "left_semi").select(plain.columns), expected)
        assert_same(index.join(keys, on, "left_semi").where(test).select(plain.columns), expected)
        sql = f"SELECT t.* FROM ariadne.t t JOIN VALUES (2L, 'a') k(id, city) ON t.{on} = k.{on} WHERE {test}"
        assert_same(catalog.sql(sql), expected)


@pytest.mark.parametrize("ansi", ["true", "false"])
@pytest.mark.parametrize("key", ["1", "1.0", "1F"])
def test_a_text_key_that_a_filter_removes_is_not_cast(spark, catalog, lake, set_conf, key, ansi):
    set_conf("spark.sql.ansi.enabled", ansi)
    write(lake / "0.parquet", shop=[1, 1], id=["01", "abc"], at=[1, 1], kind=["user", "bot"])
    write(lake / "1.parquet", shop=[2], id=["1"], at=[1], kind=["user"])
    index = catalog.create("t", sources=[lake], columns=[Temporal(("shop", "id"), "at"), "id"])
    index.update()
    joined = index.where("shop = 1 AND kind = 'user'").join(spark.sql(f"SELECT {key} AS id"), "id", "left_semi")
    assert ids(joined) == ["01"]


class TestFeed:
    @pytest.fixture
    def files(self, lake):
        events = {
            8: [(1, 7, 1, 1, "c", "Oslo"), (1, 8, 1, 2, "c", "Rome")],
            9: [(2, 7, 1, 3, "c", "Oslo"), (2, 8, 2, 4, "c", "Lima")],
            10: [(2, 8, 2, 5, "d", None)],
            11: [(1, 7, 3, 6, "u", "Kyiv")],
            12: [(3, 7, 1, 7, "c", "Bern")],
        }
        names = ("tenant", "id", "at", "seq", "op", "city")
        schema = pa.schema((name, pa.string() if name in names[4:] else pa.int64()) for name in names)
        return {
            number: write(lake / f"part-{number}.pq", pa.table([*map(list, zip(*rows, strict=True))], schema=schema))
            for number, rows in events.items()
        }

    @pytest.fixture
    def index(self, catalog, lake, files):
        index = catalog.create("t", sources=[lake], columns=[LOG, "city"])
        index.update()
        return index

    def test_lookups_need_no_spark(self, catalog, index):
        index = IndexCatalog(catalog.storage_path, spark=lambda: pytest.fail("Spark was started")).get("t")
        assert ids(index.lookup({"id": 7}), "city") == ["Bern", "Kyiv", "Oslo"]
        assert ids(index.limit(1).select("id").lookup({"tenant": 2})) == [7]
        assert ids(index.lookup({"city": "Lima"})) == []
        assert ids(index.all_versions().lookup({"tenant": 2, "id": 8}), "op") == ["c", "d"]

    def test_the_whole_key_and_its_first_column_read_only_the_latest(self, spark, index, files):
        joined = index.join(spark.sql("SELECT 7 AS id, 1 AS tenant"), ["id", "tenant"])
        assert files_read(joined) == index.locate_files({"tenant": 1, "id": 7}) == {files[11]}
        assert set(index.where("tenant IN (1, 3) AND id = 7").explain().files) == {files[11], files[12]}
        assert set(index.where("tenant > 2").explain().files) == {files[12]}
        assert index.all_versions().locate_files({"tenant": 1, "id": 7}) == {files[8], files[11]}
        assert index.locate_files({"tenant": 1, "city": "Kyiv"}) == {files[11]}

    def test_a_later_column_prunes_once_it_has_an_index(self, index, files):
        assert "add_index('id')" in index.explain({"id": 8}).columns["id"].reason
        index.add_index("id")
        index.update()
        assert index.locate_files({"id": 8}) == {files[8], files[9], files[10]}
        assert ids(index.lookup({"id": 8}), "city") == ["Rome"]

    def test_sql_and_samples_leave_out_deleted_keys(self, catalog, index):
        assert ids(catalog.sql("SELECT seq FROM ariadne.t WHERE tenant = 2"), "seq") == [3]
        assert set(ids(index.sample(2), "seq")) < {2, 3, 6, 7}

    def test_a_predicate_that_only_spark_evaluates(self, catalog, lake, index):
        changed = Temporal(LOG.column, LOG.timestamp_column, "upper(op) = 'U' -- not a delete, really")
        catalog.create("t", sources=[lake], columns=[changed], sync=True)
        assert ids(index.select("seq").lookup({"tenant": [1, 2]}), "seq") == [2, 3, 5]

    @pytest.mark.parametrize(
        "arguments, message",
        [
            (((), "at"), "a name or a tuple"),
            ((("id", "ID"), "at"), "twice"),
            ((("id", "typo"), "at"), "typo"),
            (("id", ("at", "typo")), "typo"),
            (("id", "at", True), "must be SQL"),
            (("id", "at", "typo = 1"), "typo"),
            (("id", "at", "op ="), "op ="),
            (("id", "at", "rand() > 0.5"), "not deterministic"),
            (("id", "at", "op"), "true or false"),
        ],
    )
    def test_a_bad_definition_is_refused(self, catalog, lake, files, arguments, message):
        with pytest.raises((InvalidArgumentError, ColumnNotFoundError), match=message):
            catalog.create("t", sources=[lake], columns=[Temporal(*arguments)])
