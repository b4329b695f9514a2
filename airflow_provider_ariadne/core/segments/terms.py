"""Turns the text that a row must contain into terms to probe in a text index."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.keys import after_prefix
from airflow_provider_ariadne.core.segments.selection import Points, Selection, Span
from airflow_provider_ariadne.core.segments.words import (
    LATER_CHARACTER,
    LONG_WORD_KEY,
    LONGEST_WORD,
    blanked,
    compound_keys,
    fold,
    word_key,
)

# Stands for any text. It is what invalid bytes decode to, and those may be a part of any letter.
GAP = "\ufffd".encode()
# Any of a row's terms is enough to prune safely, so a long text gives only its first.
_MOST_TERMS = 16


@dataclass(frozen=True)
class Term:
    """A matching row has a key in one of `selections`. The first is the quickest to probe."""

    selections: tuple[Selection, ...]


@dataclass(frozen=True)
class TextSearch:
    """A matching row has all the terms of some alternative, or else one of the `exceptions`."""

    # Each has the terms that are likely to prune most first.
    alternatives: tuple[tuple[Term, ...], ...]
    exceptions: Points | None = None

    @classmethod
    def of(cls, outlines: Iterable[bytes], changes_case: bool = False) -> "TextSearch":
        """Return the search for rows that contain one of the outlines: literal text, with a `GAP` for anything else.

        A space may also stand for the edge of a line. With `changes_case`, the row's text may be in another case.
        """
        later = _points(word_key(LATER_CHARACTER.encode())) if changes_case else None
        return cls(tuple(map(_terms, outlines)), later)


def _terms(outline: bytes) -> tuple[Term, ...]:
    pieces = [*_pieces(outline)]
    compounds = sorted({key for piece in pieces for key in compound_keys(piece)}, key=lambda key: (-len(key), key))
    words = {
        _Word(found[0], found.start() > 0, found.end() < len(piece))
        for piece in pieces
        for found in re.finditer(rb"[^ ]+", blanked(piece))
    }
    ranked = sorted(words, key=lambda word: (not word.has_start, -len(word.text), not word.has_end, word.text))
    starts = (Term((Span(key, after_prefix(key), high_open=True),)) for key in compounds[: _MOST_TERMS // 4])
    return (*starts, *(word.term() for word in ranked[:_MOST_TERMS]))


def _pieces(outline: bytes) -> Iterator[bytes]:
    """Fold an outline, and cut it at its gaps and its later characters, which may be another case of a letter."""
    for literal in outline.decode(errors="replace").encode().split(GAP):
        yield from fold(literal).split(f" {LATER_CHARACTER} ".encode())


@dataclass(frozen=True)
class _Word:
    """Letters of an outline. Unless a separator shows the word's start or end, the row's word may go on there."""

    text: bytes
    has_start: bool
    has_end: bool

    def term(self) -> Term:
        if self.has_start and self.has_end:
            return Term((_points(word_key(self.text)),))
        itself = _points(word_key(self.text), LONG_WORD_KEY)
        if len(self.text) >= LONGEST_WORD:
            return Term((itself,))
        return Term((itself, _LongerWords(bytes([len(self.text) + 1]), word=self)))


@dataclass(frozen=True, kw_only=True)
class _LongerWords(Span):
    """The words that hold `word` and more. Keys are ordered by length, so no shorter word is read."""

    word: _Word

    def might_match(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        text = self.word.text
        if not self.word.has_start:
            return super().might_match(lows, highs)
        # For each length there is one range of keys, and a folded word has no byte 0xFF.
        firsts = np.array([bytes([length]) + text for length in range(len(text) + 1, LONGEST_WORD + 1)], object)
        return (firsts + np.array(b"\xff", object)).searchsorted(lows) < firsts.searchsorted(highs, "right")

    def pick(self, entries: pa.Table) -> pa.Table:
        """Return the entries of these words. A few others may come too, whose length byte completes the text."""
        keys, text = flat(entries["key"]), self.word.text
        if self.word.has_start:
            return entries.filter(pc.starts_with(pc.binary_slice(keys, 1, 1 + len(text)), text))
        return entries.filter((pc.ends_with if self.word.has_end else pc.match_substring)(keys, text))


def _points(*keys: bytes) -> Points:
    return Points.of(pa.array(keys, pa.large_binary()))
