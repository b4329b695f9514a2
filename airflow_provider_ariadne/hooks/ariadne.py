"""The `ariadne` connection: where the indexes are kept, with which credentials, and where Spark runs."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Self

from airflow.providers.common.compat.sdk import AirflowFailException, AirflowNotFoundException
from airflow.providers.common.sql.hooks.sql import DbApiHook
from airflow.sdk import Connection

from airflow_provider_ariadne.core.errors import AlreadyRunError, InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.core.jobs.job import FetchJob, Job, NeedsSubmitError, R
from airflow_provider_ariadne.core.jobs.results import FetchResult
from airflow_provider_ariadne.hooks.dbapi import SqlConnection
from airflow_provider_ariadne.hooks.spark import connect_session, embedded_session
from airflow_provider_ariadne.hooks.storage_options import storage_options
from airflow_provider_ariadne.lineage import qualify_azure_urls
from airflow_provider_ariadne.provider_info import CONNECTION_FIELDS, HIDDEN_FIELDS

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from airflow_provider_ariadne.core.catalog import IndexCatalog
    from airflow_provider_ariadne.core.index import Index

DEFAULT_CONN_ID = "ariadne_default"


@dataclass(frozen=True)
class _Settings:
    storage_path: str
    storage_conn_id: str | None
    spark_conn_id: str | None


class AriadneHook(DbApiHook):
    """Opens the catalog of an `ariadne` connection. Spark starts when it is first needed, and ends with `close`.

    It is also a `DbApiHook`, so common.sql's operators run Spark SQL in which `ariadne.<name>` is a table.

    :param ariadne_conn_id: The connection.
    :param conf: Spark settings.
    :param kwargs: Arguments of `DbApiHook`. common.sql's operators pass the connection's extras here too.
    """

    conn_name_attr = "ariadne_conn_id"
    default_conn_name = DEFAULT_CONN_ID
    conn_type = "ariadne"
    hook_name = "Ariadne"
    strip_semicolon = True
    _placeholder = "?"

    def __init__(
        self, ariadne_conn_id: str = DEFAULT_CONN_ID, conf: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.ariadne_conn_id = ariadne_conn_id
        self.conf = dict(conf or {})
        self._sessions = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        """Return the fields that Airflow's connection form hides."""
        return {"hidden_fields": HIDDEN_FIELDS, "relabeling": {}}

    def get_conn(self) -> SqlConnection:
        """Return a DB-API connection. Closing it ends the Spark session, unless the hook already had one."""
        return SqlConnection(self._fetch, (lambda: None) if "_session" in self.__dict__ else self.close)

    def get_catalog(self) -> "IndexCatalog":
        """Return the catalog at the connection's storage path, using its credentials and its Spark."""
        connection = self._spark_connection
        # Only jobs can be submitted, so with a `spark` connection the caller's own code has no cluster.
        return self._catalog(lambda: self._session, cluster=connection is not None and connection.conn_type != "spark")

    def get_catalog_without_spark(self) -> "IndexCatalog":
        """Return a catalog that raises if Spark is needed, for sensors, the triggerer and the API server."""

        def refuse() -> NoReturn:
            raise SparkUnavailableError("This needs Spark, which sensors and the page never start.")

        return self._catalog(refuse, cluster=False)

    def get_index(self, name: str) -> "Index":
        """Return the index of this name, or raise `IndexNotFoundError`."""
        return self.get_catalog().get(name)

    def close(self) -> None:
        """End the Spark session, if this hook started one."""
        self.__dict__.pop("_session", None)
        self._sessions.close()

    def run_job(self, job: Job[R]) -> R:
        """Run a job in this process, switching to spark-submit if it needs Spark and the connection requires that."""
        with self:
            return self._run_job(job)

    def _fetch(self, job: FetchJob) -> FetchResult:
        try:
            return self._run_job(job)
        except AlreadyRunError as error:
            raise AirflowFailException(str(error)) from error  # A retry would repeat the statement.

    def _run_job(self, job: Job[R]) -> R:
        catalog = self._catalog(lambda: self._session, cluster=self._spark_connection is not None)
        result = self._run_or_submit(catalog, job)
        return replace(result, lineage=qualify_azure_urls(result.lineage, catalog.storage.options))

    def _run_or_submit(self, catalog: "IndexCatalog", job: Job[R]) -> R:
        from airflow_provider_ariadne.core.jobs.runner import run

        try:
            return run(catalog, job)
        except NeedsSubmitError as error:
            job = error.remaining or job
        from airflow_provider_ariadne.hooks.submit import submit

        assert self._spark_connection
        return submit(job, self._spark_connection, catalog.storage_path, catalog.storage, self.conf)

    def test_connection(self) -> tuple[bool, str]:  # type: ignore[override]
        """Try to list the storage path, and return whether that worked and a message for Airflow to show."""
        try:
            catalog = self.get_catalog()
            return True, f"Found {len(catalog.list())} index(es) in {catalog.storage_path}."
        except Exception as error:
            return False, str(error)

    def _catalog(self, spark: Callable[[], "SparkSession"], *, cluster: bool) -> "IndexCatalog":
        from airflow_provider_ariadne.core.catalog import IndexCatalog, spark_provider

        conn_id = self._settings.storage_conn_id
        options = storage_options(self._required_connection(conn_id, "storage_conn_id")) if conn_id else {}
        catalog = IndexCatalog(self._settings.storage_path, spark=spark, storage_options=options, cluster=cluster)
        spark_provider(catalog).expect(self.conf, embedded=not self._settings.spark_conn_id)
        return catalog

    @cached_property
    def _settings(self) -> _Settings:
        connection = self._required_connection(self.ariadne_conn_id, "ariadne_conn_id")
        extra = connection.extra_dejson
        # A mistyped spark_conn_id would silently move a cluster's work onto the Airflow worker.
        if (unknown := extra.keys() - CONNECTION_FIELDS.keys()) or not extra.get("storage_path"):
            problem = f"has the unknown extra {min(unknown)!r}" if unknown else "has no storage_path"
            raise InvalidArgumentError(
                f"The connection {self.ariadne_conn_id!r} {problem}. An ariadne connection's extras are "
                "storage_path and, if wanted, storage_conn_id and spark_conn_id."
            )
        return _Settings(*(extra.get(name) or None for name in CONNECTION_FIELDS))  # type: ignore[arg-type]

    @cached_property
    def _spark_connection(self) -> Connection | None:
        if not (conn_id := self._settings.spark_conn_id):
            return None
        connection = self._required_connection(conn_id, "spark_conn_id")
        if connection.conn_type not in {"spark", "spark_connect"} or not connection.host:
            raise InvalidArgumentError(
                f"The Spark connection {conn_id!r} must have the type spark or spark_connect, and a host."
            )
        return connection

    @cached_property
    def _session(self) -> "SparkSession":
        connection = self._spark_connection
        if connection and connection.conn_type == "spark":
            raise NeedsSubmitError(
                f"The connection {connection.conn_id!r} runs jobs through spark-submit, so it has no session for your "
                "own code. Use the operators, or a spark_connect connection."
            )
        if connection:
            return connect_session(connection, self.conf, self._sessions)
        return embedded_session(self.conf, self._sessions)

    def _required_connection(self, conn_id: str, setting: str) -> Connection:
        try:
            return self.get_connection(conn_id)
        except AirflowNotFoundException:
            raise AirflowNotFoundException(
                f"There is no connection {conn_id!r}. Create it, or name another in {setting}."
            ) from None
