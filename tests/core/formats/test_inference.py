"""Inferred types and values against plain Spark's, on random files."""

import csv
import io
import json
import os
import random
from functools import reduce
from itertools import permutations, product

import pytest

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.schema.model import Array, Schema, describe
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP, DecimalType

SEEDS = range(int(os.environ.get("ARIADNE_TEST_SEEDS", "1")))
ZONES = ["Z", "+02", "-0730", "+05:30", " UTC", " PST", " CET", "Europe/Paris", " GMT+2", " +2"]
# Each makes cells that are alike.
CELLS = [
    lambda r: r.choice(["0", "-0", "+5", "7", "2147483647", "-2147483648", str(r.randrange(-(2**31), 2**31))]),
    lambda r: r.choice(["2147483648", "-2147483649", str(2**63 - 1), str(-(2**63)), str(r.getrandbits(62))]),
    lambda r: r.choice([str(10**20 + r.getrandbits(60)), str(-(10**25)), "9" * 38, "9" * 39]),
    lambda r: r.choice(["1.5", ".5", "-2.50", "1E5", "1.2e-3", "3.142", "101.0", repr(r.random() * 1e9)]),
    lambda r: r.choice(["NaN", "Inf", "-Inf", "+Infinity", " 1", "2 ", "12D", "1.5f", "0x1p3", "1e999"]),
    lambda r: r.choice(["true", "FALSE", "tRue"]),
    lambda r: r.choice(["2024-02-29", "2000-02-29", "0001-01-01", f"19{r.randint(10, 99)}-12-{r.randint(10, 31)}"]),
    lambda r: (
        "2024-01-31" + r.choice([" 22:00:00", "T01:02:03.5", " 10:00", " 10", " 1:2:3", " ", " 10:00:00.123456789"])
    ),
    lambda r: r.choice(["2024-01", "2024-1-5", " 2024-03-10 02:30:00"]),
    lambda r: "2025-01-02" + r.choice("T ") + "03:04:05" + r.choice(["", ".25"]) + r.choice(ZONES),
    lambda r: r.choice(["2023-02-29", "1900-02-29", "2024-04-31", "2024-13", "2024-01-31 24:00:00", "2024-01-31Z"]),
    lambda r: r.choice(["2024-01-31 10:00Z", "2024-01-31 10:00:00 PDT", "2024-01-31 10:00:00+19:00", "2024-01-31 x"]),
    lambda r: r.choice(["x", "nan", "+Inf", " true", "yes", "0x10", "1_000", "-", " ", "a, b", "é", "1.2.3"]),
    lambda r: "",
]
SCALARS = [0, -7, 2**31, 2**63 - 1, -(2**63), 2**63, -(10**25), 10**38, 1.5, 1e300, 2.0, True, None, "x", "NaN", "1"]


def assert_is_sparks(ours, sparks):
    assert ours.dtypes == sparks.dtypes
    texts = [sorted(row[0] for row in each.selectExpr("to_json(struct(*))").collect()) for each in (ours, sparks)]
    assert texts[0] == texts[1]


@pytest.mark.parametrize("seed", SEEDS)
def test_csv_types_and_values_are_sparks(csv_source, spark, set_conf, lake, seed):
    set_conf("spark.sql.session.timeZone", "America/New_York")
    chance, files = random.Random(seed), []
    columns = [
        [first, first, second] for first, second in product(CELLS, CELLS) if first is second or chance.random() < 0.6
    ]
    for at in range(3):
        rows = [[chance.choice(makers[at : at + 2])(chance) for makers in columns] for _ in range(2)]
        csv.writer(text := io.StringIO()).writerows([[f"c{at}" for at in range(len(columns))], *rows])
        files.append(text.getvalue())
    assert_is_sparks(csv_source.frame(*files), spark.read.csv(str(lake), header=True, inferSchema=True))


