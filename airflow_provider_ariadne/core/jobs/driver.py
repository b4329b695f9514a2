"""The script that spark-submit runs: `driver.py REQUEST`. It writes `result.json` to the request's exchange folder.

It imports only the standard library until it has checked that its dependencies are installed.
"""

# Lets an older Python load this file and report that it is too old.
from __future__ import annotations

import json
import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any

# Secrets are passed in this variable, because command lines are public and the request may go to a shared store.
SECRETS_VARIABLE = "ARIADNE_JOB_SECRETS"
_DEPENDENCIES = ("msgspec", "numpy", "obstore", "pandas", "polars", "pyarrow", "sqlglot", "xxhash")


def main(request_path: str) -> None:
    request = json.loads(Path(request_path).read_text())
    if problem := _environment_problem():
        if Path(request["exchange"]).is_dir():
            reply = {"error": "SparkUnavailableError", "message": problem}
            Path(request["exchange"], "result.json").write_text(json.dumps(reply))
        sys.exit(problem)
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("airflow_provider_ariadne").setLevel(logging.INFO)
    _run_job(request, os.environ.pop(SECRETS_VARIABLE, "{}"))


def _environment_problem() -> str | None:
    """Return an error message if this Python is too old or lacks a dependency."""
    alternative = "or set spark.pyspark.driver.python to another Python."
    if sys.version_info < (3, 11):  # noqa: UP036
        return f"The Spark driver's Python, {sys.executable}, is older than 3.11. Upgrade it, {alternative}"
    if missing := " ".join(name for name in _DEPENDENCIES if not find_spec(name)):
        return (
            f"The Spark driver's Python lacks packages. Run `{sys.executable} -m pip install {missing}`, {alternative}"
        )
    return None


def _run_job(request: dict[str, Any], secret_text: str) -> None:
    from pyspark.sql import SparkSession

    from airflow_provider_ariadne.core.catalog import IndexCatalog
    from airflow_provider_ariadne.core.jobs import liveness, wire
    from airflow_provider_ariadne.core.jobs.job import Job
    from airflow_provider_ariadne.core.jobs.relay import CredentialRelay
    from airflow_provider_ariadne.core.jobs.runner import run
    from airflow_provider_ariadne.core.storage.role import Role
    from airflow_provider_ariadne.core.storage.storage import Storage

    def exit_when_task_ends() -> None:
        liveness.wait_for_task_end(storage, f"{request['exchange']}/liveness")
        os._exit(1)  # The JVM exits when its Python process does.

    secrets = wire.loads(secret_text, dict)
    public, secret = request["storage_options"], secrets.get("storage_options", {})
    options = public | secret | {"client_options": public["client_options"] | secret.get("client_options", {})}
    if role := secrets.get("role"):
        options["credential_provider"] = Role(**role)
    elif relay := secrets.get("relay"):
        options["credential_provider"] = CredentialRelay(**relay)
    storage = Storage(options)
    Thread(target=exit_when_task_ends, daemon=True).start()
    spark = SparkSession.builder.getOrCreate()
    for name, value in secrets.get("conf", {}).items():
        spark.conf.set(name, value)
    try:
        catalog = IndexCatalog(request["storage_path"], spark=spark, storage_options=options)
        reply: dict[str, Any] = {"result": run(catalog, Job.from_json(request["job"]))}
    except Exception as error:
        reply = {"error": type(error).__name__, "message": str(error)}
        raise
    finally:
        storage.put(f"{request['exchange']}/result.json", wire.dumps(reply).encode())
        spark.stop()


if __name__ == "__main__":
    main(sys.argv[1])
