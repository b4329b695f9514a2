"""Reads calls of the functions that Arrow evaluates. It works on tokens, since sqlglot rewrites calls as it parses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from airflow_provider_ariadne.core.expressions.functions import NAMES, Literal, Term, call
from airflow_provider_ariadne.core.expressions.lexer import Token, dotted_name
from airflow_provider_ariadne.core.expressions.tree import ColumnRef
from airflow_provider_ariadne.core.predicates.literals import Setting, read_literal
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed
from airflow_provider_ariadne.core.schema.model import Map, Path, Schema, kind, lowered
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE

_MOST_TOKENS = 400


@dataclass(frozen=True)
class TermReader:
    """Parses the columns, literals and calls within one node of a statement."""

    parsed: Parsed
    setting: Setting
    # Returns the path that a dotted name means, or (), given the name's first token and its parts.
    resolve: Callable[[Token, Path], Path]
    # Returns the column at a path, if Arrow can read it.
    column_at: Callable[[Path], ColumnRef | None]

    def read(self, tokens: Sequence[Token]) -> Term | None:
        """Return the column, literal or call that the tokens spell, or None if it is anything else."""
        if not 0 < len(tokens) <= _MOST_TOKENS:
            return None
        if literal := self._literal(tokens):
            return literal
        if names := dotted_name(tokens):
            return self._named(tokens[0], names)
        if len(parts := _split(tokens, "|", "|")) > 1:
            return self._call("concat", parts)
        opening = _opening(tokens)
        before, inside = tokens[:opening], tokens[opening + 1 : -1]
        match [token.keyword for token in before], tokens[-1].keyword:
            case [], ")":
                return self.read(inside)
            case ["cast"], ")" if [token.keyword for token in inside[-2:]] == ["as", "date"]:
                return self._call("to_date", [inside[:-2]])
            case ["substring" | "substr"], ")" if len(parts := _split(inside, "from")) == 2:
                return self._call("substring", [parts[0], *_split(parts[1], "for")])
            case [name], ")" if name in NAMES:
                return self._call(NAMES[name], _split(inside, ","))
            case [*_, ":", ":"], "date":
                return self._call("to_date", [before[:-2]])
            case _, "]":
                return self._element(self.read(before), self.read(inside))
        return None

    def _named(self, first: Token, names: Path) -> ColumnRef | None:
        path = self.resolve(first, names)
        if (column := self.column_at(path)) or not path or len(names) < 2:
            return column
        # A map's key keeps its case, so it comes from the text.
        outer = self.resolve(first, names[:-1])
        is_element = lowered((*outer, names[-1])) == lowered(path)
        return self._element(self.column_at(outer), Literal("string", names[-1])) if is_element else None

    def _element(self, container: Term | None, key: Term | None) -> ColumnRef | None:
        """Return a map's element, or a struct's field."""
        match container, key:
            case ColumnRef(type=Map()), Literal():
                return call("element_at", [container, key])
            case ColumnRef(type=Schema(), path=(_, *_)), Literal(value=str(name)):
                return self.column_at((*container.path, name))
        return None

    def _call(self, function: str, parts: Sequence[Sequence[Token]]) -> ColumnRef | None:
        arguments = [each for each in map(self.read, parts) if each]
        return call(function, arguments, partial(self.setting, TIME_ZONE)) if len(arguments) == len(parts) else None

    def _literal(self, tokens: Sequence[Token]) -> Literal | None:
        constant = read_literal(tokens, self.parsed, self.setting)
        if constant is None or is_narrow_number(tokens):
            return None
        if constant.type == "string":
            return Literal("string", constant.value.decode())
        is_supported = kind(constant.type) in ("integer", "long", "decimal", "double", "boolean")
        return Literal(constant.type, constant.value) if is_supported else None


def is_narrow_number(tokens: Sequence[Token]) -> bool:
    """Return whether a literal is a byte or a short, such as `1Y`. Its `Constant` says that it is an integer."""
    return any(token.kind == "number" and token.text[-1] in "yYsS" for token in tokens)


def _depths(tokens: Sequence[Token]) -> list[int]:
    """Return how many brackets enclose each token."""
    depth, depths = 0, []
    for token in tokens:
        depth -= token.keyword in (")", "]")
        depths.append(depth)
        depth += token.keyword in ("(", "[")
    return depths


def _opening(tokens: Sequence[Token]) -> int:
    """Return the place of the bracket that the last token closes, or else of the last token."""
    outer = [place for place, depth in enumerate(_depths(tokens)) if not depth]
    return outer[-2] if tokens[-1].keyword in (")", "]") and len(outer) > 1 else len(tokens) - 1


def _split(tokens: Sequence[Token], *separator: str) -> list[Sequence[Token]]:
    """Split at a run of keywords, outside brackets."""
    parts, start, keywords = [], 0, tuple(token.keyword for token in tokens)
    for place, depth in enumerate(_depths(tokens)):
        if not depth and place >= start and keywords[place : place + len(separator)] == separator:
            parts.append(tokens[start:place])
            start = place + len(separator)
    return [*parts, tokens[start:]]
