"""The Avro format: infers a file's schema from its header, as Spark does. Spark reads the rows."""

import io
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

from airflow_provider_ariadne.core.errors import InvalidArgumentError, UnsupportedTypeError
from airflow_provider_ariadne.core.formats.base import Inspection, ReadSettings
from airflow_provider_ariadne.core.formats.typed import (
    SPARK_TYPE,
    TypedFormat,
    annotated_type,
    check_columns,
    convert_columns,
    parse_error,
)
from airflow_provider_ariadne.core.log.layout import Layout, Pairs
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Schema, SparkType, leaves
from airflow_provider_ariadne.core.schema.scalars import DecimalType
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_HEADER_READ_BYTES = 64 * 1024
_SCALARS = {
    "null": "void",
    "boolean": "boolean",
    "int": "integer",
    "long": "long",
    "float": "float",
    "double": "double",
    "string": "string",
    "enum": "string",
    "bytes": "binary",
    "fixed": "binary",
}
_LOGICAL = {
    ("int", "date"): "date",
    ("long", "timestamp-millis"): "timestamp",
    ("long", "timestamp-micros"): "timestamp",
    ("long", "local-timestamp-millis"): "timestamp_ntz",
    ("long", "local-timestamp-micros"): "timestamp_ntz",
}
_NUMERIC_UNIONS = {("int", "long"): "long", ("double", "float"): "double"}


class Avro(TypedFormat):
    name, title = "avro", "Avro"
    option_names = ("timeZone",)
    default_options: ClassVar[Mapping[str, str]] = {"datetimeRebaseMode": "CORRECTED"}
    empty_type = "void"

    def check_schema(self, pinned: Schema) -> None:
        for path, leaf in leaves(pinned):
            if leaf in ("byte", "short"):
                raise InvalidArgumentError(f"Avro has no type as small as that of {'.'.join(path)!r}. Make it an INT.")

    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        with storage.open(file) as source:
            try:
                header = io.BufferedReader(source, _HEADER_READ_BYTES)
                metadata, sync = _read_header(header, file.size)
                is_empty = header.tell() == file.size
                source.seek(file.size - _SYNC_BYTES)
                # Spark would silently drop a truncated last block.
                if source.read(_SYNC_BYTES) != sync:
                    raise ValueError("it ends in the middle of a block")
                schema, problems = _convert_schema(metadata.get(b"avro.schema", b""))
            except ValueError as error:
                raise parse_error(file.url, self.title, error) from None
        check_columns(schema, problems, settings.pinned)
        return Inspection(Layout(schema), 0 if is_empty else None)


def _read_header(source: io.BufferedIOBase, size: int) -> tuple[dict[bytes, bytes], bytes]:
    """Parse the header into its metadata and the sync marker, which also ends every block."""

    def read_bytes(count: int) -> bytes:
        if not 0 <= count <= size or len(data := source.read(count)) < count:
            raise ValueError("its header is cut short")
        return data

    def read_long() -> int:
        zigzag = 0
        for shift in range(0, 70, 7):
            zigzag |= ((byte := read_bytes(1)[0]) & 0x7F) << shift
            if byte < 0x80:
                break
        return (zigzag >> 1) ^ -(zigzag & 1)

    if source.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("it doesn't start as a container file does")
    metadata: dict[bytes, bytes] = {}
    while count := read_long():
        if count < 0:
            read_long()  # The entries' size in bytes.
        metadata |= {read_bytes(read_long()): read_bytes(read_long()) for _ in range(abs(count))}
    return metadata, read_bytes(_SYNC_BYTES)


@lru_cache(256)
def _convert_schema(text: bytes) -> tuple[Schema, Pairs]:
    """Convert an Avro schema to Spark's, and list the unsupported columns. Cached, as many files share one."""
    try:
        record = _resolve_names(json.loads(text), "", {})
        if record["type"] != "record":
            raise ValueError("Spark reads only files of records")
        return convert_columns(((each["name"], each["type"]) for each in record["fields"]), _spark_type)
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError):
        raise ValueError("its schema is malformed") from None


def _resolve_names(node: Any, namespace: str, named: dict[str, Any]) -> dict[str, Any]:
    """Normalize a type to a dict, replacing each reference to a named type with its definition."""
    if isinstance(node, list):
        return {"type": "union", "members": [_resolve_names(each, namespace, named) for each in node]}
    node = {"type": node} if isinstance(node, str) else node
    name = node["type"]
    if name not in (*_SCALARS, "record", "error", "array", "map"):
        return named.get(f"{namespace}.{name}") or named[name]
    if name in ("record", "error", "enum", "fixed"):
        namespace = node["name"].rpartition(".")[0] or node.get("namespace", namespace) or ""
        named[f"{namespace}.{node['name'].rpartition('.')[2]}".lstrip(".")] = node
    for each in node["fields"] if name in ("record", "error") else ():
        each["type"] = _resolve_names(each["type"], namespace, named)
    for inner in {"array": ["items"], "map": ["values"]}.get(name, ()):
        node[inner] = _resolve_names(node[inner], namespace, named)
    return node


def _spark_type(node: dict[str, Any], *parents: dict[str, Any]) -> SparkType:
    name, logical = node["type"], node.get("logicalType")
    match name:
        case "record" | "error":
            if any(node is each for each in parents):
                raise UnsupportedTypeError(f"Spark has no type for the record {node['name']}, which holds itself")
            return Schema.of(Field(each["name"], _spark_type(each["type"], *parents, node)) for each in node["fields"])
        case "array":
            return Array(_spark_type(node["items"], *parents))
        case "map":
            return Map("string", _spark_type(node["values"], *parents))
        case "union":
            members = [each for each in node["members"] if each["type"] != "null"]
            types = [_spark_type(each, *parents) for each in members] or ["void"]
            struct = Schema.of(Field(f"member{place}", each) for place, each in enumerate(types))
            names = tuple(sorted(each["type"] for each in members))
            return types[0] if len(types) == 1 else _NUMERIC_UNIONS.get(names, struct)
        case "bytes" | "fixed" if logical == "decimal" and 0 <= node.get("scale", 0) <= node.get("precision", -1):
            if node["precision"] > 38:
                raise UnsupportedTypeError("Spark's decimals have at most 38 digits")
            return DecimalType(node["precision"], node.get("scale", 0))
    return _LOGICAL.get((name, str(logical))) or annotated_type(node.get(SPARK_TYPE, "")) or _SCALARS[name]


FORMAT = Avro()
