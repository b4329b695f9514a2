import csv
import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from airflow_provider_ariadne.core.errors import BadFileError, InvalidArgumentError
from airflow_provider_ariadne.core.formats.base import AmbiguousFileError
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP, DecimalType

CLEAN = 'id,zip,name\n1,00123,"Smith, Zoë"\n2,04567,Bob\n'
ROWS = [(1, "00123", "Smith, Zoë"), (2, "04567", "Bob")]
SEMICOLONS = "id;zip;name\n1;00123;Smith, Zoë\n2;04567;Bob\n"
SAVED_AGAIN = [
    "\ufeff" + CLEAN.replace("\n", "\r\n"),
    CLEAN.replace("\n", "\r"),
    CLEAN.replace("Bob\n", "Bob\r\n"),
    "\n" + CLEAN.replace("\n2", "\n\n  \n2") + "\n\n",
    'NAME ,Id,zip\n"Smith, Zoë",1,00123\nBob,2,04567',
    'id, zip, name\n1, 00123, "Smith, Zoë"\n2, 04567, Bob\n',
    CLEAN.replace("\n", ",\n"),
    *(SEMICOLONS.replace(";", each) for each in ";\t|"),
    CLEAN.replace("\n2", "\nid,zip,name\n2"),
    "sep=;\n" + SEMICOLONS,
    "Customers, by id\n\n" + SEMICOLONS,
    "Report,,\nExported,2024-01-31,\n,,\n" + CLEAN,
]
# What an index of format version 1 stored, besides what it had inferred.
VERSION_1 = {"header": "true", "sep": ";", "escape": '"', "mode": "FAILFAST", "multiLine": "true"}


def column(*cells):
    return "k\tv\n" + "".join(f"a\t{cell}\n" for cell in cells)


def test_a_file_saved_another_way_gives_the_same_rows(csv_source):
    assert str(csv_source.schema(CLEAN, *SAVED_AGAIN)) == "id: integer, zip: string, name: string"
    assert csv_source.rows(CLEAN, *SAVED_AGAIN) == ROWS * (len(SAVED_AGAIN) + 1)


def test_layouts_are_stored_and_shared(csv_source):
    layout = csv_source.inspect("Monday\nid;day;\n1;31.01.2024;\n").layout
    assert Layout.from_json(json.loads(json.dumps(layout.to_json()))) == layout
    assert csv_source.inspect("Tuesday\nid;day;\n2;01.02.2024;\n").layout == layout


def test_each_file_has_its_own_escape(csv_source):
    files = ['v\n"say \\"hi\\", a\\\\b"\nc:\\d\n', 'v\n"5"", a\\\\b"\n', 'v\n"\\\\host\\c, d"\n', 'v\n"c:\\"\n']
    values = ['say "hi", a\\b', "c:\\d", '5", a\\\\b', "\\\\host\\c, d", "c:\\"]
    assert csv_source.rows(*files) == [(each,) for each in values]
    assert [dict(csv_source.inspect(each).conventions)["escape"] for each in files[:2]] == ["\\", '"']


def test_doubled_backslashes_alone_are_sparks_unless_other_files_say_otherwise(csv_source):
    assert csv_source.rows('v\n"a\\\\b"\n') == [("a\\b",)]
    assert csv_source.given(conventions={"escape": '"'}).rows('v\n"a\\\\b"\n') == [("a\\\\b",)]


@pytest.mark.parametrize(
    ("cells", "type_"),
    [
        (["1", "00123"], "string"),
        (["01.5"], "string"),
        (["10:30"], "string"),
        (["(212)"], "string"),
        (["31/01/2024", "01/31/2024"], "string"),
        (["1.5E1"], DecimalType(2, 0)),
        (["9223372036854775808"], DecimalType(19, 0)),
        (["2024-01-31T10:00:00Z", "2024-01-31 10:00:00 UTC"], "timestamp"),
        (["2024-01-31T10:00:00Z", "2024-01-31"], LOCAL_TIMESTAMP),
        (["2024-01-31 10:00:00"], LOCAL_TIMESTAMP),
        ([""], "void"),
        ([], "void"),
    ],
)
def test_observed_types(csv_source, cells, type_):
    assert csv_source.inspect(column(*cells)).layout.schema.find("v").type == type_


def test_files_without_rows_leave_the_types_open(csv_source):
    assert csv_source.rows("amount\n", "\n \n", "amount\n9.5\n100.25\n") == [(9.5,), (100.25,)]


