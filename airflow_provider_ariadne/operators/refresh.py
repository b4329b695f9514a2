"""The operators of `AriadneDag` and `AriadneTaskGroup`."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.branch import BaseBranchOperator
from airflow.sdk import Asset, AssetWatcher, Context
from msgspec import structs

from airflow_provider_ariadne.arguments import arrival_rule, seconds
from airflow_provider_ariadne.asset_uris import SCHEME, index_uri
from airflow_provider_ariadne.core.definitions import IndexDefinition, read_definitions
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs import wire
from airflow_provider_ariadne.operators.index import AriadneUpdateIndexOperator
from airflow_provider_ariadne.triggers.arrival_event import AriadneRefreshEventTrigger

_WATCHED_SUFFIX = "/changes"


class AriadneRefreshIndexOperator(AriadneUpdateIndexOperator):
    """Makes an index match its definition, updates it, and vacuums and compacts it when due.

    `AriadneUpdateIndexOperator` has the other arguments, and the rules for the index's asset.

    :param definition: The index's arguments, as in a definitions file.
    :param source_root: The folder or URL at which relative sources start.
    :param quiet_period: How long a file must have gone unchanged. By default 60 seconds, or 0 with a marker.
    :param compact_interval: Compact once a segment that could be merged or shrunk is this old. None never compacts.
    :param vacuum_interval: Vacuum once this long has passed since a vacuum last deleted files. None never vacuums.
    :param retention_hours: A vacuum keeps unused files this long.
    :return: The update's fields, with `definition_changes`, `compacted` and `files_vacuumed`.
    :raises InvalidArgumentError: If the definition has a mistake.
    """

    template_fields: Sequence[str] = (*AriadneUpdateIndexOperator.template_fields, "source_root")

    def __init__(
        self,
        *,
        definition: IndexDefinition | Mapping[str, Any],
        source_root: Any = None,
        quiet_period: float | timedelta | None = None,
        compact_interval: float | timedelta | None = timedelta(days=7),
        vacuum_interval: float | timedelta | None = timedelta(days=1),
        retention_hours: float = 168,
        marker: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(quiet_period=arrival_rule(1, quiet_period, marker)["quiet_period"], marker=marker, **kwargs)
        self.definition = definition
        self.source_root = source_root
        self.compact_interval = None if compact_interval is None else seconds(compact_interval, "compact_interval")
        self.vacuum_interval = None if vacuum_interval is None else seconds(vacuum_interval, "vacuum_interval")
        self.retention_hours = retention_hours

    def watched_asset(self, poke_interval: float | timedelta) -> Asset:
        """Return an asset that gets an event when this task has work: the files or the definition have changed."""
        if "{" in f"{self.ariadne_conn_id}{self.marker}":
            raise InvalidArgumentError(
                f"With on_arrival, the connection and the marker of index {self.index_name!r} can't be templates: "
                "the triggerer doesn't render them."
            )
        uri = f"{index_uri(self.index_name, self.ariadne_conn_id)}{_WATCHED_SUFFIX}"
        trigger = AriadneRefreshEventTrigger(
            index_name=self.index_name,
            definition=hashlib.sha256(wire.dumps(self._definition()).encode()).hexdigest()[:16],
            ariadne_conn_id=self.ariadne_conn_id,
            asset_name=uri,
            quiet_period=self.quiet_period,
            marker=self.marker,
            poke_interval=poke_interval,
        )
        return Asset(uri, group=SCHEME, watchers=[AssetWatcher(name="changes", trigger=trigger)])

    def job(self) -> jobs.RefreshJob:
        return jobs.RefreshJob(
            **structs.asdict(super().job()),
            definition=self._definition(),
            compact_interval=self.compact_interval,
            vacuum_interval=self.vacuum_interval,
            retention_hours=self.retention_hours,
        )

    def _definition(self) -> IndexDefinition:
        [definition] = read_definitions({self.index_name: self.definition}).values()
        return definition.under(wire.path_text(self.source_root) if self.source_root else None)


class SelectChangedIndexesOperator(BaseBranchOperator):
    """In a run that only watchers started, skips the tasks of the indexes whose watchers didn't fire.

    :param watched: The name of each refresh task's watched asset, by task id.
    """

    def __init__(self, *, watched: Mapping[str, str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.watched = watched

    def choose_branch(self, context: Context) -> list[str]:
        events: Any = context["triggering_asset_events"]
        fired = {asset.name for asset in events if isinstance(asset, Asset)}
        is_by_watchers = bool(fired) and all(name.endswith(_WATCHED_SUFFIX) for name in fired)
        return [task_id for task_id, name in self.watched.items() if name in fired or not is_by_watchers]
