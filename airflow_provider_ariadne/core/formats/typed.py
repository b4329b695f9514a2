"""The base of the formats whose files store their own schema: Parquet, ORC and Avro."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, TypeVar

from airflow_provider_ariadne.core.errors import (
    BadFileError,
    InvalidArgumentError,
    UnsupportedSourceError,
    UnsupportedTypeError,
)
from airflow_provider_ariadne.core.formats.base import Format, ReadSettings, SparkScan
from airflow_provider_ariadne.core.formats.widening import conversion_sql, type_mismatch, widen
from airflow_provider_ariadne.core.log.layout import Layout, Pairs
from airflow_provider_ariadne.core.schema.merging import without_notes
from airflow_provider_ariadne.core.schema.model import Field, Schema, SparkType, kind, quoted
from airflow_provider_ariadne.core.schema.scalars import ScalarType, scalar_from_json

T = TypeVar("T")
# The attribute in which Spark names a type that ORC or Avro lacks.
SPARK_TYPE = "spark.sql.catalyst.type"
_EXTENSION = re.compile(r"\.(parquet|orc|avro|csv|tsv|json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_FORMAT_OF = {"tsv": "csv", "jsonl": "json", "ndjson": "json"}


class TypedFormat(Format):
    title: ClassVar[str]
    # The read options that a user may give, and defaults that keep session settings from changing the rows.
    option_names: ClassVar[tuple[str, ...]] = ("timeZone", "mergeSchema")
    default_options: ClassVar[Mapping[str, str]] = {}
    is_typed = True
    empty_type = "integer"
    widen = staticmethod(widen)

    def check_options(self, given: Mapping[str, str]) -> dict[str, str]:
        known = {name.lower(): name for name in (*self.default_options, *self.option_names)}
        if unknown := [name for name in given if name.lower() not in known]:
            names = ", ".join(known.values())
            raise InvalidArgumentError(f"{self.title} has no read option {unknown[0]!r}. It has: {names}.")
        return {known[name.lower()]: value for name, value in given.items()}

    def reads_as(self, stored: SparkType, wanted: SparkType, settings: ReadSettings) -> bool:
        """Tell whether Spark's reader gives the wanted type directly. If not, SQL converts the stored one."""
        return without_notes(stored) == wanted

    def spark_scan(self, layout: Layout, wanted: Schema, settings: ReadSettings) -> SparkScan:
        read, columns = [], []
        for each in wanted.fields:
            stored = layout.schema.find(each.name)
            if stored is None or self.reads_as(stored.type, each.type, settings):
                read.append(each)
            elif kind(stored.type) != "void":
                read.append(Field(each.name, without_notes(stored.type, self.empty_type)))
                columns.append((each.name, conversion_sql(quoted([each.name]), stored.type, each.type)))
        return SparkScan(Schema.of(read), (*self.write_options(settings).items(),), tuple(columns))

    def write_options(self, settings: ReadSettings) -> dict[str, str]:
        return {**self.default_options, **dict(settings.options)}


def annotated_type(text: str) -> ScalarType | None:
    """Return the type in a `SPARK_TYPE` attribute, if it is one that ORC and Avro can't express."""
    return scalar_from_json(text) if text == "timestamp_ntz" or text.startswith(("interval ", "time(")) else None


def convert_columns(stored: Iterable[tuple[str, T]], type_of: Callable[[T], SparkType]) -> tuple[Schema, Pairs]:
    """Convert stored columns to a schema, and list the unsupported ones with the reason. Those become `void`."""
    fields, problems = [], []
    for name, column in stored:
        try:
            fields.append(Field(name, type_of(column)))
        except UnsupportedTypeError as error:
            fields.append(Field(name, "void"))
            problems.append((name, str(error)))
    return Schema.of(fields), tuple(problems)


def check_columns(schema: Schema, problems: Pairs, pinned: Schema | None) -> None:
    """Raise `BadFileError` unless the file has the dataset's columns in a readable form.

    `problems` says why Spark can't read a column, by its name.
    """
    counts = Counter(name.lower() for name in schema.names)
    twice = ((name, "the file has two of that name but for case") for name, count in counts.items() if count > 1)
    for name, problem in (*problems, *twice):
        if pinned is None or pinned.find(name):
            raise BadFileError(f"column {name!r}: {problem}. Rewrite the file, or give a schema without the column")
    if pinned and (problem_ := type_mismatch(schema, pinned)):
        raise BadFileError(f"{problem_}. Rewrite the file, or call create() with schema='infer' or a schema that fits")


def hive_acid_error(url: str) -> UnsupportedSourceError:
    return UnsupportedSourceError(
        f"Can't index {url}: it belongs to a Hive transactional (ACID) table, whose raw files hold dead rows. "
        "Read it with Hive, or export it to plain files."
    )


def parse_error(url: str, title: str, cause: object) -> BadFileError:
    """Return the error for a file that can't be parsed. If its extension is another format's, say so."""
    extension = found[1].lower() if (found := _EXTENSION.search(url)) else title.lower()
    if (other := _FORMAT_OF.get(extension, extension)) != title.lower():
        way_out = f"If all are {other}, remove the index and create it with format {other}"
        return BadFileError(f"it is not {title}. {way_out}")
    return BadFileError(f"it can't be read as {title} ({str(cause).strip().splitlines()[0]})")
