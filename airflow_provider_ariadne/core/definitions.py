"""Reads index definitions from a YAML file or a mapping. DAG files import this, so nothing heavy is imported here."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields, replace
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, get_args, get_type_hints

import msgspec

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.kinds.specs import SPECS_BY_KIND, ColumnSpec, Regular
from airflow_provider_ariadne.core.storage.urls import PathLike

# A column index as users give it: a spec, a name, or a mapping of a `kind` and the arguments of that kind's class.
GivenColumn = ColumnSpec | str | Mapping[str, Any]
# The path of a definitions file, or the mapping of names to arguments that it has under `indexes`.
GivenDefinitions = PathLike | Mapping[str, Any]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


@dataclass(frozen=True)
class IndexDefinition:
    """The arguments of `IndexCatalog.create`, with defaults that make the stored definition match them."""

    sources: Sequence[str]
    format: str | None = None
    exclude: Sequence[str] = ()
    schema: str | None = None
    read_options: Mapping[str, str | bool | int | float] | None = None
    columns: Sequence[ColumnSpec] = ()
    allow_schema_mismatch: bool = True
    sync: bool = True

    def under(self, root: PathLike | None) -> "IndexDefinition":
        """Return a copy whose relative sources start at `root`. A table's name in a catalog is left as it is."""
        if root is None or "catalog" in (self.read_options or {}):
            return self
        folder = os.fspath(root).rstrip("/")
        sources = [each if _is_absolute(each) else f"{folder}/{each.removeprefix('./')}" for each in self.sources]
        return replace(self, sources=sources)


def read_definitions(given: GivenDefinitions) -> dict[str, IndexDefinition]:
    """Validate the definitions and return them by name. An error names the file, the index and the field."""
    if isinstance(given, Mapping):
        is_document = given.keys() == {"indexes"} and "sources" not in _as_mapping(given["indexes"])
        return _definitions(given["indexes"] if is_document else given)
    if not isinstance(given, str | os.PathLike):
        raise InvalidArgumentError(f"Give the indexes as a YAML file's path or as a mapping, not {given!r:.80}.")
    from airflow_provider_ariadne.core.yaml_file import read_yaml

    with _located(os.fspath(given)):
        document = _as_mapping(read_yaml(given))
        if "indexes" not in document:
            raise InvalidArgumentError("The file must start with `indexes:`, with each index under it by name.")
        _refuse_unknown(document, ["indexes"], "field")
        return _definitions(document["indexes"])


def default_source_root(given: GivenDefinitions) -> str | None:
    """Return the folder of a definitions file, where its relative sources start. A mapping has none."""
    return None if isinstance(given, Mapping) else os.path.dirname(os.path.abspath(given))


def column_specs(given: GivenColumn | Iterable[GivenColumn] | None) -> list[ColumnSpec]:
    """Validate one column index or several, and return their specs."""
    specs = []
    for position, column in enumerate(as_list(given, str | Mapping)):
        with _located(f"columns[{position}]"):
            specs.append(column_spec(column))
    return specs


def column_spec(given: GivenColumn) -> ColumnSpec:
    """Validate a column index, and return its spec."""
    spec = Regular(given) if isinstance(given, str) else _spec_from(given) if isinstance(given, Mapping) else given
    if not isinstance(spec, ColumnSpec) or not isinstance(spec.name, str) or not spec.name:
        raise InvalidArgumentError(
            f"{given!r} is not a column index. Use a name, a value such as Regular('id'), "
            "or a mapping such as {kind: bloom, column: url}."
        )
    return spec


def as_list(given: Any, single: type | UnionType = str) -> list[Any]:
    """Return an argument that takes one value or several as a list. An iterable of the type `single` is one value."""
    if given is None:
        return []
    return [given] if isinstance(given, single) or not isinstance(given, Iterable) else [*given]


def is_index_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name)) and ".." not in name and not name.endswith(".")


