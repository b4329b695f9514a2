"""Validates the arguments that operators, sensors and triggers share."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow_provider_ariadne.core import definitions
from airflow_provider_ariadne.core.errors import InvalidArgumentError

_DEFAULT_QUIET_SECONDS = 60.0
_RENDERED_LIST = re.compile(r"""\[(['"].*['"]|\{.*\}|\d+(, \d+)*|)\]""")


def seconds(duration: float | timedelta, name: str) -> float:
    """Convert the duration argument `name` to seconds."""
    found = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(found, int | float) or not found >= 0:
        raise InvalidArgumentError(f"{name} must be a timedelta or a number of seconds, at least 0, not {duration!r}.")
    return float(found)


def arrival_rule(min_files: int, quiet_period: float | timedelta | None, marker: str | None) -> dict[str, Any]:
    """Validate the arguments that say when files count as arrived. The quiet period is 0 by default with a marker."""
    if not isinstance(min_files, int) or min_files < 1:
        raise InvalidArgumentError(f"min_files must be a whole number, at least 1, not {min_files!r}.")
    if quiet_period is None:
        quiet_period = 0 if marker else _DEFAULT_QUIET_SECONDS
    return {"min_files": min_files, "quiet_period": seconds(quiet_period, "quiet_period"), "marker": marker}


def as_list(values: Any) -> list[Any]:
    """Return the values as a list. None is an empty list, and a single name or path a list of one."""
    _refuse_rendered_list(values)
    return definitions.as_list(values)


def validate_keys(keys: Any) -> Any:
    """Return the keys, after checking that no template has rendered a list of them as a string."""
    for values in keys.values() if isinstance(keys, Mapping) else [keys]:
        _refuse_rendered_list(values)
    return keys


def _refuse_rendered_list(value: Any) -> None:
    """Raise for a list rendered as a string. As one key or path, it would silently match nothing."""
    if isinstance(value, str) and _RENDERED_LIST.fullmatch(value):
        raise InvalidArgumentError(
            f"{value:.80} is a list that a template turned into text. Set render_template_as_native_obj=True on the "
            "DAG, or pass a task's output. If the text is one value, put it in a list."
        )
