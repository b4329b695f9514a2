"""The recipe's DAGs, each in a process of its own, because `@task.pyspark` stops the session that it finds."""

import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.integration.servers.spark import spark_environment
from tests.support.lakes import write
from tests.support.recipes import recipe

RUN = """
import os, runpy, sys
kept = {name: value for name, value in os.environ.items() if name.startswith(("AIRFLOW_CONN", "AIRFLOW_VAR"))}
from tests.support_airflow import run_dag
os.environ.update(kept)
run = run_dag(runpy.run_path(sys.argv[1])["dag"])
print("OUTCOME", run.state, run.results.get("total"))
"""


@pytest.fixture
def run(indexes, connect, lake, tmp_path):
    write(lake / "orders/0.parquet", customer_id=[3, 3], total=[1.5, 2.0])
    write(lake / "orders/1.parquet", customer_id=[4], total=[8.0])
    (lake / "watch_list.csv").write_text("customer_id,reason\n3,chargeback\n")
    indexes.create("orders", sources=[lake / "orders"], columns=["customer_id"]).update()
    connect("spark_default", "spark", host="local[1]")
    env = os.environ | spark_environment(tmp_path, class_path="")
    env |= {
        "AIRFLOW_VAR_LAKE": str(lake),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
    }

    def run(source):
        (tmp_path / "dag.py").write_text(source)
        done = subprocess.run([sys.executable, "-c", RUN, tmp_path / "dag.py"], env=env, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_task_pyspark(run):
    log = run(recipe("spark-tasks")[0])
    assert "OUTCOME success 3.5" in log, log[-5000:]
    assert "reads 1 of 2 files" in log


def test_spark_submit_operator(run, lake, tmp_path):
    _, script, dag = recipe("spark-tasks")
    (tmp_path / "watched_spending.py").write_text(script)
    log = run(dag)
    assert "OUTCOME success" in log, log[-5000:]
    assert pq.read_table(lake / "watched_spending").to_pylist() == [{"customer_id": 3, "total": 3.5}]
