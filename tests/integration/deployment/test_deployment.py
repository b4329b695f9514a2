"""One deployment serves all of these, in any order. Each waits for a state, never for a time."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from airflow_provider_ariadne.core import IndexCatalog, Regular
from tests.integration.deployment.lake import land, rows_in
from tests.integration.servers.process import TOOLS, wait_for
from tests.support_airflow import orders_table

PLACES = ("embedded", "connect", "submit")
# A test's time includes that of the shared runs which it is the first to need.
pytestmark = pytest.mark.timeout(2400)


def finished_run(airflow, dag_id, number=1):
    """The id of the DAG's Nth run, once all its tasks have succeeded."""
    run_id = wait_for(lambda: airflow.runs(dag_id)[number - 1 :], f"run {number} of {dag_id}")[0]["dag_run_id"]
    states = airflow.finish(dag_id, run_id)
    failed = [airflow.task_log(dag_id, run_id, task)[-6000:] for task, state in states.items() if state == "failed"]
    assert set(states.values()) == {"success"}, failed
    return run_id


def drivers(airflow):
    """The JVMs and Python drivers of this Airflow's tasks, orphans included."""
    lines = {process: " ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])}
    ours = {process: line for process, line in lines.items() if airflow.env["TMPDIR"] in line}
    return [process for process, line in ours.items() if re.search(r"SparkSubmit|ariadne_job\.py", line)]


def create_index(s3, name):
    catalog = IndexCatalog("s3://lake/_embedded", storage_options=s3.storage_options)
    catalog.create(name, sources=[f"s3://lake/{name}"], columns=[Regular("id")])


def test_compose_publishes_ports_on_loopback_only(compose):
    ports = [port for service in compose["services"].values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


@pytest.fixture(scope="module")
def examples(airflow):
    """The examples that wait for files, after some have landed: the id of each DAG's run."""
    airflow.set_paused("ariadne_orders_create", False)
    airflow.set_paused("ariadne_file_arrival", False)
    airflow.set_paused("ariadne_orders_join", False)
    airflow.set_watching("ariadne_orders_update", True)
    finished_run(airflow, "ariadne_orders_create")
    morning = wait_for(lambda: airflow.runs("ariadne_file_arrival"), "the morning's run")[0]["dag_run_id"]
    wait_for(lambda: airflow.task_states("ariadne_file_arrival", morning)["wait"] == "deferred", "the sensor to defer")
    airflow.trigger("ariadne_sample_data")
    return {name: finished_run(airflow, f"ariadne_{name}") for name in ("orders_update", "orders_join", "file_arrival")}


def test_a_file_lands_one_run_updates_and_the_join_follows(airflow, storage, examples):
    assert airflow.result("ariadne_orders_update", examples["orders_update"], "update")["files_added"] == 1
    assert sorted(rows_in(storage, "s3://lake/reports/watched_orders")["order_id"].to_pylist()) == list(range(30, 40))
    assert airflow.result("ariadne_file_arrival", examples["file_arrival"], "fetch")["rows"] == 1


def test_watchers_survive_a_restart_and_catch_up_after_a_pause(airflow, s3, storage, examples):
    def has_saved(files):
        dump = database_dump(airflow)
        page = re.search(r'watched\.announced\.0\t"(.*?)"', dump)
        return page and len(page[1].split()) == files and "watched.firing_since" not in dump

    def land_and_settle(number):
        land(storage, "s3://lake/watched", number)
        finished_run(airflow, "never_updated", number + 1)
        wait_for(lambda: has_saved(number + 1), "the cursor to be saved")

    create_index(s3, "watched")
    airflow.set_watching("never_updated", True)
    land_and_settle(0)
    airflow.stop("triggerer", grace=60)
    airflow.start("triggerer")
    land_and_settle(1)
    airflow.set_watching("never_updated", False)
    wait_for(lambda: "watched.announced" not in database_dump(airflow), "the triggerer to stop the watcher")
    land(storage, "s3://lake/watched", 2)
    airflow.set_watching("never_updated", True)
    finished_run(airflow, "never_updated", 3)
    airflow.set_watching("never_updated", False)

    events = airflow.api("GET", "assets/events", params={"order_by": "timestamp"})["asset_events"]
    arrivals = [event["extra"]["payload"]["first_files"] for event in events if "/watched/" in event["uri"]]
    assert arrivals == [[f"s3://lake/watched/{number}.parquet" for number in new] for new in ([0], [1], [0, 1, 2])]
    assert [len(airflow.runs(dag_id)) for dag_id in ("ariadne_orders_update", "ariadne_orders_join")] == [1, 1]


def test_a_catalog_defines_itself_and_follows_arrivals_beside_a_broken_source(airflow, s3, storage):
    def has_run(**wanted):
        runs = (airflow.task_states("small_catalog", run["dag_run_id"]) for run in airflow.runs("small_catalog"))
        return any(wanted.items() <= states.items() for states in runs)

    def holds(count):
        return catalog.exists("feed") and catalog.describe("feed").file_count == count

    catalog = IndexCatalog("s3://lake/_embedded", storage_options=s3.storage_options)
    land(storage, "s3://lake/catalog/feed", 0)
    storage.put("s3://lake/catalog/broken/0.parquet", b"not Parquet")
    airflow.set_watching("small_catalog", True)
    wait_for(lambda: holds(1) and has_run(refresh_broken="failed"), "the first runs")
    land(storage, "s3://lake/catalog/feed", 1)
    wait_for(lambda: holds(2) and has_run(refresh_feed="success", refresh_broken="skipped"), "the arrival's run")
    airflow.set_watching("small_catalog", False)


def test_sensors_wait_on_a_real_scheduler_and_triggerer(airflow, s3, storage):
    create_index(s3, "sensed")
    run_id = airflow.trigger("key_sensors")
    waiting = {"deferred": "deferred", "rescheduled": "up_for_reschedule", "too_late": "skipped"}
    wait_for(lambda: airflow.task_states("key_sensors", run_id) == waiting, "the sensors to wait")
    land(storage, "s3://lake/sensed", 0)
    assert airflow.finish("key_sensors", run_id) == waiting | {"deferred": "success", "rescheduled": "success"}
    assert airflow.result("key_sensors", run_id, "deferred") == airflow.result("key_sensors", run_id, "rescheduled")


def test_the_scheduled_examples_run(airflow, examples):
    for dag_id in ("ariadne_scheduled_refresh", "ariadne_nightly_upkeep"):
        airflow.set_paused(dag_id, False)
        finished_run(airflow, dag_id)
        airflow.set_paused(dag_id, True)


# The signals by which Airflow stops a task that was marked failed or is out of time, and the kernel one out of memory.
@pytest.mark.parametrize(
    "stops",
    [
        {"embedded": signal.SIGTERM, "connect": signal.SIGTERM, "submit": signal.SIGKILL},
        {"embedded": signal.SIGALRM, "submit": signal.SIGALRM},
    ],
    ids=["killed", "timed out"],
)
def test_a_stopped_task_leaves_no_spark_work(airflow, deployment, storage, stops):
    folder, server_log = stops["submit"].name, deployment.connect.server.log
    runs = {place: airflow.trigger(f"endless_{place}", {"folder": folder}) for place in stops}
    for place, stop in stops.items():
        task, out = (f"endless_{place}", runs[place], "sql"), f"s3://lake/out/{place}/endless/{folder}"
        wait_for(lambda out=out: any("/_temporary" in url for url in storage.list(out)), "Spark to begin writing")
        assert place == "connect" or drivers(airflow)
        airflow.task_process(*task).send_signal(stop)
        assert airflow.finish(*task[:2]) == {"sql": "failed"}
        assert not storage.stat(f"{out}/_SUCCESS")
        if stop == signal.SIGALRM:
            wait_for(lambda task=task: "AirflowTaskTimeout" in airflow.task_log(*task), "the timeout to be logged")
        if place == "connect":
            wait_for(lambda: "Aborting job" in server_log.read_text(), "the server to end the query")
    wait_for(lambda: not drivers(airflow) and not deployment.cluster.state()["activeapps"], "the drivers to end")


@pytest.fixture(scope="module")
def every_job(airflow, storage):
    """The id of a finished run for each place."""
    for number in range(4):
        land(storage, "s3://lake/fixed", number)
    storage.put("s3://lake/keys.csv", b"customer\n3\n")
    for place in PLACES:
        airflow.trigger(f"every_job_{place}")
    return {place: finished_run(airflow, f"every_job_{place}") for place in PLACES}


@pytest.mark.parametrize("place", PLACES)
def test_every_job_gives_the_same_result_wherever_spark_runs(airflow, storage, every_job, place):
    dag_id, run_id, out = f"every_job_{place}", every_job[place], f"s3://lake/out/{place}"
    update = airflow.result(dag_id, run_id, "update")
    assert (update["files_added"], update["engine"], update["announced"]) == (4, "spark", True)
    for task in ("join", "lookup", "sql"):
        result = airflow.result(dag_id, run_id, task)
        assert (result["files_read"], result["files_total"]) == (1, 4)
        assert "reads 1 of 4 files" in airflow.task_log(dag_id, run_id, task)
    joined = [row | {"bucket": 1} for row in orders_table(1).slice(5).to_pylist()]
    assert rows_in(storage, f"{out}/join").sort_by("id").to_pylist() == joined
    assert sorted(rows_in(storage, f"{out}/lookup")["id"].to_pylist()) == [28, 29]
    assert rows_in(storage, f"{out}/sql").sort_by("id").to_pydict() == {
        "id": [*range(35, 40)],
        "zone": ["Asia/Tokyo"] * 5,
    }


def test_both_workers_took_part(deployment, every_job):
    for worker in ("worker0", "worker1"):
        assert re.search(
            "Asked to launch executor.*ariadne-update", (deployment.folder / f"cluster/{worker}.log").read_text()
        )


@pytest.mark.parametrize(
    "metric", [r"files_skipped:3\|c", r"bytes_skipped:\d{4}\|c", r"pending_files:1\|g", r"index_age_seconds:\d+\|g"]
)
def test_metrics_reach_statsd(deployment, examples, every_job, metric):
    assert wait_for(lambda: re.search(rf"airflow\.ariadne\.orders\.{metric}", "\n".join(deployment.metrics)), metric)


def test_lineage_names_inputs_and_outputs(deployment, every_job):
    def completed():
        with suppress(json.JSONDecodeError):  # The event is being written.
            events = [json.loads(file.read_text()) for file in deployment.folder.glob("lineage*")]
            return [
                it for it in events if (it["job"]["name"], it["eventType"]) == ("every_job_submit.join", "COMPLETE")
            ]

    [event] = wait_for(completed, "the task's last event")
    inputs, outputs = ([f"{it['namespace']}/{it['name']}" for it in event[side]] for side in ("inputs", "outputs"))
    assert inputs == ["s3://lake/_submit/orders", "s3://lake/fixed", "s3://lake/keys.csv"]
    assert outputs == ["s3://lake/out/submit/join"]


def database_dump(airflow):
    url = airflow.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].replace("+psycopg2", "")
    return subprocess.check_output(
        [TOOLS / "conda/bin/pg_dump", "--data-only", url], stderr=subprocess.DEVNULL, text=True
    )


def contents(read, places):
    """Servers delete files meanwhile, and obstore lists but can't read the folder markers that a killed JVM leaves."""
    found = {}
    for place in places:
        with suppress(FileNotFoundError):
            found[place] = read(place)
    return found


def test_the_secret_is_in_no_log_table_command_line_or_index_file(deployment, s3, storage, examples, every_job):
    # Without a Fernet key the dump shows triggers' arguments too, beside XComs and rendered templates.
    places = {"the database": database_dump(deployment.airflow).encode()}
    places |= {line: line.encode() for line in deployment.command_lines.copy()}
    files = [f"{folder}/{name}" for folder, _, names in os.walk(deployment.folder) for name in names]
    places |= contents(lambda file: Path(file).read_bytes(), filter(os.path.isfile, files))
    places |= contents(storage.read, storage.list("s3://lake"))
    assert all(
        any(part in place for place in places) for part in ("ariadne_job.py", "attempt=1.log", "stderr", "/log/")
    )
    assert b"AriadneFileArrivalEventTrigger" in places["the database"]
    assert [place for place, content in places.items() if s3.secret_key.encode() in content] == []
