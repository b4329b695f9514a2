"""Each function and pattern in Arrow against Spark, value by value. ARIADNE_TEST_ROUNDS=20 tries more of them."""

import math
import random
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core.engines.spark.session import setting_of
from airflow_provider_ariadne.core.expressions import kernels
from airflow_provider_ariadne.core.expressions.kernels import InexactError
from airflow_provider_ariadne.core.predicates.binder import bind_formula
from airflow_provider_ariadne.core.schema.arrow import schema_of, to_arrow
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from tests.core.predicates.test_random_predicates import ROUNDS

LETTERS = [*"aaAbB  ,,%_\\'\n\t\0.éÉßıǆЖж中😀\u0301\u00a0\u212a"]
# Arrow leaves these to Spark.
ODD = ["ΟΔΟΣ".encode(), "İb".encode(), "ﬁ".encode(), b"a\xff,b", b"\xe4\xb8a"]
CHANGES = [
    "2024-03-10T07:00",
    "2024-11-03T06:00",
    "2018-11-04T03:00",
    "2018-02-18T02:00",
    "2006-10-29T02:31",
    "1971-01-01",
]
ROWS = 60
VALUES = """
    lower(s); LCASE(t); upper(s); ucase(trim(s)); trim(s); ltrim(s); rtrim(s); length(s); char_length(s || t);
    substring(s FROM 2 FOR 2); substr(s, 2); substr(s, -2); concat(s, '-', t); s || i || 'é'; concat(l); (s);
    coalesce(s, t, 'none'); nvl(i, l); ifnull(y, 0); coalesce(d, 0.1); coalesce(f, d); coalesce(m, 0); coalesce(m, w);
    coalesce(m, 0.125); coalesce(l, d); coalesce(o, false); coalesce(day, to_date(wall)); labels.pod; labels['Pod'];
    labels.`a b`; element_at(labels, 'pod'); upper(labels.pod); nest.tags.pod; nest['k']; counts[1];
    to_date(ts); date(wall); CAST(ts AS DATE); ts::date; to_date(day); to_date(iso)
"""
TESTS = r"""
    s = t; s < t; s <=> t; lower(s) <> lower(t); i = l; y >= l; d = f; d > i; d <=> d; l = d; m = w; m < i; day = day;
    day < to_date(ts); 'a' IN (s, t, labels.pod); 1 NOT IN (i, l, y); s IN (t, labels.pod); length(s) BETWEEN 1 AND 3;
    trim(s) IN ('a', ''); labels.pod IS NULL; coalesce(o, true); array_contains(words, 'a'); array_contains(ints, 1L);
    array_contains(reals, 0); array_contains(reals, 1.5D); array_contains(items.sku, 'a'); array_contains(ints, 1.5D);
    i = '01'; m = '1.5'; d > '0.1'; i < 1.5e0; m >= 1.5D;
    o = 'true'; digits = 7; digits > -1L; iso >= DATE '2024-03-10'; day = '2024-03-10'; s = 'a\'';
    s LIKE 'a!%%' ESCAPE '!'; s LIKE r'%\\%'; s LIKE '%\_%'; s LIKE '%\n%'; s LIKE ''; s LIKE '%'; s NOT ILIKE 'É%';
    upper(s) LIKE '%SS%';
    to_date(ts) = '2024-03-10'; to_date(ts) <> '2018-11-03'; date(ts) IN ('2006-10-28', '2018-02-17');
    to_date(ts) > DATE '2018-11-03'; ts >= '2024-03-10 02:30:00'; ts <= '2024-11-03 01:30:00'; ts < DATE '2018-11-04';
    ts > TIMESTAMP '2018-02-17 23:30:00'; ts BETWEEN '2006-10-29' AND '2024-03-10'; wall > '2024-03-10 07:00'
"""


def text(rng, most=5):
    return "".join(rng.choices(LETTERS, k=rng.randrange(most + 1)))


def random_rows(rng):
    def column(make, type_=None):
        return pa.array([None if rng.random() < 0.15 else make() for _ in range(ROWS)], type_)

    def among(values, type_=None):
        return column(lambda: rng.choice(values), type_)

    def lists(values):
        return [rng.choice([*values, None]) for _ in range(rng.randrange(3))]

    def labels():
        return [(key, rng.choice([text(rng, 1), None])) for key in rng.sample(["pod", "Pod", "a b"], rng.randrange(4))]

    def time():
        near = datetime.fromisoformat(rng.choice(CHANGES)).replace(tzinfo=UTC)
        return near + timedelta(minutes=30 * rng.randint(-4, 4), microseconds=-rng.randrange(2))

    floats, texts = [0.0, -0.0, math.nan, 1.0, 1.5, 0.1, math.inf, 2.0**53], pa.map_(pa.string(), pa.string())
    strings = {
        name: [text(rng, most).encode() for _ in range(ROWS - 8)] + [None] * 3 for name, most in [("s", 5), ("t", 1)]
    }
    return pa.table(
        {
            "s": pa.array(strings["s"] + ODD).view(pa.string()),
            "t": pa.array(strings["t"][::-1] + ODD[::-1]).view(pa.string()),
            "y": among([0, 1, -128], pa.int8()),
            "i": among([0, 1, 2, -1], pa.int32()),
            "l": among([0, 1, 2**53 + 1]),
            "f": among(floats, pa.float32()),
            "d": among(floats),
            "m": among([Decimal("1.5"), Decimal(1), Decimal("-0.01")], pa.decimal128(9, 2)),
            "w": among([Decimal("1.5"), Decimal("1.000000000000000001")], pa.decimal128(30, 18)),
            "o": among([True, False]),
            "digits": among(["7", "007", "-1", "0", "999999999"]),
            "iso": among(["2024-03-10", "2024-03-09T23:00:00-05:00", "2024-03-11 x", "1500-02-28"]),
            "day": among([date(2024, 3, 10), date(2018, 11, 3)]),
            "ts": column(time, pa.timestamp("us", "UTC")),
            "wall": column(lambda: time().replace(tzinfo=None, year=rng.choice([1901, 2024])), pa.timestamp("us")),
            "labels": column(labels, texts),
            "counts": column(lambda: [(rng.randrange(3), 0.5)], pa.map_(pa.int64(), pa.float64())),
            "nest": column(lambda: {"k": 1, "tags": labels()}, pa.struct({"k": pa.int64(), "tags": texts})),
            "words": column(lambda: lists(["a", "A"])),
            "ints": column(lambda: lists([1, 2, 3]), pa.list_(pa.int32())),
            "reals": column(lambda: lists(floats)),
            "items": column(lambda: lists([{"sku": "a"}, {"sku": "b"}, {"sku": None}])),
        }
    )


