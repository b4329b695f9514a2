"""A text index never loses a row. ARIADNE_TEXT_SEEDS=50 hunts for longer."""

import json
import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import (
    ColumnNotFoundError,
    IndexCatalog,
    InvalidArgumentError,
    Regular,
    Temporal,
    Text,
)
from airflow_provider_ariadne.core.engines import workers
from airflow_provider_ariadne.core.kinds.sources import text as text_index
from airflow_provider_ariadne.core.probing import text as text_probe
from airflow_provider_ariadne.core.segments import addresses, writer
from tests.support.lakes import assert_same, ids, write

LETTERS = [
    *"abcikKsSIfj019",
    *"İ\u0131ßẞΣσς\u212a\u017fﬁŉǰÅåéÌżЖж\u1c80в\u0307\u0301\u0345ᾳ日本語ไทยⴀႠაᲐꭰᎠⓐⒶ𐐀𐐨😀\u0378\ufffd",  # noqa: RUF001
]
SEPARATORS = [*"  ...@@-_+%\n\t\0", "\u2014", "\u3002", "\u0085"]
INVALID = [b"\xff", b"\xc3", b"\xa9", b"\xe2\x84", b"\xf0\x9f", b"\xed\xa0\x80", b"\xc1\x81"]


def random_text(rng):
    alphabet = rng.choice([LETTERS[:14], LETTERS[:26], LETTERS])
    parts = []
    for _ in range(rng.randrange(8)):
        length = rng.choice([254, 255, 256, 300]) if rng.random() < 0.01 else rng.choice([0, 1, 2, 3, 3, 4, 6, 17, 33])
        parts += ["".join(rng.choices(alphabet, k=length)).encode()]
        parts += [rng.choice(INVALID) if rng.random() < 0.08 else rng.choice([*SEPARATORS, *"." * 9]).encode()]
    return b"".join(parts[: rng.choice([-1, None])])


def random_predicate(rng, texts):
    """Seek a part of some row, as it is or as Spark gives it in lower or upper case."""
    operand = rng.choice([*texts, "message"])
    whole = rng.choice([each for each in texts[operand] if each])
    kind = rng.choice(["like", "like", "ilike", "contains", "bytes", "startswith", "endswith", "=", "rlike", "rlike"])
    text = whole if kind == "bytes" else whole.decode(errors="replace")
    start, stop = sorted(rng.sample(range(len(text) + 1), 2))
    start, stop = rng.choice([start, start, 0]), rng.choice([stop, stop, len(text)])
    part, is_first, is_last = text[start:stop], start == 0, stop == len(text)
    if kind == "bytes" and rng.random() < 0.3:
        return f"contains({operand}, CAST(X'{part.hex()}' AS STRING))"
    if kind in ("like", "ilike"):
        part = rng.choice([str.lower, str.upper, str])(part) if kind == "ilike" else part
        escaped = (rng.choice("%_") if rng.random() < 0.05 else "!" * (each in "%_") + each for each in part)
        return f"{operand} {kind} '{'%' * (not is_first)}{''.join(escaped)}{'%' * (not is_last)}' ESCAPE '!'"
    if kind == "rlike":
        flags = rng.choice(["", "", "(?i)", "(?iu)", "(?s)", "(?m)"])
        part = rng.choice([str.lower, str.upper])(part) if "i" in flags else part
        forms = ["{}"] * 40 + ["{}+", "{}?", "{}x*", "({}|zq)", "(?:{})", "{}{{1,2}}", "[{}q]", "(?!zq){}", "|{}"]
        atoms = (f"[{each}]" if each in ".+" else rng.choice(forms).format(each) for each in part)
        return f"{operand} RLIKE '{flags}{'^' * is_first}{''.join(atoms)}{'$' * is_last}'"
    text = whole.decode(errors="replace")
    if kind == "=":
        return f"{operand} IN ('{text}', 'zq')"
    kind, part = {"startswith": (kind, text[:stop]), "endswith": (kind, text[start:])}.get(
        kind, ("contains", text[start:stop])
    )
    return f"{kind}({operand}, '{part}')"


