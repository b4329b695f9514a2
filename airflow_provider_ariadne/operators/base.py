"""Base classes of the operators."""

from collections.abc import Mapping, Sequence
from pathlib import PosixPath
from typing import Any, Generic

from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.sdk import BaseOperator, Context

from airflow_provider_ariadne import metrics
from airflow_provider_ariadne.core.errors import AlreadyRunError
from airflow_provider_ariadne.core.jobs.job import Job, R
from airflow_provider_ariadne.core.jobs.results import Lineage
from airflow_provider_ariadne.hooks.ariadne import DEFAULT_CONN_ID, AriadneHook
from airflow_provider_ariadne.hooks.spark_conf import mask_secrets
from airflow_provider_ariadne.lineage import operator_lineage
from airflow_provider_ariadne.links import AriadneIndexLink


class AriadneBaseOperator(BaseOperator, Generic[R]):
    """Runs one job, in the task's process or under spark-submit, and returns its result as a dict.

    :param ariadne_conn_id: The connection that says where the indexes are kept and where Spark runs.
    :param conf: Spark settings, used if the job needs Spark.
    """

    template_fields: Sequence[str] = ("ariadne_conn_id", "conf")
    ui_color = "#f6d9cf"
    operator_extra_links = (AriadneIndexLink(),)

    def __init__(
        self, *, ariadne_conn_id: str = DEFAULT_CONN_ID, conf: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.ariadne_conn_id = ariadne_conn_id
        self.conf = conf
        self._is_running = False
        self._lineage = Lineage()

    def job(self) -> Job[R]:
        """Build the job from the rendered arguments."""
        raise NotImplementedError

    def report(self, result: R, context: Context) -> dict[str, object]:
        """Send the job's metrics and asset events to Airflow, and return the value for XCom."""
        return result.to_dict()

    def render_template(self, content: Any, *arguments: Any, **options: Any) -> Any:
        if type(content) is PosixPath:
            return content  # Airflow 3.1 takes anything with a `resolve` method for a task's output.
        rendered = super().render_template(content, *arguments, **options)
        if content is self.conf and isinstance(rendered, Mapping):
            mask_secrets(rendered)  # Airflow stores the rendered fields before the task runs.
        return rendered

    def execute(self, context: Context) -> dict[str, object]:
        self._is_running = True
        try:
            result = AriadneHook(self.ariadne_conn_id, self.conf).run_job(self.job())
        except AlreadyRunError as error:
            raise AirflowFailException(str(error)) from error
        finally:
            self._is_running = False
        self._lineage = result.lineage
        return self.report(result, context)

    def on_kill(self) -> None:
        # Airflow calls this in a signal handler, then resumes the task. Raising runs the job's cleanup, which stops
        # Spark in every mode, and SystemExit still lets Airflow retry.
        if self._is_running:
            self._is_running = False
            raise SystemExit("The task was told to stop.")

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        # This runs in a forked process, where an object store's client would hang, so use the URLs from the result.
        return operator_lineage(self._lineage)


class AriadneIndexOperator(AriadneBaseOperator[R]):
    """An operator on one index.

    :param index_name: The index.
    """

    template_fields: Sequence[str] = ("index_name", *AriadneBaseOperator.template_fields)

    def __init__(self, *, index_name: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.index_name = index_name

    def report(self, result: R, context: Context) -> dict[str, object]:
        metrics.record(self.index_name, fields := result.to_dict())
        return fields
