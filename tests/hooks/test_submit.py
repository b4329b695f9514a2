"""A real spark-submit with a local master. The integration tests run it against a cluster."""

import gc
import venv

import pytest

from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.core.jobs.job import UpdateJob
from airflow_provider_ariadne.hooks.ariadne import AriadneHook
from airflow_provider_ariadne.operators.query import AriadneJoinOperator
from tests.support_airflow import execute, land

CONF = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": False}


@pytest.fixture
def join(orders, indexes, connect, tmp_path):
    connect("cluster", "spark", host="local[1]")
    connect("ariadne_default", "ariadne", extra={"storage_path": indexes.storage_path, "spark_conn_id": "cluster"})
    (keys := tmp_path / "keys.csv").write_text("customer\n3\n")
    fixed = {"index_name": "orders", "keys_path": keys, "on": "customer", "output_path": tmp_path / "out", "conf": CONF}
    fixed["engine"] = "spark"
    return lambda **arguments: execute(AriadneJoinOperator, **fixed | arguments)


def test_work_that_needs_no_spark_is_not_submitted(join, lake, monkeypatch):
    monkeypatch.setattr("airflow_provider_ariadne.hooks.submit.submit", lambda *_: pytest.fail("It was submitted."))
    land(lake, 4)
    assert AriadneHook().run_job(UpdateJob("orders")).report.engine == "arrow"
    assert AriadneHook().run_job(UpdateJob("orders", "spark")).report.engine == "none"


def test_an_error_on_the_driver_keeps_its_type(join):
    with pytest.raises(ColumnNotFoundError, match="no column 'typo'"):
        join(select="typo")


def test_what_the_drivers_python_lacks_is_named_and_no_pipe_stays_open(join, tmp_path, recwarn):
    venv.create(tmp_path / "bare")
    with pytest.raises(SparkUnavailableError, match="pip install msgspec numpy obstore pandas polars pyarrow"):
        join(conf=CONF | {"spark.pyspark.driver.python": tmp_path / "bare/bin/python"})
    gc.collect()
    assert [str(it.message) for it in recwarn if "unclosed file <_io.TextIOWrapper name=" in str(it.message)] == []


def test_standalone_has_no_cluster_mode(join, connect):
    connect("cluster", "spark", host="spark://127.0.0.1", port=9, extra={"deploy-mode": "cluster"})
    with pytest.raises(InvalidArgumentError, match="Set deploy-mode to client"):
        join()


def test_a_rebuild_that_turns_out_to_need_spark_discards_the_keys_once(join, orders):
    result = AriadneHook(conf=CONF).run_job(UpdateJob("orders", "spark", rebuild=True))
    assert (result.report.engine, result.report.files_added) == ("spark", 4)
    assert [commit.operation for commit in orders.history()].count("rebuild") == 1