def test_a_last_row_called_total_is_data(csv_source):
    assert csv_source.rows("company,id\nEni,3\nTotal,4\n") == [("Eni", 3), ("Total", 4)]


def test_local_dates_are_read_file_by_file(csv_source):
    days = ["2024-01-31", "31/01/2024", "1/31/2024", "31.01.2024", "31 JAN 2024", "January 31, 2024"]
    files = [f"day;at\n{day};{day} 21:05\n" for day in days] + ["day;at\n1/31/2024;1/31/2024 9:05:00 PM\n"]
    assert csv_source.rows(*files) == [(date(2024, 1, 31), datetime(2024, 1, 31, 21, 5, tzinfo=UTC))] * len(files)


def test_local_numbers_are_read_file_by_file(csv_source):
    lines = ["1200;-2500.75", "1,200;-2,500.75", "1.200;-2.500,75", "1\xa0200;\u22122\u202f500,75"]
    lines += ["1200;(2,500.75)", "1200;2500,75-", "\uff11\uff12\uff10\uff10;-\uff12500\uff0e75"]
    assert csv_source.rows(*(f"n;price\n{line}\n" for line in lines)) == [(1200, -2500.75)] * len(lines)


def test_a_column_that_widens_to_text_keeps_each_files_own(csv_source):
    cells = ["1.50", "12,5", "31.01.2024", "TRUE", "007"]
    assert csv_source.rows(*map(column, cells)) == [("a", cell) for cell in cells]


def test_a_given_time_zone_fixes_the_instants(csv_source, set_conf):
    set_conf("spark.sql.session.timeZone", "America/New_York")
    files = [column("2024-01-31 09:00:00"), column("31.01.2024 9:00")]
    assert {row[1] for row in csv_source.rows(*files)} == {datetime(2024, 1, 31, 14, tzinfo=UTC)}
    assert {row[1] for row in csv_source.given(timeZone="Asia/Tokyo").rows(*files)} == {
        datetime(2024, 1, 31, tzinfo=UTC)
    }
    assert csv_source.inspect(files[0]).layout.schema.find("v").type == "timestamp"


@pytest.mark.parametrize(
    ("text", "cause", "options", "proof", "value"),
    [
        ("k;v\na;1.200\n", "a thousands mark", {"locale": "de-DE"}, "k;v\na;1,5\n", 1200),
        ('k,v\na,"1,200"\n', "a thousands mark", {"locale": "en-US"}, "k,v\na,1.5\n", 1200),
        ("k,v\na,01/02/2024\n", "the month first", {"dateFormat": "d/M/yyyy"}, column("31/01/2024"), date(2024, 2, 1)),
        ("k,v\na,01/02/2024\n", "the month first", {"dateFormat": "M/d/yyyy"}, column("1/31/2024"), date(2024, 1, 2)),
    ],
)
def test_an_option_or_another_file_settles_an_ambiguous_one(csv_source, text, cause, options, proof, value):
    with pytest.raises(AmbiguousFileError, match=cause):
        csv_source.inspect(text)
    assert csv_source.given(conventions=csv_source.inspect(proof).conventions).rows(text) == [("a", value)]
    assert csv_source.given(**options).rows(text) == [("a", value)]


def test_files_that_disagree_settle_nothing(csv_source):
    proofs = [csv_source.inspect(column(day)).conventions for day in ("31/01/2024", "01/31/2024")]
    with pytest.raises(AmbiguousFileError):
        csv_source.given(conventions=proofs[0] + proofs[1]).inspect(column("01/02/2024"))


def test_decimal_commas_among_semicolons_say_nothing_of_a_file_with_commas(csv_source):
    csv_source.given(conventions=csv_source.inspect("k;v\na;1,5\n").conventions)
    assert str(csv_source.schema("k,v\na,3.142\n")) == "k: string, v: double"


@pytest.mark.parametrize(
    ("text", "cause", "way_out", "schema"),
    [
        ("1,a\n2,b\n", "looks like data", {"header": "false"}, "_c0: integer, _c1: string"),
        ("name,2024\na,5\n", "looks like data", {"header": "true"}, "name: string, 2024: integer"),
        ("tags\na|b\nc|d\n", "header or a title", {"header": "true", "sep": ","}, "tags: string"),
        ("tags\na|b\nc|d\n", "header or a title", {"schema": "a STRING, b STRING"}, "a: string, b: string"),
    ],
)
def test_an_unclear_header_needs_an_option(csv_source, text, cause, way_out, schema):
    with pytest.raises(AmbiguousFileError, match=cause):
        csv_source.inspect(text)
    assert str(csv_source.given(**way_out).inspect(text).layout.schema) == schema


