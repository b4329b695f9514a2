"""Rows that repeat a long dictionary entry are never all expanded at once."""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core.formats.parquet.page_map import map_pages
from airflow_provider_ariadne.core.formats.parquet.reader import ParquetReader
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

SHORT_ROWS, ROWS = 5000, 21_000
PROGRAM = """
import json, re, sys
from pathlib import Path
from airflow_provider_ariadne.core import IndexCatalog
from airflow_provider_ariadne.core.engines import budget
from airflow_provider_ariadne.core.errors import LimitExceededError
from airflow_provider_ariadne.core.lake import files
from airflow_provider_ariadne.core.query.executor import preferred_route

root, budget.MOST_BYTES, seen = Path(sys.argv[1]), 32 * 2**20, {}
for lake in sorted((root / "lakes").iterdir()):
    for way in ("groups", "pages", "polars"):
        route, files.LEAST_ADDRESSED_BYTES = ("pages", 2**30) if way == "groups" else (way, 0)
        index = IndexCatalog(root / way).create(lake.name, sources=[lake], columns=["id", "part"])
        index.update()
        preferred_route.set(route)
        assert index.explain({"part": 1}).route == route
        try:
            index.lookup({"part": 1})
            sys.exit(f"{lake.name} by {way} passed the budget")
        except LimitExceededError:
            (row,) = index.lookup({"id": 20_999}).to_pylist()
        peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) // 1024
        seen[f"{lake.name} by {way}"] = (json.dumps(row).count("#"), peak)
print(json.dumps(seen))
"""


def skewed(width, rows=ROWS, short_rows=SHORT_ROWS):
    """Distinct short values, and then one long value in every row."""
    entries = [*map(str, range(short_rows)), "#" * width]
    return pa.DictionaryArray.from_arrays(np.minimum(np.arange(rows, dtype=np.int32), short_rows), entries)


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux")
def test_a_lookup_is_refused_within_its_budget_and_one_row_is_still_fetched(tmp_path):
    text, offsets = skewed(500_000), np.arange(ROWS + 1, dtype=np.int32)
    lakes = {
        "flat": {"text": text},
        "eight": {f"text{number}": skewed(50_000) for number in range(8)},
        "nested": {
            "texts": pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays([text], ["text"])),
            "named": pa.MapArray.from_arrays(offsets, pa.repeat("k", ROWS), text),
        },
        "stored_as_dictionary": {"text": text},
    }
    for name, columns in lakes.items():
        (tmp_path / "lakes" / name).mkdir(parents=True)
        table = pa.table({"id": np.arange(ROWS), "part": np.ones(ROWS, int), **columns})
        options = {"store_schema": name == "stored_as_dictionary", "write_statistics": False}
        pq.write_table(table, tmp_path / "lakes" / name / "f.parquet", **options)
    seen = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path]))
    assert [length for length, _ in seen.values()] == [
        length for length in (400_000, 500_000, 1_000_000, 500_000) for _ in range(3)
    ]
    # Each lake's rows expand to over 6 GB.
    assert not {case: peak for case, (_, peak) in seen.items() if peak > 600}


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
@pytest.mark.parametrize("may_hash", [True, False])
def test_batches_are_bounded_where_plain_pages_follow_a_dictionary(tmp_path, monkeypatch, codec, may_hash):
    if not may_hash:
        monkeypatch.setattr("airflow_provider_ariadne.core.formats.parquet.batches._MOST_HASHED_BYTES", 0)
    text = pa.concat_arrays([skewed(20_000, 7000).dictionary_decode(), pa.array([f"{n:040}" for n in range(5000)])])
    pq.write_table(pa.table({"text": text}), tmp_path / "f", compression=codec, dictionary_pagesize_limit=100_000)
    check_batches(tmp_path / "f", text)


@pytest.mark.parametrize("width", [900, 20_000])
@pytest.mark.parametrize("step", [1, 3])
def test_batches_are_bounded_where_only_a_later_row_group_is_wide(tmp_path, width, step):
    rows = 120_000_000 // width
    text = pa.concat_arrays([pa.repeat("a", rows), pa.repeat("b", rows), pa.repeat("#" * width, rows)])
    pq.write_table(pa.table({"text": text}), tmp_path / "f", row_group_size=rows)
    file, wanted = DataFile(str(tmp_path / "f"), *Storage().stat(str(tmp_path / "f"))[:2]), np.arange(0, 3 * rows, step)
    with ParquetReader(Storage(), file, map_pages(Storage(), file)) as reader:
        tables = list(reader.take(["text"], wanted))
    assert max(table.nbytes for table in tables) < 17 * 2**20
    assert pa.concat_tables(tables)["text"].equals(pa.chunked_array([text.take(wanted)]))


def check_batches(path, text):
    file = DataFile(str(path), *Storage().stat(str(path))[:2])
    page_map = map_pages(Storage(), file)
    assert set(page_map.leaves(page_map.columns[0])[0].pages[:, 4]) == {0, 1}
    for given in (page_map, None):
        with ParquetReader(Storage(), file, given) as reader:
            tables = [batch.table for batch in reader.scan(["text"])]
        assert max(table.nbytes for table in tables) < 17 * 2**20 < text.nbytes / 2
        assert pa.concat_tables(tables)["text"].equals(pa.chunked_array([text]))


@pytest.mark.parametrize(("version", "codec"), [("v1", "lz4"), ("v2", "lz4_raw")])
def test_batches_are_bounded_in_sparks_files(spark, tmp_path, version, codec):
    """Past its dictionary's limit, version 2 goes on with delta-encoded pages."""
    text = "CASE WHEN id < 1000 THEN '' WHEN id < 3000 THEN repeat('#', 20000) ELSE lpad(id, 40, '0') END AS text"
    options = {
        "parquet.writer.version": version,
        "parquet.dictionary.page.size": 50_000,
        "parquet.page.row.count.limit": 1000,
    }
    frame = spark.range(0, 6000, 1, 1).selectExpr(text)
    frame.write.options(**options).parquet(str(tmp_path / "out"), compression=codec)
    (path,) = (tmp_path / "out").glob("*.parquet")
    check_batches(path, pq.read_table(path)["text"].combine_chunks())
