"""Sends the counts in a job's result to Airflow's metrics backend."""

import re
from collections.abc import Mapping
from typing import Any

from airflow.providers.common.compat.sdk import Stats

_COUNTERS = ("files_added", "files_changed", "files_removed", "files_read", "bytes_read")
_GAUGES = ("file_count", "pending_files", "index_age_seconds", "data_age_seconds")


def record(index_name: str, result: Mapping[str, Any]) -> None:
    # Plain StatsD drops tags, so the name holds the index too.
    prefix, tags = f"ariadne.{re.sub(r'[^A-Za-z0-9_-]', '_', index_name)}", {"index": index_name}
    counts = {name: result[name] for name in _COUNTERS if name in result}
    for unit in ("files", "bytes"):
        if f"{unit}_total" in result:
            counts[f"{unit}_skipped"] = max(result[f"{unit}_total"] - result[f"{unit}_read"], 0)
    for name, count in counts.items():
        Stats.incr(f"{prefix}.{name}", count, tags=tags)
    for name in _GAUGES:
        if result.get(name) is not None:
            Stats.gauge(f"{prefix}.{name}", result[name], tags=tags)