@pytest.mark.parametrize("seed", range(int(os.environ.get("ARIADNE_TEXT_SEEDS", 1))))
def test_random_patterns_keep_every_row_that_spark_finds(seed, spark, catalog, lake, small_blocks, monkeypatch):
    # Each row is a block, so that no neighbour hides a loss, and every term is probed.
    monkeypatch.setattr(addresses, "BLOCK_ROWS", 1)
    monkeypatch.setattr(writer, "GROUP_ENTRIES", 16)
    monkeypatch.setattr(text_probe, "BLOCK_ROWS", 1)
    monkeypatch.setattr(text_probe, "_BYTES_PER_GROUP", 1e-9)
    monkeypatch.setattr(text_probe, "_USELESS_SHARE", 1)
    monkeypatch.setattr(text_probe, "_FEW_BLOCKS", 0)
    monkeypatch.setattr(addresses, "_MAX_ENTRIES_PER_KEY", 200)
    rng = random.Random(seed)
    messages = pa.array([None, *(random_text(rng) for _ in range(199))], pa.binary()).view(pa.string())
    write(lake / "a.parquet", id=range(200), message=messages)
    index = catalog.create("t", sources=[lake], columns=[Text("message")])
    index.update()
    plain, operands = spark.read.parquet(str(lake)), ["message", "lower(message)", "upper(message)"]
    cases = plain.selectExpr(*(f"CAST({each} AS BINARY)" for each in operands)).toArrow()
    texts = dict(zip(operands, (each.to_pylist() for each in cases.columns), strict=True))
    predicates = [random_predicate(rng, texts) for _ in range(150)]
    verdicts = plain.selectExpr("id", *(f"{each} AS p{place}" for place, each in enumerate(predicates))).toArrow()
    telling = 0
    for predicate, passes in zip(predicates, verdicts.columns[1:], strict=True):
        spans = [task.ranges for task in index.where(predicate).explain().tasks]
        kept = {row for each in spans for span in ([(0, 200)] if each is None else each) for row in range(*span)}
        wanted = set(verdicts["id"].filter(passes).to_pylist())
        assert wanted <= kept, (predicate, [texts["message"][row] for row in wanted - kept])
        telling += bool(wanted) and len(kept) < 130
    assert telling > 75


def line(number):
    return (
        f"ERROR trace={number * 2654435761:032x} from 10.{number % 7}.{number // 7 % 11}.{number // 77} "
        f"for User{number % 20}.Name{number // 20}@example.com in Zürich{number}"
    )


SEARCHES = [
    f"message LIKE '%{123 * 2654435761:032x}%'",
    f"message LIKE '%{f'{123 * 2654435761:x}'[1:-1]}%'",
    "contains(message, '10.4.6.1')",
    "message ILIKE '%user3.NAME6@Example.com%'",
    "endswith(upper(message), 'ZÜRICH123')",
    f"message IN ('{line(123)}', 'none')",
    f"lower(message) = '{line(123).lower()}'",
    f"startswith(message, '{line(123)[:50]}')",
    r"message RLIKE '(?i)user3\\.name(6|99)@\\w+'",
]


@pytest.fixture
def logs(lake):
    rows = [range(start, start + 100) for start in (0, 100, 200)]
    return [write(lake / f"{n}.parquet", id=each, message=[*map(line, each)]) for n, each in enumerate(rows)]


def files_for(index, predicate):
    return [task.file.url for task in index.where(predicate).explain().tasks]


def test_searches_read_one_file_and_give_sparks_rows(spark, catalog, lake, logs):
    index = catalog.create("t", sources=[lake], columns=[Text("message")])
    assert index.update().engine == "arrow"
    for predicate in SEARCHES:
        assert files_for(index, predicate) == [logs[1]], predicate
    for predicate in (" AND ".join(SEARCHES), " OR ".join(SEARCHES[:-1])):
        assert_same(index.where(predicate).to_df(), spark.read.parquet(str(lake)).where(predicate))
    rows = catalog.sql("SELECT id FROM ariadne.t WHERE message ILIKE ?", ["%zürich123"])
    assert (ids(rows), len(rows.inputFiles()) <= 1) == ([123], True)
    assert "too common" in index.where("message LIKE '%error%'").explain().columns["message"].reason
    for predicate in (f"NOT ({SEARCHES[0]})", "message LIKE '%.%'", "message RLIKE 'zq|.'", "message > 'A'"):
        assert files_for(index, predicate) == logs
    late = write(lake / "late.parquet", id=[999], message=[line(123)])
    assert files_for(index, SEARCHES[0]) == [logs[1], late]


def test_it_is_built_from_json_and_on_executors(catalog, lake, monkeypatch):
    monkeypatch.setattr(workers, "MIN_TASK_SECONDS", 1e-9)
    for part in range(2):
        records = ({"id": n, "event": {"message": line(n)}} for n in range(100 * part, 100 * part + 100))
        (lake / f"{part}.json").write_text("\n".join(map(json.dumps, records)))
    index = catalog.create("t", format="json", sources=[lake], columns=[Text("event.message")])
    index.update("spark")
    predicate = "event.message ILIKE '%user3.name6@%'"
    assert (files_for(index, predicate), ids(index.where(predicate).to_df())) == ([str(lake / "1.json")], [123])


