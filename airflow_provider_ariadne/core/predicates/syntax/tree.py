"""Parses tokens with sqlglot, and maps each node of the tree back to its tokens.

sqlglot gives positions only to names, literals and calls. A node's tokens are the longest run that holds its own such
anchors, holds no others, and parses to the same node.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise

from sqlglot import TokenType, exp
from sqlglot.dialects.spark import Spark

from airflow_provider_ariadne.core.expressions.lexer import Token, depths

_SPARK = Spark()
# Bounds the parser's work, since sqlglot backtracks exponentially on some input.
_NODES_PER_TOKEN = 100
# sqlglot first tries each `struct(` as a type. That doubles the time at each level, and escapes the bound above.
_MOST_NESTED_STRUCTS = 8
_MOST_RUNS_TRIED = 200
# sqlglot records no position for these tokens, unless a `sqlglot.meta` comment supplies one.
_UNPLACED = {
    *(TokenType.NULL, TokenType.TRUE, TokenType.FALSE, TokenType.PLACEHOLDER, TokenType.HEX_STRING),
    *(TokenType.CURRENT_DATE, TokenType.CURRENT_TIMESTAMP),
}
# No expression, table or CTE starts or ends with one of these, though sqlglot may skip it there.
_BETWEEN_NODES = {",", ";", "=", "<", ">", "and", "or", "on", "where", "select", "from", "join", "with", "recursive"}
_NOT_ANALYSED = "this kind of statement is not analysed"
_PIPE_OPERATORS = frozenset(
    """
    select extend set drop as where aggregate pivot unpivot tablesample union intersect except minus
    join inner cross left right full semi anti natural order sort cluster distribute limit offset window qualify
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class NodeTokens:
    root: exp.Expr
    tokens: Sequence[Token]
    _found: dict[int, list[Token]] = field(default_factory=dict)

    def tokens_of(self, node: exp.Expr) -> list[Token]:
        """Return a node's tokens, or none if sqlglot synthesized the node or delimits it differently from Spark."""
        if id(node) not in self._found:
            self._found[id(node)] = self._find(node)
        return self._found[id(node)]

    def _find(self, node: exp.Expr) -> list[Token]:
        own = self._anchors(node)
        # The plus before such an operand would be taken for its sign.
        if not own or isinstance(node.parent, exp.Add):
            return []
        first, last, tokens = own[0], own[-1], self.tokens
        # sqlglot drops a unary plus.
        if isinstance(node, exp.Column | exp.Literal) and (not first or tokens[first - 1].text != "+"):
            ends = node.parts if isinstance(node, exp.Column) else [node]
            if (ends[0].meta.get("start"), ends[-1].meta.get("end")) == (tokens[first].start, tokens[last].end - 1):
                return [*tokens[first : last + 1]]
        return next((run for run in islice(self._runs(first, last), _MOST_RUNS_TRIED) if _parses_to(run, node)), [])

    def _runs(self, first: int, last: int) -> Iterator[list[Token]]:
        """Yield the balanced runs of tokens around `first..last` that include no other anchor, widest first."""
        anchors, tokens, depths = self._all_anchors, self.tokens, self._depths
        lowest, highest = anchors[bisect_left(anchors, first) - 1] + 1, anchors[bisect_right(anchors, last)]
        for start in range(lowest, first + 1):
            if start == first or tokens[start].keyword not in _BETWEEN_NODES:
                for stop in range(highest, last, -1):
                    is_end = stop == last + 1 or tokens[stop - 1].keyword not in _BETWEEN_NODES - {">"}
                    if is_end and depths[start] == depths[stop] == min(depths[start:stop]):
                        yield [*tokens[start:stop]]

    def _anchors(self, node: exp.Expr) -> list[int]:
        starts = (each.meta.get("start", each.meta.get("offset")) for each in node.walk())
        return sorted({bisect_right(self._starts, int(start)) - 1 for start in starts if start is not None})

    @cached_property
    def _all_anchors(self) -> list[int]:
        return [-1, *self._anchors(self.root), len(self.tokens)]

    @cached_property
    def _starts(self) -> list[int]:
        return [token.start for token in self.tokens]

    @cached_property
    def _depths(self) -> list[int]:
        return [0, *depths(self.tokens)]


def tree_of(tokens: Sequence[Token] | None) -> tuple[exp.Expr | None, str]:
    """Return the syntax tree, or None and the reason that the tokens can't be parsed."""
    if tokens is None:
        return None, _NOT_ANALYSED
    if _has_pipe(tokens):
        return None, "pipe syntax is not analysed"
    if _struct_depth(tokens) > _MOST_NESTED_STRUCTS:
        return None, "its structs nest too deeply to analyse"
    try:
        tree = _parse(_plain_text(tokens, 0), len(tokens))
    except Exception as error:
        # Its function builders raise all kinds of errors. Whether the text is valid is for Spark to say.
        return None, f"sqlglot can't parse the text ({str(error).partition(chr(10))[0]})"
    return (None, _NOT_ANALYSED) if isinstance(tree, exp.Command) else (tree, "")


def _parse(text: str, length: int, into: type[exp.Expr] | None = None) -> exp.Expr:
    lexed = _SPARK.tokenize(text)
    for before, each in zip([None, *lexed], lexed, strict=False):
        if each.token_type in _UNPLACED or (before and before.token_type == TokenType.COLON):
            each.comments = [f"sqlglot.meta offset={each.start}"]
    parser = _SPARK.parser(max_nodes=_NODES_PER_TOKEN * length)
    (tree,) = filter(None, parser.parse_into(into, lexed, text) if into else parser.parse(lexed, text))
    return tree


def _parses_to(tokens: Sequence[Token], node: exp.Expr) -> bool:
    text = _plain_text(tokens, tokens[0].start)
    with suppress(Exception):
        if isinstance(node, exp.CTE):
            return _parse(f"WITH {text}", len(tokens), exp.With).expressions == [node]
        if isinstance(node, exp.Table) or (node.arg_key == "this" and isinstance(node.parent, exp.From | exp.Join)):
            return _parse(f"FROM {text}", len(tokens), exp.From).this == node
        return _parse(text, len(tokens), exp.Condition) == node
    return False


def _struct_depth(tokens: Sequence[Token]) -> int:
    depths, deepest = [0], 0
    for before, token in pairwise(tokens):
        if token.text == "(":
            depths.append(depths[-1] + (before.keyword in ("struct", "object", "union")))
            deepest = max(deepest, depths[-1])
        elif token.text == ")" and len(depths) > 1:
            depths.pop()
    return deepest


def _has_pipe(tokens: Sequence[Token]) -> bool:
    """Return whether the text uses pipe syntax. Spark accepts `|` for `|>`, which sqlglot takes for a bitwise OR."""
    return any(
        token.text == "|>" or (token.text == "|" != before.text and after.keyword in _PIPE_OPERATORS)
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
    )


def _plain_text(tokens: Sequence[Token], position: int) -> str:
    """Return text for sqlglot that keeps the tokens' offsets, with comments blanked and literals simplified."""
    pieces: list[str] = []
    for token in tokens:
        is_escaped = token.kind == "string" and (
            token.text[0] in "rR" or "\\" in token.text or token.text[0] in token.text[1:-1]
        )
        text = "'" + "x" * (len(token.text) - 2) + "'" if is_escaped else token.text
        if token.kind == "number" and not (pieces and position == token.start and pieces[-1][-1].isalnum()):
            text = text if text.isdigit() else "1" * len(text)
        pieces += [" " * (token.start - position), text]
        position = token.end
    return "".join(pieces)
