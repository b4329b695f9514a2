"""Spark's data types as immutable values, and name resolution in them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, final

from airflow_provider_ariadne.core.errors import ColumnNotFoundError
from airflow_provider_ariadne.core.schema.scalars import CollatedString, DecimalType, ScalarType, scalar_from_json

Path = tuple[str, ...]
INTEGERS = ("byte", "short", "integer", "long")
INTEGER_RANGES = {name: range(-(2**bits), 2**bits) for name, bits in zip(INTEGERS, (7, 15, 31, 63), strict=True)}
TIMES = ("date", "timestamp", "timestamp_ntz")
_COLLATIONS = "__COLLATIONS"
# Where Spark notes that a string was declared as CHAR or VARCHAR.
DECLARED_TYPE = "__CHAR_VARCHAR_TYPE_STRING"
_EXISTS_DEFAULT = "EXISTS_DEFAULT"


@dataclass(frozen=True)
class Field:
    """A column, or a member of a struct. As in Spark's file readers, all are nullable."""

    name: str
    type: "SparkType"
    # Spark keeps a collation beside the type: the place of each collated string, and the collation's name.
    collations: tuple[tuple[str, str], ...] = ()
    # The n of CHAR(n). Spark pads such a column's values with spaces, and the text that it compares them with.
    width: int = 0
    # Spark SQL for the value in files that lack the column, from `ALTER TABLE ... ADD COLUMN ... DEFAULT`.
    default: str = ""

    @classmethod
    def from_json(cls, field: Mapping[str, Any]) -> "Field":
        """Parse a field from Spark's JSON form."""
        metadata = field.get("metadata", {})
        collations = (*metadata.get(_COLLATIONS, {}).items(),)
        char = re.fullmatch(r"char\((\d+)\)", metadata.get(DECLARED_TYPE, ""))
        width, default = int(char[1]) if char else 0, metadata.get(_EXISTS_DEFAULT, "")
        return cls(field["name"], type_from_json(field["type"]), collations, width, default)

    @property
    def metadata(self) -> dict[str, Any]:
        """The field's metadata, as in a `StructField`."""
        declared = self.width and f"char({self.width})"
        entries = {_COLLATIONS: dict(self.collations), DECLARED_TYPE: declared, _EXISTS_DEFAULT: self.default}
        return {name: value for name, value in entries.items() if value}


@dataclass(frozen=True)
class Array:
    """The type `array<element>`."""

    element: "SparkType"


@dataclass(frozen=True)
class Map:
    """The type `map<key, value>`."""

    key: "SparkType"
    value: "SparkType"


@dataclass(frozen=True)
class UserDefined:
    """A type such as an ML vector, which Spark stores as another."""

    stored_as: "SparkType"
    attributes: tuple[tuple[str, str], ...]


@final
@dataclass(frozen=True)
class Schema:
    """The columns of a dataset or a file, or the type of a struct. Names match without case, as in Spark."""

    fields: tuple[Field, ...] = ()

    @classmethod
    def of(cls, fields: Iterable[Field]) -> "Schema":
        """Build a schema from any iterable of fields."""
        return cls(tuple(fields))

    @classmethod
    def from_json(cls, struct: Mapping[str, Any]) -> "Schema":
        """Parse Spark's JSON form, as `StructType.jsonValue()` returns it."""
        return cls.of(map(Field.from_json, struct["fields"]))

    @property
    def type(self) -> dict[str, Any]:
        """Spark's JSON form, for `StructType.fromJson`."""
        fields = [
            {"name": each.name, "type": type_to_json(each.type), "nullable": True, "metadata": each.metadata}
            for each in self.fields
        ]
        return {"type": "struct", "fields": fields}

    @property
    def names(self) -> list[str]:
        """The names of the top-level columns."""
        return [each.name for each in self.fields]

    @cached_property
    def widths(self) -> dict[Path, int]:
        """The width of each top-level CHAR(n) column, by path."""
        return {(each.name,): each.width for each in self.fields if each.width and each.type == "string"}

    @cached_property
    def defaults(self) -> dict[str, str]:
        """Map each top-level column that has a default to that default's SQL."""
        return {each.name: each.default for each in self.fields if each.default}

    def find(self, name: str) -> Field | None:
        """Return the top-level column of this name, ignoring case, or None."""
        return self._by_name.get(name.lower())

    def resolve(self, name: str) -> "tuple[Path, SparkType]":
        """Return the path and the type of a column or a dotted name. Raise `ColumnNotFoundError` if absent."""
        found = find_path(self, name)
        if found is None:
            raise ColumnNotFoundError(f"There is no column {name!r}. The columns are: {', '.join(self.names)}.")
        return found

    def only(self, names: Iterable[str]) -> "Schema":
        """Keep only these top-level columns, in the schema's order."""
        wanted = {name.lower() for name in names}
        return Schema.of(each for each in self.fields if each.name.lower() in wanted)

    def without(self, names: Iterable[str]) -> "Schema":
        """Drop these top-level columns."""
        unwanted = {name.lower() for name in names}
        return Schema.of(each for each in self.fields if each.name.lower() not in unwanted)

    def __add__(self, other: "Schema") -> "Schema":
        return Schema(self.fields + other.without(self.names).fields)

    def __str__(self) -> str:
        return ", ".join(f"{each.name}: {describe(each.type)}" for each in self.fields)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process hashes text differently.
        return Schema, (self.fields,)

    @cached_property
    def _hash(self) -> int:
        return hash(self.fields)

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {each.name.lower(): each for each in reversed(self.fields)}


