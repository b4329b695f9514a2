import csv
import json
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.operators.query import AriadneJoinOperator, AriadneLookupOperator, AriadneSqlOperator
from tests.support_airflow import execute, ids_in

AWKWARD = {
    "id": [0, 1, 2, 3],
    "text": [' a,"b"\\ ', "two\nlines é", None, "=1"],
    "ratio": [1e16, float("nan"), -float("inf"), None],
    "price": [Decimal("0.00000010"), None, Decimal(5), Decimal(-1)],
    "at": [datetime(1500, 1, 1, 1, 2, 3, 4, UTC), datetime(2024, 1, 1, tzinfo=UTC), None, None],
    "day": [date(2024, 2, 29), None, date(1, 1, 1), None],
    "ok": [True, False, None, None],
    "region": ["a/b=c", "a/b=c", None, "é"],
}
READ_OPTIONS = {"header": True, "multiLine": True, "escape": '"'}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def join(orders, out):
    fixed = {"index_name": "orders", "keys": {"customer": [0, 7]}, "on": "customer", "output_path": out}
    return lambda **arguments: execute(AriadneJoinOperator, **fixed | arguments)


@pytest.mark.parametrize("format", ["parquet", "csv", "json"])
@pytest.mark.parametrize("engine", ["arrow", "spark"])
def test_each_format_reads_back_as_the_same_rows(indexes, lake, out, spark, request, engine, format):
    pq.write_table(pa.table(AWKWARD), lake / "0.parquet")
    indexes.create("t", sources=[lake])
    if engine == "arrow":
        request.getfixturevalue("no_spark")
    keys = {"index_name": "t", "keys": {"id": range(9)}, "on": "id", "engine": engine, "escape_formulas": False}
    result = execute(AriadneJoinOperator, **keys, output_path=out, output_format=format, partition_by="REGION")
    expected = spark.read.parquet(str(lake))
    written = spark.read.load(str(out), format, expected.schema, **READ_OPTIONS if format == "csv" else {})
    assert Counter(map(repr, written.toArrow().to_pylist())) == Counter(map(repr, expected.toArrow().to_pylist()))
    assert (result["rows"], result["engine"]) == (4, engine)
    folders = {"region=a%2Fb%3Dc", "region=é", "region=__HIVE_DEFAULT_PARTITION__"}
    assert {path.name for path in out.glob("region=*")} == folders


@pytest.mark.parametrize("engine", ["arrow", "spark"])
def test_a_rerun_replaces_partitions_even_with_no_rows(join, out, spark, engine):
    join(partition_by="customer")
    assert join(keys={"customer": [99]}, partition_by="customer", engine=engine)["rows"] == 0
    assert [path.name for path in out.glob("customer=*")] == ["customer=__HIVE_DEFAULT_PARTITION__"]
    assert spark.read.parquet(str(out)).columns == ["id", "note", "customer"]


@pytest.mark.parametrize("engine", ["arrow", "spark"])
def test_a_lone_null_is_a_row_of_csv(join, out, spark, engine):
    keys = [{"customer": None}, {"customer": 99}]
    assert join(keys=keys, how="left_anti", output_format="csv", engine=engine)["rows"] == 2
    assert Counter(row[0] for row in spark.read.csv(str(out), header=True).collect()) == {None: 1, "99": 1}


FORMULAS = [
    "=1+1",
    "+1+1",
    "-2+3",
    "@SUM(A1)",
    "-e5",
    "\t=1",
    " \r\n+cmd|'x'!A0",
    "\uff1d1",
    "-1\n=2",
    "+1 (A1)",
]
HARMLESS = [
    "+44 20 7946 0000",
    "+1 (555) 01-00",
    "-5",
    "-1,234.5e-3",
    "-7%",
    "-",
    "--",
    "=",
    "a=b",
    "\tx",
    "'=1",
    "",
]


