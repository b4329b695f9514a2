"""Writes seeded histories with the real Delta and Iceberg connectors, in a process and a Spark of their own.

    python write_histories.py JARS FOLDER SEED [HISTORY ...]

Each table is written at `FOLDER/tables/<history>`. After each step, `FOLDER/steps/<history>/<number>-<step>/` gets a
copy of the table and the connector's own rows, each with its file. Every table has a unique `id`, and a `key` with
versions ordered by `at`.
"""

import random
import shutil
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

COLUMNS = """id BIGINT, key STRING, at INT, part STRING, n INT, price DECIMAL(6,2), note STRING, other STRING,
    nest STRUCT<a: INT, b: STRING, deep: ARRAY<STRUCT<x: FLOAT, y: STRING>>>, tags MAP<STRING, STRUCT<v: INT>>"""
VALUES = {
    "id": "id",
    "key": "concat('k', pmod(hash(id, {seed}), 90))",
    "at": "cast(pmod(id * 7919, 100003) AS INT)",
    "part": "element_at(array('a b', 'é=/%20+', NULL), cast(pmod(hash(id, 1), 3) + 1 AS INT))",
    "n": "cast(id % 11 AS INT)",
    "price": "cast(id / 8 AS DECIMAL(6,2))",
    "note": "concat('note', id)",
    "other": "concat('other', id)",
    "nest": "if(id % 9 = 0, NULL, struct(int(id) AS a, concat('b', id) AS b, "
    "array(struct(float(id / 3) AS x, 'y' AS y), NULL) AS deep))",
    "tags": "if(id % 7 = 0, NULL, map('t', struct(int(id) AS v)))",
}
PARTITIONS = {
    "day": "date_add(DATE'2024-02-28', cast(id % 2 AS INT))",
    "instant": "timestamp_micros(1700000000123456 + id % 2)",
    "wall": "TIMESTAMP_NTZ'2024-03-31 02:30:00.5'",
    "amount": "cast(id % 2 - 0.5 AS DECIMAL(4,2))",
    "flag": "if(id % 2 = 0, true, NULL)",
    "ratio": "id % 2 / 4",
    "small": "cast(id % 2 AS INT)",
}
DELTA_FEATURES = """'delta.enableDeletionVectors'='true', 'delta.enableTypeWidening'='true',
    'delta.checkpointPolicy'='v2', 'delta.checkpointInterval'='7'"""
MERGE_ON_READ = ", ".join(f"'write.{each}.mode'='merge-on-read'" for each in ("delete", "update", "merge"))


