"""Opens the Spark session of a job that runs in the task's process: embedded, or on a Connect server."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import Connection
from airflow.sdk.log import mask_secret

from airflow_provider_ariadne.core.errors import InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.hooks.spark_conf import split_conf

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# By default pyspark retries for ten minutes.
_CONNECT_RETRIES = 4
# pyspark sets this variable and never clears it, which would prevent later embedded sessions in the process.
_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"


def embedded_session(conf: Mapping[str, Any], cleanup: ExitStack) -> "SparkSession":
    """Return the active session, or start a local one. `cleanup` restores its settings, or stops it."""
    from airflow_provider_ariadne.core.engines.spark.session import active_session, start_embedded

    public, secret = split_conf(conf)
    if session := active_session():
        # The session belongs to the caller, so restore its settings afterwards and leave it running.
        for name in public | secret:
            cleanup.callback(_restore, session, name, session.conf.get(name, None))
        _apply(session, public | secret)
    else:
        session = start_embedded(public)
        cleanup.callback(_stop, session)
        _apply(session, secret)
    return session


def connect_session(connection: Connection, conf: Mapping[str, Any], cleanup: ExitStack) -> "SparkSession":
    """Open a session on the connection's Spark Connect server, failing quickly if that is unreachable."""
    from airflow.providers.apache.spark.hooks.spark_connect import SparkConnectHook
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession
    from pyspark.sql.connect.client.retries import DefaultPolicy

    if _CONNECT_MODE not in os.environ:
        cleanup.callback(os.environ.pop, _CONNECT_MODE, None)
    mask_secret(quote(connection.password or ""))
    session = SparkSession.builder.remote(SparkConnectHook(connection.conn_id).get_connection_url()).create()
    cleanup.callback(session.stop)  # Releasing the session interrupts whatever it still runs.
    default_policies, few_retries = session.client.get_retry_policies(), [DefaultPolicy(max_retries=_CONNECT_RETRIES)]
    cleanup.callback(session.client.set_retry_policies, few_retries)
    session.client.set_retry_policies(few_retries)
    try:
        session.conf.get(TIME_ZONE)
    except PySparkException as error:
        raise SparkUnavailableError(
            f"The Spark Connect server of the connection {connection.conn_id!r} doesn't answer: {error}"
        ) from None
    session.client.set_retry_policies(default_policies)
    public, secret = split_conf(conf)
    _apply(session, {name.removeprefix("spark.hadoop."): value for name, value in (public | secret).items()})
    return session


def _apply(session: "SparkSession", conf: Mapping[str, str]) -> None:
    from pyspark.errors import AnalysisException

    for name, value in conf.items():
        try:
            session.conf.set(name, value)
        except AnalysisException:
            raise InvalidArgumentError(
                f"{name} can't change in a running Spark. Set it where that Spark starts, and take it out of conf."
            ) from None


def _restore(session: "SparkSession", name: str, value: str | None) -> None:
    if value is not None and session.conf.get(name) != value:
        session.conf.set(name, value)
    elif value is None and session.conf.get(name, None) is not None:
        session.conf.unset(name)


def _stop(session: "SparkSession") -> None:
    # After a timeout, this thread's py4j connection is still blocked on the interrupted call, so use another thread.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(session.stop).result()
