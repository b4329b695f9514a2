"""Reads the key that a user typed, so that a slip of the hand isn't answered as a key that is absent."""

import re
from dataclasses import dataclass

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.tree import ColumnRef
from airflow_provider_ariadne.core.jobs.values import plain
from airflow_provider_ariadne.core.keys.convert import typed_keys, uuid_typo
from airflow_provider_ariadne.core.scan import Scan, spec_of
from airflow_provider_ariadne.core.schema.model import Array, Map, describe, quoted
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
    if isinstance(type_, Array | Map):
        raise InvalidArgumentError(f"{column} holds many keys in a row. Test it with `ariadne explain --where`.")
    # Whether a binary column holds text shows only in its files, so the query itself checks such a key.
    if type_ in ("string", "binary", "void"):
        return TypedKey(f'"{text}"', _doubt(text))
    [value] = typed_keys(column, [text], type_, spec.spark.setting(TIME_ZONE)).to_pylist()
    if value is None:
        advice = " Look for one key at a time." if "," in text else ""
        raise InvalidArgumentError(f"{text!r} is no value of {column}, whose type is {describe(type_)}.{advice}")
    return TypedKey(str(plain(value)))


def searched_column(index: Scan, label: str) -> ColumnRef | None:
    """Return the column of the text index that has this label, if one does."""
    definition = spec_of(index).stored.snapshot().definition
    name = next((it.name for it in definition.columns if it.spec.kind == "text" and it.spec.label == label), None)
    if name and not definition.schema.fields:
        raise InvalidArgumentError("The dataset has no files, so it holds no text.")
    return definition.column_ref(name) if name else None


def search_for(column: ColumnRef, text: str) -> str:
    """Return a predicate that reads the same files as a search for the text in any case."""
    # These mean something in SQL. To a text index they only separate words, as a space does.
    plain_text = re.sub(r"['\\$]", " ", text.lower())
    return f"contains(lower({quoted(column.path)}), '{plain_text}')"


def _doubt(text: str) -> str:
    if typo := uuid_typo(text):
        return f"It {typo}."
    if text != text.strip():
        return "It starts or ends with a space, which is part of the key."
    return (
        "A comma is part of the key. Look for one key at a time." if re.fullmatch(r"[\w-]+(, ?[\w-]+)+", text) else ""
    )