SparkType: TypeAlias = ScalarType | Schema | Array | Map | UserDefined
# For functions that turn a schema into a schema, and any other type into a type.
SchemaOrType = TypeVar("SchemaOrType", Schema, SparkType)
_KINDS = {Schema: "struct", Array: "array", Map: "map", UserDefined: "udt"}


def kind(type_: SparkType) -> str:
    """Return a type's name without its parameters, such as "long", "decimal" or "struct"."""
    if isinstance(type_, str):
        return type_
    return type_.name if isinstance(type_, ScalarType) else _KINDS[type(type_)]


def common_decimal(numbers: Collection[SparkType]) -> DecimalType:
    """Return the decimal that holds all these integer and decimal types. As in Spark, a long counts as 20 digits."""
    decimals = [it if isinstance(it, DecimalType) else DecimalType(20 if kind(it) == "long" else 10) for it in numbers]
    scale = max((each.scale for each in decimals), default=0)
    return DecimalType(max((each.whole_digits for each in decimals), default=0) + scale, scale)


def type_from_json(stored: str | Mapping[str, Any]) -> SparkType:
    if isinstance(stored, str):
        return scalar_from_json(stored)
    match stored["type"]:
        case "struct":
            return Schema.from_json(stored)
        case "array":
            return Array(type_from_json(stored["elementType"]))
        case "map":
            return Map(type_from_json(stored["keyType"]), type_from_json(stored["valueType"]))
    attributes = sorted((name, value) for name, value in stored.items() if name != "sqlType")
    return UserDefined(type_from_json(stored["sqlType"]), tuple(attributes))


def type_to_json(type_: SparkType) -> str | dict[str, Any]:
    match type_:
        case Schema():
            return type_.type
        case Array(element):
            return {"type": "array", "elementType": type_to_json(element), "containsNull": True}
        case Map(key, value):
            members = {"keyType": type_to_json(key), "valueType": type_to_json(value)}
            return {"type": "map", **members, "valueContainsNull": True}
        case UserDefined(stored_as, attributes):
            return {**dict(attributes), "sqlType": type_to_json(stored_as)}
    return str(type_)


def find_path(type_: SparkType, name: str) -> tuple[Path, SparkType] | None:
    """Resolve a name to its path and type, or None. A field whose name has dots wins over a nested path."""
    is_plain = isinstance(type_, Schema) and type_.find(name)
    path: list[str] = []
    for part in [name] if is_plain else [part.strip("`") for part in re.findall(r"`[^`]*`|[^.]+", name)]:
        found = type_.find(part) if isinstance(type_, Schema) else None
        if found is None:
            return None
        path.append(found.name)
        type_ = found.type
        if found.collations and type_ in ("string", Array("string")):
            type_ = CollatedString() if type_ == "string" else Array(CollatedString())
    return (tuple(path), type_) if path else None


def leaves(type_: SparkType, path: Path = ()) -> Iterator[tuple[Path, ScalarType]]:
    """Yield each scalar's path and type, in Parquet's column order. Arrays and maps add nothing to a path."""
    match type_:
        case Schema(fields):
            for each in fields:
                yield from leaves(each.type, (*path, each.name))
        case Array(inner) | UserDefined(inner):
            yield from leaves(inner, path)
        case Map(key, value):
            yield from leaves(key, path)
            yield from leaves(value, path)
        case _:
            yield path, type_


def with_leaves(type_: SchemaOrType, change: Callable[[ScalarType], ScalarType]) -> SchemaOrType:
    """Apply `change` to each scalar in a type, in the order of `leaves`."""
    match type_:
        case Schema(fields):
            return Schema.of(replace(each, type=with_leaves(each.type, change)) for each in fields)
        case Array(element):
            return Array(with_leaves(element, change))
        case Map(key, value):
            return Map(with_leaves(key, change), with_leaves(value, change))
        case UserDefined(stored_as):
            return replace(type_, stored_as=with_leaves(stored_as, change))
    return change(type_)


def describe(type_: SparkType) -> str:
    match type_:
        case Schema():
            return f"struct<{type_}>"
        case Array(element):
            return f"array<{describe(element)}>"
        case Map(key, value):
            return f"map<{describe(key)}, {describe(value)}>"
    return str(type_) if isinstance(type_, ScalarType) else kind(type_)


def lowered(path: Path) -> Path:
    return tuple(name.lower() for name in path)


def quoted(path: Iterable[str]) -> str:
    """Return a path as a backquoted Spark SQL identifier."""
    return ".".join("`" + name.replace("`", "``") + "`" for name in path)
