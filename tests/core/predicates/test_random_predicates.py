"""Seeded predicates against Spark's own verdict on every row. ARIADNE_TEST_ROUNDS=20 runs twenty times as many."""

import os
import random
from pathlib import Path

import pytest

from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS
from airflow_provider_ariadne.core.expressions.tree import to_sql
from airflow_provider_ariadne.core.query.executor import run
from airflow_provider_ariadne.core.scan import spec_of

ROUNDS = int(os.environ.get("ARIADNE_TEST_ROUNDS", "1"))
NUMBERS = """
    0; 1; 2; -1; +10; 300; 1Y; 1L; 16777217; 9007199254740993; 9223372036854775807; -9223372036854775808;
    9223372036854775808; 1.0; 1.5; .1; -0.0; 1.005; 1BD; 1.000000000000000001; 0.99999999999999999999999999999999999;
    1e0; 0.1D; -0D; 9007199254740992D; 0.1F; 16777216F; double('nan'); float('inf'); '1'; '01'; ' 1'; '1.5'; '0.1';
    '300'; '16777217'; '9007199254740993'; (2 - 1); 3 / 2; 1 + 1 * 0; CAST(1.9 AS INT); NULL; CAST(NULL AS DOUBLE);
    true
"""
TEXTS = r"""
    ''; 'a'; "A"; 'ab'; 'a' 'b'; 'a''b'; 'a\'b'; 'a\\'; r'a\'; 'a\n'; '\u0061'; '\141'; 'a\%'; 'é'; '😀'; '1'; 1;
    'today'; X'61'; X'ff'; 'a' COLLATE UTF8_LCASE; lower('AB'); 'a' || 'b'; NULL; CAST(NULL AS INT)
"""
TIMES = """
    '2024-01-01'; '2024-1-1'; '2024-01-01 05:00'; '2024-01-01T00:00:00Z'; '2024-01-01 00:00:00-05:00'; '1900-01-01';
    '2024-11-03 01:30:00'; '2024-03-10 02:30:00'; '2023-12-31 23:59:59.999999'; DATE '2024-01-01'; DATE '2024-01-02';
    TIMESTAMP '2024-01-01'; TIMESTAMP '2024-01-01 05:00:00'; TIMESTAMP '2024-11-03 01:30:00';
    TIMESTAMP '2024-01-01 00:00:00-05:00'; TIMESTAMP_NTZ '2024-01-01 00:00:00'; TIMESTAMP_NTZ '2024-01-01 05:00:00';
    DATE '2024-01-02' - INTERVAL 1 DAY; date_add('2023-12-31', 1); to_timestamp('2024-01-02'); current_date(); NULL
"""
CONSTANTS = {
    column: [text.strip() for text in texts.split(";")]
    for columns, texts in (
        (("l", "y", "m", "w", "f", "d", "p", "nest.k", "`nest.k`", "(L)"), NUMBERS),
        (("s", "s", "b", "initial", "SUBSTR(s, 1,1)"), TEXTS),
        (("day", "ts", "wall", "date(ts)", "CAST(wall AS DATE)"), TIMES),
        (("o",), "true; false; 1; 'true'; NULL; 1 = 1; 1 IN (1); true IS NULL"),
    )
    for column in columns
}
PATTERNS = ["'a%'", "'a_'", "'a'", r"'a\\%'", r"'a\_%'", r"'a\\\\'", "'%b'", "'é%'", "'😀%'", "'a!%' ESCAPE '!'", "''"]
OPAQUE = [
    "l IS NULL",
    "p IS NULL",
    "s IS NOT NULL",
    "file % 2 = 0",
    "l = y",
    "true",
    "NULL",
    "s RLIKE 'a'",
    "s ILIKE 'a%'",
    "l <> 1",
]


