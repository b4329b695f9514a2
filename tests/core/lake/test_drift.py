"""The schema follows the files. The oracle is Spark's own inference, wherever it can read the lake."""

import json
import os
import random
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from airflow_provider_ariadne.core import (
    ColumnNotFoundError,
    Computed,
    Exploded,
    SchemaMismatchError,
    Temporal,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.lake import drift
from tests.support.lakes import assert_same, files_read, ids, write


def plain(spark, lake, format_="parquet"):
    options = {"parquet": {"mergeSchema": True}, "csv": {"header": True, "inferSchema": True}, "json": {}}
    return spark.read.options(**options[format_]).load(str(lake), format_)


def assert_is_sparks(index, expected):
    ours = index.to_df()
    assert ours.dtypes == expected.dtypes
    assert_same(ours, expected)
    keys = expected.select("id").toArrow()
    assert_same(index.lookup(keys), expected.where("id IS NOT NULL"))


def jsonl(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def test_a_nested_field_shows_before_the_update_and_goes_with_its_file(spark, catalog, lake):
    write(lake / "b.pq", id=[1], user=[{"a": 1}])
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    new = write(lake / "a.pq", note=["n"], id=[2], user=[{"phone": "555", "a": 2}])
    assert_is_sparks(index, plain(spark, lake))
    assert index.update().schema_changes == ["added note: string", "added user.phone: string"]
    assert index.history()[1].schema_changes == ("added note: string", "added user.phone: string")
    os.unlink(new)
    assert_is_sparks(index, plain(spark, lake))


def test_one_json_file_in_a_hundred_has_a_field(spark, catalog, lake):
    for n in range(100):
        jsonl(lake / f"{n:03d}.json", {"id": n, "props": {"a": 1} | ({"phone": "555"} if n == 57 else {})})
    index = catalog.create("t", format="json", sources=[lake], columns=["id", "props.phone"])
    index.update()
    assert_is_sparks(index, plain(spark, lake, "json"))
    assert index.locate_files({"props.phone": "555"}) == {str(lake / "057.json")}


def test_a_pinned_schema_names_what_it_leaves_out_until_it_is_inferred(catalog, lake):
    write(lake / "a.pq", id=[1], user=[{"a": 1, "phone": "555"}], items=[[{"x": 1, "y": 2}]], extra=[1])
    index = catalog.create(
        "t", sources=[lake], schema="id BIGINT, user STRUCT<a: BIGINT>, items ARRAY<STRUCT<x: BIGINT>>"
    )
    left_out = ["extra", "items.y", "user.phone"]
    assert index.update().unknown_columns == catalog.describe("t").left_out_columns == left_out
    assert index.lookup({"id": 1}).to_pylist() == [{"id": 1, "user": {"a": 1}, "items": [{"x": 1}]}]
    catalog.create("t", schema="infer")
    assert index.lookup({"id": 1})["user"].to_pylist() == [{"a": 1, "phone": "555"}]
    index.update()
    assert (catalog.describe("t").is_schema_pinned, catalog.describe("t").left_out_columns) == (False, [])


def test_an_index_can_be_made_from_another(catalog, lake):
    write(lake / "sales [1]" / "a.pq", id=[1], user=[{"a": 1}])
    first = catalog.create("first", sources=[lake / "sales [1]", f"{lake}/*/b.pq"])
    write(lake / "more" / "b.pq", id=[2])
    second = catalog.create("second", sources=first.sources, schema=first.schema)
    assert (second.sources, second.schema, ids(second.lookup({"id": [1, 2]}))) == (first.sources, first.schema, [1, 2])


DAY = date(2024, 1, 2)
WIDENINGS = {
    "int then long": (pa.array([10], pa.int32()), [2**40], "bigint", [10, 2**40]),
    "long then double": ([10], [10.5], "double", [10.0, 10.5]),
    "pandas' floats": ([101.0, None], [2**53], "double", [101.0, None, 2.0**53]),
    "float then int": (pa.array([0.5], pa.float32()), pa.array([2**30 + 1], pa.int32()), "double", [0.5, 2**30 + 1.0]),
    "decimals": ([Decimal("1.25")], [Decimal("100.5")], "decimal(5,2)", [Decimal("1.25"), Decimal("100.50")]),
    "unsigned int": (
        pa.array([2**32 - 1], pa.uint32()),
        [Decimal("0.5")],
        "decimal(21,1)",
        [Decimal(2**32 - 1), Decimal("0.5")],
    ),
    "unsigned long": (
        pa.array([2**64 - 1], pa.uint64()),
        [Decimal("0.5")],
        "decimal(21,1)",
        [Decimal(2**64 - 1), Decimal("0.5")],
    ),
    "date then time": (
        [DAY],
        [datetime(2024, 1, 3, 4)],
        "timestamp_ntz",
        [datetime(2024, 1, 2), datetime(2024, 1, 3, 4)],
    ),
    "no type": ([None], [1.5], "double", [None, 1.5]),
    "no value": (pa.array([None], pa.string()), [1.5], "double", [None, 1.5]),
    "nested long": (
        [{"a": [1], "b": 1}, None],
        [{"a": [1.5]}],
        "struct<a:array<double>,b:bigint>",
        [{"a": [1.0], "b": 1}, None, {"a": [1.5], "b": None}],
    ),
    "empty lists": ([[], None, [None]], [[{"a": 1}]], "array<struct<a:bigint>>", [[], None, [None], [{"a": 1}]]),
    "map": (
        pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())),
        pa.array([[("k", 0.5)]], pa.map_(pa.string(), pa.float64())),
        "map<string,double>",
        [[("k", 1.0)], [("k", 0.5)]],
    ),
}


