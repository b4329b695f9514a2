"""Merges the schemas of files into the dataset's.

A file's schema has *observed* types. They are Spark's, except that `void` means that the file has no value there, and
that `Refined` and `AllNull` say what else the file shows. `without_notes` drops all of this.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.schema.model import (
    Array,
    Map,
    Path,
    Schema,
    SchemaOrType,
    SparkType,
    describe,
    kind,
    with_leaves,
)
from airflow_provider_ariadne.core.schema.scalars import AllNull, Refined, ScalarType

MOST_FIELDS = 10_000

Widen = Callable[[SparkType, SparkType], SparkType | None]


class TypeConflictError(BadFileError):
    """Two files give a column types that no single type can hold."""

    def __init__(self, path: Path, first: SparkType, second: SparkType) -> None:
        super().__init__(path, first, second)
        self.path, self.first, self.second = path, first, second

    def __str__(self) -> str:
        return f"column {'.'.join(self.path)!r} is both {described(self.first)} and {described(self.second)}"


def merge(first: Schema, second: Schema, widen: Widen, path: Path = ()) -> Schema:
    """Return the fields of both schemas, in the first's case and order. Raise `TypeConflictError` on a conflict."""
    shared = (
        replace(each, type=_merged(each.type, other.type, widen, (*path, each.name)))
        if (other := second.find(each.name)) and other.type != each.type
        else each
        for each in first.fields
    )
    return Schema.of(shared) + second


def _merged(first: SparkType, second: SparkType, widen: Widen, path: Path) -> SparkType:
    if first == second or "void" in (first, second):
        return second if first == "void" else first
    if isinstance(first, AllNull) and isinstance(second, AllNull):
        one, other = first.declared, second.declared
        return AllNull(wider if isinstance(wider := widen(one, other), ScalarType) else min(one, other, key=str))
    if "void" in (kind(first), kind(second)):
        # The declared type of an all-NULL column yields to that of any file with values.
        return second if kind(first) == "void" else first
    match first, second:
        case Schema(), Schema():
            return merge(first, second, widen, path)
        case Array(), Array():
            return Array(_merged(first.element, second.element, widen, path))
        case Map(), Map():
            return Map(_merged(first.key, second.key, widen, path), _merged(first.value, second.value, widen, path))
    if (wider := widen(first, second)) is None:
        raise TypeConflictError(path, first, second)
    return wider


def declared(type_: SparkType) -> SparkType:
    return type_.declared if isinstance(type_, AllNull) else type_


def without_notes(observed: SchemaOrType, empty_type: str = "void") -> SchemaOrType:
    """Convert observed types to plain ones: `SMALL_LONG` becomes "long", and a column with no type `empty_type`."""

    def plain(leaf: ScalarType) -> ScalarType:
        if isinstance(leaf, AllNull):
            return plain(leaf.declared)
        return leaf.name if isinstance(leaf, Refined) else leaf

    return with_leaves(observed, lambda leaf: empty_type if leaf == "void" else plain(leaf))


def described(observed: SparkType) -> str:
    return describe(without_notes(observed))


def in_name_order(type_: SchemaOrType) -> SchemaOrType:
    """Sort the fields of every struct by name, as Spark's JSON inference does."""
    match type_:
        case Schema(fields):
            ordered = sorted(fields, key=lambda each: each.name.encode("utf-16-be", "surrogatepass"))
            return Schema.of(replace(each, type=in_name_order(each.type)) for each in ordered)
        case Array(element):
            return Array(in_name_order(element))
    return type_


def without_empty_structs(schema: Schema) -> Schema:
    """Drop the fields that are only ever `{}` or arrays of it, as Spark's JSON inference does."""

    def kept(type_: SparkType) -> SparkType | None:
        if isinstance(type_, Array):
            return (element := kept(type_.element)) and Array(element)
        if isinstance(type_, Schema):
            return inner if (inner := without_empty_structs(type_)).fields else None
        return type_

    return Schema.of(replace(each, type=type_) for each in schema.fields if (type_ := kept(each.type)))


def paired_leaves(
    one: SparkType, other: SparkType, path: Path = ()
) -> Iterator[tuple[Path, SparkType, SparkType | None]]:
    """Walk two types together, and yield the path and both types wherever they stop nesting alike.

    A field that only the first has comes with None.
    """
    match one, other:
        case Schema(), Schema():
            for each in one.fields:
                found, inner = other.find(each.name), (*path, each.name)
                yield from paired_leaves(each.type, found.type, inner) if found else [(inner, each.type, None)]
        case Array(), Array():
            yield from paired_leaves(one.element, other.element, path)
        case Map(), Map():
            yield from paired_leaves(one.key, other.key, path)
            yield from paired_leaves(one.value, other.value, path)
        case _:
            yield path, one, other


def left_out(observed: Schema, pinned: Schema) -> list[Path]:
    """Return the path of each field, at any depth, that the files have and a pinned schema lacks."""
    return [path for path, _, kept in paired_leaves(observed, pinned) if kept is None]
