"""The sensors' triggers. A poke runs a check once, and a trigger repeats it until it succeeds."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from airflow.providers.common.compat.sdk import redact
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_provider_ariadne import metrics
from airflow_provider_ariadne.core.jobs.job import IndexJob, Job
from airflow_provider_ariadne.core.jobs.results import CheckResult
from airflow_provider_ariadne.hooks.ariadne import AriadneHook

T = TypeVar("T")
C = TypeVar("C", bound=CheckResult)

log = logging.getLogger(__name__)

# A separate pool, so that a hanging store can't use up the threads of other providers' triggers.
_THREADS = ThreadPoolExecutor(32, "ariadne-trigger")


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Run a function in a thread, like `asyncio.to_thread`, but let it call Airflow's SDK.

    Before Airflow 3.2.2, all triggers share one socket to the supervisor, and the triggerer dies if a reply is read out
    of order. asgiref runs the SDK's requests on the triggerer's loop, and the shield lets a cancelled call finish.
    """
    return await asyncio.shield(sync_to_async(work, thread_sensitive=False, executor=_THREADS)(*arguments))


def check(ariadne_conn_id: str, job: IndexJob[C]) -> C:
    """Run a sensor's job without Spark, record its metrics and return its result. This blocks on storage."""
    from airflow_provider_ariadne.core.jobs.runner import run

    result = run(AriadneHook(ariadne_conn_id).get_catalog_without_spark(), job)
    metrics.record(job.index_name, result.to_dict())
    return result


class AriadneCheckTrigger(BaseTrigger):
    """Fires once, with the status `done`, `timeout` or `error`.

    :param job: A `Job` as JSON. It contains no credentials.
    :param deadline: In epoch seconds, so that it survives a restart of the triggerer.
    """

    def __init__(
        self, *, job: str, ariadne_conn_id: str, poke_interval: float, deadline: float, silent_fail: bool = False
    ) -> None:
        super().__init__()
        self.job = job
        self.ariadne_conn_id = ariadne_conn_id
        self.poke_interval = poke_interval
        self.deadline = deadline
        self.silent_fail = silent_fail

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("job", "ariadne_conn_id", "poke_interval", "deadline", "silent_fail")
        return f"{type(self).__module__}.{type(self).__name__}", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(await self._outcome())

    async def _outcome(self) -> dict[str, Any]:
        while True:
            try:
                result: CheckResult = await in_thread(check, self.ariadne_conn_id, Job.from_json(self.job))
            except Exception as error:
                if not self.silent_fail:
                    return {"status": "error", "message": redact(f"{type(error).__name__}: {error}")}
                log.exception("The check failed.")
            else:
                if result.done:
                    return {"status": "done", "result": result.to_dict()}
            if (left := self.deadline - time.time()) <= 0:
                return {"status": "timeout"}
            await asyncio.sleep(min(self.poke_interval, left))


class AriadneFileArrivalTrigger(AriadneCheckTrigger):
    """The trigger of `AriadneFileArrivalSensor`."""


class AriadneIndexFreshTrigger(AriadneCheckTrigger):
    """The trigger of `AriadneIndexFreshSensor`."""


class AriadneKeyTrigger(AriadneCheckTrigger):
    """The trigger of `AriadneKeySensor`."""