@pytest.mark.parametrize("case", WIDENINGS)
def test_types_widen_where_no_value_changes(catalog, lake, case):
    first, second, type_, values = WIDENINGS[case]
    write(lake / "a.pq", id=range(len(first)), v=first)
    is_key = "<" not in type_
    index = catalog.create("t", sources=[lake], columns=["id", *["v"] * is_key])
    index.update()
    new = write(lake / "b.pq", id=[9], v=second)
    frame = index.to_df()
    assert dict(frame.dtypes)["v"] == type_
    assert frame.toArrow().sort_by("id")["v"].to_pylist() == values
    for _ in ("before the update", "after it"):
        assert index.lookup({"id": range(10)})["v"].to_pylist() == values
        if is_key:
            assert index.lookup({"v": values})["v"].to_pylist() == [value for value in values if value is not None]
        index.update()
    assert index.pending().is_empty
    assert not is_key or index.locate_files({"v": values[-1]}) == {new}


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("first, second", [([2**53 + 1], [0.5]), ([1], ["one"]), ([{"a": 1}], [{"a": [1]}])])
def test_a_conflict_names_the_file_and_fails_only_queries_that_need_it(catalog, lake, first, second, statistics):
    (lake / "day=1").mkdir()
    pq.write_table(pa.table({"id": [1], "v": first}), lake / "day=1" / "a.pq", write_statistics=statistics)
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    bad = write(lake / "day=0" / "b.pq", id=[2], v=second)
    for call in (lambda: index.lookup({"id": 2}), index.update, lambda: index.lookup({"id": 1})):
        with pytest.raises(UnreadableFileError, match="column 'v.*day=1/a.pq") as raised:
            call()
        assert [*raised.value.files] == [bad]
        assert index.lookup({"day": 1})["v"].to_pylist() == first
    os.unlink(lake / "day=1" / "a.pq")
    assert index.lookup({"id": 2})["v"].to_pylist() == second
    assert (index.update().files_added, index.pending().unreadable) == (1, [])


def test_an_indexed_column_outlives_the_last_file_that_had_it(catalog, lake):
    old = write(lake / "a.pq", id=[1], user=[{"phone": "555"}])
    write(lake / "b.pq", id=[2], user=[{"a": 1}])
    index = catalog.create("t", sources=[lake], columns=["user.phone"])
    index.update()
    os.unlink(old)
    assert len(index.lookup({"user.phone": "555"})) == 0
    assert index.update().files_removed == 1


def test_a_column_that_only_a_new_file_has_can_be_indexed(catalog, lake):
    write(lake / "a.pq", id=[1])
    index = catalog.create("t", sources=[lake])
    index.update()
    with pytest.raises(ColumnNotFoundError):
        index.add_index("phone")
    new = write(lake / "b.pq", id=[2], phone=["555"])
    index.add_index("phone")
    index.update()
    assert index.locate_files({"phone": "555"}) == {new}


