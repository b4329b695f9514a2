"""A read by pages gives what a read of the whole file gives."""

import datetime
import decimal
import re

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core.errors import BadFileError, FilesChangedError
from airflow_provider_ariadne.core.formats.parquet import batches, pages, reader
from airflow_provider_ariadne.core.formats.parquet.page_map import PageMap, ReadCost, map_pages
from airflow_provider_ariadne.core.formats.parquet.reader import ParquetReader
from airflow_provider_ariadne.core.segments.selection import Points, concat_ranges
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

ROWS = 5000
POINT = pa.struct([("x", pa.int32()), ("label", pa.string()), ("path", pa.list_(pa.float64()))])
TYPES = {
    "Long": pa.int64(),
    "flag": pa.bool_(),
    "real": pa.float64(),
    "text": pa.string(),
    "a.b": pa.binary(),
    "money": pa.decimal128(25, 3),
    "day": pa.date32(),
    "at": pa.timestamp("us", "UTC"),
    "tags": pa.list_(pa.string()),
    "grid": pa.list_(pa.list_(pa.int32())),
    "point": POINT,
    "points": pa.list_(POINT),
    "named": pa.map_(pa.string(), POINT),
    "deep": pa.struct([("only", pa.struct([("counts", pa.map_(pa.string(), pa.int64())), ("n", pa.int64())]))]),
}


def value(type_, rng):
    if rng.random() < 0.15:
        return None
    if pa.types.is_struct(type_):
        return {each.name: value(each.type, rng) for each in type_}
    if pa.types.is_map(type_):
        return [(f"k{place}", value(type_.item_type, rng)) for place in range(rng.integers(3))]
    if pa.types.is_list(type_):
        return [value(type_.value_type, rng) for _ in range(rng.integers(4))]
    number = int(rng.integers(10 ** rng.integers(1, 7)))
    return {
        pa.bool_(): number % 2 == 0,
        pa.string(): str(number) * (number % 7),
        pa.binary(): b"%d" % number,
        TYPES["money"]: decimal.Decimal(number) / 8,
        TYPES["at"]: datetime.datetime(1600 + number % 900, 1, 1),
    }.get(type_, number)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    pools = {name: pa.array([value(type_, rng) for _ in range(600)], type_) for name, type_ in TYPES.items()}
    columns = {name: pool.take(rng.integers(600, size=ROWS)) for name, pool in pools.items()}
    few = pa.array(["a", "b", None]).take(rng.integers(3, size=ROWS))
    return pa.table({"id": np.arange(ROWS), "few": few, "none": pa.nulls(ROWS, pa.int32()), **columns})


def listed(path):
    return DataFile(str(path), *Storage().stat(str(path))[:2])


def mapped(path):
    return PageMap.decode(map_pages(Storage(), listed(path)).encode())


def same(found, expected):
    for table in found:
        table.validate(full=True)
        assert table.column_names == expected.column_names
    assert pa.concat_tables([expected[:0], *(table.cast(expected.schema) for table in found)]).equals(expected)


def taken(file, names, rows):
    return [row for table in file.take(names, rows) for row in table.to_pylist()]


