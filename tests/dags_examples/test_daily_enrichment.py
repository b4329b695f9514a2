import runpy

import pendulum

from tests.support.lakes import write
from tests.support.recipes import recipe
from tests.support_airflow import run_dag


def test_each_day_is_joined_and_indexed_with_no_jvm(indexes, lake, tmp_path, no_spark, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_LAKE", str(lake))
    write(lake / "orders/0.parquet", order_id=[1, 2], customer_id=[7, 8], total=[1.5, 2.5], status=["paid", "test"])
    (lake / "tickets").mkdir()
    (lake / "tickets/2026-01-01.csv").write_text("ticket_id,order\n1001,1\n")
    (lake / "tickets/2026-01-02.csv").write_text("ticket_id,order\n1002,2\n")
    (path := tmp_path / "daily_enrichment.py").write_text(*recipe("daily-enrichment"))
    for day in (1, 2):
        run = run_dag(runpy.run_path(str(path))["dag"], logical_date=pendulum.datetime(2026, 1, day))
        assert run.state == "success"
        assert (run.results["enrich"]["route"], run.results["enrich"]["files_read"]) == ("covering", 0)
    found = indexes.get("enriched").select("ticket_id", "total", "day").lookup({"ticket_id": [1001, 1002]})
    assert found.sort_by("ticket_id").to_pylist() == [
        {"ticket_id": 1001, "total": 1.5, "day": pendulum.date(2026, 1, 1)},
        {"ticket_id": 1002, "total": None, "day": pendulum.date(2026, 1, 2)},
    ]