def test_given_options_steer_inference(csv_source):
    csv_source.given(HEADER=False, delimiter="::", comment="#", nullValue="NA", dateFormat="dd/MM/yyyy")
    files = ['# 5" export\n1::31/01/2024::NA\nNA::01/02/2024::x\n', "2::2024-03-01::y\n"]
    assert csv_source.rows(*files) == [
        (1, date(2024, 1, 31), None),
        (None, date(2024, 2, 1), "x"),
        (2, date(2024, 3, 1), "y"),
    ]


def opened(conventions):
    """Return stored conventions as they are once the index is opened."""
    return dict(Definition.from_json(Definition("csv", conventions=(*conventions.items(),)).to_json()).conventions)


def test_files_of_format_version_1_keep_their_rows(csv_source):
    stored = {"locale": "de-DE", "dateFormat": "d/M/yyyy", "ignoreLeadingWhiteSpace": "true"}
    csv_source.given("n DECIMAL(38,18), day DATE, at TIMESTAMP, t STRING", opened(VERSION_1 | stored))
    row = (Decimal(1200), date(2024, 2, 1), datetime(2024, 1, 1, 22, tzinfo=UTC), "a\\\\b")
    assert csv_source.rows('n;day;at;t\n1.200; 01/02/2024;2024-01-01 22:00:00; "a\\\\b"\n') == [row]
    csv_source.given(conventions=opened(VERSION_1))
    assert str(csv_source.schema("n;2024\n1.200;5\n", "tags\na|b\n")) == "n: double, 2024: integer, tags: string"


@pytest.mark.parametrize("text", ["id;price, net\n1;2,5\n", 'id|"price, net"\n1|2,5\n', '"id";"price, net"\n'])
def test_a_comma_in_a_name_is_no_separator(csv_source, text):
    assert csv_source.schema(text).names == ["id", "price, net"]


def test_names_are_sparks(csv_source):
    assert csv_source.schema(",a,A,,b,\n0,1,2,,3,\n").names == ["_c0", "a1", "A2", "_c3", "b"]


