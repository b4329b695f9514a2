"""Finds the literal text that every match of a Java regular expression needs. Spark alone evaluates the expression."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf
from airflow_provider_ariadne.core.segments.selection import comparable

# Alternatives, each with the fragments that it needs.
Needs = tuple[tuple[bytes, ...], ...]
_NOTHING: Needs = ((),)
_MOST_ALTERNATIVES = 32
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
    """The column contains all the fragments of some alternative. It only prunes, so an `Opaque` goes beside it.

    A space in a fragment may also stand for the edge of a line.
    """

    alternatives: Needs
    changes_case: bool

    def matches(self, values: pa.Array) -> np.ndarray:
        return comparable(values.is_valid())


class _Unsupported(Exception):
    """The pattern is invalid, or has syntax that isn't followed here."""


class RegexNeeds:
    """What a pattern needs. That is nothing if it can't be followed."""

    def __init__(self, pattern: bytes) -> None:
        self._pattern, self._position = pattern.decode(errors="replace"), 0
        self.ignores_case = False
        try:
            self.alternatives = self._alternation(0)
        except _Unsupported:
            self.alternatives = _NOTHING

    def _alternation(self, depth: int) -> Needs:
        """Read up to the end of the group, or at depth 0 of the pattern."""
        branches: list[tuple[bytes, ...]] = []
        # A branch's parts so far: a literal character, or what a longer part needs.
        atoms: list[bytes | Needs] = []
        can_repeat = False
        while (token := self._next_token(depth)) and token.lastgroup != "end":
            self.ignores_case |= "i" in (token["flags"] or token["group_flags"] or "")
            match token.lastgroup:
                case "literal" | "escaped":
                    atoms.append(token[0][-1].encode())
                case "edge":
                    atoms.append(b" ")
                case "group":
                    atoms.append(self._alternation(depth + 1))
                case "assertion":
                    self._alternation(depth + 1)
                    atoms.append(_NOTHING)
                case "optional" | "repeated" if not can_repeat:
                    raise _Unsupported
                case "optional":
                    atoms[-1] = _NOTHING
                case "repeated" | "unknown":
                    atoms.append(_NOTHING)
                case "bar":
                    branches += _sequence(atoms)
                    atoms = []
            can_repeat = token.lastgroup not in ("optional", "repeated", "bar", "flags")
        if bool(token) != bool(depth):
            raise _Unsupported
        branches += _sequence(atoms)
        return tuple(branches) if all(branches) and len(branches) <= _MOST_ALTERNATIVES else _NOTHING

    def _next_token(self, depth: int) -> re.Match[str] | None:
        if self._position == len(self._pattern):
            return None
        if depth > _MOST_DEPTH or not (token := _TOKEN.match(self._pattern, self._position)):
            raise _Unsupported
        self._position = token.end()
        return token


def _sequence(atoms: list[bytes | Needs]) -> Needs:
    """Return what some consecutive atoms need. Adjacent characters make one fragment."""
    needs, fragments = _NOTHING, [bytearray()]
    for atom in atoms:
        if isinstance(atom, bytes):
            fragments[-1] += atom
            continue
        fragments.append(bytearray())
        if len(needs) * len(atom) <= _MOST_ALTERNATIVES:
            needs = tuple((*before, *own) for before in needs for own in atom)
    return tuple((*each, *map(bytes, filter(None, fragments))) for each in needs)
