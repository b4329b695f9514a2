"""`AriadneDag` and `AriadneTaskGroup`, run with `dag.test()`. The integration tests run one on a scheduler."""

import os
import shutil
import time
from datetime import timedelta

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset
from airflow.triggers.base import BaseEventTrigger

from airflow_provider_ariadne.assets import index_asset
from airflow_provider_ariadne.core.errors import InvalidArgumentError, UnreadableFileError
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs.runner import run
from airflow_provider_ariadne.core.upkeep import compact, vacuum
from airflow_provider_ariadne.dags import AriadneDag, AriadneTaskGroup
from airflow_provider_ariadne.operators.refresh import AriadneRefreshIndexOperator
from tests.support_airflow import land, run_dag

needs_watchers = pytest.mark.skipif(not hasattr(BaseEventTrigger, "shared_stream_key"), reason="Needs Airflow 3.3.")
INDEXES = {name: {"sources": name, "columns": ["id"]} for name in ("a", "b.v2", "c")}
DAY = timedelta(days=1).total_seconds()


def test_each_index_has_its_own_task_and_asset_and_fails_alone(indexes, lake, no_spark):
    def refresh(definitions):
        return run_dag(AriadneDag("catalog", definitions, None, quiet_period=0, source_root=lake))

    for name in INDEXES:
        land(lake / name, 0)
    assert sorted(name for name, _ in refresh(INDEXES).events) == [index_asset(name).name for name in INDEXES]

    shutil.rmtree(lake / "a")
    land(lake / "b.v2", 1)
    second = refresh(INDEXES | {"c": {"sources": "c", "columns": ["customer"]}})
    assert second.states == {"refresh_a": "failed", "refresh_b.v2": "success", "refresh_c": "success"}
    assert (second.state, [name for name, _ in second.events]) == ("failed", [index_asset("b.v2").name])
    assert second.results["refresh_c"]["definition_changes"] == [
        "drop column id (regular)",
        "add column customer (regular)",
    ]
    assert indexes.get("c").stats().column_stats["customer"].files_covered == 1


def test_an_idle_index_that_spark_built_starts_no_jvm_and_commits_nothing(indexes, catalog, lake):
    lake.mkdir(exist_ok=True)
    (lake / "a.csv").write_text("id\n1\n")
    columns = [{"kind": "computed", "name": "twice", "sql_expression": "id * 2"}]
    job = refresh_job({"sources": lake, "format": "csv", "columns": columns})
    built, idle = run(catalog, job), run(indexes, job)
    assert (built.report.engine, idle.report.engine, idle.report.version) == ("spark", "none", built.report.version)


def refresh_job(definition, **arguments):
    task = AriadneRefreshIndexOperator(task_id="t", index_name="t", definition=definition, quiet_period=0, **arguments)
    return task.job()


def test_compaction_and_vacuum_run_when_due_even_beside_a_bad_file(indexes, lake, monkeypatch):
    def refresh(days_later=0, **arguments):
        with monkeypatch.context() as patch:
            for module in (compact, vacuum):
                patch.setattr(module, "time", type("Clock", (), {"time": lambda: time.time() + days_later * DAY}))
            result = run(indexes, refresh_job({"sources": lake, "columns": ["id"]}, retention_hours=0, **arguments))
        return result.compacted, result.files_vacuumed > 0

    for number in range(3):
        land(lake, number)
        assert refresh() == (False, False)
    assert refresh(30, compact_interval=None, vacuum_interval=None) == (False, False)
    assert refresh(2) == (False, True)
    assert refresh(8, vacuum_interval=None) == (True, False)
    assert (refresh(), refresh(8), indexes.describe("t").segment_count) == ((False, False), (False, True), 1)

    os.remove(lake / "0.parquet")
    (lake / "bad.parquet").write_text("not Parquet")
    with pytest.raises(UnreadableFileError):
        refresh(8)
    assert indexes.get("t").stats().column_stats["id"].entries == 20


