import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xxhash
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.expressions.regex import RegexOutlines
from airflow_provider_ariadne.core.segments.terms import GAP, TextSearch
from airflow_provider_ariadne.core.segments.words import LATER_CHARACTER, fold, keys_in, word_key

# Every script with case lies in the first two planes.
CHARACTERS = [chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000]


def is_later(text):
    return LATER_CHARACTER.encode() in fold(text.encode())


def test_the_keys_of_a_line():
    line = "GET /a.B.c.d by Ann.Lee@x STRAßE\u2014\u212a " + "z" * 256
    keys = keys_in(pa.array([line.encode() + b" q\xffr", None, b""], pa.large_binary())).to_pylist()
    words = ["get", "a", "b", "c", "d", "by", "ann", "lee", "x", "strasse", "k", "q", "r"]
    assert sorted(keys) == sorted(
        [*(bytes([len(word)]) + word.encode() for word in words), b"\0.b.c.d", b"\0@eel.nna", b"\0long"]
    )


@pytest.mark.parametrize("length", range(1, 10))
def test_text_is_found_at_every_place_in_longer_words(length):
    text = b"abcdefghi"[:length]
    words = [b"x" * before + text + b"y" * after for before in range(9) for after in range(3) if before + after]
    (term,), keys = TextSearch.of([text]).alternatives[0], [*map(word_key, [b"z", *words, text[:-1] + b"zz"])]
    for count in range(2, len(keys) + 1):
        entries = pa.table({"key": pa.array(keys[:count], pa.large_binary())})[1:]
        assert sorted(term.selections[1].pick(entries)["key"].to_pylist()) == sorted(
            keys[1 : min(count, len(keys) - 1)]
        )


def test_folding_is_frozen():
    """Stored indexes would lose rows if a new Python folded any character differently."""
    every = "".join(chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000)
    assert xxhash.xxh3_64_hexdigest(fold(every.encode())) == "b6a309ad9cbaf613"


def test_no_change_of_case_changes_the_folded_text(spark):
    table = pa.table({"text": CHARACTERS})
    by_spark = spark.createDataFrame(table).select("text", F.lower("text"), F.upper("text")).toArrow()
    texts = by_spark[0].to_pylist()
    cases = [*by_spark.columns[1:], pc.utf8_lower(by_spark[0]), pc.utf8_upper(by_spark[0])]
    pairs = {(text, other) for each in cases for text, other in zip(texts, each.to_pylist(), strict=True)}
    pairs |= {(text, change(text)) for text in texts for change in (str.lower, str.upper)}
    # A final sigma, and what Turkish and Lithuanian JVMs do.
    pairs |= {("Σ", "ς"), ("I", "\u0131"), ("i", "İ"), ("İ", "i"), ("J", "j\u0307"), ("Į", "į\u0307")}
    pairs |= {("Ì", "i\u0307\u0300"), ("Í", "i\u0307\u0301"), ("Ĩ", "i\u0307\u0303")}
    known = [pair for pair in pairs if pair[0] != pair[1] and not is_later("".join(pair))]
    assert len(known) > 1400
    assert [pair for pair in known if fold(pair[0].encode()) != fold(pair[1].encode())] == []


@pytest.mark.parametrize(
    ("pattern", "outlines"),
    [
        (r"user=\d+ from 10\.1\.", ["user=%% from 10.1."]),
        (r"^abc?d+e{0,3}f{2}$", [" ab%d%%f% "]),
        (r"(?:timeout|refused) on (db)?[a-z]x", ["timeout on %%x", "refused on %%x"]),
        (r"a(?!bc)(?<=d)e|.", ["a%%e", "%"]),
        *((each, ["%"]) for each in ["(?x)a b", r"\Qa\E*", "a[b[c]d]", "a[]b]", "a{1}{0}", r"a\x41", "(a", "a)"]),
    ],
)
def test_the_outlines_of_a_regular_expression(pattern, outlines):
    assert [each.replace(GAP, b"%").decode() for each in RegexOutlines(pattern.encode()).outlines] == outlines
