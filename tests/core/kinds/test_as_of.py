"""`as_of` against window queries in plain Spark. ARIADNE_SEEDS=20 runs twenty times as many histories."""

import os
import random
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import IndexCatalog, InvalidArgumentError, Temporal, join
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.kinds.encodings.temporal import TemporalIndex
from airflow_provider_ariadne.core.segments import addresses
from tests.support.lakes import assert_same, ids, write
from tests.support.routes import preferring
from tests.support.tables import Delta

START = datetime(2024, 1, 1, tzinfo=UTC)
# Each maps a step to a time, and has the SQL by which plain Spark orders it.
TIMES = {
    "long": (pa.int64(), lambda n: n, "{}"),
    "timestamp": (pa.timestamp("us", "UTC"), lambda n: START + timedelta(hours=n), "{}"),
    "text": (pa.string(), lambda n: f"2024-01-01T{n + n % 2:02}:00:00+0{n % 2}:00", "to_timestamp({})"),
}
LATEST = """
SELECT * EXCEPT (rank) FROM (
  SELECT *, row_number() OVER (PARTITION BY {by} ORDER BY {order} DESC NULLS LAST, seq DESC) rank FROM {rows}
) WHERE {kept} AND op <> 'd'
"""


def history(rng, times, first_seq, count):
    type_, time_at, _ = times
    steps = rng.choices([*range(8), None], k=count)
    return pa.table(
        {
            "tenant": rng.choices(["a", "b"], k=count),
            "id": pa.array(rng.choices([*range(5), 0, 0, None], k=count), pa.int64()),
            "at": pa.array([step if step is None else time_at(step) for step in steps], type_),
            "seq": range(first_seq, first_seq + count),
            "op": [rng.choice("uud") if step is not None else "u" for step in steps],
            "city": rng.choices(range(4), k=count),
        }
    )


@pytest.mark.parametrize("seed", range(3 * int(os.environ.get("ARIADNE_SEEDS", 1))))
def test_history(spark, catalog, lake, monkeypatch, small_blocks, seed):
    monkeypatch.setattr(addresses, "BLOCK_ROWS", 4)
    rng, times, key = random.Random(seed), [*TIMES.values()][seed % 3], [["id"], ["tenant", "id"]][seed % 2]
    delta = Delta(lake) if seed % 3 == 0 else None

    def land(number):
        rows = history(rng, times, 20 * number, 20)
        return delta.append(rows) if delta else write(lake / f"{number}.parquet", rows)

    land(0), land(1), land(2)
    spec = Temporal(tuple(key), ("at", "seq"), deleted="op = 'd'")
    index = catalog.create("t", sources=[delta.path if delta else lake], columns=[spec, "city"])
    index.update()
    land(3)
    if delta:
        delta.set_deleted(0, rng.sample(range(20), 8))
    (from_arrow(spark, delta.rows()) if delta else spark.read.parquet(str(lake))).createOrReplaceTempView("log")
    order, step = times[2].format("at"), rng.randrange(8)
    time = times[1](step)
    from_arrow(spark, pa.table({"time": pa.array([time], times[0])})).createOrReplaceTempView("bound")
    earlier = f"(SELECT log.* FROM log, bound WHERE at IS NULL OR {order} <= {times[2].format('time')})"
    plain = spark.sql(LATEST.format(by=", ".join(key), order=order, rows=earlier, kept="(rank = 1 OR id IS NULL)"))
    plain = from_arrow(spark, plain.toArrow())

    drawn = history(rng, times, 0, 25)
    labels = drawn.select(key).append_column("label_ts", drawn["at"]).append_column("label", drawn["seq"])
    frame = from_arrow(spark, labels)
    frame.createOrReplaceTempView("labels")
    label_time = times[2].format("label_ts")
    is_earlier = f"label_ts IS NOT NULL AND (at IS NULL OR {order} <= {label_time})"
    pairs = f"(SELECT * FROM labels JOIN log USING ({', '.join(key)}) WHERE {is_earlier})"
    found = spark.sql(LATEST.format(by="label", order=order, rows=pairs, kept="rank = 1")).where("city > 0")
    joined = (
        frame.join(found.select("label", "seq", "city"), "label", "left")
        .select(*labels.column_names, "seq", "city")
        .toArrow()
    )
    assert 0 < joined["seq"].null_count < len(joined)

    past, features = index.as_of(time), index.select("seq", "city").where("city > 0")
    by_key, by_city = (plain.where(test).toArrow() for test in ("id IN (0, 1, 2)", "city = 1"))
    for route in ("pages", "spark"):
        with preferring(route):
            assert_same(past.lookup({"id": [0, 1, 2]}), by_key)
            assert_same(past.lookup({"city": 1}), by_city)
            assert_same(join(labels, features, key, "left", as_of="label_ts"), joined)
            assert_same(join(frame, features, key, "left", as_of="label_ts"), joined)
    assert_same(catalog.sql("SELECT t.* FROM ariadne.t TIMESTAMP AS OF :at t WHERE city = 1", {"at": time}), by_city)
    anti = join(labels, features, key, "left_anti", as_of="label_ts")
    assert ids(anti, "label") == ids(joined.filter(joined["seq"].is_null()), "label")


