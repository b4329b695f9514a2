import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.providers.common.compat.sdk import AirflowSensorTimeout
from airflow.sdk import DAG

from airflow_provider_ariadne.core import Bloom, Range, Regular, Temporal
from airflow_provider_ariadne.core.errors import IndexNotFoundError, InvalidArgumentError, UnreadableFileError
from airflow_provider_ariadne.sensors.index import AriadneFileArrivalSensor, AriadneIndexFreshSensor, AriadneKeySensor
from airflow_provider_ariadne.triggers import checks
from tests.support.tables import Delta, Iceberg
from tests.support_airflow import dag_of, execute, land, orders_table, run_dag


def holds(sensor, **arguments):
    return bool(sensor(task_id="task", **{"index_name": "orders"} | arguments).poke({}))


def test_arrival_waits_for_enough_complete_files(orders, lake):
    assert not holds(AriadneFileArrivalSensor, quiet_period=0)
    land(lake / "day", 4), land(lake, 0)
    assert not holds(AriadneFileArrivalSensor)
    assert holds(AriadneFileArrivalSensor, quiet_period=0, min_files=2)
    assert not holds(AriadneFileArrivalSensor, quiet_period=0, min_files=3)
    assert not holds(AriadneFileArrivalSensor, marker="_SUCCESS")
    (lake / "day/_SUCCESS").touch()
    assert holds(AriadneFileArrivalSensor, marker="_SUCCESS")


def test_a_bad_file_is_no_arrival_until_it_changes_and_keeps_the_index_from_being_fresh(orders, lake):
    (lake / "4.parquet").write_text("not Parquet")
    with pytest.raises(UnreadableFileError):
        orders.update()
    assert not holds(AriadneFileArrivalSensor, quiet_period=0)
    assert not holds(AriadneIndexFreshSensor)
    land(lake, 4)
    assert holds(AriadneFileArrivalSensor, quiet_period=0)


@pytest.mark.parametrize("change", ["add", "remove", "column"])
def test_fresh_means_that_an_update_has_nothing_to_do(orders, lake, change):
    {"add": lambda: land(lake, 4), "remove": (lake / "0.parquet").unlink, "column": lambda: orders.add_index("id")}[
        change
    ]()
    assert not holds(AriadneIndexFreshSensor)
    orders.update()
    assert holds(AriadneIndexFreshSensor)


@pytest.mark.parametrize("table", [None, Delta, Iceberg], ids=["folder", "delta", "iceberg"])
def test_a_feed_that_has_stopped_is_not_fresh_however_recent_its_update(indexes, lake, monkeypatch, table):
    feed = table and table(lake)
    write = (lambda number: feed.append(orders_table(number))) if feed else (lambda number: land(lake, number))
    write(0)
    source = {"sources": feed.path, "read_options": feed.read_options} if feed else {"sources": lake}
    index = indexes.create("orders", columns=["id"], **source)
    first = index.pending().newest_file_at
    assert abs(datetime.now(UTC) - first) < timedelta(minutes=5)
    time.sleep(0.02)
    index.update(rebuild=True)
    now = first + timedelta(hours=1, milliseconds=501)
    monkeypatch.setattr("airflow_provider_ariadne.core.jobs.checks.datetime", SimpleNamespace(now=lambda _: now))
    assert holds(AriadneIndexFreshSensor) and holds(AriadneIndexFreshSensor, max_data_age=timedelta(hours=2))
    assert not holds(AriadneIndexFreshSensor, max_data_age=timedelta(hours=1))
    write(1)
    index.update()
    assert holds(AriadneIndexFreshSensor, max_data_age=timedelta(hours=1))


def test_an_index_with_no_data_has_none_that_is_recent(indexes, lake):
    lake.mkdir(exist_ok=True)
    indexes.create("orders", sources=[lake])
    assert holds(AriadneIndexFreshSensor) and not holds(AriadneIndexFreshSensor, max_data_age=60)


