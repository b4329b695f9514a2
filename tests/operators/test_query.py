from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.sdk import DAG, ObjectStoragePath, task

from airflow_provider_ariadne.core import Regular
from airflow_provider_ariadne.core.errors import (
    FilesChangedError,
    InvalidArgumentError,
    LimitExceededError,
    UnsupportedJoinTypeError,
)
from airflow_provider_ariadne.core.jobs import queries
from airflow_provider_ariadne.core.jobs.output import Output
from airflow_provider_ariadne.core.keys import files as key_files
from airflow_provider_ariadne.operators.query import AriadneJoinOperator, AriadneLookupOperator, AriadneSqlOperator
from tests.support_airflow import execute, ids_in, orders_table, run_dag


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def keys(tmp_path):
    (path := tmp_path / "keys.csv").write_text("customer,why\n3,late\n99,unknown\n")
    return path


@pytest.fixture
def join(orders, keys, out, spark):
    defaults = {"index_name": "orders", "keys_path": keys, "on": "customer", "output_path": out}
    return lambda **arguments: execute(AriadneJoinOperator, **defaults | arguments)


@pytest.fixture
def lookup(orders, no_spark):
    return lambda **arguments: execute(AriadneLookupOperator, **{"index_name": "orders"} | arguments)


def test_a_lookup_with_a_filter_needs_no_keys(lookup):
    assert (
        lookup(where="customer = 3", select="id")["records"]
        == lookup(keys={"customer": [3]}, select="id")["records"]
        != []
    )
    with pytest.raises(InvalidArgumentError, match="or only where"):
        lookup()
    with pytest.raises((InvalidArgumentError, AirflowFailException), match="where is empty"):
        lookup(where="")


@pytest.mark.parametrize("how", ["inner", "left", "left_semi", "left_anti"])
@pytest.mark.parametrize("engine", ["arrow", "spark"])
def test_a_join_gives_plain_sparks_rows(join, spark, lake, keys, out, how, engine):
    result = join(how=how, engine=engine)
    left = spark.read.csv(str(keys), "customer LONG, why STRING", header=True)
    expected = left.join(spark.read.parquet(str(lake)), "customer", how).collect()
    assert Counter(spark.read.parquet(str(out)).collect()) == Counter(expected)
    assert result == {
        "rows": len(expected),
        "files_read": 1,
        "files_total": 4,
        "bytes_read": (lake / "1.parquet").stat().st_size,
        "bytes_total": sum(file.stat().st_size for file in lake.iterdir()),
        "output_path": str(out),
        "cells_escaped": 0,
        "engine": engine,
        "route": {"arrow": "pages", "spark": "spark"}[engine],
        "route_reason": result["route_reason"],
    }


def test_select_where_and_other_key_names(join, tmp_path, out):
    (keys := tmp_path / "keys.json").write_text('{"Buyer": "3", "note": "mine"}\n')
    join(keys_path=keys, on={"customer": "buyer"}, select=["id", "note"], where="id > 18")
    assert pq.read_table(out).to_pylist() == [{"buyer": 3, "keys_note": "mine", "id": 19, "note": "order 19"}]


@pytest.mark.parametrize("limit", [0, 2**30], ids=["read by Spark", "read by Arrow"])
def test_a_folder_of_parquet_keys(join, tmp_path, out, monkeypatch, limit):
    monkeypatch.setattr(key_files, "DRIVER_BYTES", limit)
    pq.write_to_dataset(pa.table({"CUSTOMER": ["0", "7"], "n": [1, 2]}), tmp_path / "keys[1]")
    assert join(keys_path=tmp_path / "keys[1]")["files_read"] == 2
    assert ids_in(out) == [0, 1, 2, 3, 4, 35, 36, 37, 38, 39]


def test_an_output_may_be_named_after_a_run(join, out):
    folder = out / "manual__2026-01-01T00:00:00+00:00 [1] 100%"
    assert join(output_path=folder)["rows"] == 5
    assert (ids_in(folder), list(out.iterdir())) == ([15, 16, 17, 18, 19], [folder])


