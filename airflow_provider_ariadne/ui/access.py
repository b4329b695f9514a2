"""Authorization for the page: a user may see a catalog if Airflow lets them read its connection."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import ConnectionDetails
from airflow.configuration import conf
from airflow.exceptions import AirflowNotFoundException
from airflow.models import Connection
from airflow.models.team import Team
from airflow.utils.session import create_session
from fastapi import HTTPException
from sqlalchemy import select

from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.hooks.ariadne import DEFAULT_CONN_ID, AriadneHook

_STORE_TIMEOUT_SECONDS = 15
_ENVIRONMENT_PREFIX = "AIRFLOW_CONN_"


class _TeamHook(AriadneHook):
    """Resolves connections as a task of the given team would."""

    def __init__(self, conn_id: str, team: str | None) -> None:
        super().__init__(conn_id)
        self._team = team

    def get_connection(self, conn_id: str) -> Any:
        # Airflow 3.1 has no such argument.
        return Connection.get_connection_from_secrets(conn_id, **({"team_name": self._team} if self._team else {}))

    def is_ariadne(self) -> bool:
        with suppress(AirflowNotFoundException):
            return self.get_connection(self.ariadne_conn_id).conn_type == self.conn_type
        return False


def visible_connections(user: BaseUser) -> list[str]:
    """List the ariadne connections that the user may read. In a secrets backend, only the default id is found."""
    with create_session() as session:
        stored = session.scalars(select(Connection.conn_id).where(Connection.conn_type == AriadneHook.conn_type)).all()
    variables = [name.removeprefix(_ENVIRONMENT_PREFIX) for name in os.environ if name.startswith(_ENVIRONMENT_PREFIX)]
    # A team's variable is AIRFLOW_CONN__<TEAM>___<ID>.
    named = {DEFAULT_CONN_ID, *stored, *(name.rpartition("___")[2].lower() for name in variables)}
    if not (hooks := [hook for conn_id in sorted(named) if (hook := _hook_if_allowed(user, conn_id))]):
        raise _forbidden()
    return [hook.ariadne_conn_id for hook in hooks if hook.is_ariadne()]


def authorized_hook(user: BaseUser, conn_id: str) -> AriadneHook:
    """Return the connection's hook, or raise HTTP 403 or 404."""
    if not (hook := _hook_if_allowed(user, conn_id)):
        raise _forbidden()
    if not hook.is_ariadne():
        raise HTTPException(404, f"There is no connection {conn_id!r} of the type ariadne.")
    return hook


def open_catalog(user: BaseUser, conn_id: str) -> IndexCatalog:
    """Open the connection's catalog, or raise HTTP 504 if its store is slow to answer. Clients retry for minutes."""

    def open_and_ping() -> IndexCatalog:
        catalog = hook.get_catalog_without_spark()
        catalog.storage.stat(f"{catalog.storage_path}/.reachable")
        return catalog

    hook, thread = authorized_hook(user, conn_id), ThreadPoolExecutor(1)
    try:
        return thread.submit(open_and_ping).result(_STORE_TIMEOUT_SECONDS)
    except TimeoutError:
        raise HTTPException(
            504,
            f"The store of the connection {conn_id!r} gave no answer in {_STORE_TIMEOUT_SECONDS} seconds. "
            "Check that Airflow's API server can reach it.",
        ) from None
    finally:
        thread.shutdown(wait=False)


def _hook_if_allowed(user: BaseUser, conn_id: str) -> _TeamHook | None:
    """Return the connection's hook, or None if the user may not read the connection."""
    for team in _owners(conn_id):
        details = ConnectionDetails(conn_id=conn_id, team_name=team)
        if get_auth_manager().is_authorized_connection(method="GET", details=details, user=user):
            return _TeamHook(conn_id, team if _has_teams() else None)
    return None


def _owners(conn_id: str) -> list[str | None]:
    """List the teams that have a connection of this id. None stands for a global connection."""
    owners = [Connection.get_team_name(conn_id)]
    if not _has_teams():
        return owners
    with create_session() as session:
        teams = sorted(session.scalars(select(Team.name)))
    return [*(team for team in teams if f"{_ENVIRONMENT_PREFIX}_{team}___{conn_id}".upper() in os.environ), *owners]


def _has_teams() -> bool:
    return conf.getboolean("core", "multi_team", fallback=False)


def _forbidden() -> HTTPException:
    return HTTPException(403, "This page needs the permission to read the Ariadne connection. Ask your administrator.")
