"""Each engine's filters keep its meaning, and reach the index. The oracle is that engine on the files themselves."""

import math
from contextvars import ContextVar
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from polars import col
from polars.testing import assert_frame_equal

from airflow_provider_ariadne.core import Exploded, IndexCatalog, InvalidArgumentError, Temporal
from airflow_provider_ariadne.core.query import executor
from tests.support.lakes import assert_same, write

KEYS = ["id", "small", "name", "ratio", "cost", "day", "at", "flag", "place.zip"]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    root = tmp_path_factory.mktemp("frontends")
    for n in range(4):
        write(
            root / f"lake/{n}.parquet",
            id=[10 * n, 10 * n + 5, None],
            small=pa.array([n] * 3, pa.int8()),
            name=["abcd"[n] + "x", "abcd"[n] + "é", None],
            ratio=[[-0.0, 1.0, math.inf, math.nan][n]] * 3,
            cost=pa.array([Decimal(f"{n}.10")] * 3, pa.decimal128(9, 2)),
            day=[date(2024, 1, n + 1)] * 3,
            at=[datetime(2024, 1, 1, 5 * n, tzinfo=UTC)] * 3,
            flag=[n == 0] * 3,
            place=[{"zip": n}] * 3,
            tags=[["a", "b"], [], None],
        )
    columns = [*KEYS, Exploded("tags", None, "tag")]
    index = IndexCatalog(root / "indexes").create("t", sources=[root / "lake"], columns=columns)
    index.update()
    return index


@pytest.fixture
def reads(monkeypatch):
    """The number of files and the columns of each read."""
    seen, read_locally = [], executor.read_locally

    def spy(scan, route, plan, read, *others):
        seen.append((len(plan.tasks), read.columns))
        return read_locally(scan, route, plan, read, *others)

    monkeypatch.setattr(executor, "read_locally", spy)
    return seen


def plain(index):
    return pl.read_parquet(f"{index.sources[0].root}/*.parquet")


@pytest.mark.parametrize(
    ("predicate", "files"),
    [
        (col("id") == 15, 1),
        (pl.lit(10) > col("id"), 1),
        (col("id").is_in([0, 35, 99]), 2),
        (col("id").is_in(pl.Series([5]).implode()), 1),
        (col("id").is_in([0, None], nulls_equal=True), 4),
        (col("id").is_between(15, 20, closed="right"), 2),
        ((col("id") == 5) | (col("name") == "dx"), 2),
        ((col("id") >= 20) & (col("id") % 2 == 1), 2),
        ((col("id") == 5) | col("id").is_null(), 4),
        (~(col("id") == 5), 4),
        (col("id").eq_missing(None), 4),
        (col("id") > 24.5, None),
        (col("id") == col("small"), 4),
        (col("small") == 2, 1),
        (col("small") < 1000, None),
        (col("name").str.starts_with("b"), 1),
        (col("name").str.contains("a.") | col("name").str.ends_with("é"), 4),
        (col("ratio") == 0, 1),
        (col("ratio") == math.nan, 1),
        (col("ratio") > 5, 2),
        ((col("ratio") == math.inf) | (col("ratio") == math.nan), None),
        (col("cost") == Decimal("2.10"), None),
        (col("day") == date(2024, 1, 2), 1),
        (col("day") > datetime(2024, 1, 2, 1), None),
        (col("at") >= datetime(2024, 1, 1, 10, tzinfo=UTC), 2),
        (col("place").struct.field("zip") == 2, 1),
        (pl.when(col("flag")).then(col("id") == 5).otherwise(col("id") == 30), 2),
    ],
    ids=str,
)
def test_a_polars_filter(index, reads, predicate, files):
    ours = index.to_polars().filter(predicate).collect()
    assert_frame_equal(ours.sort("day", "id"), plain(index).filter(predicate).sort("day", "id"))
    assert files in (reads[-1][0], None)


@pytest.mark.parametrize(
    ("predicate", "files"),
    [
        ("id IN (0, 35, 99)", 2),
        ("id = 5 OR id = 15", 2),
        ("id BETWEEN 15 AND 20 AND name LIKE '%é'", 2),
        ("name = 'bx'", 1),
        ("ratio > 5", None),
        ("day = '2024-01-02'", 1),
        ("\"at\" >= '2024-01-01 10:00:00+00'", 2),
        ("cost = 2.1", None),
        ("id IS NULL OR id NOT IN (5, 15)", 4),
    ],
)
def test_a_duckdb_filter(index, reads, predicate, files):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    assert index.to_duckdb("my view", connection) is connection
    ours, theirs = (
        connection.sql(f"SELECT id, name FROM {table} WHERE {predicate}").to_arrow_table()
        for table in ('"my view"', f"'{index.sources[0].root}/*.parquet'")
    )
    assert_same(ours, theirs)
    assert files in (reads[-1][0], None) and "tags" not in reads[-1][1]


def test_columns_and_limits(index, reads):
    frame = index.to_polars()
    assert frame.filter(id=15).select("name").collect().rows() == [("bé",)]
    assert reads[-1] == (1, ("id", "name"))
    assert frame.select(pl.len()).collect().item() == 12
    assert frame.head(2).filter(col("id") > 100).collect().is_empty()
    assert frame.head(3).filter(col("id").is_null()).collect().height == 1
    assert frame.filter(col("id") > 10).head(2).collect().height == 2
    assert index.limit(5).to_polars().head(7).collect().height == 5
    assert index.select("id", "tag").to_polars().select("id").collect().height == 8
    sourced = index.select("place.zip").with_source().to_polars().filter(zip=3, _row=1)
    assert (sourced.collect()["_file"].str.ends_with("3.parquet").to_list(), reads[-1][0]) == ([True], 1)
    with pytest.raises(InvalidArgumentError, match="distinct names"):
        index.select("id", "id").to_polars()


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_more_sources_at_once_than_polars_has_threads(index, monkeypatch, engine):
    monkeypatch.setattr(executor, "preferred_route", ContextVar("in every thread", default="polars"))
    frames = [index.to_polars().filter(col("id") > 0).select("id") for _ in range(pl.thread_pool_size() + 2)]
    assert pl.concat(frames).collect(engine=engine).height == 7 * len(frames)


def test_a_filter_never_brings_back_a_superseded_row(tmp_path):
    write(tmp_path / "lake/0.parquet", id=[1, 2], time=[1, 1], score=[5, 5])
    index = IndexCatalog(tmp_path / "indexes").create(
        "t", sources=[tmp_path / "lake"], columns=[Temporal("id", "time"), "score"]
    )
    index.update()
    frame = index.to_polars().filter(score=5)
    write(tmp_path / "lake/1.parquet", id=[1], time=[2], score=[9], added=["later"])
    assert frame.collect().rows() == [(2, 1, 5)]
