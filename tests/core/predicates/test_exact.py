"""Arrow's verdict on every row against Spark's. ARIADNE_TEST_ROUNDS=20 runs twenty times as many predicates."""

import random
from functools import partial

import pytest

from airflow_provider_ariadne.core.engines.spark import constants
from airflow_provider_ariadne.core.engines.spark.session import setting_of
from airflow_provider_ariadne.core.expressions.kernels import InexactError
from airflow_provider_ariadne.core.expressions.tree import evaluate, is_exact
from airflow_provider_ariadne.core.predicates.binder import bind_predicate
from airflow_provider_ariadne.core.scan import spec_of
from tests.core.predicates.test_random_predicates import OPAQUE, ROUNDS, atom, compound


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("ansi", "zone"), [("true", "UTC"), ("false", "UTC"), ("false", "America/New_York")])
def test_every_verdict_is_sparks(spark, awkward, set_conf, ansi, zone, seed):
    set_conf("spark.sql.ansi.enabled", ansi)
    set_conf("spark.sql.session.timeZone", zone)
    set_conf("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    set_conf("spark.sql.codegen.wholeStage", "false")
    rng, index = random.Random(f"{ansi} {zone} {seed}"), awkward.get("exact")
    definition = spec_of(index).stored.snapshot().definition

    stored = spark.read.parquet(index.sources[0].root).selectExpr("*", "substr(s, 1, 1) AS initial")
    table, known = stored.toArrow(), {}

    def values(texts):
        known.update({text: constants.evaluate(spark.sql, [text])[0] for text in texts if text not in known})
        return [known[text] for text in texts]

    def has_verdicts(tree):
        try:
            return evaluate(tree, table) is not None
        except InexactError:
            return False

    def compiled(texts):
        bind = partial(bind_predicate, definition=definition, setting=partial(setting_of, spark), evaluate=values)
        return {text: tree for text in texts if is_exact(tree := bind(text)) and has_verdicts(tree)}

    tests = compiled([*OPAQUE, *(atom(rng) for _ in range(600))])
    tests |= compiled([compound(rng, [*tests]) for _ in range(40)])
    assert len(tests) > 100
    tests |= compiled([f"NOT ({text})" for text in rng.sample([*tests], 60)])
    verdicts = ", ".join(f"({text}) IS TRUE" for text in tests)
    rows = stored.selectExpr("*", f"array({verdicts}) AS verdicts").toArrow()
    for (text, test), sparks in zip(tests.items(), zip(*rows["verdicts"].to_pylist(), strict=True), strict=True):
        assert evaluate(test, rows).tolist() == list(sparks), text
