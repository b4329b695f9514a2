"""Runs a job under spark-submit, shipping the `core` package with it."""

import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.sdk import Connection
from airflow.sdk.log import mask_secret
from msgspec import Struct

from airflow_provider_ariadne.core import errors
from airflow_provider_ariadne.core.engines.spark.shipping import zip_core
from airflow_provider_ariadne.core.jobs import driver, liveness, wire
from airflow_provider_ariadne.core.jobs.job import Job, R
from airflow_provider_ariadne.core.jobs.relay import serve_credentials
from airflow_provider_ariadne.core.storage.options import SECRET_OPTIONS, with_static_credentials
from airflow_provider_ariadne.core.storage.role import Role
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.hooks.spark_conf import split_conf

_KUBERNETES_PROVIDER = "apache-airflow-providers-cncf-kubernetes"
# Maps spark-submit's message about a missing setting to a description of that setting.
_MISSING_SETTINGS = {
    "specify spark.kubernetes.file.upload.path": "spark.kubernetes.file.upload.path, a folder that spark-submit can "
    "write and the driver can read, such as s3a://bucket/uploads",
    "specify the driver container image": "spark.kubernetes.container.image, an image with Spark and Python",
}


class _Reply(Struct, Generic[R]):
    """The driver's `result.json`: a result, or an exception's class name and message."""

    result: R | None = None
    error: str = ""
    message: str = ""


class _SubmitHook(SparkSubmitHook):
    """Watches spark-submit's log for the errors in `_MISSING_SETTINGS`."""

    missing_setting: str | None = None

    def close(self) -> None:
        """Kill spark-submit if it still runs, and release its pipe and process, which the base class never does."""
        self.on_kill()
        if process := self._submit_sp:
            process.stdout.close()
            process.wait()

    def _process_spark_submit_log(self, itr: Iterator[str]) -> None:
        super()._process_spark_submit_log(self._watch(itr))

    def _watch(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            for words, setting in _MISSING_SETTINGS.items():
                if words in line:
                    self.missing_setting = setting
            yield line


def submit(job: Job[R], connection: Connection, storage_path: str, storage: Storage, conf: Mapping[str, Any]) -> R:
    in_cluster = connection.extra_dejson.get("deploy-mode") == "cluster"
    _check_master(connection, in_cluster)
    options, secret_options = _split_options(storage)
    public_conf, secret_conf = split_conf(conf)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="ariadne-")))
        exchange = f"{storage_path}/.jobs/{uuid.uuid4().hex}" if in_cluster else str(folder)
        cleanup.callback(storage.tidy, exchange)
        for name in ("result.json", "liveness"):
            cleanup.callback(storage.delete, f"{exchange}/{name}")
        request = folder / "ariadne_request.json"
        fields = {"job": job.to_json(), "storage_path": storage_path, "storage_options": options, "exchange": exchange}
        request.write_text(json.dumps(fields))
        # The hook's own lists replace those in conf, so they are merged here.
        hook = _SubmitHook(
            conn_id=connection.conn_id,
            conf={"spark.log.level": "WARN", **public_conf},
            name=public_conf.get("spark.app.name") or f"ariadne-{job.name}",
            py_files=_join_paths(zip_core(folder), public_conf.get("spark.submit.pyFiles")),
            files=_join_paths(request, public_conf.get("spark.files")) if in_cluster else None,
            application_args=[request.name if in_cluster else str(request)],
        )
        secrets: dict[str, object] = {"storage_options": secret_options, "conf": secret_conf}
        if isinstance(provider := storage.options.get("credential_provider"), Role):
            secrets["role"] = provider
        elif provider and not in_cluster:
            secrets["relay"] = cleanup.enter_context(serve_credentials(provider, str(folder / "relay")))
        environment = _environment(secrets, in_cluster)
        cleanup.enter_context(liveness.signal_alive(storage, f"{exchange}/liveness"))
        try:
            hook.submit(str(shutil.copy(driver.__file__, folder / "ariadne_job.py")), env=environment)
        except Exception:
            if hook.missing_setting:
                raise errors.SparkUnavailableError(
                    f"Spark on Kubernetes needs {hook.missing_setting}. Set it in conf or in spark-defaults.conf."
                ) from None
            if not storage.stat(f"{exchange}/result.json"):
                raise
        finally:
            hook.close()
        reply_type: Any = _Reply[job.result_type()]  # type: ignore[misc]
        reply = wire.loads(storage.read(f"{exchange}/result.json"), reply_type)
    if reply.result is not None:
        return reply.result
    known = getattr(errors, reply.error, None)
    raise known(reply.message) if known else errors.AriadneError(f"{reply.error}: {reply.message}")


def _check_master(connection: Connection, in_cluster: bool) -> None:
    master = connection.host or ""
    if in_cluster and not master.startswith(("yarn", "k8s")):
        raise errors.InvalidArgumentError(
            f"Spark runs Python in cluster mode only on YARN and Kubernetes. "
            f"Set deploy-mode to client in the connection {connection.conn_id!r}."
        )
    if master.startswith("k8s") and not any(distributions(name=_KUBERNETES_PROVIDER)):
        raise errors.SparkUnavailableError(
            f"The connection {connection.conn_id!r} submits to Kubernetes, which needs {_KUBERNETES_PROVIDER}. "
            "Install it on the worker."
        )


def _split_options(storage: Storage) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the storage options into those safe for the request file, and the secret ones.

    Credentials that a provider issued are in neither, because the driver must be able to renew them.
    """
    options = with_static_credentials(storage.options)
    secret = {name: options.pop(name) for name in SECRET_OPTIONS & options.keys()}
    mask_secret(list(secret.values()))
    if storage.options.get("credential_provider"):
        secret = {}
    client = options["client_options"] = dict(options.get("client_options", {}))
    if "@" in client.get("proxy_url", ""):
        secret["client_options"] = {"proxy_url": client.pop("proxy_url")}
    return options, secret


def _join_paths(*paths: Path | str | None) -> str:
    return ",".join(str(path) for path in paths if path)


def _environment(secrets: Mapping[str, object], in_cluster: bool) -> dict[str, str]:
    """Return spark-submit's environment, with this Python's scripts folder as the last entry of PATH.

    A client-mode driver also gets the secrets, and by default this Python, whose path a remote driver couldn't use.
    """
    variables = {**os.environ, "PATH": os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])}
    if not in_cluster:
        variables[driver.SECRETS_VARIABLE] = wire.dumps(secrets)
        if "PYSPARK_PYTHON" not in variables:
            variables.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
    return variables
