"""Binds one comparison of a column with constants."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import pyarrow as pa
from sqlglot import exp

from airflow_provider_ariadne.core.expressions.functions import Literal
from airflow_provider_ariadne.core.expressions.kernels import InexactError, lower
from airflow_provider_ariadne.core.expressions.leaves import NOT_WITH_A_CONSTANT, ColumnLeaf, Fails, all_of, key_rows
from airflow_provider_ariadne.core.expressions.patterns import Like, Pattern, Wildcard, parse_pattern
from airflow_provider_ariadne.core.expressions.regex import NeedsText, RegexOutlines
from airflow_provider_ariadne.core.expressions.tree import And, Expression, Opaque, Or, leaves_of, to_sql
from airflow_provider_ariadne.core.predicates.coercion import Bounds, bounds_of, compares_exactly
from airflow_provider_ariadne.core.predicates.literals import (
    Constant,
    Setting,
    in_zone,
    is_on,
    read_list,
    read_literal,
    read_local_time,
)
from airflow_provider_ariadne.core.predicates.operands import DayOperand, Operand
from airflow_provider_ariadne.core.predicates.syntax.determinism import earliest, is_deterministic
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed, is_operand
from airflow_provider_ariadne.core.schema.model import INTEGERS, TIMES, describe
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.keys import is_key_type

# Each function's pattern around its literal text.
AFFIXES = {"startswith": "{}%", "endswith": "%{}", "contains": "%{}%"}
_LOCAL_TIME = "only Spark has the session's time zone for this time. A time with an offset needs none"
_NUMBERS = {*INTEGERS, "double"}


class _Unbindable(Exception):
    """Only Spark can evaluate the comparison. The message is the reason that plans give."""


@dataclass(frozen=True)
class Comparisons:
    """Binds the comparisons in one SQL text. A leaf that only rules values out gets an `Opaque` beside it."""

    parsed: Parsed
    setting: Setting
    # Returns Spark's value of a constant expression, or None if Spark hasn't evaluated it.
    value_of: Callable[[str], Constant | None]
    may_be_column: Callable[[str], bool]

    def bind(self, key: Operand, operator: str, values: Sequence[exp.Expr], escape: str = "\\") -> Expression:
        """Bind `key <operator> values`, for a symbol, `in`, `element`, `like`, `ilike`, `rlike` or one of `AFFIXES`."""
        try:
            if key.type == "void":
                raise _Unbindable("it is not yet indexed, so update() would help")
            if not is_key_type(key.type):
                raise _Unbindable(f"a column of type {describe(key.type)} can't prune")
            if operator in ("like", "ilike", "rlike", *AFFIXES):
                return self._pattern(key, operator, values[0], escape)
            if operator == "element":
                return self._element(key, values)
            if key.column.width:
                return _inexact(self._padded(key, operator, values))
            if operator in ("=", ">", ">=") and (text := self._earliest(values[0])):
                operator = ">=" if operator == "=" else operator
                bounds, decides = self._bounded(key, _known([self.value_of(text)])), False
            else:
                bounds, decides = self._bounds(key, operator, values)
            is_equality = operator in ("=", "<=>", "in")
            leaf = key.equal_to(bounds) if is_equality or not bounds else key.compared(operator, *bounds)
            if not all(each.is_point for each in bounds):
                return all_of([leaf, Opaque(_LOCAL_TIME, (key.name,))])
            return leaf if decides else _inexact(leaf)
        except _Unbindable as reason:
            return Opaque(str(reason), (key.name,))

    def bind_negated(self, key: Operand, operator: str, values: Sequence[exp.Expr], escape: str = "\\") -> Expression:
        """Bind `NOT key <operator> values` for the rows where the key isn't NULL."""
        leaf = self.bind(key, operator, values, escape)
        # A pattern comes last, after the range that it implies.
        decisive = leaf.parts[-1] if isinstance(leaf, And) else leaf
        tests = decisive.parts if isinstance(decisive, Or) else (decisive,)
        own = tuple(each for each in tests if isinstance(each, ColumnLeaf) and each.column == key.column)
        if len(own) == len(tests) and not any(isinstance(each, Opaque) for each in leaves_of(leaf)):
            sql = "true" if key.column.is_array else f"NOT {to_sql(decisive)}"
            return Fails(key.column, own, sql=sql)
        return Opaque("an inequality or a NOT rules out too few values to prune", (key.name,))

    def bind_rows(self, keys: Sequence[Operand], columns: Sequence[Sequence[exp.Expr]]) -> Expression | None:
        """Bind `(a, b) IN (...)`, given each column's values. Returns None unless all are literals of its type.

        Spark casts nothing within such tuples, and refuses those of other types.
        """
        ordinals = {}
        for key, values in zip(keys, columns, strict=True):
            constants = [read_literal(self.parsed.tokens_of(value), self.parsed, self.setting) for value in values]
            if key.column.width or not all(each and each.type == key.type != "void" for each in constants):
                return None
            ordinals[key.column] = key.ordinals_at(bounds_of(_known(constants), key.type, self.setting) or [])
        is_whole = len(ordinals) == len(keys) and all(len(each) == len(columns[0]) for each in ordinals.values())
        return key_rows(ordinals) if is_whole else None

    def _padded(self, key: Operand, operator: str, values: Sequence[exp.Expr]) -> Expression:
        if operator not in ("=", "<=>", "in"):
            raise _Unbindable("a CHAR column prunes only by equality and by a prefix")
        bounds, _ = self._bounds(key, operator, values)
        texts = (cast(bytes, each.low).decode(errors="surrogateescape") for each in bounds)
        padded = (text.rstrip(" ").ljust(key.column.width).encode(errors="surrogateescape") for text in texts)
        return key.equal_to([Bounds(each, each) for each in padded])

    def _earliest(self, node: exp.Expr) -> str | None:
        """Return SQL for a lower bound of a value that only increases with the current time."""
        if node.find(exp.Func) is None:
            return None
        return earliest(self.parsed.tokens_of(node), self.parsed, self.setting(TIME_ZONE) == "UTC", self.may_be_column)

    def _bounds(self, key: Operand, operator: str, values: Sequence[exp.Expr]) -> tuple[list[Bounds], bool]:
        """Return the constants' bounds, and whether comparing with them gives exactly Spark's result."""
        listed = read_list(self.parsed.tokens_of(values[0]), self.parsed) if values and operator == "in" else None
        constants = _known([*map(self._constant, values)] if listed is None else listed)
        is_cast_text = key.type != "string" and any(constant.type == "string" for constant in constants)
        # Text that doesn't fit the column is cast to NULL, which `<=>` matches.
        if operator == "<=>" and (constants[0].value is None or is_cast_text):
            raise _Unbindable("it may match NULL, which no index holds")
        bounds = self._bounded(key, constants)
        if key.type == "timestamp" and self.setting(TIME_ZONE) != "UTC" and listed is None:
            bounds = self._in_session_zone(operator, values, constants) or bounds
        decides = (
            all(compares_exactly(constant, key.type, operator == "in") for constant in constants)
            and all(each.is_point for each in bounds)
            and not (isinstance(key, DayOperand) and key.slack)
        )
        return bounds, decides

    def _bounded(self, key: Operand, constants: list[Constant]) -> list[Bounds]:
        bounds = bounds_of(constants, key.type, self.setting)
        if bounds is None:
            theirs = " and ".join(sorted({str(constant.type) for constant in constants} - {"void"}))
            raise _Unbindable(
                f"type mismatch: it is {key.type}, and its comparison with this {theirs} needs a cast that may change "
                f"values. Write the constant as {key.type}"
            )
        return bounds

    def _in_session_zone(self, operator: str, values: Sequence[exp.Expr], constants: list[Constant]) -> list[Bounds]:
        """Return the instants of local times. A running session's rules for its zone come before this machine's."""
        types = {constant.type for constant in constants}
        # Without ANSI mode, IN compares times with text as text, and two instants can share a local time.
        if types == {"timestamp"} or not types <= {*TIMES, "string"}:
            return []
        if operator == "in" and "string" in types and not is_on(self.setting, "spark.sql.ansi.enabled"):
            return []
        texts = (self.parsed.fragment(self.parsed.tokens_of(value)) for value in values)
        instants = [
            self.value_of(f"CAST({text} AS TIMESTAMP_LTZ)") or in_zone(constant, self.setting)
            for text, constant in zip(texts, constants, strict=True)
        ]
        known = [instant for instant in instants if instant]
        return (len(known) == len(instants) and bounds_of(known, "timestamp", self.setting)) or []

    def _element(self, key: Operand, values: Sequence[exp.Expr]) -> Expression:
        """Bind the test that an array holds one of the values."""
        leaf, constants = self.bind(key, "in", values), _known([*map(self._constant, values)])
        # The array functions coerce by other rules than IN. And `arrays_overlap` hashes floats, so -0.0 isn't 0.0.
        is_alike = all(each.type == key.type or {each.type, key.type} <= _NUMBERS for each in constants)
        return leaf if is_alike and (len(values) == 1 or key.type not in ("float", "double")) else _inexact(leaf)

    def _pattern(self, key: Operand, operator: str, value: exp.Expr, escape: str) -> Expression:
        (constant,) = _known([self._constant(value)])
        if (key.type, constant.type) != ("string", "string") or constant.value is None:
            raise _Unbindable(f"type mismatch: only a string prunes by a pattern, and it is {key.type}")
        if operator == "rlike":
            regex = RegexOutlines(constant.value)
            return _inexact(NeedsText(key.column, regex.outlines, regex.ignores_case))
        text = constant.value.decode(errors="replace")
        # Spark matches a pattern after turning invalid bytes into U+FFFD.
        if "\ufffd" in text:
            raise _Unbindable("the pattern may match invalid UTF-8")
        if operator == "ilike":
            try:
                text = lower(pa.array([text]))[0].as_py()
            except InexactError as error:
                raise _Unbindable(str(error)) from None
        if operator in AFFIXES:
            text, escape = AFFIXES[operator].format(re.sub(r"([%_\\])", r"\\\1", text)), "\\"
        match pattern := parse_pattern(text, escape):
            case None:
                raise _Unbindable("the pattern escapes a character that needs no escape")
            case () | (str(),):
                whole = "".join(map(str, pattern)).encode()
                leaf = key.equal_to([Bounds(whole, whole)])
            case _:
                prefix = [key.starting_with(pattern[0].encode())] if isinstance(pattern[0], str) else []
                like = [] if key.column.width else [Like(key.column, pattern, sql=_sql(key, pattern))]
                leaf = all_of([*prefix, *like])
        return _inexact(leaf) if key.column.width or _is_miscounted(pattern) else leaf

    def constant(self, node: exp.Expr) -> Constant | None:
        """Return a literal's value, or None for anything else."""
        return read_literal(self.parsed.tokens_of(self.parsed.unwrapped(node)), self.parsed, self.setting)

    def _constant(self, node: exp.Expr) -> Constant | None:
        if literal := self.constant(node):
            return literal
        if not is_operand(node) or node.find(exp.Column, exp.Query):
            raise _Unbindable(NOT_WITH_A_CONSTANT)
        if not is_deterministic(node, self.parsed):
            raise _Unbindable("the value may differ by the time that the query runs. Pass the value itself")
        tokens = self.parsed.tokens_of(node)
        return self.value_of(self.parsed.fragment(tokens)) or read_local_time(tokens, self.setting)


def _sql(key: Operand, pattern: Pattern) -> str:
    text = "".join(re.sub(r"([%_!])", r"!\1", it) if isinstance(it, str) else it.value for it in pattern)
    return f"{key.sql} LIKE {Literal('string', text).sql} ESCAPE '!'"


def _is_miscounted(pattern: Pattern) -> bool:
    """Return whether some versions of Spark miss short matches, as they take an emoji in `a%b` for two characters."""
    match pattern:
        case (str(prefix), Wildcard.ANY, str(suffix)):
            return max(prefix + suffix) > "\uffff"
    return False


def _inexact(leaf: Expression) -> Expression:
    return all_of([leaf, Opaque()])


def _known(constants: Sequence[Constant | None]) -> list[Constant]:
    if None in constants:
        raise _Unbindable("only Spark can evaluate the constant, and no session is running or it fails")
    return [constant for constant in constants if constant]
