"""Converts the text of the page's search box to a query, and flags likely typos that would look like absent keys."""

import re
from dataclasses import dataclass, replace
from datetime import date

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.index import Index
from airflow_provider_ariadne.core.jobs.values import plain
from airflow_provider_ariadne.core.keys.convert import typed_keys, uuid_typo
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec, Text
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import COVERING
from airflow_provider_ariadne.core.scan import Scan, in_files, spec_of
from airflow_provider_ariadne.core.schema.model import Array, Map, SparkType, describe, quoted
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE


@dataclass(frozen=True)
class Search:
    # The query's plan, and a plan that ignores included columns, and so names the files that hold the key.
    plan: Plan
    in_files: Plan
    # The test as it was understood, which for `7,420` in an integer column is `id = 7420`.
    shown: str
    # Why the text may be mistyped, though the column could hold it.
    doubt: str = ""


def prompts(index: Index) -> dict[str, str]:
    """Return what to type for each column index, by its label."""
    definition = spec_of(index).stored.snapshot().definition
    by_type = {Array: "An element", Map: "name=value"}
    return {
        spec.label: "Text to find" if isinstance(spec, Text) else by_type.get(type(_type_of(definition, spec)), "Key")
        for spec in (column.spec for column in definition.columns)
    }


def search(index: Index, label: str, text: str) -> Search:
    """Plan the query for a key, some text, an array's element or a map's entry, depending on the column index."""
    scan = spec_of(index)
    definition, zone = scan.stored.snapshot().definition, scan.spark.setting(TIME_ZONE)
    spec = next((column.spec for column in definition.columns if column.spec.label == label), None)
    if spec is None:
        raise InvalidArgumentError(f"Index {index.name!r} no longer indexes {label}. Reload the page.")
    name, type_ = spec.name, _type_of(definition, spec)

    def planned(query: Scan, keys: dict[str, list[str]] | None, shown: str, doubt: str) -> Search:
        plan = query.explain(keys)
        return Search(plan, in_files(query).explain(keys) if plan.route == COVERING else plan, shown, doubt)

    def where(before: str, after: str, doubt: str = "") -> Search:
        """Plan a predicate, given its SQL before and after the column's name."""
        column = quoted(definition.path_of(name))
        return planned(index.where(f"{before}{column}{after}"), None, f"{before}{name}{after}", doubt)

    def literal(text: str, type_: SparkType) -> str:
        return _literal(_value(name, text, type_, zone), type_)

    match type_:
        case _ if isinstance(spec, Text) and definition.schema.fields:
            # Spark would take `${name}` for a variable. To the index, `$` separates words as a space does.
            found = where("contains(lower(", f"), {literal(text.lower().replace('$', ' '), 'string')})")
            return replace(found, shown=f"{name} contains {literal(text, 'string')}")
        case Array(element):
            return where("array_contains(", f", {literal(text, element)})", _doubt(text, element))
        case Map(key_type, value_type):
            key, equals, value = text.partition("=")
            if not equals:
                raise InvalidArgumentError(f"{name} is a map. Write an entry as name=value.")
            return where("", f"[{literal(key, key_type)}] = {literal(value, value_type)}", _doubt(value, value_type))
    # Whether a binary column holds text shows only in its files, so the query itself converts such a key.
    is_text = type_ in ("string", "binary", "void")
    shown = _literal(text, "string") if is_text else plain(_value(name, text, type_, zone))
    return planned(index, {name: [text]}, f"{name} = {shown}", _doubt(text, type_))


def _type_of(definition: Definition, spec: ColumnSpec) -> SparkType:
    return definition.type_of(spec.name) if definition.schema.fields else "void"


def _value(name: str, text: str, type_: SparkType, zone: str) -> object:
    """Convert text to a type, and raise if no value of that type equals it."""
    [value] = typed_keys(name, [text], type_, zone).to_pylist()
    if value is None:
        advice = " Look for one key at a time." if "," in text else ""
        raise InvalidArgumentError(f"{text!r} is no value of {name}, whose type is {describe(type_)}.{advice}")
    return value


def _literal(value: object, type_: SparkType) -> str:
    """Format a value as a Spark SQL literal."""
    text = str(plain(value))
    match value:
        case str():
            return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"
        case bytes():
            return f"X'{text}'"
        case date():
            return f"{describe(type_)} '{text}'"
    return text


def _doubt(text: str, type_: SparkType) -> str:
    if type_ not in ("string", "binary"):
        return ""
    if typo := uuid_typo(text):
        return f"It {typo}."
    if text != text.strip():
        return "It starts or ends with a space, which is part of the key."
    is_list = re.fullmatch(r"[\w-]+(, ?[\w-]+)+", text)
    return "A comma is part of the key. Look for one key at a time." if is_list else ""
