import json
from decimal import Decimal

import pytest

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.json import records
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP

RECORDS = [{"id": 1, "tags": [{"k": "é"}], "user": {"zip": "00123"}}, {"id": 2, "tags": [], "user": None}]
ROWS = [tuple(record.values()) for record in RECORDS]
SCHEMA = "id BIGINT, tags ARRAY<STRUCT<k: STRING>>, user STRUCT<zip: STRING>"
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SAVED_AGAIN = [
    "\ufeff" + LINES.replace("\n", "\r\n \r\n"),
    json.dumps(RECORDS),
    "".join(json.dumps([record]) + "\n" for record in RECORDS),
    "\ufeff" + json.dumps(RECORDS, indent=2),
    LINES.replace('"', "'"),
    LINES.replace("id", "ID").replace("zip", "Zip").replace('"k"', '"K"').replace("user", "USER"),
]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(records, "FIRST_CHARS", 200)
    monkeypatch.setattr(records, "BLOCK_CHARS", 1000)
    monkeypatch.setattr(records, "MAX_RECORD_CHARS", 2000)


def test_a_file_saved_another_way_gives_the_same_rows(json_source):
    assert json_source.given(multiline=True).rows(LINES, *SAVED_AGAIN, "[]", "[\n]\n", "\n") == ROWS * 7


def test_fields_of_later_files_join_the_schema(json_source):
    files = ['{"user":{"a":1}}', '{\n"user":{"phone":"x","a":1.5},"_corrupt_record":"y"}']
    assert json_source.rows(*files) == [(None, {"a": 1.0, "phone": None}), ("y", {"a": 1.5, "phone": "x"})]


def test_too_many_fields_are_refused_until_a_schema_has_a_map(json_source):
    text = "".join(f'{{"m":{{"k{at}":{{"N":1}},"K{at}":{{"N":2}}}}}}\n' for at in range(6000))
    with pytest.raises(BadFileError, match="over 10,000 fields. If the names in m are data.* MAP"):
        json_source.inspect(text)
    assert json_source.given("m MAP<STRING, STRUCT<n: INT>>").rows(text)[0] == ([("k0", {"n": 1}), ("K0", {"n": 2})],)


