"""Once no data file holds a key, no byte of the index may."""

import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import Bloom, Exploded, IndexCatalog, Range, Temporal, UnreadableFileError
from airflow_provider_ariadne.core.kinds.encodings.bloom import hashes
from airflow_provider_ariadne.core.lake import files as lake_files
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.upkeep import vacuum
from tests.support.lakes import assert_same, ids, write

# It sorts last, so it is a bound of its segments too.
KEY = "zoe@example.org"
HASH = int(hashes(pa.array([KEY], pa.large_binary()))[0]) >> 32
DAY = 24 * 3600


def traces(index):
    """The files that hold the key as text, as hex or as a hash, before or after Parquet's encodings."""
    found = set()
    for path in filter(Path.is_file, Path(index.url).rglob("*")):
        data = path.read_bytes()
        if data.startswith(b"PAR1"):
            data += repr(pq.read_table(path).to_pylist()).encode()
        if any(form.encode() in data for form in (KEY, KEY.encode().hex(), f"'key': {HASH},")):
            found.add(path.relative_to(index.url).as_posix())
    return found


def nightly(index, monkeypatch):
    """Before the retention ends the key may stay. A week's upkeep later it may not."""
    for days in range(8):
        monkeypatch.setattr(vacuum, "time", SimpleNamespace(time=lambda days=days: time.time() + days * DAY))
        with suppress(UnreadableFileError):
            index.update()
        index.compact()
        index.vacuum()


@pytest.fixture(params=[nightly, lambda index, _: index.purge()], ids=["nightly", "purge"])
def upkeep(request, monkeypatch):
    return lambda index: request.param(index, monkeypatch)


@pytest.fixture
def catalog(tmp_path):
    return IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started"))


def people(path, *emails):
    return write(path, email=emails, other=emails, tags=[[each] for each in emails], at=[1] * len(emails))


@pytest.fixture
def others(lake):
    """Enough that one file's change is a new layer of the file table."""
    return [people(lake / f"{number}.pq", f"{number}@example.org") for number in range(12)]


@pytest.mark.parametrize(
    "column",
    ["email", Bloom("email"), Range("email"), Temporal("email", "at"), Temporal(("at", "email"), "at"),
     Temporal("other", "email"), Exploded("tags", None, "tag")],
    ids=str,
)  # fmt: skip
def test_a_key_leaves_segments_and_their_bounds(catalog, lake, others, upkeep, monkeypatch, column):
    monkeypatch.setattr(lake_files, "LEAST_ADDRESSED_BYTES", 0)
    people(lake / "rewritten.pq", "ann@example.org", KEY)
    people(lake / "deleted.pq", KEY)
    index = catalog.create("t", sources=[lake], columns=[column])
    index.update()
    assert any(path.startswith("data/") for path in traces(index))
    assert column != "email" or {"head.json", "log/00000000000000000002.json"} <= traces(index)

    people(lake / "rewritten.pq", "ann@example.org")
    (lake / "deleted.pq").unlink()
    upkeep(index)
    assert traces(index) == set()
    assert (
        len(index.lookup({"other": "ann@example.org"}))
        == len(index.indexed_only().lookup({"other": [KEY, "ann@example.org"]}))
        == 1
    )
    assert index.update().files_added == 0
    assert index.verify().ok


def test_a_key_leaves_paths_and_staged_files(catalog, lake, others, upkeep):
    tracked, taken_out = (people(lake / KEY / name, "x") for name in ("a.pq", "b.pq"))
    added = people(lake.parent / KEY / "c.pq", "x")
    index = catalog.create("t", sources=[lake], columns=["email"])
    index.add_file(added, *others)
    index.update()
    index.delete_files(taken_out, others[0], added)
    # What a Spark build leaves when it is killed.
    people(Path(index.url, "staging", uuid.uuid4().hex, "part-0.parquet"), KEY)
    assert {Path(path).suffix for path in traces(index)} == {".json", ".parquet"}

    shutil.rmtree(Path(tracked).parent)
    upkeep(index)
    assert traces(index) == set()
    assert catalog.describe("t").files_taken_out == others[:1]