def json_maker(chance, depth):
    """A function that gives values of about one shape."""
    shape = chance.choice(["scalar", "scalar", "mixed", "object", "array"] if depth else ["scalar"])
    if shape == "scalar":
        values = chance.sample(SCALARS, chance.randint(1, 2))
        return lambda: chance.choice(values)
    inner = {name: json_maker(chance, depth - 1) for name in chance.sample(["b", "a", "Z", "é", "a.b", ""], 2)}
    if shape == "object":
        inner = dict(list(inner.items())[: chance.randint(0, 2)])
        return lambda: {name: make() for name, make in inner.items() if chance.random() < 0.6}
    if shape == "array":
        return lambda: [next(iter(inner.values()))() for _ in range(chance.randint(0, 2))]
    return lambda: chance.choice(list(inner.values()))()


@pytest.mark.parametrize("seed", SEEDS)
def test_json_types_and_values_are_sparks(json_source, spark, lake, seed):
    chance = random.Random(seed)
    makers = {f"f{at}": json_maker(chance, 3) for at in range(120)}
    makers |= {"empty": lambda: chance.choice(["", 5]), "empty or not": lambda: chance.choice(["", {"a": 1}])}
    records = [{name: make() for name, make in makers.items() if chance.random() < 0.7} for _ in range(6)]
    files = ["".join(json.dumps(each) + "\n" for each in records[at::3]) for at in range(3)]
    assert_is_sparks(json_source.frame(*files), spark.read.json(str(lake)))


def assert_blocks_make_no_difference(source, monkeypatch, texts, modules):
    """Later blocks take a quicker way than the first."""

    def inspected(file):
        try:
            found = source.inspect(file)
        except BadFileError as error:
            return type(error)
        return found.layout.schema, found.layout.spellings, found.conventions

    files = list(map(source.write, texts))
    whole = list(map(inspected, files))
    for name in modules:
        monkeypatch.setattr(f"airflow_provider_ariadne.core.formats.{name}", 250)
    assert list(map(inspected, files)) == whole


@pytest.mark.parametrize("schema", [None, "v INT", "v DOUBLE", "v DECIMAL(9,3)", "v TIMESTAMP"])
def test_a_late_csv_value_counts_as_an_early_one(csv_source, monkeypatch, schema):
    chance = random.Random(0)
    local = ["12,5", "1.200", "1,200", "1,234.5", "31.01.2024", "01/02/2024", "31/01/2024 9:05", "00123", "7"]
    makers, texts = [*CELLS, *(lambda _, cell=cell: cell for cell in local)], []
    for first, second in chance.sample(list(product(makers, makers)), 60 if schema else 200):
        cells = [first(chance)] * 40 + [second(chance)] + [first(chance)]
        rows = [["k", "v"], *(["some text", cell] for cell in cells)]
        csv.writer(text := io.StringIO(), delimiter=chance.choice(",;")).writerows(rows)
        texts.append(text.getvalue())
    modules = ["csv.FIRST_CHARS", "csv.rows.BLOCK_CHARS"]
    assert_blocks_make_no_difference(csv_source.given(schema), monkeypatch, texts, modules)


@pytest.mark.parametrize("is_document", [False, True])
def test_a_late_json_value_counts_as_an_early_one(json_source, monkeypatch, is_document):
    texts = []
    values = [*SCALARS, "", {}, [], {"a": 1}, {"a": ""}, {"b": [1.5]}, [1], [""], [None], [{"a": 1}]]
    for first, second in product(values, values):
        lines = [json.dumps({"k": "some text", "v": value}) for value in [first] * 30 + [second] + [first] * 9]
        texts.append("[" + ",\n".join(lines) + "]" if is_document else "\n".join(lines))
    modules = ["json.records.FIRST_CHARS", "json.records.BLOCK_CHARS"]
    assert_blocks_make_no_difference(json_source, monkeypatch, texts, modules)


def test_widening_does_not_depend_on_the_order():
    types = [
        "integer",
        "long",
        DecimalType(1, 0),
        DecimalType(19, 0),
        DecimalType(38, 0),
        "double",
        "boolean",
        "date",
        "string",
    ]
    types += ["timestamp", LOCAL_TIMESTAMP, Schema(), Array("long")]
    for three in permutations(types, 3):
        assert len({describe(reduce(format_named("csv").widen, each)) for each in permutations(three)}) == 1