def test_a_header_alone_decides_no_type(spark, catalog, lake):
    (lake / "a.csv").write_text("id,amount\n")
    index = catalog.create("t", format="csv", sources=[lake], columns=["id"])
    index.update()
    (lake / "b.csv").write_text("id,amount\n1,9.5\n2,100.25\n")
    assert catalog.sql("SELECT max(amount) FROM ariadne.t").first()[0] == 100.25
    index.update()
    assert_is_sparks(index, plain(spark, lake, "csv"))


def test_too_many_fields_are_refused_with_a_way_out(monkeypatch, catalog, lake):
    monkeypatch.setattr(drift, "MOST_FIELDS", 5)
    for n in range(3):
        jsonl(lake / f"{n}.json", {"id": n, "by_user": {f"u{n}{each}": 1 for each in range(3)}})
    index = catalog.create("t", format="json", sources=[lake])
    with pytest.raises(UnreadableFileError, match="over 5 fields.*MAP"):
        index.update()
    catalog.create("t", schema="id BIGINT, by_user MAP<STRING, BIGINT>", allow_schema_mismatch=True).update()
    assert len(index.lookup({"id": range(3)})) == 3


def test_the_flag_is_advised_only_where_it_works(catalog, lake):
    write(lake / "a.pq", id=[1], v=[1])
    index = catalog.create("t", sources=[lake])
    with pytest.raises(SchemaMismatchError, match="can only widen") as raised:
        catalog.create("t", schema="id BIGINT, v STRING")
    assert "allow_schema_mismatch" not in str(raised.value)
    with pytest.raises(SchemaMismatchError, match="allow_schema_mismatch"):
        catalog.create("t", schema="id BIGINT, v DOUBLE")
    catalog.create("t", schema="id BIGINT, v DOUBLE", allow_schema_mismatch=True)
    assert index.to_df().first().v == index.lookup({"id": 1})["v"][0].as_py() == 1.0


