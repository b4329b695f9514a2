"""Turns text into the keys of a text index. Stored indexes depend on every rule here.

Text is folded one character at a time, so whatever contains a pattern also contains it once both are folded. Folding
uses only the characters of Unicode 3.2, whose tables Python freezes and whose case folding Unicode keeps stable.
"""

import re
from unicodedata import ucd_3_2_0

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A word's key is one byte for its length, and then the word. Keys that are not words start with this length.
NOT_A_WORD = b"\0"
LONGEST_WORD = 255
LENGTH_BYTES = np.array([bytes([length]) for length in range(LONGEST_WORD + 1)], object)
# Stands for any longer word.
LONG_WORD_KEY = NOT_A_WORD + b"long"
# Stands for any later character, whose upper and lower case a future Unicode may define as it likes.
LATER_CHARACTER = "\ufffd"

# Unicode keeps these blocks for currency signs, symbols and emoji, so later characters in them are no letters.
_SYMBOL_BLOCKS = (range(0x20A0, 0x20D0), range(0x2190, 0x2C00), range(0x1F000, 0x1FB00))
# Changing case adds and removes combining accents, as for İ. A Turkish or Lithuanian JVM also turns i into these.
_COMBINING_ACCENTS, _FORMS_OF_I = range(0x300, 0x370), "\u0131\u00ec\u00ed\u0129"
_LENGTH_BYTES = pa.array(LENGTH_BYTES, pa.large_binary())
_NOTHING, _SPACE = (pa.scalar(text, pa.large_binary()) for text in (b"", b" "))
_WORD_BYTES = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))
_AFTER_A_DOT = re.compile(rb"\.(?=([a-z0-9]{1,16}\.[a-z0-9]{1,16}\.[a-z0-9]{0,16}))")
_REVERSED_MAILBOX = re.compile(rb"@[a-z0-9._+-]{1,32}")


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        if any(code in block for block in _SYMBOL_BLOCKS):
            folded = " "
        elif ucd_3_2_0.category(chr(code)) == "Cn":
            # Not remembered, since there are a million of them.
            return f" {LATER_CHARACTER} "
        else:
            folded = "".join(map(_simplified, chr(code).casefold()))
        return self.setdefault(code, folded)


def _simplified(character: str) -> str:
    if character.isascii():
        return character
    if ord(character) in _COMBINING_ACCENTS:
        return ""
    if character in _FORMS_OF_I:
        return "i"
    category = ucd_3_2_0.category(character)
    # A letter's folded form may be a later character.
    return character if category[0] in "LMN" or category == "Cn" else " "


_FOLDING = _Folding()


def fold(text: bytes) -> bytes:
    """Fold the case of UTF-8 text. Invalid bytes, and punctuation and symbols beyond ASCII, become spaces."""
    return text.lower() if text.isascii() else text.decode(errors="replace").translate(_FOLDING).encode()


def blanked(folded: bytes) -> bytes:
    """Replace everything but the words with spaces."""
    return folded.translate(_WORD_BYTES)


def word_key(word: bytes) -> bytes:
    return bytes([len(word)]) + word if len(word) <= LONGEST_WORD else LONG_WORD_KEY


def compound_keys(folded: bytes) -> set[bytes]:
    """Return keys for dotted names and mailboxes, since the single words of an IP or e-mail address are everywhere.

    `10.1.2.3` gives `.1.2.3`, and `ann.lee@` gives `@eel.nna`. Each reads outwards from a separator, so a key found
    in a part of some text is the start of a key found in the whole.
    """
    dotted = {NOT_A_WORD + b"." + name for name in set(_AFTER_A_DOT.findall(folded))}
    mailboxes = _REVERSED_MAILBOX.findall(folded[::-1]) if b"@" in folded else ()
    return dotted | {NOT_A_WORD + name for name in mailboxes}


def keys_in(texts: pa.Array) -> pa.Array:
    """Return the distinct keys of some texts. Both are `large_binary`."""
    texts = texts.drop_null()
    joined = _joined(texts)
    if joined.isascii():
        folded = fold(joined)
    else:
        # ASCII alone folds many times faster, so its rows are kept apart.
        is_ascii = pc.string_is_ascii(texts.view(pa.large_string()))
        folded = b" ".join(fold(_joined(texts.filter(rows))) for rows in (is_ascii, pc.invert(is_ascii)))
    spaced = pa.array([blanked(folded)], pa.large_binary()).view(pa.large_string())
    words = pc.unique(pc.ascii_split_whitespace(spaced).values).view(pa.large_binary())
    lengths = pc.binary_length(words).to_numpy()
    others = compound_keys(folded) | ({LONG_WORD_KEY} if lengths.max() > LONGEST_WORD else set())
    is_kept = (lengths > 0) & (lengths <= LONGEST_WORD)
    keys = pc.binary_join_element_wise(_LENGTH_BYTES.take(lengths[is_kept]), words.filter(is_kept), _NOTHING)
    return pa.concat_arrays([keys, pa.array(others, pa.large_binary())])


def _joined(texts: pa.Array) -> bytes:
    return bytes(pc.binary_join(pa.LargeListArray.from_arrays(np.array([0, len(texts)]), texts), _SPACE)[0].as_py())