class History:
    def __init__(self, spark, folder, name, seed):
        self.spark, self.folder, self.name, self.seed = spark, folder, name, seed
        self.path = folder / "tables" / name
        self.is_delta = name.startswith("delta")
        self.table = f"delta.`{self.path}`" if self.is_delta else f"ice.{name}"
        self.random = random.Random(f"{seed}{name}")
        self.steps = self.next_id = 0

    def sql(self, *statements):
        for statement in statements:
            self.spark.sql(statement.replace("$T", self.table))

    def alter(self, *changes):
        self.sql(*(f"ALTER TABLE $T {change}" for change in changes))

    def rows(self, count, values=VALUES, overlap=0):
        first, self.next_id = self.next_id - overlap, self.next_id - overlap + count
        columns = ", ".join(f"{value.format(seed=self.seed)} AS {name}" for name, value in values.items())
        return f"SELECT {columns} FROM range({first}, {self.next_id}, 1, 1)"

    def some(self):
        return f"pmod(hash(id, {self.random.randrange(1000)}), 6) = 0"

    def save(self, step):
        target = self.folder / "steps" / self.name / f"{self.steps:02}-{step}"
        shutil.copytree(self.path, target / "table")
        self.sql("REFRESH TABLE $T")
        file = "_metadata.file_path" if self.is_delta else "_file"
        frame = self.spark.sql(f"SELECT *, {file} AS connector_file FROM {self.table}")
        pq.write_table(frame.toArrow(), target / "rows.parquet")
        self.steps += 1

    def change_rows(self):
        self.sql(f"INSERT INTO $T {self.rows(150)}")
        self.save("append")
        self.sql(f"DELETE FROM $T WHERE {self.some()}")
        self.save("delete")
        self.sql(f"UPDATE $T SET key = 'moved', n = -1 WHERE {self.some()} AND id < 100")
        self.save("update")
        self.sql(
            f"MERGE INTO $T t USING ({self.rows(60, overlap=30)}) s ON t.id = s.id WHEN MATCHED AND s.n < 4 "
            "THEN DELETE WHEN MATCHED THEN UPDATE SET note = 'merged' WHEN NOT MATCHED THEN INSERT *"
        )
        self.save("merge")

    def change_columns(self):
        self.alter("RENAME COLUMN price TO cost", "RENAME COLUMN nest.deep.element.y TO z")
        self.save("rename")
        self.alter(
            "ALTER COLUMN n TYPE BIGINT",
            "ALTER COLUMN nest.deep.element.x TYPE DOUBLE",
            "ALTER COLUMN cost TYPE DECIMAL(20,2)",
            "DROP COLUMNS (note, nest.b)",
            "RENAME COLUMN other TO note",
            "ADD COLUMNS (other STRING, nest.b STRING, tags.value.w INT)",
        )
        self.sql("INSERT INTO $T (id, key, at, n, note, other) VALUES (9000, 'k1', 200000, 5000000000, 'note3', 'new')")
        self.save("evolve")

    def iceberg(self):
        return self.spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
            self.spark._jsparkSession, self.table
        )

    def call(self, procedure, arguments):
        self.sql(f"CALL ice.system.{procedure}(table => '{self.table}', {arguments})")

    def delete_equal(self, rows, partition=None):
        """Spark writes no equality deletes, so this commits one as Flink would. No partition means all of them."""
        table, iceberg = self.iceberg(), self.spark._jvm.org.apache.iceberg
        ids = [table.schema().findField(name).fieldId() for name in rows.column_names]
        fields = [
            each.with_metadata({"PARQUET:field_id": str(id_)}) for each, id_ in zip(rows.schema, ids, strict=True)
        ]
        path = self.path / "data" / f"{uuid.uuid4()}-equal.parquet"
        pq.write_table(rows.cast(pa.schema(fields)), path)
        java_ids = self.spark.sparkContext._gateway.new_array(self.spark._jvm.int, len(ids))
        for place, id_ in enumerate(ids):
            java_ids[place] = id_
        builder = iceberg.FileMetadata.deleteFileBuilder(table.spec() if partition else table.specs().get(0))
        builder = builder.ofEqualityDeletes(java_ids).withPath(str(path)).withRecordCount(len(rows))
        builder = builder.withPartitionPath(partition) if partition else builder
        table.newRowDelta().addDeletes(builder.withFileSizeInBytes(path.stat().st_size).build()).commit()


def delta(history):
    history.sql(
        f"CREATE TABLE $T ({COLUMNS}) USING delta PARTITIONED BY (part) "
        f"TBLPROPERTIES ({DELTA_FEATURES}, 'delta.columnMapping.mode'='name')",
        f"INSERT INTO $T {history.rows(150)}",
    )
    history.save("create")
    history.change_rows()
    history.change_columns()
    history.sql("OPTIMIZE $T")
    history.save("compact")
    history.sql("RESTORE TABLE $T TO VERSION AS OF 3")
    history.save("restore")


def delta_typed_partitions(history):
    values = {name: VALUES[name] for name in ("id", "key", "at")} | PARTITIONS
    history.sql(
        f"CREATE TABLE $T USING delta PARTITIONED BY ({', '.join(PARTITIONS)}) "
        f"TBLPROPERTIES ('delta.columnMapping.mode'='id') AS {history.rows(40, values)}"
    )
    history.alter("RENAME COLUMN day TO `the day`")
    history.save("create")