def literal(value):
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def random_expressions(rng):
    for _ in range(12):
        plain = [each.replace("\\", "\\\\").replace("😀", "") for each in (text(rng, 1), text(rng, 1), text(rng, 1))]
        pattern = "".join(rng.choice(["", "%", "%", "_"]) + each for each in plain) + rng.choice(["", "%"])
        column = rng.choice(["s", "s", "lower(s)", "trim(s)"])
        yield f"{column} {rng.choice(['LIKE', 'ILIKE', 'NOT LIKE'])} {literal(pattern)}"
        yield f"{rng.choice(['contains', 'startswith', 'endswith'])}({column}, {literal(text(rng, 1))})"
        yield f"substring(s, {rng.randint(-7, 7)}, {rng.randint(-1, 8)})"
        yield f"split_part(s, {literal(rng.choice([',', ' ', 'a', 'aa', '.', 'é']))}, {rng.choice([1, 2, 3, -1, -2])})"


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(
    ("ansi", "zone"), [("true", "America/New_York"), ("false", "America/Sao_Paulo"), ("false", "America/St_Johns")]
)
def test_every_value_is_sparks(spark, tmp_path, set_conf, ansi, zone, seed):
    set_conf("spark.sql.ansi.enabled", ansi)
    set_conf("spark.sql.session.timeZone", zone)
    set_conf("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    set_conf("spark.sql.codegen.wholeStage", "false")
    set_conf("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED")
    rng = random.Random(f"{ansi} {zone} {seed}")
    rows, texts = random_rows(rng), [*map(str.strip, f"{VALUES};{TESTS}".split(";")), *random_expressions(rng)]
    pq.write_table(rows, tmp_path / "rows.parquet")
    selected = (f"{each} AS c{place}" for place, each in enumerate(texts))
    sparks = spark.read.parquet(str(tmp_path / "rows.parquet")).selectExpr(*selected).toArrow()
    schema, usual = schema_of(rows.schema), ROWS - len(ODD)
    for sql, expected in zip(texts, sparks.columns, strict=True):
        formula = bind_formula(sql, schema, partial(setting_of, spark))
        assert formula, sql
        assert to_arrow(formula.type) == formula.values(rows[:0]).type, sql
        assert formula.values(rows[:0]).type == expected.type or pa.types.is_timestamp(expected.type), sql
        for start, stop in [(0, usual), *((place, place + 1) for place in range(usual, ROWS))]:
            try:
                ours = formula.values(rows[start:stop])
            except InexactError:
                assert start >= usual, sql
            else:
                assert to_ordinals(ours).to_pylist() == to_ordinals(expected[start:stop]).to_pylist(), (sql, start)


@pytest.mark.parametrize("icu", ["true", "false"])
def test_the_case_of_every_character_that_arrow_maps(spark, set_conf, icu):
    set_conf("spark.sql.icu.caseMappings.enabled", icu)
    everything = pa.array(chr(code) for code in range(min(sys.maxunicode, 0x2FFFF)) if not 0xD800 <= code < 0xE000)
    mapped = everything.filter(pc.match_substring_regex(everything, f"[{kernels._SAME_CASES}]")).to_pylist()
    texts = pa.array("a".join(mapped[start : start + 50]) for start in range(0, len(mapped), 50))
    sparks = spark.createDataFrame(pa.table({"s": texts})).selectExpr("lower(s)", "upper(s)").toArrow()
    for kernel, expected in zip((kernels.lower, kernels.upper), sparks.columns, strict=True):
        pairs = zip(kernel(texts).to_pylist(), expected.to_pylist(), strict=True)
        assert [ascii({*ours} ^ {*theirs}) for ours, theirs in pairs if ours != theirs] == []


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("s = 1", "1.5"),
        ("s = 1", "4294967297"),
        ("to_date(s)", "2024-1-1"),
        ("to_date(s)", "2023-02-29"),
        ("to_date(s)", datetime(1969, 1, 1, tzinfo=UTC)),
        ("to_date(s)", datetime(2040, 7, 1, tzinfo=UTC)),
    ],
)
def test_values_that_are_left_to_spark(sql, value):
    rows = pa.table({"s": [value]})
    settings = {"spark.sql.session.timeZone": "Europe/Paris"}
    formula = bind_formula(sql, schema_of(rows.schema), lambda it: settings.get(it, ""))
    with pytest.raises(InexactError):
        formula.values(rows)