def test_a_key_leaves_errors_and_titles(catalog, lake, upkeep):
    for number in range(12):
        (lake / f"{number}.csv").write_text(f"id,total\n{number},1\n")
    (lake / "titled.csv").write_text(f"Statement\nfor {KEY}\nid,total\n20,1\n21,1\n")
    (lake / "bad.csv").write_text(f"id,total\n{KEY},1\n")
    index = catalog.create("t", format="csv", sources=[lake], schema="id long, total long")
    with pytest.raises(UnreadableFileError, match=KEY):
        index.update()
    (table,) = traces(index)
    assert KEY in pq.read_metadata(Path(index.url, table)).metadata[b"layouts"].decode()

    (lake / "bad.csv").unlink()
    (lake / "titled.csv").write_text("id,total\n21,1\n")
    upkeep(index)
    assert traces(index) == set()


def test_a_dropped_column_leaves_too(catalog, lake, upkeep):
    people(lake / "0.pq", KEY)
    index = catalog.create("t", sources=[lake], columns=["email"])
    index.update()
    index.drop_column_index("email")
    upkeep(index)
    assert traces(index) == set()


def test_purge_needs_no_readable_file_and_no_true_clock(catalog, lake, others, monkeypatch):
    path = people(lake / "zoe.pq", KEY)
    index = catalog.create("t", sources=[lake], columns=["email"])
    index.update()
    Path(path).write_bytes(b"half written")
    listed = IndexFolder.list
    monkeypatch.setattr(
        IndexFolder,
        "list",
        lambda self: {name: stat._replace(changed_at=stat.changed_at + 60) for name, stat in listed(self).items()},
    )
    assert index.purge().files_deleted
    assert traces(index) == set()
    people(path, "ann@example.org")
    assert ids(index.lookup({"email": "ann@example.org"}), "at") == [1]


def test_files_stay_taken_out_while_their_disk_is_away(catalog, lake, others):
    index = catalog.create("t", sources=[lake], columns=["email"])
    index.update()
    index.delete_files(others[0])
    away = lake.rename(lake.with_name("away"))
    index.compact()
    away.rename(lake)
    assert len(index.lookup({"email": "0@example.org"})) == 0


def test_the_recipe_leaves_files_that_spark_wrote_readable(catalog, lake, spark, tmp_path, monkeypatch):
    spark.sql(
        f"""SELECT CASE id WHEN 0 THEN '{KEY}' WHEN 1 THEN NULL ELSE string(id) END AS email, int(id % 2) AS part,
            TIMESTAMP'2500-01-01 12:00:00.123456' AS at, TIMESTAMP_NTZ'2024-03-31 02:30:00' AS wall, 1.5 AS price,
            struct(array(TIMESTAMP'2024-01-01') AS times, map('k', id) AS tags) AS nest
        FROM (SELECT id % 5 AS id FROM range(0, 20, 1, 2))"""
    ).write.partitionBy("part").mode("append").parquet(str(lake))
    expected = spark.read.parquet(str(lake)).where(f"NOT email <=> '{KEY}'").toArrow()
    index = catalog.create("t", sources=[lake], columns=["email"])
    index.update()
    assert traces(index) and list(lake.rglob(".*.parquet.crc"))

    recipe, names = (Path(__file__).parents[3] / "docs/recipes/privacy-request.md").read_text(), {}
    (tmp_path / "recipe").mkdir()
    monkeypatch.chdir(tmp_path / "recipe")
    for example in re.findall(r"```python\n(.*?)```", recipe, re.DOTALL):
        exec(example, names)
    names["erase"](index.with_source().lookup({"email": KEY}))
    index.purge()
    assert traces(index) == set()
    after = spark.read.option("mergeSchema", True).parquet(str(lake)).toArrow()
    assert after.schema == expected.schema
    assert_same(after, expected)
    assert_same(index.lookup({"part": [0, 1]}), expected)
