import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import Computed, SparkUnavailableError, UnreadableFileError
from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.storage.storage import Storage

PACKAGE = Path(__file__).parents[4] / "airflow_provider_ariadne"
# Spark 3.5 makes a DataFrame of a list, but not of a pyarrow.Table.
SPARK_4_ONLY = re.compile(r"\.(toArrow\(|getAll\b|createDataFrame\((?!\[))")


def test_calls_that_spark_3_lacks_go_through_compat():
    direct = [
        f"{path.relative_to(PACKAGE)}: {line.strip()}"
        for path in PACKAGE.rglob("*.py")
        if path.name != "compat.py"
        for line in path.read_text().splitlines()
        if SPARK_4_ONLY.search(line)
    ]
    assert direct == [], "Use to_table, to_frame or all_settings from core/engines/spark/compat.py."


@pytest.mark.parametrize("rows", [0, 3])
def test_a_table_goes_to_spark_and_back(spark, set_conf, rows):
    set_conf("spark.sql.session.timeZone", "Asia/Tokyo")
    set_conf("spark.sql.execution.arrow.maxRecordsPerBatch", "2")
    columns = {"at": datetime(2024, 1, 1, tzinfo=UTC), "local": datetime(2024, 1, 1), "list": [{"a": "é"}], "no": None}
    table = pa.table({name: [value] * 3 for name, value in columns.items()})[:rows]
    frame = from_arrow(spark, table)
    shown = frame.selectExpr("concat_ws('|', at, local, list[0].a)").collect()
    assert shown == [("2024-01-01 09:00:00|2024-01-01 00:00:00|é",)] * rows
    assert (to_table(frame).column_names, to_table(frame).to_pylist()) == (list(columns), [columns] * rows)


@pytest.mark.parametrize(
    ("module", "version", "message"),
    [("pyspark.sql.connect.session", "3.5.1", "Connect needs Spark 4.0"), ("pyspark.sql.session", "3.4.4", "to 3.5")],
)
def test_an_older_spark_is_refused(module, version, message):
    old = type("SparkSession", (), {"__module__": module, "version": version})()
    with pytest.raises(SparkUnavailableError, match=message):
        SparkProvider(old, Storage()).session()


def test_a_file_that_fails_in_sparks_own_reader_is_named(catalog, lake, set_conf):
    set_conf("spark.sql.ansi.enabled", "true")
    for name, text in (("good", "1"), ("bad", "x")):
        (lake / f"{name}.json").write_text(f'{{"text": "{text}"}}')
    with pytest.raises(UnreadableFileError, match="CAST_INVALID_INPUT") as raised:
        catalog.create("t", format="json", sources=[lake], columns=[Computed("n", "int(text)")]).update()
    assert list(raised.value.files) == [str(lake / "bad.json")]


def test_the_manual_lists_what_the_library_needs_beside_pyspark():
    declared = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = re.findall(r'"(\S+>=\S+)"', (PACKAGE.parent / "docs/own-spark.md").read_text())
    assert [each for each in listed if not each.startswith("pandas")] == [
        each for each in declared if not each.startswith(("apache-airflow", "pyspark"))
    ]
