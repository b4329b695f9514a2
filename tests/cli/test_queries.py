import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.support.lakes import numbered, write

HOSTILE = ["[bold red]x[/]", "[/]", ":smile:", "\x1b]0;title\x07", "a\r\nb", "\u202eexe", '=1+1,"x"', "@a", "-2+3", ""]


def ids(outcome):
    return sorted(row["id"] for row in outcome.json)


@pytest.fixture
def index_of(ariadne, lake):
    def build(**columns):
        write(lake / "a.parquet", **columns)
        assert ariadne("create", "t", "--source", lake, "--index", next(iter(columns))).code == 0
        assert ariadne("update", "t").code == 0

    return build


def test_values_of_a_column_are_alternatives_and_columns_must_all_match(ariadne, files):
    found = ariadne("lookup", "orders", "--json", "id=7", "ID=42", "id=999")
    assert ids(found) == [7, 42]
    assert "2 rows from 2 of 5 files" in found.err
    assert ids(ariadne("lookup", "orders", "id=7", "id=42", "name=n42", "--json")) == [42]
    assert ariadne("lookup", "orders", "id=999", "--json").json == []
    assert ariadne("lookup", "orders", "id=7", "--select", "name").out == "name\nn7\n"


def test_lookup_and_count_need_no_keys(ariadne, files):
    assert ids(ariadne("lookup", "orders", "--where", "name ILIKE 'N4_'", "--json")) == [*range(40, 50)]
    assert len(ariadne("lookup", "orders", "--limit", "3", "--json").json) == 3
    assert "Give --where, --limit or some keys" in ariadne("lookup", "orders").err
    everything = ariadne("count", "orders")
    assert everything.out == "50\n" and "0 of 5 files" in everything.err
    assert ariadne("count", "orders", "--where", "id >= 35", "--json").json == 15
    assert ariadne("count", "orders", "id=7", "id=999").out == "1\n"


def test_locate_and_explain(ariadne, files):
    assert ariadne("locate", "orders", "id=7", "id=42").out.splitlines() == [files[0], files[4]]
    plan = ariadne("explain", "orders", "--where", "id >= 35", "--json").json
    assert (plan["files"], plan["files_total"], plan["columns"]["id"]["pruned"]) == (files[3:], 5, True)
    assert "name: did not prune: it has no index" in ariadne("explain", "orders", "name=n7").out


def test_explain_says_whether_the_selected_columns_are_included(ariadne, lake):
    write(lake / "a.parquet", id=[1, 2], price=[3, 4], name=["a", "b"])
    assert ariadne("create", "t", "--source", lake, "--index", "id", "--include", "id=price").code == 0
    assert ariadne("update", "t").code == 0
    assert ariadne("explain", "t", "id=1", "--select", "price", "--json").json["route"] == "covering"
    advice = ariadne("explain", "t", "id=1", "--select", "name").out
    assert "doesn't include 'name'. --include 'id=price,name' and `ariadne update`" in advice
    assert ariadne("create", "t", "--index", "id", "--include", "id=price,name").code == 0
    assert ariadne("update", "t").code == 0
    assert ariadne("explain", "t", "id=1", "--select", "name", "--json").json["route"] == "covering"


def test_the_advice_names_commands_that_work(ariadne, files):
    assert "`ariadne create --index 'name'` and `ariadne update` would" in ariadne("explain", "orders", "name=n7").out
    assert ariadne("create", "orders", "--index", "name").code == ariadne("update", "orders").code == 0
    assert ariadne("locate", "orders", "name=n7").out.splitlines() == files[:1]


def test_a_computed_key_is_located_before_the_first_update(ariadne, files, spark):
    assert ariadne("create", "orders", "--computed", "twice=id * 2").code == 0
    assert ariadne("locate", "orders", "twice=14").out.splitlines() == files


def test_keys_from_a_spreadsheets_file(ariadne, files, tmp_path):
    (keys := tmp_path / "keys.csv").write_text("Order No;why\r\n7;late\r\n42;lost\r\n", encoding="utf-8-sig")
    assert ids(ariadne("lookup", "orders", "--keys-path", keys, "--on", "id=Order No", "--json")) == [7, 42]