def delta_local_times(history):
    """Older writers leave a partition's offset out, and then the reader's session gives it."""
    history.spark = history.spark.newSession()
    history.spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    values = {name: VALUES[name] for name in ("id", "key", "at")} | {"day": PARTITIONS["instant"]}
    history.sql(
        "SET spark.databricks.delta.write.utcTimestampPartitionValues = false",
        "CREATE TABLE $T USING delta PARTITIONED BY (day) TBLPROPERTIES ('delta.checkpointPolicy'='v2', "
        f"'delta.checkpointInterval'='1', 'delta.columnMapping.mode'='name') AS {history.rows(40, values)}",
        "SET spark.databricks.delta.write.utcTimestampPartitionValues = true",
        f"INSERT INTO $T {history.rows(40, values)}",
    )
    history.save("create")


def delta_padded(history):
    history.sql(
        "CREATE TABLE $T (id BIGINT, key STRING, at INT, day CHAR(12), shop CHAR(3)) USING delta PARTITIONED BY (shop)",
        "INSERT INTO $T "
        + history.rows(40, {name: VALUES[name] for name in ("id", "key", "at")} | {"day": "id % 7", "shop": "id % 2"}),
    )
    history.save("create")


def delta_widened(history):
    values = {name: VALUES[name] for name in ("id", "key", "at", "n", "price", "other", "nest")}
    values |= {"payload": "parse_json(concat('[', id, ']'))", "day": PARTITIONS["day"]}
    history.sql(f"CREATE TABLE $T USING delta TBLPROPERTIES ({DELTA_FEATURES}) AS {history.rows(40, values)}")
    history.save("create")
    history.alter(
        "SET TBLPROPERTIES ('delta.feature.timestampNtz'='supported')",
        "ALTER COLUMN price TYPE DECIMAL(8,4)",
        "ALTER COLUMN nest.a TYPE DOUBLE",
        "ALTER COLUMN n TYPE DECIMAL(12,2)",
        "ALTER COLUMN day TYPE TIMESTAMP_NTZ",
    )
    history.save("widen")


def delta_widened_partitions(history):
    values = {name: VALUES[name] for name in ("id", "key", "at")}
    values |= {name: PARTITIONS[name] for name in ("day", "amount", "small")} | {"bytes": "binary('a é')"}
    history.sql(
        f"CREATE TABLE $T USING delta PARTITIONED BY (day, amount, small, bytes) TBLPROPERTIES ({DELTA_FEATURES}) "
        f"AS {history.rows(40, values)}"
    )
    history.save("create")
    history.alter(
        "SET TBLPROPERTIES ('delta.feature.timestampNtz'='supported')",
        "ALTER COLUMN small TYPE DECIMAL(12,2)",
        "ALTER COLUMN amount TYPE DECIMAL(8,4)",
        "ALTER COLUMN day TYPE TIMESTAMP_NTZ",
    )
    history.save("widen")


def delta_multipart_checkpoint(history):
    history.spark = history.spark.newSession()
    history.sql(
        "SET spark.databricks.delta.checkpoint.partSize = 2",
        "CREATE TABLE $T USING delta PARTITIONED BY (part) TBLPROPERTIES ('delta.checkpointInterval'='1', "
        f"'delta.enableDeletionVectors'='true') AS {history.rows(40)}",
        f"DELETE FROM $T WHERE {history.some()}",
    )
    (history.path / f"_delta_log/{0:020}.json").unlink()
    history.save("create")


def delta_converted(history):
    history.spark.sql(history.rows(90)).write.partitionBy("part").parquet(str(history.path))
    history.sql(f"CONVERT TO DELTA parquet.`{history.path}` NO STATISTICS PARTITIONED BY (part STRING)")
    history.save("create")
    history.alter("SET TBLPROPERTIES ('delta.columnMapping.mode'='name')", "RENAME COLUMN price TO cost")
    history.save("rename")