def test_a_key_needs_proof_and_not_just_a_candidate_file(indexes, lake):
    land(lake, 0)
    index = indexes.create("orders", sources=[lake], columns=[Range("note"), Bloom("id", 0.9), Regular("customer")])
    assert not holds(AriadneKeySensor, keys={"customer": 2})
    index.update()
    assert index.locate_files({"note": ["order 55"]})
    assert not holds(AriadneKeySensor, keys={"note": "order 55"})
    assert holds(AriadneKeySensor, keys={"note": "order 5"})
    assert holds(AriadneKeySensor, keys={"id": ["7", "07", "8"]})
    assert not holds(AriadneKeySensor, keys={"id": [7, 10]})
    assert not holds(AriadneKeySensor, keys={"id": 7, "customer": 0})
    land(lake, 1)
    assert holds(AriadneKeySensor, keys={"id": [7, 10]})


def test_an_exact_index_proves_a_key_in_csv(indexes, catalog, lake):
    (file := lake / "a.csv").write_text("id,n\n1,1\n2,1\n")
    index = catalog.create("orders", format="csv", sources=[lake], columns=[Regular("id"), Range("n")])
    assert not holds(AriadneKeySensor, keys={"id": 1})
    index.update()
    assert holds(AriadneKeySensor, keys={"id": [1, 2]})
    assert not holds(AriadneKeySensor, keys={"id": [1, 3]})
    file.write_text("id,n\n2,1\n")
    assert not holds(AriadneKeySensor, keys={"id": 1})
    with pytest.raises(InvalidArgumentError, match="indexed as Regular"):
        holds(AriadneKeySensor, keys={"n": 1})


def test_a_superseded_row_is_no_proof(indexes, lake):
    land(lake, 0)
    indexes.create("orders", sources=[lake], columns=[Temporal("customer", "id"), Regular("note")]).update()
    assert holds(AriadneKeySensor, keys={"note": "order 4"})
    assert not holds(AriadneKeySensor, keys={"note": "order 3"})


def test_a_key_sensor_waits_for_the_first_file(indexes, lake):
    indexes.create("orders", sources=[lake], columns=[Regular("id")])
    assert not holds(AriadneKeySensor, keys={"id": 1})
    land(lake, 0)
    assert holds(AriadneKeySensor, keys={"id": 1})


@pytest.mark.parametrize("keys", [{}, {"id": []}, {"id": None}, [1], {"note": "['a', 'b']"}])
def test_keys_that_could_never_arrive_are_refused(orders, keys):
    with pytest.raises(InvalidArgumentError):
        holds(AriadneKeySensor, keys=keys)


def test_a_mistyped_index_fails_and_a_long_wait_times_out(orders):
    with pytest.raises(IndexNotFoundError):
        holds(AriadneIndexFreshSensor, index_name="ordres")
    with pytest.raises(AirflowSensorTimeout):
        execute(AriadneFileArrivalSensor, index_name="orders", timeout=0)


@pytest.mark.parametrize("mode", [{"mode": "poke"}, {"mode": "reschedule"}, {"deferrable": True}], ids=str)
def test_every_mode_gives_the_same_result(orders, lake, monkeypatch, mode):
    record = checks.metrics.record
    monkeypatch.setattr(checks.metrics, "record", lambda *arguments: (record(*arguments), land(lake, 4)))
    arguments = {"index_name": "orders", "quiet_period": 0, "poke_interval": 0.1, **mode}
    result = run_dag(dag_of(AriadneFileArrivalSensor, **arguments)).results["task"]
    assert (result["files"], result["first_files"]) == (1, [str(lake / "4.parquet")])


def test_deferred_sensors_time_out_as_poking_ones_do(orders, lake):
    land(lake, 4)
    with DAG("timeouts", default_args={"index_name": "orders", "deferrable": True, "timeout": 0.1}) as dag:
        AriadneKeySensor(task_id="hard", keys={"id": 999})
        AriadneIndexFreshSensor(task_id="soft", soft_fail=True)
    assert run_dag(dag).states == {"hard": "failed", "soft": "skipped"}
