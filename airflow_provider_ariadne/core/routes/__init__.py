"""The ways to read stored rows. A route prices a read for the planner, and performs it for the executor."""

from airflow_provider_ariadne.core.routes.base import LocalRoute, SparkRoute
from airflow_provider_ariadne.core.routes.covering import CoveringRoute
from airflow_provider_ariadne.core.routes.executors import ExecutorsRoute
from airflow_provider_ariadne.core.routes.pages import PagesRoute
from airflow_provider_ariadne.core.routes.polars_scan import PolarsRoute
from airflow_provider_ariadne.core.routes.spark_scan import SparkScanRoute

# At equal cost the earlier one wins, and the first refusal explains a scan by Spark.
ROUTES: dict[str, LocalRoute | SparkRoute] = {
    route.name: route for route in (PagesRoute(), PolarsRoute(), SparkScanRoute(), ExecutorsRoute(), CoveringRoute())
}
