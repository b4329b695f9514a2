"""Starts DAG runs when an index has work to do."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import count, takewhile
from typing import Any

from airflow.sdk import Asset
from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from airflow_provider_ariadne.arguments import arrival_rule, seconds
from airflow_provider_ariadne.core.errors import AriadneError, IndexNotFoundError, StorageError
from airflow_provider_ariadne.core.jobs.job import ArrivalsJob
from airflow_provider_ariadne.hooks.ariadne import DEFAULT_CONN_ID
from airflow_provider_ariadne.triggers.checks import check, in_thread

log = logging.getLogger(__name__)

# The triggerer stores events about once a second. If the cursor were saved sooner, a crash could lose an event.
SETTLE_SECONDS = 5.0
# After a crash in that window the event may or may not be stored. Give its run this long before firing again.
UNCONFIRMED_EVENT_SECONDS = 600.0
# Airflow wants each value of an asset's state under 64 KB.
FINGERPRINTS_PER_PAGE = 6000


@dataclass(frozen=True)
class _Cursor:
    """Stores in Airflow's asset state the fingerprints of the pending changes that have fired. Every call blocks."""

    state: Any
    key: str

    def load(self) -> list[str]:
        pages = (self.state.get(self._page(number)) for number in count())
        return [each for page in takewhile(bool, pages) for each in page.split()]

    def save(self, fingerprints: Sequence[str]) -> None:
        """Replace the fingerprints. An interrupted save mixes old and new pages, all of whose events have fired."""
        starts = range(0, len(fingerprints), FINGERPRINTS_PER_PAGE)
        for number, start in enumerate(starts):
            self.state.set(self._page(number), " ".join(fingerprints[start : start + FINGERPRINTS_PER_PAGE]))
        for surplus in takewhile(self.state.get, map(self._page, count(len(starts)))):
            self.state.delete(surplus)
        self.state.delete(f"{self.key}.firing_since")

    def begin_event(self) -> None:
        """Record that an event is about to fire. `save` clears this."""
        self.state.set(f"{self.key}.firing_since", time.time())

    def unsaved_event_time(self) -> float:
        """Return the time of a `begin_event` that no `save` followed, or 0."""
        return self.state.get(f"{self.key}.firing_since", 0)

    def _page(self, number: int) -> str:
        return f"{self.key}.announced.{number}"


@dataclass(frozen=True)
class _Finding:
    """The outcome of one look at the index."""

    # The event's fields, or None if nothing is new.
    event: dict[str, object] | None
    # The fingerprints to remember once the event has fired.
    announced: list[str]


class AriadneFileArrivalEventTrigger(BaseEventTrigger):
    """A trigger for an `AssetWatcher`, which fires once for each arrival, removed file or new column.

    `assets.arrival_asset` builds the asset with its watcher. The other arguments are `AriadneFileArrivalSensor`'s.

    :param asset_name: The watched asset's name. Airflow gives assets with equal trigger arguments one trigger.
    """

    def __init__(
        self,
        index_name: str,
        *,
        ariadne_conn_id: str = DEFAULT_CONN_ID,
        asset_name: str | None = None,
        min_files: int = 1,
        quiet_period: float | timedelta | None = None,
        marker: str | None = None,
        poke_interval: float | timedelta = 60,
    ) -> None:
        super().__init__()
        if not hasattr(self, "asset_state_store"):
            raise AriadneError("Watching for arrivals needs Airflow 3.3. Before that, use AriadneFileArrivalSensor.")
        self.index_name = index_name
        self.ariadne_conn_id = ariadne_conn_id
        self.asset_name = asset_name
        self.rule = arrival_rule(min_files, quiet_period, marker)
        self.poke_interval = seconds(poke_interval, "poke_interval")

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("index_name", "ariadne_conn_id", "asset_name", "poke_interval")
        arguments = {name: getattr(self, name) for name in names} | self.rule
        return f"{type(self).__module__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        cursor = self._cursor()
        announced = await in_thread(cursor.load)
        fired_at = await in_thread(cursor.unsaved_event_time)
        hold_until = fired_at + UNCONFIRMED_EVENT_SECONDS if fired_at else 0
        while True:
            found = await in_thread(self._try_look, announced)
            if found and not (found.event and time.time() < hold_until):
                fingerprints = found.announced
                if found.event:
                    await in_thread(cursor.begin_event)
                    yield TriggerEvent({"index_name": self.index_name, **found.event})
                    await asyncio.sleep(SETTLE_SECONDS)
                if fingerprints != announced or hold_until:
                    await in_thread(cursor.save, fingerprints)
                announced, hold_until = fingerprints, 0
            await asyncio.sleep(self.poke_interval)

    async def on_kill(self) -> None:
        """Reset the cursor. A paused DAG's watcher runs until the next parse, and those events started no run."""
        await in_thread(self._cursor().save, [])

    def _cursor(self) -> _Cursor:
        store: Any = self.asset_state_store
        state = store[Asset.ref(name=self.asset_name)] if self.asset_name else store
        return _Cursor(state, f"ariadne.{self.ariadne_conn_id}.{self.index_name}")

    def _look(self, announced: list[str]) -> _Finding:
        result = check(self.ariadne_conn_id, ArrivalsJob(self.index_name, **self.rule, announced=announced))
        return _Finding(result.to_dict() if result.done else None, result.announced)

    def _try_look(self, announced: list[str]) -> _Finding | None:
        try:
            return self._look(announced)
        except IndexNotFoundError:
            log.warning("Index %r doesn't exist yet, so there is nothing to watch.", self.index_name)
        except Exception:
            # The triggerer would restart a failed watcher at once, over and over.
            log.exception("Can't look for arrivals of index %r.", self.index_name)
        return None


class AriadneRefreshEventTrigger(AriadneFileArrivalEventTrigger):
    """The watcher of `AriadneDag`. It also fires once for a new definition, and once if the index is missing or broken.

    The run then creates the index, or fails where someone will see it.

    :param definition: A fingerprint of the index's definition in the DAG.
    """

    def __init__(self, index_name: str, *, definition: str, **kwargs: Any) -> None:
        super().__init__(index_name, **kwargs)
        self.definition = definition
        self._failing_since: float | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path, arguments = super().serialize()
        return path, arguments | {"definition": self.definition}

    def _look(self, announced: list[str]) -> _Finding:
        causes, files = [f"definition:{self.definition}"], [each for each in announced if ":" not in each]
        try:
            found, self._failing_since = super()._look(files), None
        except StorageError:
            raise  # An outage passes, and says nothing about the index.
        except AriadneError as error:
            log.warning("Index %r can't be watched: %s", self.index_name, error)
            found, self._failing_since = _Finding(None, files), self._failing_since or time.time()
            cause = f"error:{type(error).__name__}"
            # A job that overwrites a folder empties it for a while, so a new failure waits out the quiet period.
            has_lasted = time.time() - self._failing_since >= self.rule["quiet_period"]
            if cause in announced or isinstance(error, IndexNotFoundError) or has_lasted:
                causes.append(cause)
        new = [cause for cause in causes if cause not in announced]
        event = {**(found.event or {}), "causes": new} if new else found.event
        return _Finding(event, [*causes, *found.announced])
