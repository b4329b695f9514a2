"""Reads the key that a user typed, so that a slip of the hand isn't answered as a key that is absent."""

import re
from dataclasses import dataclass

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.jobs.values import plain
from airflow_provider_ariadne.core.keys.convert import typed_keys, uuid_typo
from airflow_provider_ariadne.core.scan import Scan, spec_of
from airflow_provider_ariadne.core.schema.model import describe
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE


@dataclass(frozen=True)
class TypedKey:
    # As the query reads it, which for `7,420` in an integer column is 7420.
    shown: str
    # Why it may be mistyped, though the column could hold it.
    doubt: str = ""


def read_key(index: Scan, column: str, text: str) -> TypedKey:
    """Convert the text to the column's type, and raise if no value of that type equals it."""
    spec = spec_of(index)
    definition = spec.stored.snapshot().definition
    type_ = definition.type_of(column) if definition.schema.fields else "void"
    # Whether a binary column holds text shows only in its files, so the query itself checks such a key.
    if type_ in ("string", "binary", "void"):
        return TypedKey(f'"{text}"', _doubt(text))
    [value] = typed_keys(column, [text], type_, spec.spark.setting(TIME_ZONE)).to_pylist()
    if value is None:
        advice = " Look for one key at a time." if "," in text else ""
        raise InvalidArgumentError(f"{text!r} is no value of {column}, whose type is {describe(type_)}.{advice}")
    return TypedKey(str(plain(value)))


def _doubt(text: str) -> str:
    if typo := uuid_typo(text):
        return f"It {typo}."
    if text != text.strip():
        return "It starts or ends with a space, which is part of the key."
    return (
        "A comma is part of the key. Look for one key at a time." if re.fullmatch(r"[\w-]+(, ?[\w-]+)+", text) else ""
    )
