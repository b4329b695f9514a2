"""Arrow's join against plain Spark's. ARIADNE_TEST_ROUNDS=20 runs twenty times as many cases."""

import os
import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import Bloom, IndexCatalog, Regular, join
from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.query import table_join
from tests.support.lakes import ids, numbered, write

ROUNDS = int(os.environ.get("ARIADNE_TEST_ROUNDS", "1"))
VALUES = {
    "n": (pa.int32(), [0, 1, -1, 2**31 - 1]),
    "text": (pa.string(), ["", "a", "A", "é"]),
    "ratio": (pa.float64(), [0.0, -0.0, float("nan"), 1.5]),
    "price": (pa.decimal128(20, 2), [Decimal("1.50"), Decimal("-0.01"), Decimal(10**17)]),
    "day": (pa.date32(), [date(2024, 2, 29), date(1969, 12, 31), date(2024, 3, 1)]),
    "at": (pa.timestamp("us", "UTC"), [datetime(2024, 1, 1, 0, 0, 0, n, UTC) for n in range(3)]),
    "raw": (pa.binary(), [b"", b"\0", b"\xff"]),
}
JOINS = [("right", how) for how in ("inner", "left", "left_semi", "left_anti")]
JOINS += [("left", how) for how in ("inner", "right", "left_semi")]
PREDICATES = [None, None, "n <> 1 OR text IS NULL", "NOT (day >= '2024-03-01' AND ratio < 1)", "nest.k IN (0, 1)"]


def random_table(rng, names, count):
    return pa.table({name: pa.array(rng.choices([*VALUES[name][1], None], k=count), VALUES[name][0]) for name in names})


def contents(table):
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [(each.name, each.type) for each in table.schema], Counter(map(repr, rows))


@pytest.fixture(scope="module")
def data(spark, tmp_path_factory):
    """The index, which may not ask for Spark, and plain Spark's rows."""
    rng, root = random.Random(0), tmp_path_factory.mktemp("join")
    (root / "lake").mkdir()
    for number in range(4):
        table = random_table(rng, VALUES, 12)
        nest = pa.StructArray.from_arrays([random_table(rng, ["n"], 12)["n"].chunk(0)], ["k"])
        pq.write_table(table.append_column("nest", nest), root / f"lake/{number}.parquet")
    catalog = IndexCatalog(root / "indexes", spark=lambda: pytest.fail("Spark was started."))
    index = catalog.create("t", sources=[root / "lake"], columns=[Regular("n"), Bloom("text"), Regular("nest.k")])
    index.update()
    return index, spark.read.parquet(str(root / "lake")).coalesce(1).localCheckpoint()


@pytest.mark.parametrize(("side", "how"), JOINS)
def test_rows_names_and_types_are_sparks(spark, data, side, how):
    for seed in range(4 * ROUNDS):
        rng, (scan, rows) = random.Random(f"{side} {how} {seed}"), data
        names = rng.sample([*VALUES], rng.choice([1, 1, 2]))
        keys = random_table(rng, [*names, *rng.sample(sorted(VALUES.keys() - names), 1)], rng.choice([0, 6, 6, 6]))
        keys = keys.cast(pa.schema(each.with_type(pa.int64()) if each.name == "n" else each for each in keys.schema))
        keys = keys.select(rng.sample(keys.column_names, keys.num_columns))
        spell = [str, str.upper, "their_{}".format][seed % 3]
        keys = keys.rename_columns([spell(name) if name in names else name for name in keys.column_names])
        if predicate := rng.choice(PREDICATES):
            scan, rows = scan.where(predicate), rows.where(predicate)
        if rng.random() < 0.5:
            selected = rng.sample([*names, "nest.k", "nest"], len(names) + 2)
            scan, rows = scan.select(*selected), rows.select(*selected)
        on, theirs = {name: spell(name) for name in names}, from_arrow(spark, keys)
        condition = names if seed % 3 < 2 else [rows[ours] == theirs[name] for ours, name in on.items()]
        left, right = (rows, theirs) if side == "left" else (theirs, rows)
        ours = scan.join(keys, on, how) if side == "left" else join(keys, scan, on, how)
        assert contents(ours) == contents(left.join(right, condition, how).toArrow()), (seed, on, predicate)


@pytest.fixture
def index(catalog, lake):
    numbered(lake)
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    return index


@pytest.mark.parametrize(
    "keys",
    [
        [{"id": "7", "why": "a"}, {"id": None, "why": "b"}],
        pd.DataFrame({"id": [7, None], "why": ["a", "b"]}, index=[9, 8]),
        pl.DataFrame({"id": [7, None], "why": ["a", "b"]}),
    ],
    ids=["records", "pandas", "polars"],
)
def test_keys_as_people_hold_them(index, keys):
    rows = [{"id": 7, "why": "a", "name": "n7"}, {"id": None, "why": "b", "name": None}]
    assert join(keys, index.select("name"), "id", "left").to_pylist() == rows
    assert index.select("name").lookup({"id": pl.Series([7, None])}).to_pylist() == [{"name": "n7"}]


def test_no_records_match_nothing_and_read_nothing(index):
    (rows, plan), joined = index.run_lookup([]), index.join([], "id")
    assert (len(rows), len(joined), plan.files) == (0, 0, [])
    assert rows.column_names == joined.column_names == index.schema.names


def test_uuids_join_a_binary_column(catalog, lake):
    write(lake / "0.parquet", k=[UUID(int=1).bytes, UUID(int=2).bytes], id=[1, 2])
    assert ids(catalog.create("t", sources=[lake]).join([{"k": UUID(int=2)}], "k")) == [2]


def test_spark_takes_over_where_arrow_cannot_prove_the_result_or_hold_it(index, monkeypatch):
    assert ids(index.where("id % 2 = 1").join({"id": [7, 8]}, "id")) == [7]
    assert ids(index.join(pa.table({"id": [7.0, 7.5]}), "id")) == [7]
    monkeypatch.setattr(table_join, "IN_MEMORY", Budget(2, 2**20))
    assert ids(index.join({"id": [7, 7, 7]}, "id")) == [7, 7, 7]


def test_where_takes_a_column(index):
    scan = index.select("id").where(F.col("name").endswith("7")).where("id < 20")
    assert ids(scan.to_df()) == ids(scan.lookup({"id": range(50)})) == [7, 17]
