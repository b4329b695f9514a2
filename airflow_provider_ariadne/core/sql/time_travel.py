"""Takes the `TIMESTAMP AS OF` clauses off a statement's references to indexes."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.lexer import Token, depths
from airflow_provider_ariadne.core.predicates.syntax.parsed import Arguments

_CLAUSES = (["timestamp", "as", "of"], ["system_time", "as", "of"])
_UNITS = {"year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond", "to"}


@dataclass(frozen=True)
class TimeClause:
    """A constant expression that gives the time, with the arguments of its markers."""

    sql: str
    arguments: Arguments


def take_clauses(
    text: str, tokens: Sequence[Token], arguments: Arguments, references: Sequence[int]
) -> tuple[str, Arguments, dict[int, TimeClause]]:
    """Return the text with spaces for its clauses, the other markers' arguments, and each clause by its table's start.

    `references` are the places among the tokens at which `ariadne.<name>` starts.
    """
    words, clauses = [token.keyword for token in tokens], {}
    for place in reversed(references):
        after = place + 3 + (words[place + 3 : place + 4] == ["for"])
        if words[after : after + 3] not in _CLAUSES:
            continue
        first, end = after + 3, _end_of_expression(tokens, after + 3)
        own = arguments
        if isinstance(arguments, list):
            low, high = words[:first].count("?"), words[:end].count("?")
            own, arguments = arguments[low:high], arguments[:low] + arguments[high:]
        start, stop = tokens[place + 3].start, tokens[end - 1].end
        clauses[tokens[place].start] = TimeClause(text[tokens[first].start : stop], own or None)
        text = text[:start] + " " * (stop - start) + text[stop:]
    return text, arguments, clauses


def _end_of_expression(tokens: Sequence[Token], at: int) -> int:
    """Return the place after operands that are joined by operators, where the table's alias may follow."""
    words = [token.keyword or token.kind for token in tokens] + ["", ""]
    while words[at]:
        while words[at] in ("-", "+", ":", "|"):
            at += 1
        if words[at] == "interval":
            at += 1
            while words[at] in ("number", "string") or words[at].removesuffix("s") in _UNITS:
                at += 1
        else:
            # A function's name before its arguments, or a type before its literal.
            at += words[at].isidentifier() and tokens[at].kind == "name" and words[at + 1] in ("(", "string")
            at += next((count for count, depth in enumerate(depths(tokens[at:]), 1) if depth <= 0), len(words))
        if at > len(tokens):
            break
        if words[at] not in ("-", "+", "*", "/", ":", "|"):
            return at
        at += 1
    raise InvalidArgumentError("TIMESTAMP AS OF needs a time after it, such as '2024-01-31 10:00:00'.")
