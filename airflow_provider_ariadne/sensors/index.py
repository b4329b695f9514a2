"""Sensors that wait for files, for a fresh index or for keys. None of them starts Spark."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar

from airflow.providers.common.compat.sdk import AirflowSensorTimeout, AirflowSkipException, conf
from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue

from airflow_provider_ariadne.arguments import arrival_rule, seconds, validate_keys
from airflow_provider_ariadne.core.errors import AriadneError
from airflow_provider_ariadne.core.jobs.job import ArrivalsJob, FreshnessJob, IndexJob, KeysPresentJob
from airflow_provider_ariadne.hooks.ariadne import DEFAULT_CONN_ID
from airflow_provider_ariadne.links import AriadneIndexLink
from airflow_provider_ariadne.triggers.checks import (
    AriadneCheckTrigger,
    AriadneFileArrivalTrigger,
    AriadneIndexFreshTrigger,
    AriadneKeyTrigger,
    check,
)

# The trigger enforces the timeout. Airflow's own, this much later, covers a triggerer that is down.
_TRIGGER_GRACE_SECONDS = 60


class AriadneBaseSensor(BaseSensorOperator):
    """The base of the sensors. It runs the same check in poke, reschedule and deferrable mode.

    :param index_name: The index.
    :param ariadne_conn_id: The connection that says where the indexes are kept.
    :param deferrable: Wait in the triggerer, and free the worker's slot.
    :raises IndexNotFoundError: If there is no such index.
    :raises AirflowSensorTimeout: After `timeout` seconds.
    """

    template_fields: Sequence[str] = ("index_name", "ariadne_conn_id")
    operator_extra_links = (AriadneIndexLink(),)
    trigger_class: ClassVar[type[AriadneCheckTrigger]]

    def __init__(
        self,
        *,
        index_name: str,
        ariadne_conn_id: str = DEFAULT_CONN_ID,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.index_name = index_name
        self.ariadne_conn_id = ariadne_conn_id
        self.deferrable = deferrable

    def job(self) -> IndexJob:
        raise NotImplementedError

    def poke(self, context: Context) -> PokeReturnValue:
        job = self.job()
        checked = check(self.ariadne_conn_id, job)
        done, result = checked.done, checked.to_dict()
        self.log.info("Index %r: %s", self.index_name, result)
        if self.deferrable and not done:
            # Defer from inside the first poke, so that the base class applies silent_fail and never_fail to it.
            trigger = self.trigger_class(
                job=job.to_json(),
                ariadne_conn_id=self.ariadne_conn_id,
                poke_interval=self.poke_interval,
                deadline=time.time() + self.timeout,
                silent_fail=self.silent_fail,
            )
            timeout = timedelta(seconds=self.timeout + _TRIGGER_GRACE_SECONDS)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)
        return PokeReturnValue(done, result)

    def execute_complete(self, context: Context, event: Mapping[str, Any]) -> dict[str, object]:
        if event["status"] == "timeout":
            raise AirflowSensorTimeout(f"Waited {self.timeout:g} seconds on index {self.index_name!r}.")
        if event["status"] == "error":
            raise (AirflowSkipException if self.never_fail else AriadneError)(event["message"])
        return event["result"]


class AriadneFileArrivalSensor(AriadneBaseSensor):
    """Waits for complete files, new or changed, that the index doesn't hold yet.

    :param min_files: How many to wait for.
    :param quiet_period: How long a file must have gone unchanged. By default 60 seconds, or 0 with a marker.
    :param marker: A file such as `_SUCCESS` that must be in the file's folder or above it, and no older.
    :return: `files` and `first_files`, with the fields of `AriadneIndexFreshSensor`.
    :raises InvalidArgumentError: If `min_files` or `quiet_period` is out of range.
    """

    template_fields: Sequence[str] = (*AriadneBaseSensor.template_fields, "marker")
    trigger_class = AriadneFileArrivalTrigger

    def __init__(
        self,
        *,
        min_files: int = 1,
        quiet_period: float | timedelta | None = None,
        marker: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.min_files = min_files
        self.quiet_period = quiet_period
        self.marker = marker

    def job(self) -> IndexJob:
        rule = arrival_rule(self.min_files, self.quiet_period, self.marker)
        return ArrivalsJob(self.index_name, **rule)


class AriadneIndexFreshSensor(AriadneBaseSensor):
    """Waits until an update would have nothing to do.

    :param quiet_period: The update's `quiet_period`.
    :param marker: The update's `marker`.
    :param max_data_age: Also wait until the newest data file is no older than this, so that the sensor times out on a
        feed that has stopped.
    :return: `pending_files`, `incomplete_files`, `unreadable_files`, `version`, `index_age_seconds` and
        `data_age_seconds`.
    :raises InvalidArgumentError: If `quiet_period` or `max_data_age` is out of range.
    """

    template_fields: Sequence[str] = (*AriadneBaseSensor.template_fields, "marker")
    trigger_class = AriadneIndexFreshTrigger

    def __init__(
        self,
        *,
        quiet_period: float | timedelta = 0,
        marker: str | None = None,
        max_data_age: float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_data_age = max_data_age
        self.quiet_period = quiet_period
        self.marker = marker

    def job(self) -> IndexJob:
        max_data_age = None if self.max_data_age is None else seconds(self.max_data_age, "max_data_age")
        return FreshnessJob(self.index_name, seconds(self.quiet_period, "quiet_period"), self.marker, max_data_age)


class AriadneKeySensor(AriadneBaseSensor):
    """Waits until the data contains every one of the keys.

    :param keys: A value or a list of values for each column, such as `{"order_id": [7, 42]}`.
    :return: `keys_found`.
    :raises InvalidArgumentError: If a key doesn't fit its column's type, or only Spark could find it.
    """

    template_fields: Sequence[str] = (*AriadneBaseSensor.template_fields, "keys")
    trigger_class = AriadneKeyTrigger

    def __init__(self, *, keys: Mapping[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.keys = keys

    def job(self) -> IndexJob:
        return KeysPresentJob(self.index_name, validate_keys(self.keys))
