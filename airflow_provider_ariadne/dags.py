"""A whole DAG, or a task group, that keeps a catalog's indexes defined, fresh and tidy."""

import inspect
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, AssetAny, TaskGroup

from airflow_provider_ariadne.core.definitions import GivenDefinitions, default_source_root, read_definitions
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.operators.refresh import AriadneRefreshIndexOperator, SelectChangedIndexesOperator

Duration = float | timedelta


class AriadneTaskGroup(TaskGroup):
    """A task `refresh_<name>` for each index, which defines it, updates it, and compacts and vacuums it when due.

    The tasks are independent, and `refresh_tasks` has them by index name. Other arguments go to `TaskGroup`.

    :param group_id: The group's id.
    :param indexes: A YAML file's path, relative to the DAG's file, or a mapping of names to `create`'s arguments.
    :param quiet_period: How long a file must have gone unchanged. By default 60 seconds, or 0 with a marker.
    :param on_arrival: Also start the DAG when an index's files or definition change, and then run only the tasks of
        the indexes that changed. It needs Airflow 3.3.
    :param poke_interval: With `on_arrival`, how often the triggerer lists each index's sources.
    :param source_root: The folder or URL at which relative sources start, by default the YAML file's folder. It may be
        a template.
    :param ariadne_conn_id: The connection that says where the indexes are kept and where Spark runs.
    :param operator_args: Arguments of `AriadneRefreshIndexOperator` for every task, such as `marker` or `retries`.
    :param overrides: Such arguments for single indexes, by name.
    :raises InvalidArgumentError: If a definition has a mistake. The message names the index and the field.
    """

    def __init__(
        self,
        group_id: str,
        indexes: GivenDefinitions,
        quiet_period: Duration | None = None,
        *,
        on_arrival: bool = False,
        poke_interval: Duration = 60,
        source_root: Any = None,
        ariadne_conn_id: str | None = None,
        operator_args: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id, **kwargs)
        shared = {"quiet_period": quiet_period, "source_root": source_root, "ariadne_conn_id": ariadne_conn_id}
        with self:
            self.refresh_tasks = _add_refresh_tasks(self.dag, indexes, shared, operator_args, overrides)
            if on_arrival:
                _start_on_arrival(self.dag, self.refresh_tasks, poke_interval)
                # Without it, one skipped index would skip whatever follows the group.
                done = EmptyOperator(task_id="done", dag=self.dag, trigger_rule="none_failed")
                [*self.refresh_tasks.values()] >> done


class AriadneDag(DAG):
    """A DAG with the tasks of `AriadneTaskGroup`, which describes the arguments. Any others go to `DAG`.

    :param dag_id: The DAG's id.
    :param schedule: When every index is refreshed, as for any DAG. With `on_arrival`, it may be None.
    :raises InvalidArgumentError: If a definition has a mistake. The message names the index and the field.
    """

    def __init__(
        self,
        dag_id: str,
        indexes: GivenDefinitions,
        schedule: Any = "@daily",
        quiet_period: Duration | None = None,
        *,
        on_arrival: bool = False,
        poke_interval: Duration = 60,
        source_root: Any = None,
        ariadne_conn_id: str | None = None,
        operator_args: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dag_id, schedule=schedule, **{"catchup": False, **kwargs})
        # Airflow takes the file that calls `DAG`, which would be this one.
        self.fileloc = inspect.stack(0)[1].filename
        shared = {"quiet_period": quiet_period, "source_root": source_root, "ariadne_conn_id": ariadne_conn_id}
        # Entering the DAG also registers it, so that it needs no variable.
        with self:
            self.refresh_tasks = _add_refresh_tasks(self, indexes, shared, operator_args, overrides)
            if on_arrival:
                _start_on_arrival(self, self.refresh_tasks, poke_interval)


def _add_refresh_tasks(
    dag: DAG,
    indexes: GivenDefinitions,
    shared: Mapping[str, Any],
    operator_args: Mapping[str, Any] | None,
    overrides: Mapping[str, Mapping[str, Any]] | None,
) -> dict[str, AriadneRefreshIndexOperator]:
    if isinstance(indexes, str | os.PathLike):
        indexes = os.path.join(os.path.dirname(dag.fileloc), os.path.expanduser(indexes))
    definitions, overrides = read_definitions(indexes), overrides or {}
    if unknown := overrides.keys() - definitions.keys():
        raise InvalidArgumentError(f"overrides names {min(unknown)!r}, which is none of the indexes.")
    # Runs may overlap, so that a slow or retrying index holds up no other. One index's tasks take turns.
    defaults: dict[str, Any] = {"source_root": default_source_root(indexes), "max_active_tis_per_dag": 1}
    # An argument that is left out can come from `default_args`.
    defaults = {name: value for name, value in defaults.items() if name not in dag.default_args}
    common = defaults | {name: value for name, value in shared.items() if value is not None} | dict(operator_args or {})
    return {
        name: AriadneRefreshIndexOperator(
            task_id=f"refresh_{name}",
            dag=dag,
            index_name=name,
            definition=definition,
            **common | dict(overrides.get(name, {})),
        )
        for name, definition in definitions.items()
    }


def _start_on_arrival(dag: DAG, tasks: Mapping[str, AriadneRefreshIndexOperator], poke_interval: Duration) -> None:
    """Add a watcher for each index to the DAG's schedule, and a task that skips the indexes that didn't change."""
    assets = {task.task_id: task.watched_asset(poke_interval) for task in tasks.values()}
    watched = {task_id: asset.name for task_id, asset in assets.items()}
    SelectChangedIndexesOperator(task_id="select_changed", dag=dag, watched=watched) >> [*tasks.values()]

    # Airflow 3.1 has these elsewhere, but there `watched_asset` has already raised.
    from airflow.sdk.definitions.timetables.assets import AssetOrTimeSchedule, AssetTriggeredTimetable

    timetable: Any = dag.timetable
    conditions: list[Any] = [*assets.values()]
    if isinstance(timetable, AssetTriggeredTimetable):
        conditions.append(timetable.asset_condition)
        timetable = getattr(timetable, "timetable", None)
    condition = AssetAny(*conditions)
    is_timed = timetable is not None and timetable.can_be_scheduled
    dag.timetable = (
        AssetOrTimeSchedule(timetable=timetable, assets=condition) if is_timed else AssetTriggeredTimetable(condition)
    )