def require_index_name(name: object) -> None:
    if not is_index_name(name):
        raise InvalidArgumentError(
            f"{name!r} can't name an index. Use up to 128 ASCII letters, digits, '_', '-' and single inner dots."
        )


def _definitions(indexes: object) -> dict[str, IndexDefinition]:
    if not isinstance(indexes, Mapping) or not indexes:
        raise InvalidArgumentError(f"`indexes` must map each index's name to its arguments, not {indexes!r:.80}.")
    definitions = {}
    for name, arguments in indexes.items():
        require_index_name(name)
        with _located(f"Index {name!r}"):
            definitions[name] = _definition(vars(arguments) if isinstance(arguments, IndexDefinition) else arguments)
    return definitions


def _definition(arguments: object) -> IndexDefinition:
    if not isinstance(arguments, Mapping):
        raise InvalidArgumentError(f"Give its arguments, such as `sources` and `columns`, not {arguments!r:.80}.")
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given.keys() & {"sources", "exclude"}:
        paths = as_list(given[name], str | Mapping)
        given[name] = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in paths]
    for name, value in _as_mapping(given.get("read_options")).items():
        if value is None:
            raise InvalidArgumentError(f"read_options: {name} has no value. Put quotes around '', 'null' or '~'.")
    columns = column_specs(given.pop("columns", None))
    definition = IndexDefinition(**_typed_arguments(IndexDefinition, given), columns=columns)
    if not definition.sources or not all(definition.sources):
        raise InvalidArgumentError("sources: Give at least one folder or glob, and no empty ones.")
    if templated := [source for source in definition.sources if "{{" in source]:
        raise InvalidArgumentError(
            f"sources: {templated[0]!r} is a template, and definitions aren't rendered. "
            "Write a relative path, and give the part that varies as the source root."
        )
    names = [(column.name.strip("`").lower(), column.kind == "text") for column in columns]
    if repeated := [column.name for column, name in zip(columns, names, strict=True) if names.count(name) > 1]:
        raise InvalidArgumentError(f"columns: {repeated[0]!r} is there twice. A second column index must be `text`.")
    return definition


def _spec_from(given: Mapping[str, Any]) -> ColumnSpec:
    arguments = dict(given)
    if not isinstance(kind := arguments.pop("kind", None), str):
        raise InvalidArgumentError(f"{given!r:.80} needs a `kind`, one of: {', '.join(SPECS_BY_KIND)}.")
    _refuse_unknown([kind.lower()], SPECS_BY_KIND, "kind")
    spec = SPECS_BY_KIND[kind.lower()]
    return spec(**_typed_arguments(spec, arguments))


def _typed_arguments(class_: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Convert arguments to the types of a dataclass's fields. A field that may be None can be left out."""
    types, arguments = get_type_hints(class_), {}
    declared = {field.name: field for field in fields(class_) if field.init}
    _refuse_unknown(given, declared, "field")
    for name, field in declared.items():
        is_required = field.default is MISSING and field.default_factory is MISSING
        if name in given or (is_required and NoneType in get_args(types[name])):
            try:
                arguments[name] = msgspec.convert(given.get(name), types[name], strict=False)
            except msgspec.ValidationError as error:
                raise InvalidArgumentError(f"{name}: {given[name]!r:.80} has the wrong type. {error}.") from None
        elif is_required:
            raise InvalidArgumentError(f"The field {name!r} is missing.")
    return arguments


def _refuse_unknown(given: Collection[object], known: Collection[str], noun: str) -> None:
    for name in given:
        if name not in known:
            similar = "".join(f" Did you mean {each!r}?" for each in get_close_matches(str(name), known, 1))
            raise InvalidArgumentError(f"Unknown {noun} {name!r}.{similar} The {noun}s are: {', '.join(known)}.")


@contextmanager
def _located(place: str) -> Iterator[None]:
    """Put `place` before the message of a validation error."""
    try:
        yield
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{place}: {error}") from None


def _as_mapping(given: object) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {}


def _is_absolute(source: str) -> bool:
    return source.startswith(("/", "~", "file:")) or "://" in source