def test_a_text_key_is_taken_as_typed(ariadne, index_of):
    index_of(key=["007", "7", "a,b=c", "a"], id=[0, 1, 2, 3])
    assert ids(ariadne("lookup", "t", "key=007", "key=a,b=c", "--json")) == [0, 2]


def test_only_a_table_leaves_rows_out_and_it_says_so(ariadne, index_of):
    index_of(key=[1] * 150, id=range(150))
    table = ariadne("lookup", "t", "key=1")
    assert (len(table.out.splitlines()), "first 100 rows" in table.err) == (101, True)
    assert ids(ariadne("lookup", "t", "key=1", "--json")) == list(range(150))
    assert len(ariadne("lookup", "t", "key=1", "--csv").out.splitlines()) == 151
    assert len(ariadne("lookup", "t", "key=1", "--json", "--limit", 3).json) == 3


def test_values_keep_their_digits_in_json_and_csv(ariadne, index_of):
    index_of(
        id=[-(2**62) - 1],
        price=[Decimal("-0.00000010")],
        ratio=[float("nan")],
        day=[date(2024, 2, 29)],
        at=[datetime(2024, 1, 1, 1, 2, 3, 4, UTC)],
        raw=[b"\x00\xff"],
        items=[[{"note": None, "ok": True}]],
    )
    texts = ["-0.00000010", "NaN", "2024-02-29", "2024-01-01T01:02:03.000004+00:00", "00ff"]
    lookup = ("lookup", "t", "id=-4611686018427387905")
    assert [*ariadne(*lookup, "--json").json[0].values()] == [-(2**62) - 1, *texts, [{"note": None, "ok": True}]]
    _, row = csv.reader(io.StringIO(ariadne(*lookup, "--csv").out))
    assert row == ["-4611686018427387905", *texts, '[{"note": null, "ok": true}]']


def test_cells_and_names_stay_text(ariadne, index_of):
    index_of(key=[1] * (len(HOSTILE) + 1), **{"=[red]\x1b": [*HOSTILE, None]})
    assert [row["=[red]\x1b"] for row in ariadne("lookup", "t", "key=1", "--json").json] == [*HOSTILE, None]

    shown = [line[5:] for line in ariadne("lookup", "t", "key=1").out.splitlines()]
    escaped = [r"\x1b]0;title\x07", r"a\r\nb", r"\u202eexe"]
    assert shown == [r"=[red]\x1b", *HOSTILE[:3], *escaped, *HOSTILE[6:], "NULL"]
    assert r"=[red]\x1b" in ariadne("describe", "t").out
    assert r"=[red]\x1b" in ariadne("lookup", "t", "missing=1").err

    sheet = ariadne("lookup", "t", "key=1", "--csv").out
    cells = [cell for _, cell in csv.reader(io.StringIO(sheet))]
    assert cells[0] == "'=[red]\x1b"
    assert cells[7:10] == [f"'{text}" for text in HOSTILE[6:9]]
    assert sheet.endswith('1,""\n1,\n')


def test_a_files_name_cannot_pass_for_two(ariadne, lake):
    path = write(lake / "a\n\x1b[2J.parquet", id=[1])
    ariadne("create", "t", "--source", lake, "--index", "id")
    assert ariadne("locate", "t", "id=1").out == f"{lake}/a\\n\\x1b[2J.parquet\n"
    assert ariadne("locate", "t", "id=1", "--json").json == [path]


