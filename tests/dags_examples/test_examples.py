"""Runs each example with `dag.test()`. The integration tests run them on a scheduler, and run the demo."""

import runpy
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from airflow.sdk import DAG
from airflow.triggers.base import BaseEventTrigger

from airflow_provider_ariadne.assets import index_asset
from airflow_provider_ariadne.core import Regular
from tests.support.lakes import ids
from tests.support_airflow import run_dag

EXAMPLES = Path(__file__).parents[2] / "dags_examples"


def dags_in(name, monkeypatch):
    dags, enter = {}, DAG.__enter__
    with monkeypatch.context() as patch:
        patch.setattr(DAG, "__enter__", lambda dag: enter(dags.setdefault(dag.dag_id, dag)))
        runpy.run_path(str(EXAMPLES / name))
    for dag in dags.values():
        for task in dag.tasks:
            task.retries = 0
            if getattr(task, "quiet_period", None):
                task.quiet_period = 0
    return dags


@pytest.fixture
def example(indexes, lake, monkeypatch):
    def run(name, dag_id=None):
        found = run_dag(dags_in(f"{name}.py", monkeypatch)[f"ariadne_{dag_id or name}"])
        assert found.state == "success"
        return found

    monkeypatch.setenv("AIRFLOW_VAR_LAKE", str(lake))
    run("sample_data")
    return run


def test_scheduled_refresh(example, indexes, no_spark):
    assert example("scheduled_refresh").results["update"]["files_added"] == 1
    assert indexes.get("customers").lookup({"email": ["customer3@example.com"]})["customer_id"].to_pylist() == [3]


def test_file_arrival(example, no_spark):
    assert example("file_arrival").results["fetch"]["records"] == [{"order_id": 7, "parcels": 2, "batch": 0}]


@pytest.mark.skipif(not hasattr(BaseEventTrigger, "shared_stream_key"), reason="Needs Airflow 3.3.")
def test_asset_driven_join(example, lake, spark):
    example("sample_data")
    example("asset_driven_join", "orders_create")
    assert [name for name, _ in example("asset_driven_join", "orders_update").events] == [index_asset("orders").name]
    assert example("asset_driven_join", "orders_join").results["join"]["files_read"] == 1
    assert sorted(pq.read_table(lake / "reports/watched_orders")["order_id"].to_pylist()) == list(range(30, 40))


@pytest.mark.skipif(not hasattr(BaseEventTrigger, "shared_stream_key"), reason="Needs Airflow 3.3.")
def test_delta_table(example, indexes, no_spark):
    assert example("delta_table", "delta_write").results["create"]["format"] == "delta"
    assert example("delta_table", "delta_update").results["update"]["files_added"] == 1
    assert indexes.get("payments").lookup({"payment_id": [7]}).to_pylist() == [{"payment_id": 7, "amount": 7.5}]


@pytest.mark.skipif(not hasattr(BaseEventTrigger, "shared_stream_key"), reason="Needs Airflow 3.3.")
def test_catalog(example, indexes, no_spark):
    assert len(example("catalog").events) == len(indexes.list()) == 3
    found = indexes.get("shop_customers").lookup({"email": ["customer3@example.com"]})
    assert (ids(found, "customer_id"), indexes.describe("shop_shipments").file_count) == ([3], 1)


def test_nightly_upkeep(example, indexes, lake, no_spark):
    for name in ("orders", "shipments"):
        indexes.create(name, sources=[lake / name], columns=[Regular("order_id")]).update()
    results = example("nightly_upkeep").results
    assert results["upkeep.verify[0]"] == results["upkeep.verify[1]"] == {"ok": True}
    assert results["upkeep.update[0]"]["files_added"] == 0


def test_privacy_request(example, indexes, lake, no_spark):
    old = pq.read_table(lake / "customers/0.parquet")
    pq.write_table(old.set_column(1, "email", [["new@example.com"] * len(old)]), lake / "customers/1.parquet")
    example("privacy_request")
    answer = {name: pq.read_table(lake / "privacy/3" / name) for name in ("customers", "orders", "shipments")}
    assert ids(answer["customers"], "email") == ["customer3@example.com", "new@example.com"]
    assert ids(answer["orders"], "order_id") == ids(answer["shipments"], "_row") == list(range(30, 40))

    for rows in answer.values():
        for file in set(rows["_file"].to_pylist()):
            stored, erased = pq.ParquetFile(file).read(), ids(rows.filter(pc.field("_file") == file), "_row")
            pq.write_table(stored.take([row for row in range(len(stored)) if row not in erased]), file)
    assert all(result["files_deleted"] for result in example("privacy_request", "privacy_purge").results.values())
    results = example("privacy_request").results
    assert [(results[name]["rows"], results[name]["keys_not_found"]) for name in answer] == [(0, 1), (0, 1), (0, 0)]
