import runpy
from datetime import UTC, datetime

import pendulum
import pyarrow.parquet as pq

from airflow_provider_ariadne.operators.query import AriadneLookupOperator
from tests.support.lakes import write
from tests.support.recipes import recipe
from tests.support_airflow import run_dag


def at(hour):
    return datetime(2026, 1, 1, hour, tzinfo=UTC)


def test_each_label_gets_the_features_of_its_time(indexes, lake, tmp_path, no_spark, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_LAKE", str(lake))
    changes = {"updated_at": [at(1), at(5), at(9)], "plan": ["free", "pro", None], "is_closed": [False, False, True]}
    write(lake / "features/0.parquet", changes | {"user_id": [7] * 3, "visits": [1, 2, 3]})
    write(
        lake / "labels/2026-01-01.parquet",
        user_id=[7] * 4,
        label_ts=[at(0), at(1), at(8), at(10)],
        churned=[0, 0, 0, 1],
    )
    (path := tmp_path / "training_set.py").write_text(*recipe("training-set"))
    dag = runpy.run_path(str(path))["dag"]
    with dag:
        past = {"as_of": "{{ logical_date + macros.timedelta(hours=6) }}", "output_path": str(tmp_path / "past")}
        dag.get_task("update") >> AriadneLookupOperator(task_id="past", keys={"user_id": 7}, **past)
    run = run_dag(dag, logical_date=pendulum.datetime(2026, 1, 1))
    assert run.state == "success"
    assert (run.results["build"]["route"], run.results["build"]["files_read"]) == ("covering", 0)
    rows = pq.read_table(lake / "training").sort_by("label_ts")
    assert rows.column_names == ["user_id", "label_ts", "churned", "plan", "visits", "day"]
    assert rows["plan"].to_pylist() == [None, "free", "pro", None]
    assert pq.read_table(tmp_path / "past")["plan"].to_pylist() == ["pro"]