@pytest.mark.usefixtures("spark")
class TestSql:
    def test_gives_plain_sparks_rows_from_fewer_files(self, ariadne, files, spark, lake):
        query = "SELECT * FROM {} WHERE id IN (7, 42) AND name != :name ORDER BY id"
        plain = spark.sql(query.format(f"parquet.`{lake}`"), {"name": "' OR 1=1"}).toArrow().to_pylist()
        ours = ("sql", query.format("ariadne.orders"), "--param", "name=' OR 1=1", "--json")
        found = ariadne(*ours)
        assert (found.json, len(plain)) == (plain, 2)
        assert "read 2 of 5 files" in found.err
        assert ariadne(*ours, "--explain").json[0]["files"] == [files[0], files[4]]

    def test_columns_of_one_name_are_all_kept(self, ariadne, monkeypatch):
        query = "SELECT 1 AS a, 2 AS a, 3 AS a_2".encode("utf-8-sig")
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(query)))
        assert ariadne("sql", "-", "--json").json == [{"a": 1, "a_3": 2, "a_2": 3}]

    def test_sparks_error_is_one_line(self, ariadne, files):
        failed = ariadne("sql", "SELECT nothing FROM ariadne.orders")
        assert (failed.code, failed.out) == (1, "")
        assert [line for line in failed.err.splitlines() if line.startswith("Error: [UNRESOLVED_COLUMN")]

    def test_a_file_that_changes_under_the_query_gives_no_rows(self, ariadne, files, lake, monkeypatch):
        from airflow_provider_ariadne.core import IndexCatalog

        def plan_and_rewrite(*arguments, plan=IndexCatalog.run_sql):
            planned = plan(*arguments)
            numbered(lake)
            return planned

        monkeypatch.setattr(IndexCatalog, "run_sql", plan_and_rewrite)
        failed = ariadne("sql", "SELECT * FROM ariadne.orders WHERE id = 7")
        assert (failed.code, failed.out) == (5, "")


def test_rows_go_to_a_folder(ariadne, files, tmp_path, spark):
    (keys := tmp_path / "keys.csv").write_text("key,why\n7,late\n99,unknown\n")
    given, output = (
        ("--keys-path", keys, "--on", "id=key"),
        ("--output-path", tmp_path / "out", "--output-format", "csv"),
    )
    joined = ariadne("join", "orders", *given, "--how", "left", "--select", "name", *output, "--json").json
    assert (joined["rows"], joined["engine"]) == (2, "arrow")
    assert [part.read_text() for part in tmp_path.glob("out/*.csv")] == ["key,why,name\n7,late,n7\n99,unknown,\n"]
    looked_up = ariadne(
        "lookup", "orders", *given, "--select", "name", "--select", "id", *output, "--partition-by", "id"
    )
    assert "Found no row for 1 key: id=99." in looked_up.err
    assert [part.read_text() for part in tmp_path.glob("out/id=7/*.csv")] == ['"name"\n"n7"\n']
    assert ariadne("sql", "SELECT name FROM ariadne.orders WHERE id < 3", *output, "--json").json["rows"] == 3
    assert ariadne("lookup", "orders", "--keys-sql", "SELECT 3 AS id", "--select", "name", "--json").json == [
        {"name": "n3"}
    ]


def test_a_limit_stops_the_read(ariadne, files, monkeypatch):
    monkeypatch.setattr("airflow_provider_ariadne.core.engines.budget.MOST_ROWS", 20)
    keys = [f"id={id_}" for id_ in range(50)]
    refusal = ariadne("lookup", "orders", *keys).err
    assert "at most 20 rows" in refusal and "Use --select or --limit, or `ariadne join` for more." in refusal
    limited = ariadne("lookup", "orders", *keys, "--limit", 3, "--json")
    assert (len(limited.json), "Found no row" in limited.err) == (3, False)


def test_printed_and_written_csv_escape_formulas_alike(ariadne, lake, tmp_path):
    def texts(*options):
        printed = ariadne("lookup", "t", "id=1", "--csv", *options)
        written = ariadne("lookup", "t", "id=1", "--output-path", tmp_path / "out", "--output-format", "csv", *options)
        [part] = tmp_path.glob("out/*.csv")
        rows = list(csv.reader(io.StringIO(printed.out)))
        assert rows == list(csv.reader(io.StringIO(part.read_text())))
        warnings = {"before 1 CSV cell(s)" in it.err and "--no-escape-formulas" in it.err for it in (printed, written)}
        assert warnings == {not options}
        return [text for _, text in rows[1:]]

    write(lake / "0.parquet", id=[1, 1], text=["=1+1", "+44 20 7946 0000"])
    ariadne("create", "t", "--source", lake, "--index", "id")
    assert texts() == ["'=1+1", "+44 20 7946 0000"]
    assert texts("--no-escape-formulas") == ["=1+1", "+44 20 7946 0000"]