@pytest.mark.parametrize("engine", ["arrow", "spark"])
def test_csv_escapes_only_formulas_and_counts_them(indexes, lake, out, spark, engine, caplog):
    texts = [*FORMULAS, *HARMLESS, None]
    count = len(texts)
    columns = {"id": [-1] * count, "=a.`b": texts, "=part": ["=p"] * count}
    pq.write_table(pa.table(columns), lake / "0.parquet")
    indexes.create("t", sources=[lake])
    task = {"index_name": "t", "on": "id", "engine": engine, "output_path": out, "output_format": "csv"}
    result = execute(AriadneJoinOperator, **task, keys={"id": [-1]}, partition_by="=part")
    [part] = out.glob("%3Dpart=%3Dp/*.csv")
    with part.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "'=a.`b"]
    assert sorted(rows) == sorted(["-1", text] for text in [*(f"'{text}" for text in FORMULAS), *HARMLESS, ""])
    assert result["cells_escaped"] == len(FORMULAS) + 1
    assert f"before {len(FORMULAS) + 1} CSV cell(s)" in caplog.text
    assert execute(AriadneJoinOperator, **task, keys={"id": [9]})["cells_escaped"] == 2  # No rows, so only the header.


def test_csv_escapes_every_type_of_text_from_sql(indexes, out, spark):
    sql = "SELECT '=1' COLLATE UNICODE_CI AS a, CAST('=2' AS VARCHAR(2)) AS b, -3 AS c"
    assert execute(AriadneSqlOperator, sql=sql, output_path=out, output_format="csv")["cells_escaped"] == 2
    assert [part.read_text() for part in out.glob("*.csv")] == ["a,b,c\n'=1,'=2,-3\n"]


def test_nested_values_go_to_json_and_not_to_csv(indexes, lake, out, spark):
    pq.write_table(pa.table({"id": [1], "tags": [["a"]]}), lake / "0.parquet")
    indexes.create("t", sources=[lake])
    task = {"index_name": "t", "keys": {"id": 1}, "output_path": out}
    with pytest.raises(InvalidArgumentError, match="Leave it out, or write JSON"):
        execute(AriadneLookupOperator, **task, output_format="csv")
    execute(AriadneLookupOperator, **task, output_format="json")
    assert [json.loads(line) for part in out.glob("*.json") for line in part.read_text().splitlines()] == [
        {"id": 1, "tags": ["a"]}
    ]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"partition_by": "typo"}, ColumnNotFoundError),
        ({"partition_by": ["customer", "id", "note"]}, InvalidArgumentError),
        ({"partition_by": "why", "keys": [{"customer": 0, "why": ""}]}, InvalidArgumentError),
        ({"output_format": "xlsx"}, InvalidArgumentError),
    ],
)
def test_what_cannot_be_written_leaves_the_old_output(join, out, no_spark, arguments, error):
    join(keys={"customer": [1]})
    with pytest.raises(error):
        join(**arguments)
    assert ids_in(out) == [5, 6, 7, 8, 9]


def test_a_task_writes_inside_an_index_that_it_does_not_read(join, indexes, out, no_spark):
    enriched = indexes.create("enriched", sources=[out], columns=["id"])
    for day in (1, 2, 2):
        join(keys={"customer": [day]}, output_path=out / f"day={day}")
        enriched.update()
    assert enriched.select("id", "day").lookup({"id": [5, 10]}).to_pylist() == [
        {"id": 5, "day": 1},
        {"id": 10, "day": 2},
    ]
    with pytest.raises(InvalidArgumentError, match="index 'enriched', which is parquet"):
        join(output_path=out / "day=3", output_format="csv")
    with pytest.raises(InvalidArgumentError, match="index 'enriched', which the query reads"):
        join(keys=None, keys_sql="SELECT customer FROM ariadne.Enriched", output_path=out / "day=3")
    with pytest.raises(InvalidArgumentError, match="index 'enriched', which the query reads"):
        execute(AriadneSqlOperator, sql="TABLE ariadne.enriched", output_path=out / "day=3")
