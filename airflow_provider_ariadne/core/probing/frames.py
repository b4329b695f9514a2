"""Probes with the keys of a DataFrame, holding no more of them on the driver than one slice."""

from collections.abc import Mapping

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.estimates import TOO_LARGE, is_worth_reading
from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS, STRICT_OPTIONS, escape_globs, struct_type
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider, spark_url
from airflow_provider_ariadne.core.expressions.leaves import key_rows
from airflow_provider_ariadne.core.expressions.tree import TRUE, ColumnRef, Expression
from airflow_provider_ariadne.core.keys import frames as key_frames
from airflow_provider_ariadne.core.keys.frames import FEW_ROWS, FrameKeys, JoinColumn, key_ordinals, slice_count, slices
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.planning.composite import composite_columns
from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.probing.candidates import Candidates, intersection
from airflow_provider_ariadne.core.probing.columns import IndexedColumn
from airflow_provider_ariadne.core.probing.prober import Prober
from airflow_provider_ariadne.core.schema.arrow import to_spark
from airflow_provider_ariadne.core.schema.model import Field, Schema, describe
from airflow_provider_ariadne.core.segments.keys import is_key_type, shares_ordinals, stored_type
from airflow_provider_ariadne.core.storage.threads import CORES, streamed

# Each slice costs Spark a pass over all the keys.
MOST_SLICES = 64
_MOST_PEEKED_ROWS = 100_000


