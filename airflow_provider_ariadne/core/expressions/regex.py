"""Finds the literal text that every match of a Java regular expression needs. Spark alone evaluates the expression."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf
from airflow_provider_ariadne.core.segments.selection import as_numpy
from airflow_provider_ariadne.core.segments.terms import GAP

Outlines = tuple[bytes, ...]
_ANYTHING: Outlines = (GAP,)
_MOST_OUTLINES = 32
_MOST_DEPTH = 50
# The syntax whose extent is beyond doubt. The rest, such as nested classes, `\Q` and `(?x)`, matches no token.
_TOKEN = re.compile(
    r"""
      \(\?(?P<flags>[idmsuU-]+)\)
    | (?P<assertion>\(\?<?[=!])
    | (?P<group>\((?!\?) | \(\?(?: > | <[a-zA-Z][a-zA-Z0-9]*> | (?P<group_flags>[idmsuU-]*): ))
    | (?: (?P<optional>[?*] | \{0+(?:,[0-9]*)?\}) | (?P<repeated>\+ | \{[0-9]+(?:,[0-9]*)?\}) ) [?+]?
    | (?P<bar>\|) | (?P<end>\))
    | (?P<edge>[$^])
    | (?P<unknown>\. | \\[aAbBdDefGhHnrRsStvVwWXzZ] | \\[pP]\{[\w=]+\} | \[\^?+(?:\\[^cQN] | (?!&&)[^\\\[\]])+\])
    | \\(?P<escaped>[^a-zA-Z0-9])
    | (?P<literal>[^\\\[({])
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True, eq=False)
class NeedsText(ColumnLeaf):
    """The column contains some outline, as `TextSearch.of` means it. It only prunes, so an `Opaque` goes beside it."""

    outlines: Outlines
    changes_case: bool

    def matches(self, values: pa.Array) -> np.ndarray:
        return as_numpy(values.is_valid())


class _Unsupported(Exception):
    """The pattern is invalid, or has syntax that isn't followed here."""


class RegexOutlines:
    """Parses a pattern into outlines: the literal text of its matches, with gaps. Unsupported syntax gives one gap."""

    def __init__(self, pattern: bytes) -> None:
        self._pattern, self._position = pattern.decode(errors="replace"), 0
        self.ignores_case = False
        try:
            self.outlines = self._alternation(0)
        except _Unsupported:
            self.outlines = _ANYTHING

    def _alternation(self, depth: int) -> Outlines:
        """Read up to the end of the group, or at depth 0 of the pattern."""
        branches: list[bytes] = []
        # The parts of the current branch: characters, classes and groups.
        atoms: list[Outlines] = []
        can_repeat = False
        while (token := self._next_token(depth)) and token.lastgroup != "end":
            self.ignores_case |= "i" in (token["flags"] or token["group_flags"] or "")
            match token.lastgroup:
                case "literal" | "escaped":
                    atoms.append((token[0][-1].encode(),))
                case "edge":
                    atoms.append((b" ",))
                case "group":
                    atoms.append(self._alternation(depth + 1))
                case "assertion":
                    self._alternation(depth + 1)
                    atoms.append(_ANYTHING)
                case "optional" | "repeated" if not can_repeat:
                    raise _Unsupported
                case "optional":
                    atoms[-1] = _ANYTHING
                case "repeated" | "unknown":
                    atoms.append(_ANYTHING)
                case "bar":
                    branches += _sequence(atoms)
                    atoms = []
            can_repeat = token.lastgroup not in ("optional", "repeated", "bar", "flags")
        if bool(token) != bool(depth):
            raise _Unsupported
        branches += _sequence(atoms)
        return tuple(branches) if len(branches) <= _MOST_OUTLINES else _ANYTHING

    def _next_token(self, depth: int) -> re.Match[str] | None:
        if self._position == len(self._pattern):
            return None
        if depth > _MOST_DEPTH or not (token := _TOKEN.match(self._pattern, self._position)):
            raise _Unsupported
        self._position = token.end()
        return token


def _sequence(atoms: list[Outlines]) -> Outlines:
    """Concatenate each choice of the atoms' outlines. An atom that would make too many counts as a gap."""
    outlines: Outlines = (b"",)
    for atom in atoms:
        choices = atom if len(outlines) * len(atom) <= _MOST_OUTLINES else _ANYTHING
        outlines = tuple(before + own for before in outlines for own in choices)
    return outlines
