"""The table of Spark functions that Arrow evaluates. To add one, give it an entry here and a line in its test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.expressions import kernels
from airflow_provider_ariadne.core.expressions.tree import ColumnRef, Formula
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import INTEGERS, TIMES, Map, SparkType, common_decimal, kind
from airflow_provider_ariadne.core.segments.keys import is_key_type


@dataclass(frozen=True)
class Literal:
    """A constant argument, which isn't NULL."""

    type: SparkType
    value: str | int | float | Decimal

    @property
    def sql(self) -> str:
        if not isinstance(self.value, str):
            return str(self.value) if self.type == "integer" else f"CAST('{self.value}' AS {self.type})"
        is_plain = self.value.isprintable() and not {*self.value} & {*"'\\$"}
        return f"'{self.value}'" if is_plain else f"CAST(X'{self.value.encode().hex()}' AS STRING)"


Term: TypeAlias = ColumnRef | Literal
# Returns the result's type for some arguments, or None if only Spark can evaluate the call.
Signature: TypeAlias = Callable[[Sequence[Term]], SparkType | None]


@dataclass(frozen=True)
class Function:
    result: Signature
    # Takes an array for each column, and a Python value for each literal.
    kernel: Callable[..., pa.Array]
    aliases: tuple[str, ...] = ()


def _takes(result: SparkType, column: SparkType, *literals: SparkType, optional: int = 0) -> Signature:
    """Return the signature of a function of one column and some literals, of which the last may be optional."""

    def signature(arguments: Sequence[Term]) -> SparkType | None:
        is_given = len(arguments) > len(literals) - optional and all(isinstance(it, Literal) for it in arguments[1:])
        return result if is_given and [it.type for it in arguments] == [column, *literals][: len(arguments)] else None

    return signature


def common_type(types: Sequence[SparkType]) -> SparkType | None:
    """Return the type that Spark widens these to, if ANSI mode makes no difference and Arrow's cast is Spark's."""
    distinct = {*types}
    if len(distinct) == 1:
        return types[0] if is_key_type(types[0]) else None
    if distinct <= {*INTEGERS}:
        return max(distinct, key=INTEGERS.index)
    if "double" in distinct and distinct <= {*INTEGERS, "float", "double"}:
        return "double"
    if {*map(kind, distinct)} <= {"integer", "long", "decimal"} and common_decimal(distinct).precision <= 38:
        return common_decimal(distinct)
    return None


def _coalesced(arguments: Sequence[Term]) -> SparkType | None:
    if any(each.type == "double" for each in arguments):
        # Python converts a decimal literal to a double as Spark does.
        arguments = [each for each in arguments if not (isinstance(each, Literal) and kind(each.type) == "decimal")]
    return common_type([each.type for each in arguments])


def _cased(opposite: str, arguments: Sequence[Term]) -> SparkType | None:
    # Spark's optimizer may drop the inner call of `lower(upper(s))`, which changes the result for ß.
    return None if any(f"{opposite}(" in each.sql.lower() for each in arguments) else _TEXT(arguments)


def _split_part(arguments: Sequence[Term]) -> SparkType | None:
    has_zero = any(isinstance(each, Literal) and not each.value for each in arguments)
    return None if has_zero else _takes("string", "string", "string", "integer")(arguments)


def _element(arguments: Sequence[Term]) -> SparkType | None:
    match arguments:
        case [ColumnRef(type=Map("string", value)), Literal("string")]:
            return value
        case [ColumnRef(type=Map("integer" | "long", value)), Literal("integer")]:
            return value
    return None


def _lookup(maps: pa.Array, key: str | int) -> pa.Array:
    return pc.map_lookup(maps, pa.scalar(key, maps.type.key_type), "first")


def _dated(arguments: Sequence[Term]) -> SparkType | None:
    return "date" if len(arguments) == 1 and arguments[0].type in ("string", *TIMES) else None


def _date(values: pa.Array, zone: str = "") -> pa.Array:
    if values.type == pa.string():
        return kernels.parse_date(values)
    return (kernels.local_time(values, zone) if zone else values).cast(pa.date32(), safe=False)