def test_a_column_has_a_text_index_beside_an_exact_one(tmp_path, lake, logs):
    catalog = IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started."))
    index = catalog.create("t", sources=[lake], columns=[Text("message"), "MESSAGE"])
    index.add_text_index("Message")
    index.update()
    assert {name: each.kind for name, each in index.stats().column_stats.items()} == {
        "message (text)": "text",
        "MESSAGE": "regular",
    }
    many = {"message": [*map(line, range(100, 200)), "none"]}
    assert index.locate_files(many) == {logs[1]}
    assert ids(index.where(SEARCHES[3]).lookup({"id": range(300)})) == [123]
    assert files_for(index.using(), SEARCHES[3]) == logs
    index.drop_column_index("message", "regular")
    assert (files_for(index, SEARCHES[0]), index.locate_files(many)) == ([logs[1]], {*logs})
    with pytest.raises(ColumnNotFoundError, match=r"no regular column index on 'message'.*message \(text\)"):
        index.drop_column_index("message", "regular")
    with pytest.raises(InvalidArgumentError, match="takes a string"):
        index.add_text_index("id")
    index.add_bloom_index("message")
    index.drop_column_index("message")
    assert not index.indexes


def test_a_change_log_is_searched_in_its_latest_rows(catalog, lake):
    write(lake / "1.parquet", id=["a-1", "b-2"], at=[1, 1], message=["needle", "hay"])
    write(lake / "2.parquet", id=["a-1"], at=[2], message=["straw"])
    write(lake / "3.parquet", id=["b-2"], at=[2], message=["a needle"])
    index = catalog.create("t", sources=[lake], columns=[Text("message"), Text("id"), Temporal("id", "at")])
    index.update()
    every = {"at": [1, 2]}
    assert ids(index.where("message ILIKE '%NEEDLE%'").lookup(every)) == ["b-2"]
    assert ids(index.where("id LIKE '%-1' AND message LIKE '%e%'").lookup(every)) == []
    assert ids(index.where("id LIKE '%-1'").lookup(every), "message") == ["straw"]


def test_a_megabyte_word_is_found_but_not_stored(tmp_path, lake, logs):
    blob = random.Random(0).randbytes(2**19).hex()
    large = write(lake / "large.parquet", id=[999], message=[f"payload={blob}"])
    index = IndexCatalog(tmp_path / "indexes").create("t", sources=[lake], columns=[Text("message")])
    index.update()
    assert index.stats().index_bytes < 50_000
    assert files_for(index, f"contains(message, '{blob[5000:5020]}')") == [large]


def test_verify_and_purge_cover_words(tmp_path, lake, logs, monkeypatch):
    index = IndexCatalog(tmp_path / "indexes").create("t", sources=[lake], columns=[Text("message"), Regular("id")])
    index.update()
    assert index.verify().ok

    def stored_keys():
        tables = map(pq.read_table, Path(index.url).glob("data/*.parquet"))
        return {key for table in tables if "key" in table.column_names for key in table["key"].to_pylist()}

    theirs = {b"\x0a" + "zürich123".encode(), b"\0@6eman.3resu"}
    assert theirs <= stored_keys()
    os.remove(logs[1])
    index.purge()
    assert not theirs & stored_keys()
    keys_in = text_index.keys_in
    with monkeypatch.context() as faulty:
        faulty.setattr(text_index, "keys_in", lambda texts: keys_in(texts)[1:])
        late = write(lake / "late.parquet", id=[999], message=["two words"])
        index.update()
    assert index.verify().problems == [
        f"The column index on 'message (text)' differs from the keys in {late}. Restore it with update(rebuild=True)."
    ]


def test_advise_suggests_it_for_log_lines_with_its_size(tmp_path, lake):
    for part in range(8):
        write(lake / f"{part}.parquet", message=[line(n) for n in range(1000 * part, 1000 * part + 1000)])
    catalog = IndexCatalog(tmp_path / "indexes")
    advice = catalog.advise(lake)
    index = catalog.create("t", sources=[lake], columns=[Text("message")])
    index.update()
    assert advice.command.endswith("--text message")
    assert advice.columns[0].index_bytes == pytest.approx(index.stats().column_stats["message (text)"].bytes, 0.2)