def atom(rng):
    column = rng.choice([*CONSTANTS, *CONSTANTS, "day", "ts", "wall", "ts", "p", "p"])
    one, two, three = rng.choices(CONSTANTS[column], k=3)
    operator = rng.choice(["=", "=", "==", "<", "<=", ">", ">=", "<=>", "!=", "IS NOT DISTINCT FROM"])
    return rng.choice(
        [f"{column} {operator} {one}"] * 5
        + [f"{one} {operator} {column}", f"NOT {column} {operator} {one}", f"{column} IN ({one})"]
        + [
            f"{column} {rng.choice(['', '', 'NOT '])}{form}"
            for form in (f"IN ({one}, {two})", f"BETWEEN {one} AND {two}")
        ]
        + [f"array_contains(array({one}, {three}), {column})", f"({column}, file) IN (({one}, 1), ({two}, 2))"]
        + [
            rng.choice(
                [
                    f"s {rng.choice(['', '', 'NOT '])}LIKE {rng.choice(PATTERNS)}",
                    f"startswith(s, {rng.choice(CONSTANTS['s'])})",
                    f"array_contains(nums, {rng.choice(CONSTANTS['l'])})",
                    f"array_contains(items.sku, {rng.choice(CONSTANTS['s'])})",
                    rng.choice(
                        ["o", "NOT o", "+s = '1'", "arrays_overlap(nums, array(1, 10))", "s LIKE ANY ('a_', '0%')"]
                    ),
                ]
            )
        ]
        * 3
    )


def compound(rng, atoms, depth=2):
    if not depth:
        return rng.choice(OPAQUE if rng.random() < 0.15 else atoms)
    parts = [compound(rng, atoms, rng.randrange(depth)) for _ in range(rng.choice([2, 2, 3]))]
    text = parts[0] + "".join(f" {rng.choice(['AND', 'OR'])} {part}" for part in parts[1:])
    return rng.choice(["{}", "({})", "({})", "NOT ({})", "!({})"]).format(text)


def pruning(scan, predicate):
    """The numbers of the files that are kept, and the SQL of the condition."""
    sql = run(spec_of(scan.where(predicate)), lambda bound: to_sql(bound.predicate))
    return {int(Path(file).stem) for file in scan.where(predicate).explain().files}, sql


def verdicts(rows, claims):
    """For each predicate that Spark can evaluate: the files that pass it, and whether they all pass its condition."""
    tests = [f"struct(({text}) IS TRUE AS passes, {sql} IS TRUE AS holds)" for text, (_, sql) in claims]
    try:
        table = rows.selectExpr("file", f"array({', '.join(tests)}) AS tests").toArrow().to_pylist()
    except SPARK_ERRORS:
        if len(claims) > 1:
            return verdicts(rows, claims[::2]) | verdicts(rows, claims[1::2])
        rows.selectExpr(claims[0][1][1]).toArrow()
        return {}
    passing = [[row for row in table if row["tests"][place]["passes"]] for place in range(len(claims))]
    return {
        text: ({row["file"] for row in passed}, all(row["tests"][place]["holds"] for row in passed))
        for place, ((text, _), passed) in enumerate(zip(claims, passing, strict=True))
    }


def check(rng, awkward, rows, predicates):
    """Gives the predicates that pruned and that Spark accepts."""
    exact, others = (
        awkward.get("exact").indexed_only(),
        [awkward.get(name).indexed_only() for name in ("range", "bloom")],
    )
    claims = {}
    for text in predicates:
        is_derived = any(name in text for name in ("initial", "SUBSTR", "nums", "items"))
        claims[text] = pruning(exact if is_derived else rng.choice([exact, exact, *others]), text)
    claims = {text: claim for text, claim in claims.items() if claim[1] != "true"}
    found = verdicts(rows, list(claims.items()))
    for text, (passing, holds) in found.items():
        assert holds, f"{text} does not imply {claims[text][1]}"
        assert passing <= claims[text][0], text
    return list(found)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("ansi", ["true", "false"])
def test_no_matching_file_is_left_out(awkward, awkward_rows, set_conf, ansi, zone, seed):
    set_conf("spark.sql.ansi.enabled", ansi)
    set_conf("spark.sql.session.timeZone", zone)
    set_conf("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    set_conf("spark.sql.codegen.wholeStage", "false")
    rng = random.Random(f"{ansi} {zone} {seed}")
    atoms = check(rng, awkward, awkward_rows, [atom(rng) for _ in range(80)])
    assert len(atoms) > 15
    assert check(rng, awkward, awkward_rows, [compound(rng, atoms) for _ in range(15)])


@pytest.fixture(scope="module")
def awkward_rows(spark, awkward):
    """In memory, so that no filter is pushed into Parquet."""
    rows = spark.read.parquet(awkward.get("exact").sources[0].root).selectExpr("*", "substr(s, 1, 1) AS initial")
    return rows.coalesce(1).localCheckpoint()