_TEXT = _takes("string", "string")
FUNCTIONS = {
    "lower": Function(partial(_cased, "upper"), kernels.lower, ("lcase",)),
    "upper": Function(partial(_cased, "lower"), kernels.upper, ("ucase",)),
    "trim": Function(_TEXT, lambda texts: pc.ascii_trim(texts, " "), ("btrim",)),
    "ltrim": Function(_TEXT, lambda texts: pc.ascii_ltrim(texts, " ")),
    "rtrim": Function(_TEXT, lambda texts: pc.ascii_rtrim(texts, " ")),
    "length": Function(_takes("integer", "string"), kernels.length, ("len", "char_length", "character_length")),
    "substring": Function(_takes("string", "string", "integer", "integer", optional=1), kernels.substring, ("substr",)),
    "split_part": Function(_split_part, kernels.split_part),
    "concat": Function(
        lambda parts: "string" if {it.type for it in parts} <= {"string", *INTEGERS} else None, kernels.concat
    ),
    "coalesce": Function(_coalesced, pc.coalesce, ("nvl", "ifnull")),
    "element_at": Function(_element, _lookup, ("try_element_at",)),
    "to_date": Function(_dated, _date, ("date",)),
    "bigint": Function(_takes("long", "string"), kernels.parse_integer),
}
NAMES = {alias: name for name, function in FUNCTIONS.items() for alias in (name, *function.aliases)}


@dataclass(frozen=True)
class Call(Formula):
    """A function of the table, applied to columns and literals."""

    function: str
    arguments: tuple[Term, ...]
    type: SparkType
    # The session's time zone, if the function takes an instant's local time.
    zone: str = ""

    @property
    def columns(self) -> tuple[ColumnRef, ...]:
        return tuple(each for each in self.arguments if isinstance(each, ColumnRef))

    @property
    def sql(self) -> str:
        return f"{self.function}({', '.join(each.sql for each in self.arguments)})"

    @property
    def keeps_nulls(self) -> bool:
        """Whether it is NULL for a row of NULLs."""
        inner = (each.formula for each in self.columns if each.formula)
        return self.function != "coalesce" and all(isinstance(each, Call) and each.keeps_nulls for each in inner)

    def values(self, rows: pa.Table) -> pa.Array:
        given = [each.value if isinstance(each, Literal) else each.values(rows) for each in self.arguments]
        if self.function == "coalesce":
            given = [widened(each, self.type) for each in given]
        return FUNCTIONS[self.function].kernel(*given, *filter(None, [self.zone]))


def widened(values: pa.Array | str | float | Decimal, type_: SparkType) -> pa.Array:
    """Cast to a `common_type`. As in Spark, a long may lose digits as a double."""
    if not isinstance(values, pa.Array):
        return pa.scalar(float(values) if type_ == "double" else values, to_arrow(type_))
    if kind(type_) == "decimal" and pa.types.is_integer(values.type):
        values = values.cast(pa.decimal128(20))
    return values.cast(to_arrow(type_), safe=False)


def call(function: str, arguments: Sequence[Term], zone: Callable[[], str] = lambda: "") -> ColumnRef | None:
    """Return the column that a function gives, or None if only Spark can evaluate the call.

    Every spelling of a call gives an equal column, whose name is its SQL.
    """
    columns = [each for each in arguments if isinstance(each, ColumnRef)]
    if not (columns and all(each.is_plain for each in columns)):
        return None
    if (type_ := FUNCTIONS[function].result(arguments)) is None:
        return None
    # A session that has yet to start has no zone, which the kernel then refuses.
    is_zoned = function == "to_date" and arguments[0].type == "timestamp"
    formula = Call(function, tuple(arguments), type_, (zone() or "?") if is_zoned else "")
    return ColumnRef(formula.sql.replace("`", ""), type_, formula=formula)


def before_case_change(column: ColumnRef) -> ColumnRef:
    """Return the column beneath any `lower` and `upper`."""
    while isinstance(column.formula, Call) and column.formula.function in ("lower", "upper"):
        (column,) = column.formula.columns
    return column


def map_element(column: ColumnRef) -> tuple[ColumnRef, Literal] | None:
    """Return the map and the key, if the column is an element of a map."""
    match column.formula:
        case Call("element_at", (ColumnRef() as map_, Literal() as key)):
            return map_, key
    return None
