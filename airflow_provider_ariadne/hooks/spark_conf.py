"""Keeps the secrets among an operator's Spark settings out of logs and off command lines."""

import re
from collections.abc import Mapping
from typing import Any

from airflow.sdk.log import mask_secret

from airflow_provider_ariadne.core.errors import InvalidArgumentError

_WORDS = "secret|password|token|credential|connection.?string|(access|account|api|secret|private|encryption).?key"
# In `fs.*` settings an account name may follow the sensitive word. In all others the word ends the name.
_SECRET = re.compile(rf"(?i)^fs\.azure\.sas\.|^fs\..*({_WORDS})\b|({_WORDS})$")
# These settings only refer to a Kubernetes secret by name.
_REFERENCE = re.compile(r"^spark\.kubernetes\..*\.(secretKeyRef|secrets)\.")
_SESSION_SETTINGS = ("fs.", "spark.sql.")


def mask_secrets(conf: Mapping[str, Any]) -> None:
    """Register the secret settings with Airflow's log masker, which misses names such as fs.azure.account.key."""
    for name, value in conf.items():
        if _is_secret(name):
            mask_secret(str(value))


def split_conf(conf: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """Split settings into public ones, for Spark's command line, and secret ones, to be set on its session."""
    mask_secrets(conf)
    public, secret = {}, {}
    for name, value in conf.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if not _is_secret(name):
            public[name] = text
        elif (session_name := name.removeprefix("spark.hadoop.")).startswith(_SESSION_SETTINGS):
            secret[session_name] = text
        else:
            raise InvalidArgumentError(
                f"{name} is a secret that Spark needs at its start, so conf would put it on a command line. "
                "Set it in spark-defaults.conf, or give a store's credentials in the storage connection."
            )
    return public, secret


def _is_secret(name: str) -> bool:
    return bool(_SECRET.search(name.removeprefix("spark.hadoop."))) and not _REFERENCE.match(name)
