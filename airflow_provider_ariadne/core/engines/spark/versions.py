"""Detects mismatched versions of `pyspark` and `pyspark-client`, which pip lets overwrite each other's files."""

import logging
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from airflow_provider_ariadne.core.errors import SparkUnavailableError

log = logging.getLogger(__name__)


def require_matching_pyspark() -> None:
    """Raise if the two versions differ, unless pyspark has already been imported successfully."""
    if (problem := mixed_versions()) and "pyspark" not in sys.modules:
        raise SparkUnavailableError(problem)


@cache
def mixed_versions() -> str:
    """Return a message if the versions differ, or "". It logs one warning, since work without Spark can go on."""
    try:
        full, client = version("pyspark"), version("pyspark-client")
    except PackageNotFoundError:
        return ""
    if full == client:
        return ""
    problem = (
        f"pyspark {full} and pyspark-client {client} have overwritten each other's files. Install one version "
        f"of both: pip install --force-reinstall --no-deps pyspark=={full} pyspark-client=={full}"
    )
    log.warning("%s", problem)
    return problem