def iceberg_v2(history):
    history.sql(
        f"CREATE TABLE $T ({COLUMNS}) USING iceberg "
        f"TBLPROPERTIES ({MERGE_ON_READ}, 'format-version'='2', 'write.delete.granularity'='partition')",
        f"INSERT INTO $T {history.rows(150)}",
    )
    history.save("create")
    history.alter("ADD PARTITION FIELD part")
    history.change_rows()
    restored = history.iceberg().currentSnapshot().snapshotId()
    history.delete_equal(pa.table({"other": ["other5", "other200", "other201"]}))
    history.delete_equal(pa.table({"n": pa.array([3, 4], pa.int32())}), "part=a b")
    history.delete_equal(pa.table({"part": [None, "a b"], "n": pa.array([7, 8], pa.int32())}))
    history.save("delete-equal")
    history.alter("REPLACE PARTITION FIELD part WITH bucket(2, key)")
    history.sql(f"INSERT INTO $T {history.rows(40)}")
    history.save("repartition")
    history.change_columns()
    history.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    history.save("compact")
    history.call("rollback_to_snapshot", f"snapshot_id => {restored}")
    history.save("restore")


def iceberg_v3(history):
    history.sql(
        f"CREATE TABLE $T ({COLUMNS}) USING iceberg PARTITIONED BY (part) "
        f"TBLPROPERTIES ({MERGE_ON_READ}, 'format-version'='3', 'write.metadata.compression-codec'='gzip')",
        f"INSERT INTO $T {history.rows(150)}",
    )
    history.save("create")
    history.change_rows()
    iceberg = history.spark._jvm.org.apache.iceberg
    types, value = iceberg.types.Types, iceberg.expressions.Expressions.lit
    change = history.iceberg().updateSchema().addColumn("grade", types.StringType.get(), value("it's"))
    change.addColumn("since", types.DateType.get(), value("2020-02-29").to(types.DateType.get()))
    change.addColumn("nest", "c", types.IntegerType.get(), value(7)).commit()
    history.sql("REFRESH TABLE $T", "INSERT INTO $T (id, key, at, grade) VALUES (9000, 'k1', 200000, NULL)")
    history.save("defaults")


def iceberg_migrated(history):
    files = history.folder / "tables" / "hive"
    values = VALUES | {name: PARTITIONS[name] for name in ("day", "small")} | {"part": "'p'"}
    rows = history.spark.sql(history.rows(90, values))
    rows.write.partitionBy("day", "small").parquet(str(files))
    history.sql(
        f"CREATE TABLE $T ({COLUMNS}, day DATE, small INT) USING iceberg PARTITIONED BY (day, small) "
        "TBLPROPERTIES ('format-version'='1')"
    )
    history.call("add_files", f"source_table => '`parquet`.`{files}`'")
    history.save("create")
    history.alter("RENAME COLUMN price TO cost", "RENAME COLUMN nest.a TO c", "RENAME COLUMN small TO tiny")
    history.save("rename")


def iceberg_other_case(history):
    """A name mapping is case-sensitive, so the connector reads these files' `NOTE` and `nest.B` as NULL."""
    files = history.folder / "tables" / "upper"
    values = {name: VALUES[name] for name in ("id", "key", "at")} | {"NOTE": "'n'", "nest": "struct(1 AS a, 'b' AS B)"}
    history.spark.sql(history.rows(40, values)).write.parquet(str(files))
    history.sql(
        "CREATE TABLE $T (id BIGINT, key STRING, at INT, note STRING, nest STRUCT<a: INT, b: STRING>) USING iceberg"
    )
    history.call("add_files", f"source_table => '`parquet`.`{files}`'")
    history.save("create")


HISTORIES = [
    *(delta, iceberg_v2, iceberg_v3, iceberg_migrated, iceberg_other_case),
    *(delta_widened_partitions, delta_multipart_checkpoint),
    *(delta_widened, delta_converted, delta_typed_partitions, delta_local_times, delta_padded),
]


def main(jars, folder, seed, *names):
    settings = {
        "spark.driver.extraClassPath": f"{jars}/*",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
        # With it, equality deletes stop applying to a column once it is widened.
        "spark.sql.iceberg.executor-cache.enabled": "false",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": f"{folder}/tables",
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    chosen = [each for each in HISTORIES if each.__name__ in names or not names]
    with ThreadPoolExecutor(2) as pool:
        started = [pool.submit(write, History(spark, Path(folder), write.__name__, int(seed))) for write in chosen]
    if failures := [each.exception() for each in started if each.exception()]:
        sys.exit("\n".join(map(str, failures)))
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