def test_a_refresh_that_needs_spark_submit_hands_over_what_is_left(indexes, lake):
    def refuse():
        raise jobs.NeedsSubmitError

    land(lake, 0)
    job = refresh_job({"sources": lake, "columns": ["id"]}, engine="spark")
    with pytest.raises(jobs.NeedsSubmitError) as raised:
        run(type(indexes)(indexes.storage_path, spark=refuse), job)
    rest = jobs.Job.from_json(raised.value.remaining.to_json().replace('"spark"', '"arrow"'))
    result = run(indexes, rest)
    assert (type(result), result.report.files_added) == (rest.result_type(), 1)
    assert "add column id (regular)" in result.definition_changes


def test_arguments_reach_the_tasks():
    overrides = {"a": {"marker": "_SUCCESS"}, "c": {"retries": 5}}
    default_args = {"ariadne_conn_id": "lake", "retries": 1}
    dag = AriadneDag("d", INDEXES, operator_args={"engine": "arrow"}, overrides=overrides, default_args=default_args)
    a, b, c = dag.refresh_tasks.values()
    assert (a.quiet_period, b.quiet_period, b.retries, c.retries, c.engine) == (0, 60, 1, 5, "arrow")
    assert (a.outlets, dag.fileloc) == ([index_asset("a", "lake")], __file__)
    with pytest.raises(InvalidArgumentError, match="overrides names 'z'"):
        AriadneDag("d", INDEXES, overrides={"z": {}})


@needs_watchers
@pytest.mark.parametrize(
    ("schedule", "timetable", "assets"),
    [
        (None, "AssetTriggeredTimetable", 3),
        ("@daily", "AssetOrTimeSchedule", 3),
        (timedelta(hours=1), "AssetOrTimeSchedule", 3),
        ([Asset("other")], "AssetTriggeredTimetable", 4),
    ],
)
def test_watchers_join_the_dags_own_schedule(schedule, timetable, assets):
    from airflow.serialization.serialized_objects import DagSerialization

    dag = AriadneDag("d", INDEXES, schedule, on_arrival=True)
    stored = DagSerialization.from_dict(DagSerialization.to_dict(dag)).timetable
    assert (type(stored).__name__, len(stored.asset_condition.objects)) == (timetable, assets)


@needs_watchers
def test_a_watcher_changes_only_with_its_own_definition():
    def watchers(definitions):
        assets = AriadneDag("d", definitions, on_arrival=True).timetable.asset_condition.objects
        return [asset.watchers[0].trigger.serialize() for asset in assets]

    before, after = watchers(INDEXES), watchers(INDEXES | {"c": {"sources": "c", "columns": ["id", "note"]}})
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False]
    with pytest.raises(InvalidArgumentError, match="can't be templates"):
        AriadneDag("d", INDEXES, on_arrival=True, ariadne_conn_id="{{ params.lake }}")


@needs_watchers
def test_an_arrival_runs_only_its_index_and_what_follows_a_group_still_runs(indexes, lake, monkeypatch):
    land(lake / "c", 0)
    with DAG("group") as dag:
        group = AriadneTaskGroup("indexes", INDEXES, 0, on_arrival=True, source_root=lake)
        group >> EmptyOperator(task_id="report")
    select, changed = dag.get_task("indexes.select_changed"), dag.timetable.asset_condition.objects[2]
    for others in ([], [changed, Asset("other")]):
        assert len(select.choose_branch({"triggering_asset_events": others})) == 3

    choose = type(select).choose_branch
    monkeypatch.setattr(type(select), "choose_branch", lambda it, _: choose(it, {"triggering_asset_events": [changed]}))
    states = run_dag(dag).states
    assert {task for task, state in states.items() if state != "success"} == {
        "indexes.refresh_a",
        "indexes.refresh_b.v2",
    }
    assert (states["indexes.refresh_a"], indexes.list()) == ("skipped", ["c"])


def test_the_provider_declares_its_asset_uris():
    from airflow.providers_manager import ProvidersManager

    assert ProvidersManager().asset_factories["ariadne"](index_name="orders") == index_asset("orders")
    with pytest.raises(ValueError, match="<connection>/<index>"):
        Asset("ariadne://orders")