def test_a_layout_has_the_fields_that_a_schema_leaves_out(json_source):
    layout = json_source.given(SCHEMA).inspect('{"id":1,"new":2,"user":{"city":"x"}}').layout
    assert str(layout.schema) == "id: long, new: string, user: struct<city: string>"


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("last", "type_"), [("Z", "timestamp"), ("", LOCAL_TIMESTAMP)])
def test_one_time_without_an_offset_makes_a_field_local(json_source, last, type_):
    text = '{"at":"2024-01-31T10:00:00Z"}\n' * 99 + f'{{"at":"2024-01-31T10:00:00{last}"}}'
    assert json_source.given("at TIMESTAMP").inspect(text).layout.schema.fields[0].type == type_


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"id":1}\n{"id":2}{"id":3}\n', "line 2 goes on after the first JSON value"),
        ('{\n"id":1\n}\n{\n"id":2\n}\n', "line 4 goes on after the first JSON value"),
        ('[\n{"id":1}\n]\n[]', "goes on after the first JSON value"),
        ('[\n{"id":1},\n{"id":2}\n', "line 4 isn't valid JSON: Expecting ','"),
        ('{"id":1}\n{"id":2', "line 2 isn't valid JSON"),
        ('// note\n{"id":1}', "allowComments"),
        ('{"id":"1"}', "'id' holds '1', but its type is long"),
        ('{"id":1}\nnull\n', "where an object should be"),
        ('{"data":[{"id":1}]}', "include none of"),
        ("[" * 100_000, "too deep"),
        ('{"id":1}'.encode("utf-16"), "isn't UTF-8"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_file_that_does_not_fit_is_refused(json_source, text, cause):
    with pytest.raises(BadFileError, match=cause):
        json_source.given(SCHEMA).inspect(text)


def test_sparks_lenient_options_work(json_source):
    json_source.given(allowComments=True, allowUnquotedFieldNames=True, allowNumericLeadingZeros=True)
    files = ["// note\n{id: 007, 'a': 'x//y'}\n", "/* a\nnote */[{id: 007,\n'a': 'x//y'}]"]
    assert json_source.rows(*files) == [("x//y", 7)] * 2


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("indent", [None, 1])
def test_a_document_larger_than_the_record_limit_is_streamed(json_source, indent):
    text = json.dumps([{"id": n, "l": [{"s": "}, {"}, {}]} for n in range(500)] + [{"last": 1}], indent=indent)
    assert json_source.schema(text).names == ["id", "l", "last"]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("is_document", [False, True])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"id":1.5}', "'id' holds 1.5"),
        ('{"id":9223372036854775808}', "'id' holds 9223372036854775808"),
        ('{"ID":1}', "both as 'id' and as 'ID'"),
        ('{"id":01}', "line 101 isn't valid JSON"),
        ('{"id":1,}', "line 101 isn't valid JSON"),
        ('{"id":1}{"id":2}', "line 101 "),
        ('{"user":{"zip":"\\q"}}', "line 101 isn't valid JSON"),
        ('{"tags":[{"k":"a"},7]}', "'tags' holds 7"),
    ],
)
def test_a_fault_is_found_among_familiar_records(json_source, is_document, record, cause):
    lines = [*LINES.splitlines() * 50, record, *LINES.splitlines() * 50]
    with pytest.raises(BadFileError, match=cause):
        json_source.given(SCHEMA).inspect("[" + ",\n".join(lines) + "]" if is_document else "\n".join(lines))


@pytest.mark.parametrize("schema", [None, "id BIGINT, name STRING"])
def test_malformed_records_are_dropped_and_counted_as_by_spark(json_source, spark, schema):
    lines = ['{"cut":"a', '{"id":1,"name":"a"}', '{"id":"x","new":1,', "null", '[{"id":2},5]', "{'id':3}", '{"id":4} x']
    lines += ['{"id":1.5,"name":"b"}', '[{"id":5},{"id":""}]'] * bool(schema) + ['{"id":6,"name":"\\q"}']
    file = json_source.given(schema, mode="DROPMALFORMED").write("\n".join(lines))
    sparks = spark.read.json(file.url, "id BIGINT, name STRING", mode="DROPMALFORMED").collect()
    frame = json_source.frame(file)
    assert frame.collect() == sparks
    assert frame.count() == len(frame.select("id").collect()) == len(frame.select("name").collect()) == 3
    assert json_source.inspect(file).dropped_records == len(lines) - 3


def test_a_decimal_comma_in_a_string_needs_its_locale(json_source):
    with pytest.raises(BadFileError, match="'price' holds '12,5'"):
        json_source.given("price DECIMAL(6,2)").inspect('{"price":"1,234.5"}\n{"price":"12,5"}')
    assert json_source.given("price DECIMAL(6,2)", locale="de-DE").rows('{"price":"12,5"}') == [(Decimal("12.5"),)]


@pytest.mark.parametrize("end", ["\n", "\r\n\r\n", "\r"])
def test_lines_in_a_given_encoding_are_read(json_source, end):
    lines = "".join(json.dumps(record, ensure_ascii=False) + end for record in RECORDS)
    assert json_source.given(encoding="latin1").rows(lines.encode("latin1")) == ROWS


@pytest.mark.parametrize("encoding, way_out", [("latin1", "with one kind"), ("UTF-16", "a line in UTF-8")])
def test_lines_that_spark_cannot_split_are_refused(json_source, encoding, way_out):
    with pytest.raises(BadFileError, match=way_out):
        json_source.given(encoding=encoding).inspect(LINES.replace("\n", "\r", 1).encode(encoding))
