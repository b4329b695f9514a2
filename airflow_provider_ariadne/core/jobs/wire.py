"""Serializes jobs and their results as JSON, for a submitted driver or a trigger.

msgspec builds and validates the typed objects. Keys and SQL parameters have no declared type, so their dates, decimals
and bytes are tagged. The text itself is the standard library's, because msgspec's JSON loses NaN and lone surrogates.
"""

import json
import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

import msgspec

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec, spec_from_json, spec_to_json
from airflow_provider_ariadne.core.schema.model import Schema

T = TypeVar("T")

_TAG = "$ariadne"
# Each tag's type, encoder and decoder. A datetime is also a date, so it comes first.
_TAGGED: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "timedelta": (timedelta, timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "schema": (Schema, lambda schema: schema.type, Schema.from_json),
    "column": (ColumnSpec, spec_to_json, spec_from_json),
}


def dumps(value: object) -> str:
    return json.dumps(value, default=_encode)


def loads(text: str | bytes, type_: type[T]) -> T:
    try:
        return msgspec.convert(json.loads(text, object_hook=_decode), type_, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidArgumentError(f"An argument has the wrong type: {error}.") from None


def path_text(path: Any) -> str:
    if hasattr(path, "protocol"):  # An ObjectStoragePath, whose str() includes its connection id.
        return path.path if path.protocol in {"", "file"} else f"{path.protocol}://{path.path}"
    return os.fspath(path)


def _encode(value: Any) -> object:
    if hasattr(value, "iloc") and value.ndim == 1:  # A pandas Series, in which NaN, NA and NaT are NULL.
        return value.astype(object).where(value.notna(), None).tolist()
    if hasattr(value, "__arrow_c_stream__") and (stream := _arrow_stream(value)) is not None:
        return {_TAG: ["table", stream]}
    for tag, (type_, encode, _) in _TAGGED.items():
        if isinstance(value, type_):
            return {_TAG: [tag, encode(value)]}
    if isinstance(value, msgspec.Struct):
        return {"type": value.__struct_config__.tag, **msgspec.structs.asdict(value)}
    if is_dataclass(value):
        return vars(value)
    if hasattr(value, "protocol") or isinstance(value, os.PathLike):
        return path_text(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable):
        return list(value)
    raise InvalidArgumentError(
        f"Can't pass {value!r} to a task. Use text, numbers, dates, decimals, UUIDs, bytes, or lists and dicts of them."
    )


def _arrow_stream(value: Any) -> str | None:
    """Serialize any library's table as a base64 Arrow stream. Return None if the value is a single column."""
    import pyarrow as pa

    from airflow_provider_ariadne.core.keys.given import to_key_table

    if (table := to_key_table(value)) is None:
        return None
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return b64encode(sink.getvalue()).decode()


def _decode(members: dict[str, Any]) -> object:
    match members.get(_TAG):
        case None:
            return members
        case ["table", stream]:
            import pyarrow as pa

            return pa.ipc.open_stream(b64decode(stream)).read_all()
        case [str(tag), value] if tag in _TAGGED:
            return _TAGGED[tag][2](value)
    raise InvalidArgumentError(f"A task's arguments can't have a field named {_TAG!r}.")
