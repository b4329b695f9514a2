from datetime import UTC, datetime
from uuid import UUID

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import InvalidArgumentError
from airflow_provider_ariadne.core.jobs.job import KeyFile, KeyValues
from airflow_provider_ariadne.core.jobs.queries import find
from airflow_provider_ariadne.core.keys.convert import typed_keys
from airflow_provider_ariadne.core.keys.given import key_tables
from airflow_provider_ariadne.core.kinds.specs import Bloom
from tests.support.lakes import ids, write

ID = UUID("12345678-9abc-def0-1234-56789abcdef0")


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "UTC", "+05:30", "GMT-8"])
def test_times_with_no_offset_are_sparks(spark, set_conf, zone):
    """Among them are a skipped and a repeated hour."""
    set_conf("spark.sql.session.timeZone", zone)
    texts = ["2024-01-01 22:00:00", "2024-03-10 02:30:00", "2024-11-03 01:30:00", "2060-07-01 00:00:00.000001"]
    casts = ", ".join(f"TIMESTAMP'{text}'" for text in texts)
    expected = spark.sql(f"SELECT explode(array({casts}))").toArrow()[0].to_pylist()
    naive = [*map(datetime.fromisoformat, texts)]
    for given in (
        texts,
        naive,
        pa.array(naive),
        pd.Series(naive),
        [*map(pd.Timestamp, texts)],
        [expected[0], *naive[1:]],
    ):
        assert [each.astimezone(UTC) for each in typed_keys("k", given, "timestamp", zone).to_pylist()] == expected


def test_the_zone_is_asked_for_only_when_it_matters():
    assert len(typed_keys("k", ["2024-01-01 22:00:00 UTC", "2024-01-01T22:00+01:00"], "timestamp", pytest.fail)) == 2
    with pytest.raises(InvalidArgumentError, match="time zone isn't known"):
        typed_keys("k", "2024-01-01 22:00", "timestamp", "")


@pytest.mark.parametrize(
    "given",
    [
        ID,
        str(ID),
        str(ID).upper(),
        ID.hex,
        f"0x{ID.hex}",
        ID.bytes,
        pa.array([ID.bytes], pa.uuid()),
        [ID, ID.hex, ID.bytes],
    ],
)
def test_a_binary_key_as_people_write_it(given):
    assert set(typed_keys("k", given, "binary", "UTC").to_pylist()) == {ID.bytes}


@pytest.mark.parametrize("given", [ID, pa.array([ID.bytes], pa.uuid())])
def test_a_uuid_in_a_text_column(given):
    assert typed_keys("k", given, "string", "UTC").to_pylist() == [str(ID)]


def test_short_hex_could_be_text_and_the_advice_gives_either():
    with pytest.raises(InvalidArgumentError, match="Write 0xcafe for the former, or 0x63616665 for the latter"):
        typed_keys("k", "cafe", "binary", "UTC")
    assert typed_keys("k", ["0xcafe", "0x63616665", "tea"], "binary", "UTC").to_pylist() == [
        b"\xca\xfe",
        b"cafe",
        b"tea",
    ]


@pytest.mark.parametrize(
    ("given", "type_", "words"),
    [
        ("seven", "long", r"'seven'.*long \(such as 42\)"),
        ([1, "x"], "integer", r"integer \(such as 42\)"),
        ("soon", "date", r"date \(such as 2024-01-31\)"),
        ("0xf", "binary", r"binary \(such as 0x1f2e\)"),
        (object(), "string", r"string \(such as 'abc'\)"),
    ],
)
def test_an_error_gives_the_type_and_an_example(given, type_, words):
    with pytest.raises(InvalidArgumentError, match=words):
        typed_keys("k", given, type_, "UTC")


@pytest.mark.parametrize(
    "keys",
    [
        lambda: [{"k": 7}, {"k": None}],
        lambda: pd.DataFrame({"k": [7, None]}, index=[5, 3]),
        lambda: {"k": pd.Series([7, None], dtype="Int64")},
        lambda: {"k": pd.Series(["7", None], dtype="category")},
        lambda: {"k": pd.Series([7, pd.NA], dtype=object)},
        lambda: duckdb.sql("SELECT unnest([7, NULL]) AS k"),
        lambda: pa.table({"k": [7, None]}).to_reader(),
    ],
)
def test_keys_as_other_libraries_hold_them(keys):
    [table] = key_tables(keys())
    assert {name: typed_keys(name, given, "long", "UTC").to_pylist() for name, given in table.items()} == {
        "k": [7, None]
    }


@pytest.mark.parametrize("spelling", [str(ID), ID.hex, "cafe"])
def test_a_binary_column_that_holds_text_is_found_by_that_text(catalog, lake, tmp_path, spelling):
    write(lake / "a.pq", id=[1, 2], k=[spelling.encode(), b"other"])
    index = catalog.create("t", sources=[lake], columns=[Bloom("k")])
    index.update()
    for key in (spelling, spelling.encode(), f"0x{spelling.encode().hex()}"):
        assert ids(index.lookup({"k": key})) == [1]
    (tmp_path / "keys.csv").write_text(f"k\n{spelling}\n")
    for keys in (KeyValues({"k": [spelling]}), KeyFile(str(tmp_path / "keys.csv"), {"k": "k"})):
        found = find(catalog, index, keys, ())
        assert (ids(found.rows), found.missing_count) == ([1], 0)