def test_no_match_replaces_the_output_with_an_empty_one(join, keys, out, spark):
    join()
    keys.write_text("customer,why\n")
    assert (join()["rows"], spark.read.parquet(str(out)).columns) == (0, ["customer", "why", "id", "note"])


def test_a_failed_query_leaves_the_old_output(join, out):
    join()
    before = sorted(out.rglob("*"))
    with pytest.raises(Exception, match="on purpose"):
        join(where="raise_error(concat('on purpose', id)) IS NULL")
    with pytest.raises(UnsupportedJoinTypeError):
        join(how="full")
    assert sorted(out.rglob("*")) == before


@pytest.mark.parametrize("path", ["lake", "lake/out", "indexes/out", ".", "keys.csv"])
def test_an_output_among_the_inputs_is_refused_before_spark_starts(join, tmp_path, no_spark, path):
    with pytest.raises(InvalidArgumentError, match="overlaps"):
        join(output_path=tmp_path / path)


def test_an_output_that_another_index_has_been_given_is_refused(lookup, indexes, out):
    lookup(keys={"customer": 1}, output_path=out)
    indexes.create("other").add_file(*out.glob("*.parquet"))
    with pytest.raises(InvalidArgumentError, match="a file of index 'other'"):
        lookup(keys={"customer": 2}, output_path=out)
    assert ids_in(out) == [5, 6, 7, 8, 9]


@pytest.fixture
def after_planning(monkeypatch):
    """Runs the next of the given changes whenever a query has chosen its files."""
    changes, staging = [], Output.staging

    def change_first(output):
        if changes:
            changes.pop()()
        return staging(output)

    monkeypatch.setattr(Output, "staging", change_first)
    return changes


@pytest.mark.parametrize("rows", [orders_table(1).slice(8), pa.concat_tables(map(orders_table, range(1, 200))), None])
def test_a_file_that_changes_under_the_query_makes_it_run_again(join, lake, out, after_planning, rows):
    after_planning.append(lambda: pq.write_table(rows, lake / "1.parquet") if rows else (lake / "1.parquet").unlink())
    join(engine="spark")
    assert ids_in(out) == pq.read_table(lake, filters=[("customer", "in", [3, 99])])["id"].to_pylist()


def test_an_output_that_becomes_a_source_under_the_query_is_kept(lookup, indexes, out, after_planning):
    lookup(keys={"customer": 1}, output_path=out)
    after_planning.append(lambda: indexes.create("other", format="json", sources=[out]))
    with pytest.raises(InvalidArgumentError, match="a source of index 'other'"):
        lookup(keys={"customer": 2}, output_path=out)
    assert ids_in(out) == [5, 6, 7, 8, 9]


def test_a_file_that_never_rests_is_an_error(join, lake, out, after_planning):
    after_planning += [(lake / "1.parquet").touch] * 5
    with pytest.raises(FilesChangedError, match=r"1\.parquet changed.*5 times"):
        join(engine="spark")
    assert not list(out.iterdir())


def test_a_lookup_publishes_without_a_jvm(lookup, keys, out):
    assert lookup(keys={"customer": [0, 7]}, output_path=out)["files_read"] == 2
    assert lookup(keys_path=keys, on="customer", select="id", output_path=out)["rows"] == 5
    assert pq.read_table(out).to_pydict() == {"id": [15, 16, 17, 18, 19]}


def test_paths_may_be_airflows_own(lookup, keys, out):
    lookup(keys_path=ObjectStoragePath(f"file://{keys}"), on="customer", output_path=ObjectStoragePath(str(out)))
    assert ids_in(out) == [15, 16, 17, 18, 19]