@pytest.fixture
def log(catalog, lake):
    """File n has the version of day n + 1 of both keys."""
    for n in range(4):
        write(lake / f"{n}.parquet", id=[1, 2], day=[date(2024, 1, n + 1)] * 2, n=[n, n])
    index = catalog.create("t", sources=[lake], columns=[Temporal("id", "day")])
    index.update()
    return index


@pytest.mark.parametrize("time", [date(2024, 1, 2), "2024-01-02", "2024-01-02 23:00:00+00:00", datetime(2024, 1, 2, 5)])
def test_only_the_version_at_the_time_is_read(log, time):
    rows, plan = log.as_of(time).run_lookup({"id": 1})
    assert (ids(rows, "n"), [Path(file).stem for file in plan.files]) == ([1], ["1"])
    assert ids(log.all_versions().as_of(time).lookup({"id": 1}), "n") == [0, 1]


def test_spark_joins_at_each_time_in_a_log_with_no_deletes(spark, log):
    labels = spark.sql("SELECT 1L AS id, DATE '2024-01-02' AS seen")
    assert [row.n for row in join(labels, log, "id", as_of="seen").collect()] == [1]


def test_entries_without_earliest_times_are_read_to_be_safe(monkeypatch, tmp_path, lake):
    write(lake / "0.parquet", id=[1, 1, 1], at=[1, 5, 9])
    write(lake / "1.parquet", id=[1], at=[3])
    grouped = addresses._grouped
    with monkeypatch.context() as before:
        before.setattr(TemporalIndex, "newest_encoding", 1)
        before.setattr(addresses, "_grouped", lambda *given: tuple(each[:1] for each in grouped(*given)))
        index = IndexCatalog(tmp_path / "indexes").create("t", sources=[lake], columns=[Temporal("id", "at")])
        index.update()
    assert [ids(index.as_of(at).lookup({"id": 1}), "at") for at in (0, 2, 4, 6)] == [[], [1], [3], [5]]


def test_sql_takes_a_time_for_each_reference(catalog, log):
    query = """
        SELECT old.n, t.n, new.n FROM ariadne.t TIMESTAMP AS OF ? old JOIN ariadne.t USING (id)
        JOIN ariadne.t FOR SYSTEM_TIME AS OF date_add(DATE '2024-01-01', ?) - INTERVAL 1 DAY AS new USING (id)
        WHERE id = ?
    """
    frame, plans = catalog.run_sql(query, ["2024-01-01", 3, 2])
    assert ([tuple(row) for row in frame.collect()], len(plans[0].files)) == ([(0, 3, 2)], 1)
    with pytest.raises(InvalidArgumentError, match="needs a time"):
        catalog.sql("SELECT * FROM ariadne.t TIMESTAMP AS OF")


def test_a_filter_on_the_time_is_told_of_as_of(log):
    assert "as_of()" in str(log.where("day <= '2024-01-02'").explain({"id": 1}))
    assert "as_of()" not in str(log.where("n = 1").explain({"id": 1}))


def test_mistakes_name_the_way_out(spark, catalog, lake, log):
    plain, labels = catalog.create("plain", sources=[lake]), [{"id": 1, "n": 1, "ts": "2024-01-02"}]
    for call, advice in [
        (lambda: plain.as_of(1).lookup({"id": 1}), "add_temporal_index"),
        (lambda: log.as_of("yesterday").lookup({"id": 1}), "'day'.*yesterday"),
        (lambda: log.as_of(5).lookup({"id": 1}), "type of 'day', date"),
        (lambda: log.as_of([]).lookup({"id": 1}), "one time"),
        (lambda: join(labels, log, "n", as_of="ts"), "Add 'id' to `on`"),
        (lambda: log.join(labels, "id", "left_semi", as_of="ts"), r"join\(df, index"),
        (lambda: join(spark.sql("SELECT 1 id, now() ts"), log, "id", as_of="ts"), "Cast that to date"),
    ]:
        with pytest.raises(InvalidArgumentError, match=advice):
            call()
