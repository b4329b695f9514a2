"""Turns the text that a row must contain into terms to probe in a text index."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.keys import after_prefix
from airflow_provider_ariadne.core.segments.selection import Points, Selection, Span
from airflow_provider_ariadne.core.segments.words import (
    LATER_CHARACTER,
    LENGTH_BYTES,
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

    @cached_property
    def _ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the keys that start with the word, for each length. No folded word has a byte 0xFF."""
        firsts = LENGTH_BYTES[len(self.word.text) + 1 :] + np.array(self.word.text, object)
        return firsts, firsts + np.array(b"\xff", object)

    def might_match(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        if not self.word.has_start:
            return super().might_match(lows, highs)
        firsts, lasts = self._ranges
        return lasts.searchsorted(lows) < firsts.searchsorted(highs, "right")

    def pick(self, entries: pa.Table) -> pa.Table:
        keys, text = flat(entries["key"]), self.word.text
        if self.word.has_start:
            return entries.filter(pc.starts_with(pc.binary_slice(keys, 1, 1 + len(text)), text))
        return entries.filter(pc.ends_with(keys, text)) if self.word.has_end else entries.take(_holding(keys, text))


def _holding(keys: pa.Array, text: bytes) -> np.ndarray:
    """Return the positions of the keys in which a match of the text starts. Rarely, one runs on into the next key.

    Searching the keys' bytes as one buffer is several times as fast as Arrow's search of each key.
    """
    offsets = np.frombuffer(keys.buffers()[1], np.int64, len(keys) + 1, 8 * keys.offset)
    data = np.frombuffer(keys.buffers()[2], np.uint8, offsets[-1] - offsets[0], offsets[0])
    # A match of 2n - 1 bytes covers an aligned integer of n bytes, which holds one of n parts of the text.
    width = max(each for each in (1, 2, 4) if 2 * each - 1 <= len(text))
    integers = data[: len(data) // width * width].view(f"u{width}")
    parts = (np.frombuffer(text, integers.dtype, 1, place) for place in range(width))
    starts = np.concatenate([np.flatnonzero(integers == part) * width - place for place, part in enumerate(parts)])
    starts = starts[(starts >= 0) & (starts + len(text) <= len(data))]
    for place, byte in enumerate(text):
        starts = starts[data[starts + place] == byte]
    return offsets.searchsorted(starts + offsets[0], "right") - 1


def _points(*keys: bytes) -> Points:
    return Points.of(pa.array(keys, pa.large_binary()))
