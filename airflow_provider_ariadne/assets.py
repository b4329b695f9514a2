"""Airflow assets for an index and for the arrival of its files."""

from datetime import timedelta

from airflow.sdk import Asset, AssetWatcher

from airflow_provider_ariadne.asset_uris import SCHEME, create_asset, index_uri
from airflow_provider_ariadne.hooks.ariadne import DEFAULT_CONN_ID
from airflow_provider_ariadne.triggers.arrival_event import AriadneFileArrivalEventTrigger


def index_asset(index_name: str, ariadne_conn_id: str = DEFAULT_CONN_ID) -> Asset:
    """Return the asset for which `AriadneUpdateIndexOperator` emits an event when the index's files have changed."""
    return create_asset(index_name=index_name, ariadne_conn_id=ariadne_conn_id)


def arrival_asset(
    index_name: str,
    ariadne_conn_id: str = DEFAULT_CONN_ID,
    *,
    min_files: int = 1,
    quiet_period: float | timedelta | None = None,
    marker: str | None = None,
    poke_interval: float | timedelta = 60,
) -> Asset:
    """Return an asset that gets an event when files arrive or go, or a column needs a backfill. Needs Airflow 3.3."""
    uri = f"{index_uri(index_name, ariadne_conn_id)}/arrivals"
    trigger = AriadneFileArrivalEventTrigger(
        index_name=index_name,
        ariadne_conn_id=ariadne_conn_id,
        asset_name=uri,
        min_files=min_files,
        quiet_period=quiet_period,
        marker=marker,
        poke_interval=poke_interval,
    )
    return Asset(uri, group=SCHEME, watchers=[AssetWatcher(name="arrivals", trigger=trigger)])
