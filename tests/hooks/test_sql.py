"""The connection under common.sql's own operators."""

from datetime import date
from decimal import Decimal

import pytest
from airflow.providers.common.sql.operators import sql
from airflow.sdk import DAG

from airflow_provider_ariadne.core.errors import LimitExceededError
from airflow_provider_ariadne.core.jobs import wire
from airflow_provider_ariadne.core.jobs.job import FetchJob
from airflow_provider_ariadne.hooks import dbapi
from airflow_provider_ariadne.hooks.ariadne import AriadneHook
from tests.support_airflow import run_dag

COUNT = "SELECT count(*) FROM ariadne.orders WHERE customer = :customer"


def test_the_check_operators_and_a_query_run_in_a_dag(orders, spark):
    table = {"table": "ariadne.orders", "partition_clause": "customer = 3"}
    with DAG("sql_checks", default_args={"conn_id": "ariadne_default"}) as dag:
        sql.SQLCheckOperator(task_id="check", sql=COUNT, parameters={"customer": 3})
        sql.SQLCheckOperator(task_id="absent", sql=COUNT, parameters={"customer": 99})
        sql.SQLColumnCheckOperator(task_id="columns", column_mapping={"id": {"max": {"equal_to": 19}}}, **table)
        sql.SQLTableCheckOperator(task_id="table", checks={"rows": {"check_statement": "COUNT(*) = 5"}}, **table)
        sql.SQLExecuteQueryOperator(
            task_id="query",
            sql="SELECT id, current_timezone() FROM ariadne.orders WHERE note IN (?, ?);",
            parameters=["order 7", "' OR ''='"],
            hook_params={"conf": {"spark.sql.session.timeZone": "Asia/Tokyo"}},
        )
    run = run_dag(dag)
    assert [task for task, state in run.states.items() if state != "success"] == ["absent"]
    assert "[7, 'Asia/Tokyo']" in str(run.results["query"])


def test_statements_share_a_session_and_values_keep_their_types(orders, spark, caplog):
    hook, values = AriadneHook(), {"day": date(2024, 2, 29), "price": Decimal("1.50"), "text": "a'; --"}
    script = "CREATE OR REPLACE TEMP VIEW one AS SELECT 1 AS n; SELECT n, :day, :price, :text FROM one;"
    rows = hook.run(script, parameters=values, handler=lambda cursor: cursor.fetchall(), split_statements=True)
    spark.catalog.dropTempView("one")
    assert (rows, hook.last_description[0][0]) == ([(1, *values.values())], "n")
    with caplog.at_level("INFO", "airflow_provider_ariadne"):
        assert hook.get_first(COUNT, {"customer": 3}) == (5,)
    assert "reads 1 of 4 files" in caplog.text


def test_too_many_rows_are_refused_and_never_cut_off(orders, spark, monkeypatch):
    monkeypatch.setattr(dbapi, "MAX_ROWS", 5)
    hook, query = AriadneHook(), "SELECT id FROM ariadne.orders ORDER BY id DESC"
    assert hook.get_first(query) == (39,)
    with pytest.raises(LimitExceededError, match="AriadneSqlOperator"):
        hook.get_records(query)
    # As a submitted driver returns it.
    result = hook.run_job(FetchJob(query, None, 2))
    assert wire.loads(wire.dumps(result), FetchJob.result_type()).table["id"].to_pylist() == [39, 38]
