"""A lake and its index on any store, and plain Spark's answers about it."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_ariadne.core import Bloom, Exploded, IndexCatalog, Range, Regular
from airflow_provider_ariadne.core.lake import files as lake_files
from airflow_provider_ariadne.core.storage.storage import Storage

COLUMNS = [Regular("id", include="*"), Bloom("name"), Range("rank"), Exploded("tags", None, "tag")]
SCHEMA = "id BIGINT, name STRING, rank BIGINT, tags ARRAY<BIGINT>"


def rows(ids):
    ids = list(ids)
    return pa.table({"id": ids, "name": [f"n{each}" for each in ids], "rank": ids, "tags": [[each] for each in ids]})


def keys_for(column, ids):
    return {column: [f"n{each}" for each in ids] if column == "name" else list(ids)}


def no_spark():
    raise AssertionError("Spark was started")


@dataclass(frozen=True)
class World:
    root: str
    options: dict = field(default_factory=dict)

    @property
    def lake(self):
        return f"{self.root}/lake"

    @property
    def storage(self):
        return Storage(self.options)

    def catalog(self):
        """A new one, so that no cache hides what is stored."""
        # Even these small files get page maps, in whichever process this runs.
        lake_files.LEAST_ADDRESSED_BYTES = 0
        return IndexCatalog(f"{self.root}/indexes", spark=no_spark, storage_options=self.options)

    def create(self, catalog=None, columns=COLUMNS):
        return (catalog or self.catalog()).create("t", sources=[self.lake], schema=SCHEMA, columns=columns)

    def index(self):
        return self.catalog().get("t")

    def put(self, name, ids, storage=None):
        sink = pa.BufferOutputStream()
        pq.write_table(rows(ids), sink, data_page_size=20, write_batch_size=2)
        url = f"{self.lake}/{name}.parquet"
        (storage or self.storage).put(url, sink.getvalue().to_pybytes())
        return url

    def files(self):
        return set(self.storage.list(self.lake, lambda _, name: name.startswith(".")))

    def found(self, ids, column="id", scan=None):
        found = (scan or self.index()).select("id", "name", "tags").lookup(keys_for(column, ids))
        ids = found["id"].to_pylist()
        assert found.to_pydict() == rows(ids).drop_columns("rank").to_pydict()
        return Counter(ids)


class Oracle:
    """Plain Spark over whole files. It remembers each answer by the files' contents."""

    def __init__(self, spark):
        self.spark, self._answers = spark, {}

    def ids(self, world, urls):
        storage = world.storage
        contents = tuple(sorted(storage.read(url) for url in urls))
        if contents not in self._answers:
            with tempfile.TemporaryDirectory() as folder:
                for number, content in enumerate(contents):
                    Path(folder, f"{number}.parquet").write_bytes(content)
                everything = self.spark.read.schema(SCHEMA).parquet(folder).toArrow()
            self._answers[contents] = Counter(everything["id"].to_pylist())
        return self._answers[contents]


def assert_answers(world, expected, rng):
    """All the ids, and through each column a few, which makes pruning leave files out."""
    index = world.index()
    assert world.found([*expected, -1], scan=index) == expected
    for column in ("id", "name", "rank", "tag") if "tag" in index.indexes else ("id", "name", "rank"):
        some = rng.sample(sorted(expected), min(2, len(expected)))
        assert world.found(some, column, index) == {each: expected[each] for each in some}
