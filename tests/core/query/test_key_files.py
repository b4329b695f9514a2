import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core.errors import ColumnNotFoundError, SourceNotFoundError, UnreadableFileError
from airflow_provider_ariadne.core.keys.files import KeyFileReader
from airflow_provider_ariadne.core.schema.scalars import DecimalType
from airflow_provider_ariadne.core.storage.storage import Storage

TYPES = {"id": "integer", "zip": "string"}
CLEAN = "id,zip,note\n1,00123,a\n2,04567,b\n"
ROWS = [{"id": 1, "zip": "00123", "note": "a"}, {"id": 2, "zip": "04567", "note": "b"}]
SAVED = {
    "clean": CLEAN,
    "semicolons, bom and crlf": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "tabs and cr": CLEAN.replace(",", "\t").replace("\n", "\r"),
    "header case and spaces": CLEAN.replace("id,zip", "ID , Zip"),
    "title": 'Recall "list,,\n,,\n' + CLEAN,
    "title that names the keys": "id;zip\n\n" + CLEAN,
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "empty rows": CLEAN.replace("\n2", "\n\n,,\n  \n2") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "padding": 'id, zip, note\n 1 , "00123" ,a\n2,04567\xa0, b ',
    "whole numbers with a point": CLEAN.replace("\n1,", "\n1.0,"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, types=TYPES, name="keys.csv", **arguments):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return KeyFileReader(Storage(), tmp_path / name, types, "UTC", **arguments).read_all()

    return read


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_sheet_saved_another_way_gives_the_same_table(read, text):
    table = read(text)
    assert table.to_pylist() == ROWS
    assert table["id"].type == pa.int32()


def test_quotes_keep_spaces_separators_and_line_breaks(read):
    assert read('zip\n" a "\n"b,\nc"\n5" d\nzip\n', {"zip": "string"})["zip"].to_pylist() == [
        " a ",
        "b,\nc",
        '5" d',
        "zip",
    ]


def test_other_columns_are_typed_without_loss(read):
    [row] = read("id,n,code,day\n,5,007,2024-01-31\n", {"id": "long"}).to_pylist()
    assert row == {"id": None, "n": 5, "code": "007", "day": date(2024, 1, 31)}


def test_other_columns_take_local_spellings_unless_ambiguous(read):
    [row] = read("id;n;day;debt;unclear;when\n1;12,5;31.01.2024;(4);1.200;01/02/2024\n", {"id": "long"}).to_pylist()
    assert list(row.values()) == [1, 12.5, date(2024, 1, 31), -4, "1.200", "01/02/2024"]


@pytest.mark.parametrize(
    ("type_", "cells", "values"),
    [
        ("long", ["007", "-2", "9007199254740993", "1,234"], [7, -2, 9007199254740993, 1234]),
        (DecimalType(8, 2), ["1.234,5", "0,1"], [Decimal("1234.5"), Decimal("0.1")]),
        ("double", ["1.234", "1e3", "\uff11\uff0e\uff15"], [1.234, 1000.0, 1.5]),
        ("long", ["(4)", "5-", "\u22126"], [-4, -5, -6]),
        ("boolean", ["TRUE", "no"], [True, False]),
        ("date", ["01/02/2024", "31/01/2024"], [date(2024, 2, 1), date(2024, 1, 31)]),
        ("date", ["2024-01-31 00:00:00"], [date(2024, 1, 31)]),
        ("timestamp", ["2024-01-31 10:00", "2024-01-31T12:00:00+02:00"], [datetime(2024, 1, 31, 10, tzinfo=UTC)] * 2),
        ("timestamp_ntz", ["1/31/2024 1:05 PM"], [datetime(2024, 1, 31, 13, 5)]),
    ],
)
def test_text_takes_the_indexed_type(read, type_, cells, values):
    assert read("k\n" + "".join(f'"{cell}"\n' for cell in cells), {"k": type_})["k"].to_pylist() == values


@pytest.mark.parametrize(
    ("type_", "text", "cause"),
    [
        ("long", "Title\nk\n1\n\nTotal\n", "line 5, column 'k', has 'Total'"),
        ("long", "k\n1.5\n", "doesn't fit"),
        ("byte", "k\n300\n", "doesn't fit"),
        (DecimalType(4, 1), "k\n1.25\n", "doesn't fit"),
        ("long", "k\n1.000\n", "could mean 1 or 1000"),
        ("double", "k;n\n1.234;a\n", "could mean 1.234 or 1234"),
        ("date", "k\n01/02/2024\n", "could mean 2024-02-01 or 2024-01-02"),
        ("date", "k\n2024-01-31 10:00\n", "doesn't fit"),
        ("string", "k\n4.00638E+12\n", "a spreadsheet has rounded"),
        ("string", "k\nSmith, Zoë\n", "line 2 has 2 field"),
        ("string", 'k\n"open\nlost\n', "never closed"),
        ("string", "k,K\na,b\n", "two columns named"),
        ("string", "k\nZoë\n".encode("cp1252"), "isn't UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(read, type_, text, cause):
    with pytest.raises(UnreadableFileError, match=rf"keys\.csv: .*{cause}"):
        read(text, {"k": type_})


@pytest.mark.parametrize(("name", "text"), [("k.csv", "1,00123\n"), ("k.csv", ""), ("k.json", '{"other":1}')])
def test_a_missing_key_column_is_named(read, name, text):
    with pytest.raises(ColumnNotFoundError, match="id"):
        read(text, name=name)


def test_json_keys_keep_their_digits(read):
    text = '[{"ID":"7","zip":123,"d":0.1234567890123456789,"n":1.5},\n{"id":8,"n":2}]'
    assert read(text, TYPES | {"d": DecimalType(20, 19)}, "k.json").to_pylist() == [
        {"id": 7, "zip": "123", "d": Decimal("0.1234567890123456789"), "n": 1.5},
        {"id": 8, "zip": None, "d": None, "n": 2.0},
    ]


def test_the_format_comes_from_the_extension_or_the_caller(read):
    assert read(gzip.compress(CLEAN.encode()), name="k.CSV.gz").to_pylist() == ROWS
    assert read(CLEAN, name="export.dat", format="csv").to_pylist() == ROWS
    with pytest.raises(UnreadableFileError, match="give the format"):
        read(CLEAN, name="k.xlsx")


def test_a_folder_is_read_with_its_partitions(lake):
    for folder, table in {"zip=00123": {"ID": [1]}, "zip=a%2Fb": {"id": ["2"]}}.items():
        (lake / folder).mkdir()
        pq.write_table(pa.table(table), lake / folder / "part.snappy.parquet")
    (lake / "_SUCCESS").write_text("x")
    assert KeyFileReader(Storage(), lake, TYPES, "UTC").read_all().to_pylist() == [
        {"id": 1, "zip": "00123"},
        {"id": 2, "zip": "a/b"},
    ]


def test_instants_as_spark_writes_them_stay_instants(lake):
    at = datetime(2024, 1, 31, tzinfo=UTC)
    by_name = pa.array([[("first", at)]], pa.map_(pa.string(), pa.timestamp("us", "UTC")))
    table = pa.table({"pair": [{"n": 1, "at": at}], "list": [[at]], "map": by_name, "at": [at]})
    pq.write_table(table, lake / "k.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert KeyFileReader(Storage(), lake, {"at": "timestamp"}, "UTC").read_all().to_pylist() == table.to_pylist()


def test_nothing_at_the_path_is_an_error(lake):
    with pytest.raises(SourceNotFoundError, match="no key file"):
        KeyFileReader(Storage(), lake, TYPES, "UTC").read_all()
