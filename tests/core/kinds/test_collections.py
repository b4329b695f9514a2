"""`Regular` on a map or an array."""

import json
from datetime import date

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import Bloom, IndexCatalog, InvalidArgumentError, Regular
from tests.support.lakes import assert_same, ids, write

# Each with the one file that it may read.
PREDICATES = {
    "labels['pod'] = 'p1'": 1,
    "labels.pod IN ('p2', 'other')": 2,
    "element_at(labels, 'only0') = ''": 0,
    "labels['only2'] >= ''": 2,
    "labels['pod'] LIKE 'p1%'": 1,
    "labels['pod'] < 'p1'": 0,
    "labels['pod'] > 'p1' AND labels['app'] = 'web'": 2,
    "days[7] = DATE '1500-01-02'": 1,
    "days[-1] <= DATE '1500-01-01'": 0,
    "array_contains(tags, 't2')": 2,
    "arrays_overlap(tags, array('t0', 'other'))": 0,
}


@pytest.fixture
def files(lake):
    def table(n):
        labels = [[("pod", f"p{n}"), ("app", "web"), (f"only{n}", "")], None, [], [("pod", None), ("podp", "1")]]
        days = [[(7, date(1500, 1, n + 1))], [(-1, date(1500, 1, n + 1))], None, []]
        return {
            "id": range(4 * n, 4 * n + 4),
            "labels": pa.array(labels, pa.map_(pa.string(), pa.string())),
            "days": pa.array(days, pa.map_(pa.int32(), pa.date32())),
            "tags": [["all", f"t{n}", None], [], None, [f"t{n}", f"t{n}"]],
        }

    return [write(lake / f"{n}.parquet", table(n)) for n in range(3)]


def files_for(index, predicate):
    return [task.file.url for task in index.where(predicate).explain().tasks]


def test_entries_and_elements_prune_with_no_jvm(spark, tmp_path, lake, files, set_conf):
    set_conf("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED")
    catalog = IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started."))
    index = catalog.create("t", sources=[lake], columns=["labels", "days", "tags"])
    index.update()
    plain, every = spark.read.parquet(str(lake)), {"id": range(12)}
    assert_same(index.lookup(every), plain)
    others = ["labels['pod'] IS NULL", "labels['pod'] <> 'p1'", "NOT array_contains(tags, 't1')", "tags IS NULL"]
    predicates = [*PREDICATES, *others, "lower(labels['pod']) = 'p1'"]
    verdicts = plain.selectExpr("id", *predicates).toArrow()
    for predicate, passes in zip(predicates, verdicts.columns[1:], strict=True):
        assert ids(index.where(predicate).lookup(every)) == ids(verdicts.filter(passes)) != [], predicate
        assert files_for(index, predicate) == ([files[PREDICATES[predicate]]] if predicate in PREDICATES else files)
    assert index.verify().ok


def test_spark_extracts_the_same_entries(catalog, lake):
    for n in range(3):
        record = {"id": n, "labels": {"pod": f"p{n}"}, "days": {"x": f"2024-01-0{n + 1}"}, "tags": [f"t{n}", None]}
        (lake / f"{n}.json").write_text(json.dumps(record) + '\n{"id": 9, "labels": {"pod": null}}')
    schema = "id BIGINT, labels MAP<STRING, STRING>, days MAP<STRING, DATE>, tags ARRAY<STRING>"
    index = catalog.create("t", format="json", sources=[lake], schema=schema, columns=["labels", "days", "tags"])
    index.update()
    for predicate in ("labels['pod'] = 'p1'", "days['x'] = DATE '2024-01-02'", "array_contains(tags, 't1')"):
        assert files_for(index, predicate) == [str(lake / "1.json")]
    assert ids(catalog.sql("SELECT * FROM ariadne.t WHERE labels['pod'] = 'p1' OR array_contains(tags, 't2')")) == [
        1,
        2,
    ]


def test_what_cannot_be_indexed_names_the_way_out(catalog, lake):
    write(lake / "a.parquet", items=[[{"sku": "a"}]], tags=[["a"]])
    with pytest.raises(InvalidArgumentError, match=r"an element can't be of type struct.*add_exploded_field_index"):
        catalog.create("t", sources=[lake], columns=["items"])
    with pytest.raises(InvalidArgumentError, match="add_index for a map or an array"):
        catalog.create("t", sources=[lake], columns=[Bloom("tags")])
    with pytest.raises(InvalidArgumentError, match="many keys in"):
        catalog.create("t", sources=[lake], columns=[Regular("tags", include="*")])