def test_a_lookup_returns_a_few_rows_as_json(lookup, indexes, tmp_path):
    row = {"day": date(2024, 2, 29), "hash": b"\xff", "price": Decimal("0.00000010"), "ratio": float("nan")}
    pq.write_to_dataset(pa.Table.from_pylist([row]), tmp_path / "typed")
    indexes.create("typed", sources=[tmp_path / "typed"], columns=[Regular("day")]).update()
    for day in (row["day"], "2024-02-29"):
        records = lookup(index_name="typed", keys={"day": day, "hash": b"\xff"})["records"]
        assert records == [{"day": "2024-02-29", "hash": "ff", "price": "0.00000010", "ratio": "NaN"}]
    with pytest.raises(LimitExceededError, match="Give an output_path"):
        lookup(keys={"customer": 1}, max_rows=4)


@pytest.mark.parametrize("rendered", [["order 1", "order 2"], [1, 2], []])
def test_a_list_that_a_template_made_text_is_not_taken_for_one_key(lookup, rendered):
    with pytest.raises(InvalidArgumentError, match="render_template_as_native_obj"):
        lookup(keys={"note": str(rendered)})
    assert lookup(keys={"note": [str(rendered), "order 1"]})["rows"] == 1


@pytest.mark.parametrize("arguments", [{}, {"keys_path": "k.csv"}, {"keys": {"a": 1}, "keys_path": "k.csv", "on": "a"}])
def test_a_lookup_needs_one_kind_of_keys(arguments):
    with pytest.raises(InvalidArgumentError, match="either keys, or keys_path with on"):
        AriadneLookupOperator(task_id="task", index_name="orders", **arguments)


def test_sql_binds_parameters_and_prunes(orders, out, spark):
    sql = "SELECT id FROM ariadne.orders WHERE customer = :customer AND note <> :note"
    result = execute(AriadneSqlOperator, sql=sql, parameters={"customer": 3, "note": "' OR ''='"}, output_path=out)
    assert ids_in(out) == [15, 16, 17, 18, 19]
    assert (result["rows"], result["files_read"], result["indexes"]["orders"]["files_total"]) == (5, 1, 4)


def test_a_join_task_starts_no_jvm_unless_it_must(join, no_spark, out):
    assert join(where="id > 17 AND note LIKE 'order%'")["engine"] == "arrow"
    assert ids_in(out) == [18, 19]
    with pytest.raises(InvalidArgumentError, match="Arrow can't join.*the predicate.*engine='auto'"):
        join(where="id % 2 = 0", engine="arrow")


def test_keys_from_a_query(join, out):
    keys = {"keys_sql": "SELECT customer AS c FROM ariadne.orders WHERE id = :id", "parameters": {"id": 7}}
    assert join(keys_path=None, **keys, on={"customer": "c"})["rows"] == 5
    result = execute(AriadneLookupOperator, index_name="orders", **keys, on={"customer": "c"})
    assert [row["id"] for row in result["records"]] == ids_in(out) == [5, 6, 7, 8, 9]
    with pytest.raises(InvalidArgumentError, match="must be a query"):
        join(keys_path=None, keys_sql="DROP TABLE IF EXISTS keys")


def test_keys_from_upstream_tasks(orders, out, no_spark):
    @task
    def keys(customers):
        return [{"customer": customer, "why": "late"} for customer in customers]

    with DAG("keys_from_upstream", default_args={"index_name": "orders"}) as dag:
        AriadneJoinOperator(task_id="join", keys=keys([1]), on="customer", output_path=out)
        AriadneLookupOperator(task_id="none", keys=keys([]))
        AriadneLookupOperator(task_id="frame", keys=pd.DataFrame({"id": [3, None]}))
        AriadneLookupOperator(task_id="series", keys={"id": pd.Series([3, None], dtype="Int64")})
    results = run_dag(dag).results
    assert [results[name]["rows"] for name in ("join", "none", "frame", "series")] == [5, 0, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "missing"),
    [
        ({"keys": {"customer": [1, 99, 99, None, 2**70]}}, [{"customer": "99"}, {"customer": str(2**70)}]),
        ({"keys": {"CUSTOMER": ["1", "2"]}, "where": "id < 7", "select": "note"}, [{"CUSTOMER": 2}]),
        ({"keys": {"customer": [1, 2], "id": [5, 0]}}, [{"customer": 2}, {"id": 0}]),
        ({"keys": [{"customer": 1, "id": 5}, {"customer": 1, "id": 10}]}, [{"customer": 1, "id": 10}]),
        ({"keys": [{"c": 99, "why": "a"}], "on": {"customer": "c"}}, [{"customer": 99}]),
    ],
)
def test_a_lookup_reports_the_keys_not_found(lookup, arguments, missing):
    result = lookup(**arguments)
    assert (result["keys_not_found"], result["missing_keys"]) == (len(missing), missing)


