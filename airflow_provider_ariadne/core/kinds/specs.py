"""The column indexes that users ask for. DAG files import these, so nothing heavy is imported here."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

from airflow_provider_ariadne.core.errors import InvalidArgumentError

ALL_COLUMNS = "*"


def _normalized_include(given: object) -> str | tuple[str, ...]:
    names = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(name, str) and name for name in names):
        raise InvalidArgumentError(f"include must be a list of column names, or '*' for all columns, not {given!r}.")
    return ALL_COLUMNS if ALL_COLUMNS in names else tuple(dict.fromkeys(names))


class _Spec:
    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def label(self: Any) -> str:
        """The column index's name in reports, which is unique within its dataset."""
        return f"{self.name} (text)" if isinstance(self, Text) else str(self.name)


@dataclass(frozen=True)
class _OnColumn(_Spec):
    column: str

    @property
    def name(self) -> str:
        return self.column


@dataclass(frozen=True)
class Regular(_OnColumn):
    """Every distinct value of `column`, a name or a dotted path. It suits most keys.

    Attributes:
        include: Columns or dotted paths to store with the keys, or `"*"` for all. A query that needs no others then
            reads no data file.
    """

    include: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "include", _normalized_include(self.include))


@dataclass(frozen=True)
class Bloom(_OnColumn):
    """Hashes of `column`. `fpr` bounds the chance that a probe of 10,000 keys reads a file needlessly."""

    fpr: float = 0.01

    def __post_init__(self) -> None:
        if not 0 < self.fpr < 1:
            raise InvalidArgumentError(f"fpr of {self.column!r} must be between 0 and 1, not {self.fpr!r}.")


@dataclass(frozen=True)
class Range(_OnColumn):
    """The least and greatest value of `column` in each row group. It suits data that is sorted by it."""


@dataclass(frozen=True)
class Text(_OnColumn):
    """The words in the string `column`, for searches such as `LIKE '%...%'`. The column may have another index too."""


@dataclass(frozen=True)
class Temporal(_Spec):
    """Makes the dataset the latest row of each key.

    Attributes:
        column: The key, or a tuple of the columns that make it up.
        timestamp_column: The column whose greatest value marks the latest row, or a tuple of it and its tie-breaks.
        deleted: A Spark SQL predicate over the stored columns. A key whose latest row passes it has no row.
        include: Columns to store with every version of the keys, as for `Regular`.
    """

    column: str | tuple[str, ...]
    timestamp_column: str | tuple[str, ...]
    deleted: str | None = None
    include: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "include", _normalized_include(self.include))
        for field in ("column", "timestamp_column"):
            given = getattr(self, field)
            names = tuple(given) if isinstance(given, tuple | list) else (given,)
            if not names or not all(isinstance(name, str) and name for name in names):
                raise InvalidArgumentError(f"Temporal's {field} must be a name or a tuple of names, not {given!r}.")
            object.__setattr__(self, field, names if len(names) > 1 else names[0])
        if self.deleted is not None and not (isinstance(self.deleted, str) and self.deleted.strip()):
            raise InvalidArgumentError(f"Temporal's deleted must be SQL such as \"op = 'd'\", not {self.deleted!r}.")

    @property
    def key_columns(self) -> tuple[str, ...]:
        """`column`, always as a tuple."""
        return (self.column,) if isinstance(self.column, str) else self.column

    @property
    def order_columns(self) -> tuple[str, ...]:
        """`timestamp_column`, always as a tuple."""
        return (self.timestamp_column,) if isinstance(self.timestamp_column, str) else self.timestamp_column

    @property
    def name(self) -> str:
        """The key's first column, which names the column index."""
        return self.key_columns[0]


@dataclass(frozen=True)
class Computed(_Spec):
    """An exact index of `sql_expression`, deterministic Spark SQL over one row. It also becomes the column `name`."""

    name: str
    sql_expression: str


@dataclass(frozen=True)
class Exploded(_Spec):
    """An exact index of the elements of `array_column`, or of `field_path` in each, as the column `as_column`."""

    array_column: str
    field_path: str | None
    as_column: str

    @property
    def name(self) -> str:
        """The name of the column that it adds."""
        return self.as_column


ColumnSpec = Regular | Bloom | Range | Text | Temporal | Computed | Exploded

SPECS_BY_KIND = {spec.__name__.lower(): spec for spec in get_args(ColumnSpec)}


def sql_of(spec: ColumnSpec) -> str:
    """Return the Spark SQL that a spec contains, or an empty string."""
    return spec.sql_expression if isinstance(spec, Computed) else (isinstance(spec, Temporal) and spec.deleted) or ""


def include_of(spec: ColumnSpec) -> str | Sequence[str]:
    """Return the names that a spec includes, or `"*"`."""
    return spec.include if isinstance(spec, Regular | Temporal) else ()


def with_include(spec: ColumnSpec, include: str | Sequence[str]) -> ColumnSpec:
    """Return the spec with another `include`, if its kind has one."""
    return replace(spec, include=include) if isinstance(spec, Regular | Temporal) else spec


def spec_to_json(spec: ColumnSpec) -> dict[str, Any]:
    """Serialize a spec for a manifest or a job."""
    return {"kind": spec.kind, **asdict(spec)}


def spec_from_json(fields: dict[str, Any]) -> ColumnSpec:
    """Deserialize the result of `spec_to_json`."""
    return SPECS_BY_KIND[fields["kind"]](**{name: value for name, value in fields.items() if name != "kind"})
