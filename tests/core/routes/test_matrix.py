"""Every layout through every route and every kind of call, against plain Spark."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import IndexCatalog, Regular, Temporal, join
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.lake import files as lake_files
from airflow_provider_ariadne.core.planning.planner import COVERING_ON_EXECUTORS
from airflow_provider_ariadne.core.routes import ROUTES
from tests.support.lakes import bag, files_read, write
from tests.support.routes import has_join, preferring
from tests.support.spark import needs_spark_4
from tests.support.tables import Delta

IDS = [range(start, 60, 3) for start in range(3)]
KEYS = pa.table({"id": [3, 4, 4, 31, 59, 1000, None]})


def values(ids, value, type_=None):
    return pa.array([None if each % 7 == 3 else value(each) for each in ids], type_)


def scalars(spark, lake):
    for n, ids in enumerate(IDS):
        write(
            lake / f"{n}.parquet",
            id=ids,
            tiny=values(ids, int, pa.int8()),
            text=values(ids, lambda n: f"é{n}\0"),
            raw=values(ids, lambda n: bytes([255, n])),
            real=values(ids, lambda n: [-0.0, float("nan"), 1.5][n % 3], pa.float32()),
            flag=values(ids, lambda n: n % 2 == 0),
            money=values(ids, lambda n: Decimal(n) / -8, pa.decimal128(30, 3)),
            day=values(ids, lambda n: date(1900 + n, 2, 28)),
            at=values(ids, lambda n: datetime(1950 + n, 1, 1, tzinfo=UTC), pa.timestamp("us", "UTC")),
            wall=values(ids, lambda n: datetime(2024, 3, 10, 2, n), pa.timestamp("us")),
        )
    return spark.read.parquet(str(lake))


def nested(spark, lake):
    for n, ids in enumerate(IDS):
        write(
            lake / f"{n}.parquet",
            id=ids,
            place=values(ids, lambda n: {"zip": n, "tags": ["a"] * (n % 2)}),
            items=values(ids, lambda n: [{"sku": str(n)}, None]),
            labels=pa.array([[("pod", str(n))] for n in ids], pa.map_(pa.string(), pa.string())),
        )
    return spark.read.parquet(str(lake))


def partitioned(spark, lake):
    for folder, ids in zip(
        ("d=2024-01-01/r=eu", "d=2024-01-02/r=01", "d=2024-01-02/r=__HIVE_DEFAULT_PARTITION__"), IDS, strict=True
    ):
        write(lake / folder / "0.parquet", id=ids, n=values(ids, int))
    return spark.read.parquet(str(lake))


def drifted(spark, lake):
    write(lake / "0.parquet", id=IDS[0], place=values(IDS[0], lambda n: {"zip": n}))
    write(lake / "1.parquet", id=IDS[1], place=values(IDS[1], lambda n: {"zip": n, "city": "x"}), late=IDS[1])
    write(lake / "2.parquet", late=IDS[2], id=IDS[2])
    return spark.read.option("mergeSchema", True).parquet(str(lake))


def char(spark, lake):
    fields = [("id", "long", {}), ("code", "string", {"__CHAR_VARCHAR_TYPE_STRING": "char(4)"})]
    note = {"type": "struct", "fields": [{"name": n, "type": t, "nullable": True, "metadata": m} for n, t, m in fields]}
    for n, ids in enumerate(IDS):
        metadata = {"org.apache.spark.sql.parquet.row.metadata": json.dumps(note)}
        pq.write_table(pa.table({"id": ids, "code": values(ids, str)}, metadata=metadata), lake / f"{n}.parquet")
    return spark.read.parquet(str(lake))


def deleted_rows(spark, lake):
    delta = Delta(lake)
    for ids in IDS:
        delta.append({"id": ids, "n": values(ids, int)})
    delta.set_deleted(0, [1, 10])
    return from_arrow(spark, delta.rows())


def temporal(spark, lake):
    for n in range(3):
        ids = [*range(n, 60, n + 1), None]
        write(
            lake / f"{n}.parquet",
            id=ids,
            version=[(n * 2) % 3] * len(ids),
            gone=[each == 31 for each in ids],
            n=[n] * len(ids),
        )
    ranked = spark.read.parquet(str(lake)).selectExpr(
        "*", "row_number() OVER (PARTITION BY id ORDER BY version DESC) r"
    )
    return ranked.where("(r = 1 OR id IS NULL) AND NOT gone").drop("r")


LAYOUTS = [scalars, nested, partitioned, drifted, pytest.param(char, marks=needs_spark_4), deleted_rows, temporal]


@pytest.fixture(scope="module", params=LAYOUTS, ids=lambda layout: layout.__name__)
def data(request, spark, tmp_path_factory):
    """The index, and what plain Spark gives for each call."""
    root = tmp_path_factory.mktemp("matrix")
    (root / "lake").mkdir()
    plain, keys = request.param(spark, root / "lake"), from_arrow(spark, KEYS)
    column = Temporal("id", "version", "gone", "*") if request.param is temporal else Regular("id", include="*")
    source = next(root.rglob("_delta_log"), root / "lake/x").parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lake_files, "LEAST_ADDRESSED_BYTES", 0)
        index = IndexCatalog(root / "indexes", spark=spark).create("t", sources=[source], columns=[column])
        index.update()
    expected = plain.where("id IN (3, 4, 31, 59)").toArrow(), keys.join(plain, "id", "left").toArrow()
    return request.param, index, *expected


def contents(rows):
    table = rows if isinstance(rows, pa.Table) else rows.toArrow()
    return [(each.name, str(each.type)) for each in table.schema], bag(table)


@pytest.mark.parametrize("route", ROUTES)
def test_every_call_gives_sparks_rows_and_types(spark, data, route):
    layout, index, matching, joined = data
    can_answer = not (layout is deleted_rows and route in ("polars", "executors"))
    with preferring(route):
        frame, plan = index.run_join(from_arrow(spark, KEYS), "id", "left", "right")
        assert contents(frame) == contents(joined)
        assert (plan.route == route) == can_answer
        assert bool(files_read(frame)) == (plan.route == "spark")
        rows, plan = index.run_lookup(KEYS)
        assert contents(rows) == contents(matching)
        assert (plan.route == route) == (can_answer and route != "executors")
        assert contents(join(KEYS, index, "id", "left")) == contents(joined)
        assert contents(index.where("id IN (3, 4, 31, 59)").to_df()) == contents(matching)


@pytest.mark.parametrize("is_direct", [True, False], ids=["direct", "by distinct keys"])
@preferring(COVERING_ON_EXECUTORS)
def test_executors_look_up_sparks_rows_and_types(spark, data, is_direct):
    _, index, _, joined = data
    scan = index if is_direct else index.where("xxhash64(id) IS NOT NULL")
    frame, plan = scan.run_join(from_arrow(spark, KEYS), "id", "left", "right")
    assert contents(frame) == contents(joined)
    assert (plan.route, plan.files, files_read(frame)) == ("covering", [], set())
    assert has_join(frame) != is_direct
