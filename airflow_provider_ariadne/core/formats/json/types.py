"""Infers the types of JSON values as Spark does, or validates them against a pinned schema."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache, reduce
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.json.records import Record
from airflow_provider_ariadne.core.formats.spellings import FORMAT_OPTIONS, SPARK, spellings
from airflow_provider_ariadne.core.formats.text import shown
from airflow_provider_ariadne.core.formats.textual import whole_decimal, wider
from airflow_provider_ariadne.core.log.layout import Pairs
from airflow_provider_ariadne.core.schema.merging import MOST_FIELDS
from airflow_provider_ariadne.core.schema.model import (
    INTEGER_RANGES,
    INTEGERS,
    Array,
    Field,
    Map,
    Path,
    Schema,
    SparkType,
    describe,
    kind,
)
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP, DecimalType

_CONTAINERS = {"struct": dict, "map": dict, "array": list, "boolean": bool}
_SPECIAL_FLOATS = {"NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"}


class TypeMismatchError(BadFileError):
    """A value doesn't fit the user's schema."""


class SchemaInference:
    """Infers one file's schema. Names keep their case, as Spark's JSON reader is case-sensitive."""

    def __init__(self, options: Mapping[str, str], pinned: Schema | None) -> None:
        self._options, self._pinned, self._fields = options, pinned, 0
        self.schema = Schema()
        self._widest: tuple[int, Path] = (0, ())
        # Spark infers no type from "", and reads it as NULL where a field isn't text.
        self.has_empty_text = False

    def add(self, records: list[Record]) -> None:
        """Merge these records into the schema. A `TypeMismatchError` leaves the schema unchanged."""
        self.schema = self._infer_struct(records, self.schema, self._pinned, ())

    def needing_parse(self, texts: list[str]) -> list[int]:
        """Return the indexes of the JSON texts that may change the schema. msgspec rules out the others quickly."""
        if not self.schema.fields:
            return list(range(len(texts)))
        decode = _decoder(self.schema, bool(self._pinned), self.has_empty_text, (*self._options.items(),)).decode
        indexes = []
        for at, text in enumerate(texts):
            try:
                decode(text)
            except (msgspec.DecodeError, RecursionError):
                indexes.append(at)
        return indexes

    def _infer_struct(self, objects: list[Record], so_far: SparkType, pinned: Schema | None, path: Path) -> Schema:
        columns = defaultdict(list)
        for each in objects:
            for name, value in each.items():
                columns[name].append(value)
        types = {each.name: each.type for each in so_far.fields} if isinstance(so_far, Schema) else {}
        self._widest = max(self._widest, (len(columns.keys() | types), path))
        for name, values in columns.items():
            field = pinned and pinned.find(name)
            self._fields += name not in types
            if self._fields > MOST_FIELDS and not pinned:
                place = ".".join(self._widest[1]) or "its records"
                raise BadFileError(
                    f"it has over {MOST_FIELDS:,} fields. If the names in {place} are data, "
                    "give a schema in which their object is a MAP<STRING, ...>"
                )
            if field or not pinned:
                # With DROPMALFORMED, Spark would drop a record for an empty text, so there it counts as text.
                is_strict, known = self._options["mode"] == "FAILFAST", types.get(name, "void")
                types[name] = self._infer_type(values, known, field and field.type, (*path, name), is_strict)
            elif self._fields <= MOST_FIELDS:
                types[name] = "string"
        return Schema.of(Field(*each) for each in types.items())

    def _infer_type(self, values: list[Any], so_far: SparkType, pinned: Any, path: Path, may_be_empty: bool) -> Any:
        kinds = set(map(type, values)) - {type(None)}
        if so_far == "string" or not kinds:
            return so_far
        if pinned:
            if kind(pinned) not in _CONTAINERS or kinds != {_CONTAINERS[kind(pinned)]}:
                found = {self._validate(value, pinned, path) for value in values if value is not None}
                return LOCAL_TIMESTAMP if LOCAL_TIMESTAMP in (so_far, *found) else pinned
        elif str in kinds and may_be_empty and not any(value for value in values if type(value) is str):
            self.has_empty_text = True
            return self._infer_type([value for value in values if value != ""], so_far, None, path, False)
        if isinstance(pinned, Map):
            inner = [each for value in values if value for each in value.values()]
            return Map(pinned.key, self._infer_type(inner, getattr(so_far, "value", "void"), pinned.value, path, False))
        if kinds == {dict} and kind(so_far) in ("void", "struct"):
            return self._infer_struct(list(filter(None, values)), so_far, pinned, path)
        if kinds == {list} and kind(so_far) in ("void", "array"):
            inner = list(chain.from_iterable(filter(None, values)))
            element = getattr(so_far, "element", "void")
            # For an empty text among numbers, Spark would lose the whole array.
            return Array(self._infer_type(inner, element, pinned and pinned.element, path, may_be_empty=False))
        types: set[SparkType] = {
            "double" if each is float else "boolean" if each is bool else "string" for each in kinds - {int}
        }
        if int in kinds:
            integers = [value for value in values if type(value) is int]
            small = [value for value in integers if -(2**63) <= value < 2**63]
            types |= {"long"} if small else set()
            types |= {whole_decimal(len(str(abs(value)))) for value in set(integers).difference(small)}
        return reduce(wider, types, so_far)

    def _validate(self, value: Any, type_: SparkType, path: Path) -> SparkType:
        name, own = kind(type_), type(value)
        if name in INTEGERS:
            fits = own is int and value in INTEGER_RANGES[name]
        elif name in ("float", "double"):
            fits = own in (int, float) or (own is str and value in _SPECIAL_FLOATS)
        elif isinstance(type_, DecimalType) and own in (int, float):
            fits = abs(value) < 10**type_.whole_digits
        elif name == "decimal" or name in FORMAT_OPTIONS:
            patterns = spellings(tuple(self._options.items()), type_)[SPARK] if own is str and value else []
            found = next((each for each in patterns if re.fullmatch(each.pattern, value, re.ASCII)), None)
            if found and name == "timestamp" and found.type != name and "timeZone" not in self._options:
                return LOCAL_TIMESTAMP
            fits = bool(found) or (name == "timestamp" and own is int)
        else:
            fits = own is _CONTAINERS.get(name, str if name == "binary" else own)
        if not fits:
            raise TypeMismatchError(
                f"the field {'.'.join(path)!r} holds {shown(value)}, but its type is {describe(type_)}. Fix the value, "
                "or give a schema or read options that fit it"
            )
        return type_


@lru_cache(64)
def _decoder(schema: Schema, is_pinned: bool, has_empty_text: bool, options: Pairs) -> msgspec.json.Decoder:
    """Build a msgspec decoder that accepts only records whose fields and types are already in the schema."""

    def model(type_: SparkType) -> Any:
        match type_:
            case Schema(fields):
                # msgspec refuses field names that JSON escapes, so Python parses the records that have one.
                plain = [each for each in fields if not re.search(r'[\x00-\x1f"\\\ud800-\udfff]', each.name)]
                names = {f"f{at}": each.name for at, each in enumerate(plain)}
                members = [(f"f{at}", nullable(each.type), None) for at, each in enumerate(plain)]
                return msgspec.defstruct("Record", members, rename=names, forbid_unknown_fields=True, gc=False)
            case Array(element):
                return list[nullable(element, False)]  # type: ignore[misc]
            case Map(_, value):
                return dict[str, nullable(value)]  # type: ignore[misc]
            case str() if type_ in INTEGERS:
                return Annotated[int, msgspec.Meta(ge=INTEGER_RANGES[type_][0], le=INTEGER_RANGES[type_][-1])]
            case DecimalType() if is_pinned:
                top = 10**type_.whole_digits
                return Annotated[float, msgspec.Meta(gt=-float(top), lt=float(top))]
            case _ if kind(type_) in FORMAT_OPTIONS:
                patterns = spellings(options, kind(type_))[SPARK]
                is_zoned = type_ == "timestamp" and "timeZone" not in dict(options)
                known = "|".join(each.pattern for each in patterns[:3] if each.type == "timestamp" or not is_zoned)
                return Annotated[str, msgspec.Meta(pattern=rf"(?a)\A(?:{known or '(?!)'})\Z")]
        return {"double": float, "float": float, "boolean": bool}.get(str(type_), type(None))

    def nullable(type_: SparkType, may_be_empty: bool = has_empty_text) -> Any:
        if type_ in ("string", "variant"):
            return msgspec.Raw
        null = Literal["", None] if may_be_empty else None
        return model(type_) | null | (int if kind(type_) == "timestamp" else None)

    record = model(schema)
    return msgspec.json.Decoder(record | list[record])  # type: ignore[valid-type]
