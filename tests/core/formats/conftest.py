from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import pytest

from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.base import ReadSettings
from airflow_provider_ariadne.core.schema.merging import in_name_order, merge, without_empty_structs, without_notes
from airflow_provider_ariadne.core.schema.model import Schema, quoted
from airflow_provider_ariadne.core.schema.parse import parse_schema
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage


@dataclass
class TextSource:
    """A format's methods, called in the order in which an index calls them."""

    name: str
    folder: Path
    request: pytest.FixtureRequest
    settings: ReadSettings = field(default_factory=ReadSettings)

    @property
    def format(self):
        return format_named(self.name)

    def given(self, schema=None, conventions=(), **options):
        checked = tuple(self.format.check_options(options).items())
        self.settings = ReadSettings(checked, tuple(dict(conventions).items()), schema and parse_schema(schema))
        return self

    def write(self, content, suffix=""):
        if isinstance(content, DataFile):
            return content
        path = self.folder / f"{len(list(self.folder.iterdir())):03}.{self.name}{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return DataFile(str(path), path.stat().st_size, "")

    def inspect(self, content):
        return self.format.inspect(Storage(), self.write(content), self.settings)

    def schema(self, *contents):
        observed = (self.inspect(each).layout.schema for each in contents)
        merged = reduce(lambda first, second: merge(first, second, self.format.widen), observed, Schema())
        merged = without_empty_structs(without_notes(merged, self.format.empty_type))
        return self.settings.pinned or (in_name_order(merged) if self.format.sorts_fields else merged)

    def frame(self, *contents):
        """The rows of all the files, file by file."""
        from pyspark.sql import functions as F
        from pyspark.sql.types import StructType

        files = list(map(self.write, contents))
        wanted, reader, frames = self.schema(*files), self.request.getfixturevalue("spark"), []
        for file in files:
            scan = self.format.spark_scan(self.inspect(file).layout, wanted, self.settings)
            frame = reader.read.load(file.url, self.name, StructType.fromJson(scan.schema.type), **dict(scan.options))
            sources = {each.name.lower(): quoted([each.name]) for each in scan.schema.fields}
            sources |= {name.lower(): sql for name, sql in scan.columns}
            columns = [
                F.expr(sources.get(each.name.lower(), "NULL")).cast(each.dataType).alias(each.name)
                for each in StructType.fromJson(wanted.type)
            ]
            frames.append(frame.where(scan.condition or "true").select(columns))
        return reduce(lambda first, second: first.union(second), frames)

    def rows(self, *contents):
        return [tuple(row.values()) for row in self.frame(*contents).toArrow().to_pylist()]


@pytest.fixture
def csv_source(lake, request):
    return TextSource("csv", lake, request)


@pytest.fixture
def json_source(lake, request):
    return TextSource("json", lake, request)