def with_converted_types(path, converted):
    """No Python writer annotates an ENUM or BSON, so the footer is patched: a binary leaf gains field 6."""
    data = Path(path).read_bytes()
    size = int.from_bytes(data[-8:-4], "little")
    footer = data[-8 - size : -8]
    for name, code in converted.items():
        named = bytes([0x18, len(name)]) + name.encode()
        footer = footer.replace(named + b"\0", named + bytes([0x25, 2 * code, 0]), 1)
    Path(path).write_bytes(data[: -8 - size] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


ANNOTATED = [
    *(
        pa.array([1, None], type_)
        for type_ in (pa.int8(), pa.int16(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64())
    ),
    *(pa.array([1, None], type_) for type_ in (pa.date32(), pa.duration("ms"), pa.float32(), pa.decimal128(30, 2))),
    *(pa.array([1, None], pa.timestamp(unit, zone)) for unit in ("s", "ms", "us") for zone in (None, "Asia/Tokyo")),
    pa.array(["{}", None], pa.json_()),
    pa.array(["a", None]).dictionary_encode(),
    pa.array([b"ab", None], pa.binary(2)),
    pa.array(["a", None], pa.large_string()),
    pa.array([[1], None], pa.list_(pa.int8(), 1)),
    pa.nulls(2),
]


@pytest.mark.parametrize("seed", range(3))
def test_parquet_annotations_give_sparks_types(spark, catalog, lake, seed):
    rng, columns = random.Random(seed), {"id": [0, 1], "status": [b"OPEN", None], "document": [b"\5\0\0\0\0", None]}
    for n, values in enumerate(rng.sample(ANNOTATED, len(ANNOTATED))):
        nested = (values, pa.StructArray.from_arrays([values], ["x"]), pa.ListArray.from_arrays([0, 2, 2], values))
        # Plain Spark fails on NULL elements that have no type.
        columns[f"c{n}"] = rng.choice(nested[: 2 if values.type == pa.null() else 3])
    options = {"store_schema": seed == 1, "use_deprecated_int96_timestamps": seed == 2}
    pq.write_table(pa.table(columns), lake / "a.pq", **options)
    if not options["store_schema"]:
        with_converted_types(lake / "a.pq", {"status": 4, "document": 20})
        assert dict(plain(spark, lake).dtypes)["status"] == "string"
    index = catalog.create("t", sources=[lake], columns=["status"])
    index.update()
    assert_is_sparks(index, plain(spark, lake))


FOLDERS = [
    "01", "+1", "-7", "3000000000", "1.5", "1.0", "1e3", "1.", ".5", "1" * 20, "1" * 39, "NaN", "1d", "0x1p3",
    "2024-1-2", "2024-01-02", "2024-02-30", "2025-01-02 04%3A00%3A00", "2025-01-02 04%3A00%3A00.5",
    "2025-01-02 04%3A00", "true", "2025-11-02 01%3A30%3A00", "2025-03-09 02%3A30%3A00", "1%2E5", "x",
    "__HIVE_DEFAULT_PARTITION__",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(2))
def test_partition_folders_give_sparks_types(spark, set_conf, catalog, lake, seed):
    set_conf("spark.sql.session.timeZone", "America/New_York")
    rng = random.Random(seed)
    near = [
        (text, FOLDERS[min(at + rng.randrange(3), len(FOLDERS) - 1)] if seed else text)
        for at, text in enumerate(FOLDERS)
    ]
    for n in range(2):
        write(lake.joinpath(*(f"p{at}={pair[n]}" for at, pair in enumerate(near))) / "a.pq", id=[n])
    assert_is_sparks(catalog.create("t", sources=[lake]), plain(spark, lake))


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_time_partitions_follow_the_session_and_prune(spark, set_conf, catalog, lake, zone):
    set_conf("spark.sql.session.timeZone", zone)
    files = [write(lake / f"hour=2025-01-02 0{n}%3A00%3A00" / "a.pq", id=[n]) for n in (4, 5)]
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    ours = index.where("hour = '2025-01-02 04:00'").to_df()
    assert_same(ours, plain(spark, lake).where("hour = '2025-01-02 04:00'"))
    assert (ids(ours), files_read(ours)) == ([4], {files[0]})
    assert_same(index.lookup({"id": [4, 5]}), plain(spark, lake))


def test_a_folder_in_the_year_0_is_a_date(spark, catalog, lake):
    for n, day in enumerate(["0000-02-29", "2024-01-02"]):
        write(lake / f"day={day}" / f"at={day} 04%3A00%3A00" / "a.pq", id=[n])
    index = catalog.create("t", sources=[lake], columns=["day"])
    index.update()
    assert index.to_df().dtypes == plain(spark, lake).dtypes == [("id", "bigint"), ("day", "date"), ("at", "timestamp")]
    assert ids(index.where("day < '2000-01-01'").to_df().select("id")) == [0]
    assert ids(index.lookup({"day": date(2024, 1, 2)})) == [1]


def test_a_partition_type_widens(spark, catalog, lake):
    write(lake / "p=1" / "a.pq", id=[1])
    index = catalog.create("t", sources=[lake], columns=["p"])
    for n, folder in enumerate(["3000000000", "x"], 2):
        index.update()
        write(lake / f"p={folder}" / "a.pq", id=[n])
        assert_is_sparks(index, plain(spark, lake))
        assert (ids(index.lookup({"p": "1"})), ids(index.lookup({"p": folder}))) == ([1], [n])


def test_csv_times_are_the_sessions_whichever_zone_indexed_them(spark, set_conf, catalog, lake):
    for n in (1, 2):
        (lake / f"{n}.csv").write_text(f"id,at\n{n},2024-01-0{n} 22:00:00\n")
    index = catalog.create("t", format="csv", sources=[lake], columns=["at"])
    index.update()
    assert len(index.where("at = '2024-01-01 22:00:00'").explain().files) == 1
    set_conf("spark.sql.session.timeZone", "America/New_York")
    assert ids(index.where("at = '2024-01-01 22:00:00'").to_df()) == [1]
    assert "timeZone=UTC" in index.explain({"at": datetime(2024, 1, 1, 22)}).columns["at"].reason
    assert_is_sparks(index, plain(spark, lake, "csv"))


@pytest.mark.parametrize("format_", ["json", "parquet"])
def test_iso_text_orders_versions_as_instants(catalog, lake, format_):
    pairs = [
        ("2024-01-01T10:00:00Z", "2024-01-01T10:00:00.500Z"),
        ("2024-01-01T12:00:00+05:30", "2024-01-01T07:00:00Z"),
        ("2024-01-02T01:00:00Z", "2024-01-01 23:00:00-0300"),
        ("2024-01-01T10:00:00.09", "2024-01-01T10:00:00.100000001"),
        ("0001-01-01", "1969-12-31T23:59"),
        ("v9", "2024-01-01"),
        ("v10", "v9"),
        (None, ""),
    ]
    for name, place in (("a", 1), ("b", 0)):
        rows = [{"id": n, "at": pair[place], "is_latest": bool(place)} for n, pair in enumerate(pairs)]
        jsonl(lake / name, *rows) if format_ == "json" else write(lake / name, pa.Table.from_pylist(rows))
    index = catalog.create("t", format=format_, sources=[lake], columns=[Temporal("id", "at")])
    for _ in ("before the update", "after it"):
        for rows in (index.lookup({"id": range(9)}), index.to_df().toArrow()):
            assert rows["is_latest"].to_pylist() == [True] * len(pairs)
        index.update()
    assert index.locate_files({"id": range(9)}) == {str(lake / "a")}


def test_many_folders_above_partitions_are_one_read(spark, catalog, lake):
    regions = ["eu", "a b+c%3Aé", "__HIVE_DEFAULT_PARTITION__"]
    for n in range(40):
        write(lake / f"run{n}" / f"region={regions[n % 3]}" / f"n={n}" / "a.pq", id=[n])
    frame = catalog.create("t", sources=[lake]).to_df()
    assert sorted(map(tuple, frame.collect())) == [(n, ["eu", "a b+c:é", None][n % 3], n) for n in range(40)]
    assert "Union" not in frame._jdf.queryExecution().analyzed().toString() if hasattr(frame, "_jdf") else True


class Drifting:
    """Files that come with other columns and types, break, are taken out and are mended."""

    def __init__(self, lake, format_, seed):
        self.rng, self.lake, self.format, self.ids = random.Random(f"{format_}{seed}"), lake, format_, iter(range(999))
        self.good, self.broken = [], []

    def deliver(self, path):
        rng = self.rng
        row = {
            "id": next(self.ids),
            "v": rng.choice([1, 2**40, 1.5, None, "x"] if self.format != "parquet" else [1, 2]),
        }
        if self.format != "csv":
            row |= {
                name: {rng.choice("abc"): rng.choice("xy")} for name in rng.sample(["user", "geo"], rng.randrange(3))
            }
            row |= {name: [rng.random()] for name in rng.sample(["p", "q"], rng.randrange(2))}
        path.parent.mkdir(exist_ok=True)
        if self.format == "parquet":
            write(path, pa.Table.from_pylist([row]))
        elif self.format == "json":
            jsonl(path, row)
        else:
            path.write_text(f"id,v\n{row['id']},{'' if row['v'] is None else row['v']}\n")
        self.good += [path] * (path not in self.good)

    def step(self, index):
        action = self.rng.choice(["add", "add", "rewrite", "remove", "break"]) if len(self.good) > 1 else "add"
        path = self.lake / f"day={self.rng.randrange(3)}" / f"{next(self.ids)}.{self.format}"
        if action in ("add", "rewrite"):
            self.deliver(path if action == "add" else self.rng.choice(self.good))
        elif action == "remove":
            self.good.pop(self.rng.randrange(len(self.good))).unlink()
        else:
            path = self.rng.choice(self.good)
            path.write_bytes(b'id,v\n1,"open\n\xff{')
            with pytest.raises(UnreadableFileError) as raised:
                index.update()
            assert [*raised.value.files] == [str(path)]
            if self.rng.random() < 0.5:
                assert index.delete_files(path) == 1
                assert len(index.lookup({"id": range(999)})) == len(self.good) - 1
            self.deliver(path)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ARIADNE_SEEDS", 1))))
@pytest.mark.parametrize("format_", ["parquet", "json", "csv"])
def test_a_drifting_lake_gives_what_spark_infers(spark, catalog, lake, format_, seed):
    world, index = (
        Drifting(lake, format_, seed),
        catalog.create("t", format=format_, sources=[lake], columns=["id", "v"]),
    )
    for _ in range(4):
        for _ in range(3):
            world.step(index)
        if is_updated := world.rng.random() < 0.5:
            index.update()
        expected = plain(spark, lake, format_)
        assert_is_sparks(index, expected)
        keys = expected.select("v").orderBy("id").limit(1).localCheckpoint()
        joined = index.join(keys, "v")
        assert_same(joined, expected.join(keys, "v"))
        if is_updated:
            needed = expected.select("v", "_metadata.file_path").join(keys, "v").collect()
            assert files_read(joined) == {row[1].removeprefix("file:") for row in needed}


@pytest.mark.parametrize(
    ("spec", "later"),
    [("u.k", {"u": "text"}), (Exploded("tags", None, "tag"), {"tag": "z"})],
)
def test_a_file_that_breaks_an_indexed_column_blocks_no_other(catalog, lake, spec, later):
    jsonl(lake / "d=1" / "a.json", {"id": 1, "u": {"k": 1}, "tags": ["a"]})
    index = catalog.create("t", format="json", sources=[lake], columns=["id", spec])
    index.update()
    bad = jsonl(lake / "d=2" / "b.json", {"id": 2, **later})
    jsonl(lake / "d=3" / "c.json", {"id": 3})
    with pytest.raises(UnreadableFileError, match="drop_column_index") as raised:
        index.update()
    assert list(raised.value.files) == [bad]
    assert ids(index.lookup({"d": [1, 3]})) == [1, 3]
    index.drop_column_index(getattr(spec, "name", spec))
    index.update()
    assert ids(index.lookup({"id": 2})) == [2]


def test_a_column_with_no_values_does_not_choose_the_type(catalog, lake):
    write(lake / "a.pq", id=[1], v=[10])
    write(lake / "b.pq", id=[2], v=pa.array([None], pa.float64()))
    write(lake / "c.pq", id=[3], v=[2**60])
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    assert_same(index.to_df(), index.lookup({"id": [1, 2, 3]}))
    assert index.lookup({"id": [1, 2, 3]}).sort_by("id")["v"].to_pylist() == [10, None, 2**60]


def test_another_schema_for_text_indexes_it_anew(catalog, lake):
    (lake / "a.csv").write_text("7,8\n")
    index = catalog.create(
        "t", format="csv", sources=[lake], columns=["a"], schema="a INT, b INT", read_options={"header": "false"}
    )
    index.update()
    catalog.create("t", schema="b INT, a INT", allow_schema_mismatch=True).update()
    assert index.lookup({"a": 8}).to_pylist() == [{"b": 7, "a": 8}]


def test_odd_arrow_types_widen_too(catalog, lake):
    write(lake / "a.pq", id=[1], text=pa.array([b"\xff"], pa.large_binary()), took=pa.array([5], pa.duration("us")))
    noted = pa.table({"id": [2], "text": ["s"], "took": [1.5]})
    pq.write_table(noted.replace_schema_metadata({"org.apache.spark.sql.parquet.row.metadata": "{"}), lake / "b.pq")
    index = catalog.create("t", sources=[lake], columns=["id"])
    index.update()
    rows = index.lookup({"id": [1, 2]}).sort_by("id")
    assert (rows["text"].cast(pa.binary()).to_pylist(), rows["took"].to_pylist()) == ([b"\xff", b"s"], [5.0, 1.5])


def test_rows_handed_to_spark_compute_nothing_from_unread_columns(small_blocks, spark, catalog, lake):
    write(lake / "a.pq", id=range(400), v=range(400))
    strict = Computed("c", "CASE WHEN v IS NULL THEN CAST(raise_error('unread') AS BIGINT) ELSE v END")
    index = catalog.create("t", sources=[lake], columns=["id", strict])
    index.update()
    few = index.select("id").where("id = 7")
    assert few.explain(spark.createDataFrame([(7,)], "id long"), "id").is_handed_over
    assert ids(few.to_df()) == [7]
    assert index.where("id = 7").where(F.input_file_name().endswith("a.pq")).to_df().count() == 1