def test_the_log_says_why_a_query_skips_little(lookup, caplog):
    with caplog.at_level("INFO", "airflow_provider_ariadne"):
        lookup(keys={"customer": 1})
        assert "pruned" not in caplog.text
        lookup(keys={"note": "order 1"})
    assert "note: did not prune" in caplog.text


@pytest.fixture
def target(spark):
    spark.sql("CREATE TABLE copied (id LONG) USING parquet")
    yield lambda: sorted(row.id for row in spark.table("copied").collect())
    spark.sql("DROP TABLE copied")


def test_a_statement_that_writes_runs_once_and_needs_no_output(orders, out, target):
    select = "SELECT id FROM ariadne.orders WHERE customer = 3"
    first = execute(AriadneSqlOperator, sql=f"INSERT INTO copied {select}")
    second = execute(
        AriadneSqlOperator, sql=f"WITH t AS ({select}) INSERT INTO copied SELECT * FROM t", output_path=out
    )
    assert target() == sorted(2 * [15, 16, 17, 18, 19])
    assert [(each["rows"], each["output_path"], each["files_read"]) for each in (first, second)] == [
        (None, None, 1)
    ] * 2


def test_a_failure_after_a_write_is_not_retried(orders, lake, target, monkeypatch):
    check = queries.require_unchanged_after_spark
    monkeypatch.setattr(
        queries, "require_unchanged_after_spark", lambda *given: ((lake / "1.parquet").touch(), check(*given))
    )
    with pytest.raises(AirflowFailException, match=r"has run.*1\.parquet changed"):
        execute(AriadneSqlOperator, sql="INSERT INTO copied SELECT id FROM ariadne.orders WHERE customer = 3")
    assert target() == [15, 16, 17, 18, 19]


@pytest.mark.parametrize(
    "sql", ["SELECT 1 AS update", "WITH t(delete) AS (SELECT 1) SELECT delete FROM t", "SHOW TABLES"]
)
def test_a_query_needs_an_output(orders, no_spark, sql):
    with pytest.raises(InvalidArgumentError, match="needs an output_path"):
        execute(AriadneSqlOperator, sql=sql)


def test_a_time_with_no_offset_is_in_the_sessions_zone_from_any_source(join, indexes, tmp_path, out, monkeypatch):
    moments = [datetime(2024, 1, 1, 22, tzinfo=UTC), datetime(2024, 1, 2, 3, tzinfo=UTC)]
    pq.write_to_dataset(pa.table({"at": moments, "id": [0, 1]}), tmp_path / "events")
    indexes.create("events", sources=[tmp_path / "events"], columns=[Regular("at")]).update()
    naive, text = datetime(2024, 1, 1, 22), "1 Jan 2024 22:00"
    (tmp_path / "k.csv").write_text(f"at\n{text}\n")
    pq.write_table(pa.table({"at": [text, None]}), tmp_path / "text.parquet")
    pq.write_table(pa.table({"at": [naive]}), tmp_path / "naive.parquet")
    shared = {"index_name": "events", "conf": {"spark.sql.session.timeZone": "America/New_York"}, "output_path": out}
    files = [{"keys_path": tmp_path / name, "on": "at"} for name in ("k.csv", "text.parquet", "naive.parquet")]
    for keys in [{"keys": {"at": naive}}, {"keys": {"at": text}}, *files]:
        execute(AriadneLookupOperator, **shared, **keys)
        assert ids_in(out) == [1]
    for limit in (2**30, 0):
        monkeypatch.setattr(key_files, "DRIVER_BYTES", limit)
        join(**shared, **files[1])
        assert ids_in(out) == [1]
