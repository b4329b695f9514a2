"""Holds parsed SQL. sqlglot gives only the structure: names, values and the SQL sent to Spark come from the text."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from airflow_provider_ariadne.core.expressions.lexer import Token, dotted_name, require_shallow, require_short, split
from airflow_provider_ariadne.core.predicates.syntax.tree import NodeTokens, tree_of

Arguments = Mapping[str, object] | Sequence[object] | None


class Extent(NamedTuple):
    """A half-open range of character offsets in the text."""

    start: int
    end: int

    @classmethod
    def of(cls, tokens: Sequence[Token]) -> "Extent":
        return cls(tokens[0].start, tokens[-1].end)


@dataclass(frozen=True, eq=False)
class Parsed:
    text: str
    tokens: list[Token]
    tree: exp.Expr | None
    # The reason that the tree can't be trusted for pruning, or "" if it can.
    unsupported: str
    arguments: Arguments

    @classmethod
    def of(
        cls,
        text: str,
        arguments: Arguments = None,
        analysable: Callable[[Sequence[Token]], Sequence[Token] | None] = lambda tokens: tokens,
    ) -> "Parsed":
        require_short(text)
        everything = list(split(text))
        tokens = [token for token in everything if token.kind != "comment"]
        require_shallow(tokens)
        tree, unsupported = tree_of(analysable(tokens))
        if "${" in text:
            unsupported = "Spark substitutes ${...} in the text"
        if any(token.text.startswith("/*") and "/*" in token.text[2:] for token in everything):
            unsupported = "the text has a comment within a comment"
        return cls(text, tokens, tree, unsupported, arguments)

    @cached_property
    def keywords(self) -> list[str]:
        return [token.keyword for token in self.tokens]

    @cached_property
    def names(self) -> frozenset[str]:
        """Every identifier in the text, in lower case."""
        return frozenset(token.name.lower() for token in self.tokens if token.name)

    def tokens_of(self, node: exp.Expr) -> list[Token]:
        """Return a node's tokens, or none if sqlglot synthesized the node or delimits it differently from Spark."""
        return self._positions.tokens_of(node)

    @cached_property
    def _positions(self) -> NodeTokens:
        assert self.tree
        return NodeTokens(self.tree, self.tokens)

    def unwrapped(self, node: exp.Expr) -> exp.Expr:
        """Strip a node's parentheses, unless a unary plus precedes them: sqlglot drops it, but Spark casts by it."""
        while isinstance(node, exp.Paren) and [token.text for token in self.tokens_of(node)[:1]] == ["("]:
            node = node.this
        return node

    def name_of(self, node: exp.Expr) -> tuple[str, ...]:
        """Return the name parts of a plain column reference, or () for any other node."""
        node = self.unwrapped(node)
        return dotted_name(self.tokens_of(node)) if isinstance(node, exp.Column | exp.Dot) else ()

    @cached_property
    def markers(self) -> list[Token]:
        return [token for token in self.tokens if token.text == "?"]

    @cached_property
    def named_arguments(self) -> dict[str, object]:
        """The statement's arguments by name, with each `?` under the name that `fragment` gives it."""
        if isinstance(self.arguments, Mapping):
            return dict(self.arguments)
        return {marker_name(token): value for token, value in zip(self.markers, self.arguments or (), strict=False)}

    def fragment(self, tokens: Sequence[Token], edits: Iterable[tuple[Extent, str]] = ()) -> str:
        """Return the text of consecutive tokens. Each `?` becomes a named marker, so fragments can be reordered."""
        named = [(Extent.of([token]), f" :{marker_name(token)} ") for token in tokens if token.text == "?"]
        return self.edited(Extent.of(tokens), [*edits, *named])

    def edited(self, extent: Extent, edits: Iterable[tuple[Extent, str]]) -> str:
        """Return part of the text with replacements applied. Where two overlap, the outer one wins."""
        (position, stop), pieces = extent, []
        for (start, end), new in sorted(edits, key=lambda edit: (edit[0].start, -edit[0].end)):
            if position <= start and end <= stop:
                pieces += [self.text[position:start], new]
                position = end
        return "".join([*pieces, self.text[position:stop]])


def marker_name(marker: Token) -> str:
    return f"ariadne_marker_{marker.start}"


def names_of(column: exp.Column) -> tuple[str, ...]:
    return tuple(part.name for part in column.parts)


def operands(node: exp.Expr, connector: type[exp.Connector]) -> Iterator[exp.Expr]:
    """Yield the operands of a chain of ANDs or ORs, without recursion, since there may be thousands."""
    stack = [node]
    while stack:
        part = stack.pop()
        if isinstance(part, exp.Paren):
            stack.append(part.this)
        elif isinstance(part, connector):
            stack += [part.expression, part.this]
        else:
            yield part


def is_operand(node: exp.Expr) -> bool:
    """Return whether the node is a value, and not a predicate, whose precedence sqlglot may get wrong.

    Spark parses `a = b IN (c)` as `(a = b) IN (c)`, and sqlglot as `a = (b IN (c))`.
    """
    return not isinstance(node, exp.Predicate | exp.Connector | exp.Not | exp.Escape | exp.RegexpLike)


def columns_in(node: exp.Expr) -> Iterator[exp.Column]:
    """Return the column references within a node, leaving out lambda variables."""
    bound = {
        id(column)
        for function in node.find_all(exp.Lambda)
        for column in function.find_all(exp.Column)
        if column.parts[0].name.lower() in (variable.name.lower() for variable in function.expressions)
    }
    return (column for column in node.find_all(exp.Column) if id(column) not in bound)
