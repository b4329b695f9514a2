import asyncio
import threading
import time
from contextlib import suppress
from datetime import date
from importlib import import_module

import pytest
from airflow.triggers.base import BaseEventTrigger

from airflow_provider_ariadne.assets import arrival_asset
from airflow_provider_ariadne.core import Regular
from airflow_provider_ariadne.core.jobs.job import KeysPresentJob
from airflow_provider_ariadne.core.jobs.results import KeysPresentResult
from airflow_provider_ariadne.triggers import AriadneFileArrivalEventTrigger, AriadneKeyTrigger, arrival_event, checks
from tests.support_airflow import land

needs_state = pytest.mark.skipif(not hasattr(BaseEventTrigger, "shared_stream_key"), reason="Needs Airflow 3.3.")


def revived(trigger):
    path, arguments = trigger.serialize()
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)(**arguments)


def key_trigger(index_name, keys, **arguments):
    job = KeysPresentJob(index_name, keys).to_json()
    fixed = {"ariadne_conn_id": "ariadne_default", "poke_interval": 0.01, "deadline": time.time() + 0.1}
    return revived(AriadneKeyTrigger(job=job, **fixed | arguments))


async def first_event(trigger):
    return (await anext(trigger.run())).payload


def test_an_error_ends_the_wait_unless_it_is_to_be_silent(orders):
    event = asyncio.run(first_event(key_trigger("ordres", {"id": 1})))
    assert (event["status"], event["message"].partition(":")[0]) == ("error", "IndexNotFoundError")
    assert asyncio.run(first_event(key_trigger("ordres", {"id": 1}, silent_fail=True))) == {"status": "timeout"}


def test_the_event_loop_runs_while_a_check_waits_on_the_store(monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(checks, "check", lambda *_: KeysPresentResult(answered.wait(30), 1))

    async def main():
        asyncio.get_running_loop().call_later(0.01, answered.set)
        return await first_event(key_trigger("orders", {"day": date(2024, 1, 1)}))

    assert asyncio.run(main())["status"] == "done"


class State(dict):
    """Stands in for Airflow's asset state, which only a real triggerer has. The integration tests use that."""

    set = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)


@pytest.fixture
def state():
    return State()


@pytest.fixture
def watch(indexes, state, monkeypatch):
    """Starts the watcher anew, lets it look three times, and returns each event's causes or file count."""
    looks = []

    def counted(*arguments):
        looks.append(None)
        if len(looks) > 3:
            raise asyncio.CancelledError
        return checks.check(*arguments)

    async def run(stop_at_event=False, **arguments):
        kind = arrival_event.AriadneRefreshEventTrigger if "definition" in arguments else AriadneFileArrivalEventTrigger
        trigger = revived(kind("orders", **{"quiet_period": 0, "poke_interval": 0} | arguments))
        trigger.asset_state_store, events = state, []
        looks.clear()
        with suppress(asyncio.CancelledError):
            async for event in trigger.run():
                events.append(event.payload.get("causes") or event.payload["files"])
                if stop_at_event:
                    break
        return events

    monkeypatch.setattr(arrival_event, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(arrival_event, "check", counted)
    return lambda **arguments: asyncio.run(run(**arguments))


@needs_state
def test_the_watcher_fires_once_for_each_arrival(orders, lake, watch):
    assert watch() == []
    land(lake, 4), land(lake, 5)
    assert (watch(), watch()) == ([2], [])
    (lake / "5.parquet").unlink()
    assert watch() == []
    land(lake, 4)
    assert watch() == [1]
    land(lake, 6)
    assert (watch(min_files=2), watch(), watch()) == ([], [1], [])


@needs_state
def test_a_deleted_file_and_a_new_column_each_fire_once(orders, lake, watch):
    (lake / "0.parquet").unlink()
    assert (watch(), watch()) == ([1], [])
    for column in ("id", "note"):
        orders.add_index(column)
        assert (watch(min_files=5), watch()) == ([0], [])
    orders.update()
    assert watch() == []


@needs_state
def test_a_dags_watcher_fires_once_for_a_new_definition_a_missing_index_and_a_lost_source(indexes, lake, watch):
    def twice(definition, **arguments):
        return watch(definition=definition, **arguments), watch(definition=definition, **arguments)

    assert twice("1") == ([["definition:1", "error:IndexNotFoundError"]], [])
    land(lake, 0)
    indexes.create("orders", sources=[lake], columns=["id"]).update()
    assert (twice("1"), twice("2")) == (([], []), ([["definition:2"]], []))
    (lake / "0.parquet").unlink()
    assert twice("2", quiet_period=600) == ([], [])
    assert twice("2") == ([["error:SourceNotFoundError"]], [])
    land(lake, 1)
    assert twice("2") == ([2], [])


@needs_state
def test_the_watcher_waits_for_its_index_and_notices_a_new_one(indexes, lake, watch):
    land(lake, 0)
    for _ in range(2):
        assert watch() == []
        indexes.create("orders", sources=[lake], columns=[Regular("id")])
        assert watch() == [1]
        indexes.remove("orders")


@needs_state
def test_a_long_backlog_fires_once_however_far_its_update_has_come(orders, lake, watch, state, monkeypatch):
    monkeypatch.setattr(arrival_event, "FINGERPRINTS_PER_PAGE", 2)
    for number in range(4, 9):
        land(lake / f"part{number % 2}", number)
    assert (watch(), watch(), len(state)) == ([5], [], 3)
    (lake / "part0/_SUCCESS").touch()
    assert orders.update(marker="_SUCCESS").files_added == 3
    assert (watch(), len(state)) == ([], 1)
    land(lake, 9)
    assert watch() == [1]
    orders.update()
    assert (watch(), state) == ([], {})


@needs_state
def test_a_stop_right_after_an_event_gives_its_run_time_to_index_the_files(orders, lake, watch):
    land(lake, 4)
    assert (watch(stop_at_event=True), watch()) == ([1], [])
    orders.update()
    assert watch() == []
    land(lake, 5)
    assert watch() == [1]


@needs_state
def test_an_event_that_a_stop_may_have_lost_is_repeated_if_no_run_indexes_the_files(orders, lake, watch, monkeypatch):
    land(lake, 4)
    assert watch(stop_at_event=True) == [1]
    monkeypatch.setattr(arrival_event, "UNCONFIRMED_EVENT_SECONDS", 0)
    assert (watch(), watch()) == ([1], [])


@needs_state
def test_files_that_are_still_pending_after_a_pause_fire_again(orders, lake, watch, state):
    land(lake, 4)
    assert watch() == [1]
    trigger = AriadneFileArrivalEventTrigger("orders")
    trigger.asset_state_store = state
    asyncio.run(trigger.on_kill())
    assert (watch(), watch()) == ([1], [])


@needs_state
def test_each_asset_has_its_own_trigger():
    first, second = (arrival_asset(name).watchers[0].trigger for name in ("a b", "a/b"))
    assert first.serialize()[1]["asset_name"] == "ariadne://ariadne_default/a%20b/arrivals" != second.asset_name
