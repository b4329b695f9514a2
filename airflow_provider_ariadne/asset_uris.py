"""The `ariadne://<connection>/<index>` scheme, as the provider's info declares it to Airflow."""

from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

SCHEME = "ariadne"


def index_uri(index_name: str, ariadne_conn_id: str) -> str:
    return f"{SCHEME}://{quote(ariadne_conn_id, safe='')}/{quote(index_name, safe='')}"


def sanitize_uri(uri: SplitResult) -> SplitResult:
    """Validate an asset's URI. One that lacks a part would name an asset that never gets an event."""
    if not uri.netloc or not uri.path.strip("/"):
        raise ValueError(f"An index's asset URI is ariadne://<connection>/<index>, not {uri.geturl()}.")
    return uri


def create_asset(*, index_name: str, ariadne_conn_id: str = "ariadne_default", extra: Any = None) -> Any:
    """Return the index's asset. Airflow's lineage collector calls this too."""
    # Airflow imports this module while it loads its providers, which importing `Asset` can start.
    from airflow.sdk import Asset

    return Asset(index_uri(index_name, ariadne_conn_id), group=SCHEME, extra=extra or {})


def convert_asset_to_openlineage(asset: Any, lineage_context: Any) -> Any:
    # Only the OpenLineage provider calls this, so it is installed.
    from openlineage.client.event_v2 import Dataset

    uri = urlsplit(asset.uri)
    return Dataset(f"{SCHEME}://{uri.netloc}", unquote(uri.path.lstrip("/")))