def check(path, seed):
    """Returns how many pages the column `text` has."""
    rng, page_map = np.random.default_rng(seed), mapped(path)
    whole = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
    assert page_map.rows == len(whole)
    stops = np.concatenate([leaf.stops for column in page_map.columns for leaf in page_map.leaves(column)])
    edges = np.unique(np.concatenate([[0], stops - 1, stops[stops < len(whole)]]))
    for given in (page_map, None):
        with ParquetReader(Storage(), listed(path), given) as file:
            for among, count in ((edges, 1), (edges, 6), (len(whole), 3), (len(whole), 700), (edges, 0)):
                names = rng.permutation(whole.column_names).tolist()
                rows = np.unique(rng.choice(among, count))
                found = list(file.take([name.upper() for name in [*names, "absent"]], rows))
                same(found, whole.select(names).take(rows))
            bounds = np.unique(np.append(rng.choice(edges, 4), rng.choice(len(whole), 4)))
            for ranges in (None, bounds[: len(bounds) // 2 * 2].reshape(-1, 2)):
                found = list(file.scan(whole.column_names, ranges))
                rows = np.concatenate([batch.rows for batch in found])
                wanted = np.arange(len(whole)) if ranges is None else concat_ranges(*ranges.T)
                assert np.array_equal(rows, wanted)
                same([batch.table for batch in found], whole.take(rows))
    return len(page_map.leaves(*page_map.find(["text"]))[0].pages)


@pytest.fixture
def small_batches(monkeypatch):
    for module in (batches, pages, reader):
        monkeypatch.setattr(module, "BATCH_BYTES", 6000 if module is pages else 200_000)
    monkeypatch.setattr(pages, "_LEAST_STEP_BYTES", 6000)


@pytest.mark.parametrize("seed", range(12))
def test_files_of_pyarrow(table, tmp_path, seed, request):
    rng = np.random.default_rng(seed)
    if seed % 3 == 0:
        request.getfixturevalue("small_batches")
    encodings = {"id": "DELTA_BINARY_PACKED", "real": "BYTE_STREAM_SPLIT", "text": "DELTA_BYTE_ARRAY", "flag": "RLE"}
    options = {"use_dictionary": False, "column_encoding": encodings | {"a.b": "DELTA_LENGTH_BYTE_ARRAY"}}
    pq.write_table(
        table,
        tmp_path / "f",
        compression=["none", "snappy", "gzip", "zstd", "lz4", "brotli"][seed % 6],
        data_page_version=["1.0", "2.0"][seed % 2],
        write_page_index=seed % 4 > 1,
        data_page_size=int(rng.choice([200, 1000, 4000])),
        write_batch_size=int(rng.integers(20, 200)),
        row_group_size=int(rng.choice([1700, ROWS])),
        use_deprecated_int96_timestamps=seed % 5 == 0,
        write_page_checksum=seed % 5 == 1,
        **(options if seed > 8 else {"dictionary_pagesize_limit": int(rng.choice([500, 3000]))}),
    )
    assert check(tmp_path / "f", seed) > 5


@pytest.mark.parametrize(("version", "is_legacy"), [("v1", False), ("v2", False), ("v1", True)])
def test_files_of_spark(spark, set_conf, table, tmp_path, version, is_legacy):
    set_conf("spark.sql.parquet.writeLegacyFormat", is_legacy)
    pq.write_table(table, tmp_path / "given")
    options = {
        "parquet.writer.version": version,
        "parquet.page.size": 2000,
        "parquet.page.row.count.limit": 400,
        "parquet.dictionary.page.size": 2000,
        "parquet.block.row.count.limit": 3000,
    }
    spark.read.parquet(str(tmp_path / "given")).write.options(**options).parquet(str(tmp_path / "out"))
    assert check(next((tmp_path / "out").glob("*.parquet")), 1) > 5


@pytest.mark.parametrize("version", ["V1", "V2"])
def test_files_of_duckdb(table, tmp_path, version):
    pq.write_table(table, tmp_path / "given", row_group_size=2048)
    options = f"FORMAT parquet, ROW_GROUP_SIZE 2048, PARQUET_VERSION {version}"
    duckdb.connect().execute(f"COPY (FROM read_parquet('{tmp_path}/given')) TO '{tmp_path}/f' ({options})")
    assert check(tmp_path / "f", 2) > 1


@pytest.mark.parametrize("page_size", [500, 20_000])
def test_files_of_polars(table, tmp_path, page_size):
    polars.from_arrow(table).write_parquet(tmp_path / "f", data_page_size=page_size, row_group_size=2000)
    assert check(tmp_path / "f", 3) > 1


@pytest.mark.parametrize("seed", range(4))
def test_columns_across_row_groups_that_are_encoded_differently(tmp_path, seed):
    """Some groups are read as codes of their own dictionaries, and others have fallen back to plain pages."""
    rng, rows, texts = np.random.default_rng(seed), 50_000, []
    for group, distinct in enumerate(rng.permutation([3, 3, 5, 40, rows, rows])):
        texts += [f"{group}-{each}" if each else None for each in rng.integers(distinct, size=rows).tolist()]
    whole = pa.table({"id": np.arange(len(texts)), "text": texts, "reversed": texts[::-1]})
    whole = whole.append_column("nested", pa.array([{"text": each} for each in texts]))
    pq.write_table(whole, tmp_path / "f", row_group_size=rows, dictionary_pagesize_limit=100_000)
    with ParquetReader(Storage(), listed(tmp_path / "f"), mapped(tmp_path / "f")) as file:
        for count in (2, 12, 3000, 400_000):
            wanted = np.unique(rng.choice(len(whole), count))
            for names in (["id"], ["text"], ["id", "text", "reversed"], ["nested"], whole.column_names):
                same(list(file.take(names, wanted)), whole.select(names).take(wanted))


def test_files_with_no_rows_or_none_of_the_columns(table, tmp_path):
    pq.write_table(table[:0], tmp_path / "empty")
    pq.write_table(table[:9], tmp_path / "nine")
    for name, count in (("empty", 0), ("nine", 9)):
        for page_map in (mapped(tmp_path / name), None):
            with ParquetReader(Storage(), listed(tmp_path / name), page_map) as file:
                for names in (["id"], ["absent"]):
                    found = list(file.scan(names, np.array([[0, 4096]])))
                    assert sum(len(each.rows) for each in found) == sum(len(each.table) for each in found) == count
                    assert sum(map(len, file.take(names, np.arange(count)))) == count


@pytest.mark.parametrize("has_index", [False, True])
def test_the_cost_is_what_is_fetched(tmp_path, monkeypatch, has_index):
    ids = np.arange(40_000)
    options = {"data_page_size": 1000, "dictionary_pagesize_limit": 20_000, "write_page_index": has_index}
    pq.write_table(pa.table({"id": ids, "few": ids % 100}), tmp_path / "f", row_group_size=10_000, **options)
    page_map, storage, fetched = mapped(tmp_path / "f"), Storage(), []

    def read_ranges(file, starts, buffers):
        fetched.extend(map(len, buffers))
        Storage().read_ranges(file, starts, buffers)

    monkeypatch.setattr(storage, "read_ranges", read_ranges)
    monkeypatch.setattr(storage, "open", None)
    costs = []
    for bounds, method in (
        ([5, 6], "pages"),
        ([9000, 9001], "pages"),
        ([0, 10_000], "row groups"),
        ([0, 40_000], "scan"),
    ):
        fetched.clear()
        with ParquetReader(storage, listed(tmp_path / "f"), page_map) as file:
            rows = np.concatenate([batch.rows for batch in file.scan(["id"], np.array([bounds]))])
            assert taken(file, ["few"], rows) == [{"few": row % 100} for row in rows]
        assert page_map.cost(np.array([bounds]), ["id", "few"]) == ReadCost(method, sum(fetched))
        assert file.bytes_read == sum(fetched)
        costs.append(sum(fetched))
    # A page written after the dictionary was given up is read without it.
    assert costs[1] < costs[0] - 5000


def test_statistics_skip_row_groups(tmp_path):
    ids = np.arange(100)
    columns = {"id": ids, "text": [f"{each:03}" for each in ids], "unsigned": (ids + 2**31 - 50).astype(np.uint32)}
    pq.write_table(pa.table(columns), tmp_path / "f", row_group_size=10)
    with ParquetReader(Storage(), listed(tmp_path / "f"), None) as file:
        for name, key, rows in (("ID", 55, 10), ("text", b"055", 10), ("unsigned", 2**31 + 5, 100)):
            found = np.concatenate([each.rows for each in file.scan([name], None, {name: Points.of(pa.array([key]))})])
            assert 55 in found and len(found) == rows


def test_a_replaced_file_is_not_decoded(table, tmp_path):
    pq.write_table(table, tmp_path / "f")
    with ParquetReader(Storage(), listed(tmp_path / "f"), mapped(tmp_path / "f")) as file:
        pq.write_table(table[1:], tmp_path / "f")
        with pytest.raises(FilesChangedError):
            taken(file, ["id"], np.array([3]))


def test_a_footer_whose_struct_has_lost_its_fields_is_a_bad_file(table, tmp_path):
    pq.write_table(table.select(["id", "point"])[:10], path := tmp_path / "f")
    # The count of children follows the name.
    path.write_bytes(re.sub(rb"(?s)(\x18\x05point\x15).", lambda found: found[1] + b"\0", path.read_bytes()))
    with pytest.raises(BadFileError, match="footer"):
        map_pages(Storage(), listed(path))


def test_damage_is_a_bad_file_or_goes_unseen(table, tmp_path):
    pq.write_table(table.select(["id", "point"])[:200], tmp_path / "f", data_page_size=200, write_batch_size=20)
    sound, rng, refused = (tmp_path / "f").read_bytes(), np.random.default_rng(1), 0
    for length in [0, 3, 100, *[len(sound)] * 300]:
        data = bytearray(sound[:length])
        for place in rng.integers(length, size=3) if length else []:
            data[place] = rng.integers(256)
        (tmp_path / "f").write_bytes(data)
        try:
            with ParquetReader(Storage(), listed(tmp_path / "f"), mapped(tmp_path / "f")) as file:
                list(file.scan(["id", "point"]))
        except BadFileError:
            refused += 1
    assert refused > 100
