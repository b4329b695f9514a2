"""Many deferred sensors in a real triggerer. `tests/compat/run.sh` runs this on each older Airflow."""

from airflow_provider_ariadne.core import IndexCatalog, Regular
from tests.integration.servers.airflow import airflow_servers
from tests.integration.servers.process import wait_for
from tests.support_airflow import land

SENSORS = 8
DAG = f"""
from airflow.sdk import DAG

from airflow_provider_ariadne.sensors.index import AriadneKeySensor

with DAG("waiting"):
    for number in range({SENSORS}):
        AriadneKeySensor(task_id=f"s{{number}}", index_name="t", keys={{"id": 10}}, deferrable=True, poke_interval=0.05)
"""


def test_many_triggers_wait_together_and_some_are_cancelled(tmp_path, lake):
    def count(state):
        assert airflow.servers["triggerer"].process.poll() is None, airflow.servers["triggerer"].log.read_text()[-3000:]
        states = airflow.task_states("waiting", run)
        assert [airflow.task_log("waiting", run, task) for task in states if states[task] == "failed"] == []
        return list(states.values()).count(state)

    land(lake, 0)
    index = IndexCatalog(tmp_path / "indexes").create("t", sources=[lake], columns=[Regular("id")])
    index.update()
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/waiting.py").write_text(DAG)
    with airflow_servers(tmp_path / "airflow", tmp_path / "dags") as airflow:
        # In the database, so that each check asks the supervisor for it.
        connection = {"connection_id": "ariadne_default", "conn_type": "ariadne"}
        airflow.api("POST", "connections", json=connection | {"extra": f'{{"storage_path": "{tmp_path}/indexes"}}'})
        run = airflow.trigger("waiting")
        wait_for(lambda: count("deferred") == SENSORS, "the sensors to defer")
        for number in range(SENSORS // 2):
            airflow.api("PATCH", f"dags/waiting/dagRuns/{run}/taskInstances/s{number}", json={"new_state": "success"})
        land(lake, 1)
        index.update()
        wait_for(lambda: count("success") == SENSORS, "the sensors to end")
        assert "out of order" not in airflow.servers["triggerer"].log.read_text()
