"""Splits text into tokens where Spark's lexer does. sqlglot's differs on comments and string escapes."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from airflow_provider_ariadne.core.errors import LimitExceededError

MOST_CHARACTERS = 2_000_000
MOST_NESTING = 200

_TOKEN = re.compile(
    r"""\s*+(?:
      (?P<comment> --(?:\\\n|[^\r\n])*+ | /\* )
    | (?P<string> r'[^']*+' | r"[^"]*+" | '(?:[^'\\]++|\\.|'')*+' | "(?:[^"\\]++|\\.|"")*+" )
    | (?P<quoted> `(?:[^`]++|``)*+` )
    | (?P<number> (?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[+-]?[0-9]++)?(?:bd|[lsydf])?(?!\w) )
    | (?P<name> \w++ )
    | (?P<symbol> \|> | . )
    )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*(?!\+)|\*/")


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def name(self) -> str:
        """The token's identifier without backticks, or "" if it isn't one."""
        if self.kind == "quoted":
            return self.text[1:-1].replace("``", "`")
        return self.text if self.kind == "name" else ""

    @property
    def keyword(self) -> str:
        """An unquoted name in lower case, or a symbol."""
        return self.text.lower() if self.kind in ("name", "symbol") else ""


def split(text: str) -> Iterator[Token]:
    """Yield the tokens and the comments. Hints count as comments."""
    position = 0
    while found := _TOKEN.match(text, position):
        kind = found.lastgroup or ""
        start, position = found.span(kind)
        if found[kind] == "/*":
            position = _end_of_comment(text, position)
        yield Token(kind, text[start:position], start, position)


def tokenize(text: str) -> list[Token]:
    """Return the tokens without the comments."""
    return [token for token in split(text) if token.kind != "comment"]


def _end_of_comment(text: str, position: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, position):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(text)


def require_short(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise LimitExceededError(
            f"The SQL has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Put long lists of keys in a DataFrame or a view, and join with it."
        )


def require_shallow(tokens: Sequence[Token]) -> None:
    if max(depths(tokens), default=0) > MOST_NESTING:
        raise LimitExceededError(
            f"The SQL nests parentheses more than {MOST_NESTING} deep. "
            "A chain of ANDs or ORs needs none, and subqueries can go in a WITH clause."
        )


def depths(tokens: Sequence[Token]) -> Iterator[int]:
    """Yield how many parentheses are open after each token."""
    return accumulate((token.text == "(") - (token.text == ")") for token in tokens)


def dotted_name(tokens: Sequence[Token]) -> tuple[str, ...]:
    """Return the parts of `a.b.c`, or nothing if the tokens are anything else."""
    names = tuple(token.name for token in tokens[::2])
    return names if len(tokens) % 2 and all(names) and all(token.text == "." for token in tokens[1::2]) else ()


def names_in(text: str) -> frozenset[str]:
    """Return every identifier in some SQL, in lower case. The columns that it names are among them."""
    return frozenset(token.name.lower() for token in split(text) if token.name)
