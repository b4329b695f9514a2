"""Opens a command's catalog: from a storage path with no Airflow, or through an Airflow connection."""

import atexit
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from airflow_provider_ariadne.core.catalog import IndexCatalog, spark_provider
from airflow_provider_ariadne.core.engines.spark.session import start_embedded
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.jobs import runner
from airflow_provider_ariadne.core.jobs.job import Job, R

if TYPE_CHECKING:
    from airflow_provider_ariadne.hooks.ariadne import AriadneHook

_PATH_VARIABLE = "ARIADNE_STORAGE_PATH"
# `advise` neither reads nor writes its catalog, so it can do with one that can't exist.
_NO_CATALOG = f"{os.devnull}/indexes"


@dataclass(frozen=True)
class Backend:
    catalog: IndexCatalog
    hook: "AriadneHook | None" = None

    def run(self, job: Job[R]) -> R:
        """Run a job. With a connection, it may go to a cluster through spark-submit."""
        return self.hook.run_job(job) if self.hook else runner.run(self.catalog, job)


@contextmanager
def open_backend(arguments: Namespace) -> Iterator[Backend]:
    path, conn_id, conf = arguments.storage_path, arguments.conn_id, dict(arguments.conf)
    if path is not None and conn_id is not None:
        raise InvalidArgumentError("Give either --storage-path or --conn-id.")
    if path is None and conn_id is None:
        needs_none = arguments.subcommand == "advise" and not arguments.in_airflow
        path = os.environ.get(_PATH_VARIABLE) or (_NO_CATALOG if needs_none else None)
    if path is not None:
        catalog = IndexCatalog(path, spark=partial(start_embedded, conf) if conf else None)
        spark_provider(catalog).expect(conf, embedded=True)
        yield Backend(catalog)
    elif conn_id is not None or arguments.in_airflow:
        with _open_connection(conn_id, conf) as backend:
            yield backend
    else:
        raise InvalidArgumentError(
            f"Say where the indexes are kept: give --storage-path or --conn-id, or set {_PATH_VARIABLE}."
        )


@contextmanager
def _open_connection(conn_id: str | None, conf: dict[str, str]) -> Iterator[Backend]:
    from airflow.providers.common.compat.sdk import AirflowNotFoundException

    from airflow_provider_ariadne.hooks.ariadne import DEFAULT_CONN_ID, AriadneHook

    # Airflow's exit handlers run after this one and log to stdout, so redirect stdout to stderr first.
    atexit.register(os.dup2, 2, 1)
    # Hooks read connections from Airflow's database only in this context, which `airflow connections get` sets too.
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")
    with AriadneHook(DEFAULT_CONN_ID if conn_id is None else conn_id, conf) as hook:
        try:
            catalog = hook.get_catalog()
        except AirflowNotFoundException as error:
            raise InvalidArgumentError(str(error).replace("ariadne_conn_id", "--conn-id")) from None
        yield Backend(catalog, hook)
