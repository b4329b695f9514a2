"""Upgrades what format version 1 stored, in memory. Nothing is rewritten, and its entries address whole files."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from airflow_provider_ariadne.core.schema.model import Schema, find_path, leaves
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE


def state(old: Mapping[str, Any]) -> dict[str, Any]:
    definition = old["definition"] and _definition(old["definition"])
    ids = {column["id"] for column in definition["columns"]} if definition else ()
    return dict(old) | {
        "definition": definition,
        "runs": [run for run in old["runs"] if run["column_id"] in ids],
        "file_table": [old["file_table"]] if old["file_table"] else [],
        "membership": [old["membership"]] if old["membership"] else [],
        # Version 1 didn't record which sources had held files.
        "sources_seen": [],
    }


def conventions(stored: Mapping[str, str]) -> dict[str, str]:
    """Add what version 1 assumed of all CSV files: decimal points, and that an ambiguous value is text.

    Only version 1 stored a `header`. Later manifests of such an index carry it on, so this applies to them too.
    """
    return {"locale": "en-US", "text": "true", **stored} if "header" in stored else dict(stored)


def file_rows(old: pa.Table) -> pa.Table:
    """Drop version 1's layouts, which lack the files' columns, and its errors, as those types may now widen."""
    return old.drop_columns(["layout", "error"])


def membership(old: Mapping[str, Any], written_at: float) -> dict[str, dict[str, Any]]:
    return {
        "added": dict.fromkeys(old["added"], True),
        "taken_out": dict.fromkeys(old["excluded"], (0, "", None, written_at)),
        "finished_appends": dict.fromkeys(old["finished_appends"], True),
    }


def _definition(old: Mapping[str, Any]) -> dict[str, Any]:
    schema, next_id, columns = Schema.from_json(old["schema"]), old["next_column_id"], []
    parsed = schema if old["format"] != "parquet" else schema.only(old["partition_columns"])
    is_zone_given = "timezone" in map(str.lower, old["given_options"])
    read_in_utc = [] if is_zone_given else [path[-1].lower() for path, leaf in leaves(parsed) if leaf == "timestamp"]
    for column in old["columns"]:
        spec = column["spec"]
        time = find_path(schema, spec.get("timestamp_column", ""))
        if time and time[1] == "string":
            # Version 1 ordered ISO times as text. A new id makes its entries stale.
            column, next_id = column | {"id": next_id}, next_id + 1
        elif any(name in str(value).lower() for name in read_in_utc for value in spec.values()):
            is_utc = column["settings"].get(TIME_ZONE, "UTC") == "UTC"
            column = column | {"settings": column["settings"] | {TIME_ZONE: "UTC"}}
            if not is_utc:
                column, next_id = column | {"id": next_id, "computed_type": None, "settings": {}}, next_id + 1
        columns.append(column)
    return {name: old[name] for name in ("format", "sources", "schema", "partition_columns")} | {
        "exclude": [],
        "pinned": old["schema"] if old["is_schema_given"] else None,
        "observed": old["schema"],
        "options": old["given_options"],
        # Version 1's default of UTC gave other times than plain Spark does.
        "conventions": {name: value for name, value in (old["options"] or {}).items() if name.lower() != "timezone"},
        "columns": columns,
        "next_column_id": next_id,
    }