def test_a_given_schema_takes_what_spark_converts(csv_source):
    csv_source.given("id INT, price DECIMAL(6,2), day DATE")
    files = ["id;price;new\n007;12,5;x\n", 'price,day\n"1,234",2024-1-5 10:00\n', "Title\nday,x\n31.01.2024,\n"]
    rows = [(7, Decimal("12.5"), None), (None, Decimal(1234), date(2024, 1, 5))]
    assert csv_source.rows(*files) == [*rows, (None, None, date(2024, 1, 31))]
    assert csv_source.inspect(files[0]).layout.schema.names == ["id", "price", "new"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,00123,x\n", "names none of the columns"),
        ("id,zip,name\n1,2\n", r"line 2 has 2 field\(s\)"),
        ("id,zip,name\n1,2,a\n1,2,a,b\n", r"line 3 has 4 field\(s\)"),
        ('id,zip,name\n1,2,"open\n2,3,lost\n', "line 2 has a quote that is never closed"),
        ('id,zip,name\n1,2,"a"b"\n', "closed inside a value"),
        ("id,zip,ID\n1,2,3\n", "names 'id' twice"),
        ("id,zip,name\n1,2,a\n1.200,2,b\n", "'id' has '1.200'"),
        ("id\n2147483648\n", "'id' has '2147483648'"),
        ("id,zip,name\n1,2,Zoë\n".encode("cp1252"), "isn't UTF-8"),
        ('id,zip,name\n1,2,"a\nb"\n \n', "line 4 has 1 field"),
        ('id,zip,name\n1,2,"a\nb"\r\n', "one of LF, CRLF and CR throughout"),
        ("id" + ",a" * 10_000, "the limit is 10,000"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_file_that_does_not_fit_is_refused(csv_source, text, cause):
    with pytest.raises(BadFileError, match=cause):
        csv_source.given("id INT, zip STRING, name STRING").inspect(text)


@pytest.mark.parametrize("schema", [None, "id INT, day DATE, name STRING"])
def test_malformed_records_are_dropped_and_counted_as_by_spark(csv_source, spark, set_conf, schema):
    set_conf("spark.sql.legacy.timeParserPolicy", "CORRECTED")
    lines = [
        "id,day,name",
        "1,2024-01-31,a",
        "x,y",
        "2,2024-01-31,b,c",
        '3,"open,c',
        '4,2024-02-01,"5" nail"',
        " ",
        "5,,",
    ]
    lines += ["6,2023-02-29,f", "7.5,,g"] * bool(schema) + ['8,2024-02-01,"cut']
    file = csv_source.given(schema, mode="dropMalformed").write("\n".join(lines))
    sparks = spark.read.csv(file.url, "id INT, day DATE, name STRING", header=True, mode="DROPMALFORMED").collect()
    frame = csv_source.frame(file)
    assert frame.collect() == sparks
    assert frame.count() == len(frame.select("name").collect()) == len(sparks) == 4
    assert csv_source.inspect(file).dropped_records == len(lines) - 2 - len(sparks)


@pytest.mark.parametrize(("width", "block_chars"), [(2, 1), (2, 9), (2, 10_000), (251, 3000)])
def test_nothing_is_missed_wherever_the_blocks_end(csv_source, monkeypatch, width, block_chars):
    monkeypatch.setattr("airflow_provider_ariadne.core.formats.csv.rows.BLOCK_CHARS", block_chars)
    monkeypatch.setattr("airflow_provider_ariadne.core.formats.csv.FIRST_CHARS", 5 * width + 30)
    header, row = ",".join(f"c{at}" for at in range(width)) + "\r\n", '"a\r\n""b"' + ",1" * (width - 1) + "\r\n"
    for cell, type_ in {"1": "integer", "01": "string", "1.5": "double", '"1,5"': "double"}.items():
        text = header + row * 9 + row.replace("1\r", f"{cell}\r") + row
        assert csv_source.schema(text).fields[-1].type == type_
    for fault, cause in {
        "x\r\n": "line 20 has 1 field",
        " \r\n": "line 20 has 1 field",
        '"x': "line 20 has a quote",
    }.items():
        with pytest.raises(BadFileError, match=cause):
            csv_source.inspect(header + row * 9 + fault + row)


@pytest.mark.parametrize("encoding", ["latin1", "UTF-16"])
def test_a_given_encoding_is_used(csv_source, encoding):
    assert csv_source.given(encoding=encoding).rows(CLEAN.replace("\n", "\r\n").encode(encoding)) == ROWS


@pytest.mark.parametrize(
    ("line_ends", "breaks"), [(["\n"], "\r\n"), (["\r\n"], "\r\n"), (["\r"], "\r\n"), (["\n", "\r\n", "\r"], "")]
)
def test_any_text_survives_rfc_4180_quoting(csv_source, line_ends, breaks):
    chance = random.Random(7)
    letters = 'a ,;"\\#\té\0' + breaks
    rows = [tuple("".join(chance.choices(letters, k=chance.randint(1, 5))) for _ in "ab") for _ in range(6000)]
    text = "a,b" + line_ends[0]
    for row in rows:
        csv.writer(line := io.StringIO()).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + chance.choice(line_ends)
    # Spark gives the file's own kind of line end as LF.
    assert csv_source.rows(text) == [tuple(cell.replace(line_ends[0], "\n") for cell in row) for row in rows]


def test_odd_but_valid_quoting(csv_source):
    assert csv_source.rows('"unit\nprice",name\r\n1,a\r\n2,b\r\n') == [(1, "a"), (2, "b")]
    rows = [('5" nail', 'x "y"'), (None, 'w"'), (None, None)]
    assert csv_source.rows('a,b\n5" nail,x "y"\n"",w"\n,\n') == rows


@pytest.mark.parametrize(
    ("options", "line", "row"),
    [
        ({"quote": "", "sep": "\\t"}, '"a ""b\t"', ('"a ""b', '"')),
        ({"quote": "'"}, "'it''s, a',\"", ("it's, a", '"')),
        ({"unescapedQuoteHandling": "stop_at_closing_quote"}, '"5" nail",b', ('5" nail', "b")),
    ],
)
def test_given_quoting_is_used(csv_source, options, line, row):
    assert csv_source.given(header="false", **options).rows(line) == [row]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "PERMISSIVE"},
        {"seperator": ";"},
        {"pathGlobFilter": "*.csv"},
        {"header": "yes"},
        {"sep": ";", "DELIMITER": ","},
        {"sep": ""},
        {"quote": "''"},
        {"lineSep": "|"},
        {"encoding": "klingon"},
    ],
)
def test_unsafe_and_unknown_options_are_refused(csv_source, options):
    with pytest.raises(InvalidArgumentError, match="read option"):
        csv_source.given(**options)
