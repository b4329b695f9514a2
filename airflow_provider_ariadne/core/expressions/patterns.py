"""The leaf for LIKE, ILIKE, `contains`, `startswith` and `endswith`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.expressions.kernels import require_utf8
from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf
from airflow_provider_ariadne.core.expressions.tree import verdicts


class Wildcard(Enum):
    ANY = "%"
    ONE = "_"


# Literal text and wildcards, which together match a whole value. No text is empty or follows another.
Pattern = tuple[str | Wildcard, ...]


def parse_pattern(text: str, escape: str) -> Pattern | None:
    """Parse a LIKE pattern. Returns None if it escapes a character that needs no escape, which Spark refuses."""
    pieces: list[str | Wildcard] = []
    for escaped, character in re.findall(f"({re.escape(escape)}?)(.)", text, re.DOTALL):
        if character not in f"%_{escape}" if escaped else character == escape:
            return None
        pieces.append(Wildcard(character) if character in "%_" and not escaped else character)
    pattern: list[str | Wildcard] = []
    for wildcard, group in groupby(pieces, lambda piece: piece if isinstance(piece, Wildcard) else None):
        run = [*group]
        pattern += ["".join(map(str, run))] if wildcard is None else run[: 1 if wildcard is Wildcard.ANY else None]
    return tuple(pattern)


@dataclass(frozen=True, eq=False)
class Like(ColumnLeaf):
    """The column matches a pattern. As in Spark, ILIKE is a LIKE of `lower(column)`, with the pattern in lower case."""

    pattern: Pattern

    @property
    def is_total(self) -> bool:
        has_one_text = [type(it) for it in self.pattern if it is not Wildcard.ANY] == [str]
        return super().is_total and has_one_text and Wildcard.ANY in self.pattern

    def matches(self, values: pa.Array) -> np.ndarray:
        match self.pattern:
            case (Wildcard.ANY, str(text), Wildcard.ANY):
                # RE2 searches with memchr, and so is several times as fast as `match_substring`.
                return verdicts(pc.match_substring_regex(values.view(pa.binary()), _escaped(text.encode())))
            case (str(text), Wildcard.ANY):
                return verdicts(pc.starts_with(values, text))
            case (Wildcard.ANY, str(text)):
                return verdicts(pc.ends_with(values, text))
            case (Wildcard.ANY,):
                return verdicts(values.is_valid())
        wildcards = {Wildcard.ANY: ".*", Wildcard.ONE: "."}
        parts = (_escaped(map(ord, it)) if isinstance(it, str) else wildcards[it] for it in self.pattern)
        return verdicts(pc.match_substring_regex(require_utf8(values), f"(?s)^{''.join(parts)}$"))


def _escaped(codes: Iterable[int]) -> str:
    """Return a regular expression for these bytes or code points."""
    return "".join(rf"\x{{{code:x}}}" for code in codes)
