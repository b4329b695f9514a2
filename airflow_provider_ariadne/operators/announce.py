"""Decides which of an update task's outlets get an asset event.

Airflow stores an event atomically with the task's success. An asset's last event is therefore a reliable record of what
was already emitted, even if an attempt was killed after it had committed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import Asset, AssetAlias, Context
from airflow.sdk.execution_time.context import InletEventsAccessors

# Other tasks may emit to the same asset. If this many of their events hide ours, we emit one duplicate.
_MAX_EVENTS_SEARCHED = 100
_COUNTS = ("added", "changed", "removed")


def announce(outlets: Sequence[Any], index: Asset, event: Mapping[str, Any], context: Context) -> list[Any]:
    """Fill in the event of each outlet whose last event is older than the index, and return those outlets.

    `event["totals"]` counts files since the index's creation. Each event also gets the counts since the previous one.
    """
    outdated = []
    for outlet in outlets:
        asset = outlet if isinstance(outlet, Asset) else index
        totals, before = event["totals"], _last_totals(asset, event["totals"]["uid"])
        if totals["data_version"] <= before.get("data_version", 0):
            continue
        outdated.append(outlet)
        extra = {**event, **{f"files_{name}": totals[name] - before.get(name, 0) for name in _COUNTS}}
        if isinstance(outlet, AssetAlias):
            context["outlet_events"][outlet].add(index, extra)
        elif isinstance(outlet, Asset):
            context["outlet_events"][outlet].extra.update(extra)
    return outdated


def _last_totals(asset: Asset, uid: str) -> Mapping[str, Any]:
    """Return the `totals` of the asset's newest event for the index with this `uid`, or an empty mapping."""
    events: Any = InletEventsAccessors([asset])[asset]
    if hasattr(events, "limit"):  # Early releases of Airflow 3.1 give a plain list of all events.
        events = events.ascending(False).limit(_MAX_EVENTS_SEARCHED)
    found = [totals for event in events if isinstance(totals := (event.extra or {}).get("totals"), dict)]
    return max((totals for totals in found if totals.get("uid") == uid), key=lambda it: it["data_version"], default={})