class FrameProbe:
    """The probe of one join."""

    def __init__(self, prober: Prober, spark: SparkProvider, keys: FrameKeys) -> None:
        self._prober, self._spark, self._keys = prober, spark, keys
        self._refs = {each: prober.dataset.definition.column_ref(each.name) for each in keys.columns}
        reasons = {each: self._why_unusable(each) for each in keys.columns}
        # The join columns that can prune.
        self.columns = [each for each, why in reasons.items() if not why]
        self._names = [self._refs[each].name for each in self.columns]
        self._unusable = [self._unpruned(each, why) for each, why in reasons.items() if why]
        self._needs_casts = not all(map(self._is_comparable, self.columns))
        # What the keys imply about the rows that can join, once `run` has brought all of them to the driver.
        self.predicate: Expression = TRUE

    def run(self) -> Candidates:
        try:
            found = [self._probe()] if self.columns else []
        except SPARK_ERRORS:
            if not self._needs_casts:
                raise
            # A dead or filtered key may fail a cast that the query itself never makes.
            found = [self._unpruned(each, self._mismatch(each, "Spark can't cast every key")) for each in self.columns]
        return intersection(*self._unusable, *found)

    def values(self) -> DataFrame:
        """Return the keys. Those of another type come with the indexed keys that Spark's cast makes equal to them."""
        dataset, cast = self._prober.dataset, [each for each in self.columns if not self._is_comparable(each)]
        spark = self._spark.session([dataset.snapshot.stored.folder.url] if cast else [], self._keys.frame.sparkSession)
        return self._keys.translated(self.columns, {each: _indexed_keys(spark, dataset, each.name) for each in cast})

    def ordinals(self, values: pa.Table) -> Mapping[ColumnRef, pa.Array]:
        return {self._refs[each]: keys for each, keys in key_ordinals(values, self.columns).items()}

    def _probe(self) -> Candidates:
        if not self._needs_casts and (skipped := self._skip_if_too_large()):
            return skipped
        first = None if self._needs_casts else self._keys.few(self.columns)
        if first is None:
            values = self.values()
            first = to_table(values.limit(key_frames.DRIVER_KEYS + 1))
            if len(first) > key_frames.DRIVER_KEYS:
                return self._probe_in_slices(values, first)
        if self._needs_casts:
            # Translated keys say which indexed rows can match, and nothing about the rows of other files.
            return self._prober.probe_rows(self.ordinals(first))
        self._keys.collected, self.predicate = first, key_rows(self.ordinals(first))
        return self._prober.probe(self.predicate)

    def _probe_in_slices(self, values: DataFrame, first: pa.Table) -> Candidates:
        prober, found = self._prober, self._rows_for(first)
        if prober.should_abandon(found):
            return self._abandoned()
        if (count := slice_count(values)) > MOST_SLICES:
            return Candidates.unpruned(f"there are over {MOST_SLICES * key_frames.DRIVER_KEYS:,} keys", self._names)
        for table in slices(values, count):
            found = RowRanges.union([found, self._rows_for(table)])
            if prober.should_abandon(found):
                return self._abandoned()
        sources = {self._refs[each]: prober.column(self._refs[each]) for each in self.columns}
        return prober.matches({ref: each for ref, each in sources.items() if not isinstance(each, str)}, found)

    def _rows_for(self, values: pa.Table) -> RowRanges:
        prober, ordinals = self._prober, self.ordinals(values)
        found = prober.probe_rows(ordinals) if self._needs_casts else prober.probe(key_rows(ordinals))
        return found.rows_among(prober.dataset.files.present)

    def _abandoned(self) -> Candidates:
        return Candidates.abandoned(self._names, self._prober.dataset.files.present)

    def _unpruned(self, each: JoinColumn, reason: str) -> Candidates:
        return Candidates.unpruned(reason, [self._refs[each].name])

    def _skip_if_too_large(self) -> Candidates | None:
        """Sample a large table before it is checkpointed. A full scan is right whichever rows the join then sees."""
        estimate, files = self._keys.estimate(self.columns), self._prober.dataset.files
        # Behind a shuffle, the first rows cost as much as all of them.
        if estimate is None or estimate.has_shuffle or is_worth_reading(estimate.stored_bytes):
            return None
        # Three scattered keys for each file touch 95% of the files.
        count = min(FEW_ROWS + 3 * len(files.present), _MOST_PEEKED_ROWS)
        if (first := self._keys.peek(self.columns, count)) is not None:
            if len(first) < count:
                return None
            if self._prober.should_abandon(self._rows_for(first)):
                return self._abandoned()
        is_kept = estimate.is_worth_keeping(files.total_bytes)
        return None if is_kept else Candidates.unpruned(f"the other side {TOO_LARGE}", self._names)

    def _why_unusable(self, each: JoinColumn) -> str:
        ref, parts = self._refs[each], composite_columns(self._prober.dataset.definition)
        if each.width and ref.width not in (0, each.width):
            return "Spark pads CHAR columns of two widths to compare them"
        # The later columns of a composite key need no index of their own, if all are there.
        comparable = {self._refs[other] for other in self._refs if self._is_comparable(other)}
        is_in_whole_key = ref in parts and self._is_comparable(each) and set(parts) <= comparable
        if is_in_whole_key and not isinstance(self._prober.column(parts[0]), str):
            return ""
        if isinstance(source := self._prober.column(ref), str):
            return source
        is_translatable = is_key_type(each.type) and isinstance(source, IndexedColumn) and source.index.holds_every_key
        if self._is_comparable(each) or is_translatable:
            return ""
        return self._mismatch(each, "only Regular prunes through a cast")

    def _is_comparable(self, each: JoinColumn) -> bool:
        return shares_ordinals(self._refs[each].type, each.type)

    def _mismatch(self, each: JoinColumn, cause: str) -> str:
        ours = describe(self._refs[each].type)
        return (
            f"type mismatch: it is {ours} and the keys are {describe(each.type)}, and {cause}. Cast the keys to {ours}"
        )


def _indexed_keys(spark: SparkSession, dataset: Dataset, name: str) -> DataFrame:
    """Return a DataFrame of an exact index's keys, as the column `key`. It includes the keys of removed files."""
    snapshot, column = dataset.snapshot, dataset.definition.column_named(name)
    folder, type_ = snapshot.stored.folder, dataset.definition.type_of(name)
    blobs = [segment.blob for run in (snapshot.runs_of(column) if column else []) for segment in run.segments]
    # Spark checks none of our checksums.
    for _ in streamed(folder.read, blobs, CORES):
        pass
    stored, wanted = (struct_type(Schema.of([Field("key", each)])) for each in (to_spark(stored_type(type_)), type_))
    paths = [escape_globs(spark_url(f"{folder.url}/{blob.path}", folder.storage)) for blob in blobs]
    keys = spark.read.schema(stored).options(**STRICT_OPTIONS, datetimeRebaseMode="CORRECTED").load(paths, "parquet")
    return keys.select(F.col("key").cast(wanted["key"].dataType))
