"""The JSON format. A file's layout records whether it is one document, and the case of its field names."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import TextIO

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.base import Inspection, ReadSettings, SparkScan
from airflow_provider_ariadne.core.formats.json.records import InvalidJsonError, JsonRecords
from airflow_provider_ariadne.core.formats.json.types import SchemaInference, TypeMismatchError
from airflow_provider_ariadne.core.formats.text import open_text, shown, splits_into_lines
from airflow_provider_ariadne.core.formats.textual import FLAG, TextFormat, options_in_force, parsing_all
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.schema.model import Array, Field, Map, Path, Schema, SchemaOrType, SparkType
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage


class Json(TextFormat):
    name = "json"
    sorts_fields = True
    options: Mapping[str, tuple[str, ...]] = {
        **TextFormat.options,
        **dict.fromkeys(("allowComments", "allowSingleQuotes", "allowUnquotedFieldNames"), FLAG),
        **dict.fromkeys(("allowUnquotedControlChars", "allowNumericLeadingZeros", "allowNonNumericNumbers"), FLAG),
    }

    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        options = options_in_force(settings)
        is_split = splits_into_lines(options.get("encoding", "UTF-8"))
        try:
            return _inspect(storage, file, settings, None if is_split else True)
        except RecursionError:
            raise BadFileError("a record is too deep") from None
        except InvalidJsonError:
            # What looked like the start of a document may be a malformed line.
            if options["mode"] == "DROPMALFORMED" and is_split:
                return _inspect(storage, file, settings, False)
            raise

    def spark_scan(self, layout: Layout, wanted: Schema, settings: ReadSettings) -> SparkScan:
        # Spark would never fill a real field named _corrupt_record.
        options = {"columnNameOfCorruptRecord": "_ariadne_corrupt"} | options_in_force(settings) | dict(layout.options)
        schema = _in_file_case(wanted, layout.schema)
        condition = parsing_all(schema) if options["mode"] == "DROPMALFORMED" and schema.fields else ""
        return SparkScan(schema, tuple(sorted(options.items())), condition=condition)


def _inspect(storage: Storage, file: DataFile, settings: ReadSettings, is_document: bool | None) -> Inspection:
    options = options_in_force(settings)
    inference = SchemaInference(options, settings.pinned)
    with open_text(storage, file, options) as text:
        records = JsonRecords(text, options, inference.needing_parse)
        records.is_document = records.is_document if is_document is None else is_document
        try:
            _infer(records, inference, options["mode"] == "DROPMALFORMED")
        except (InvalidJsonError, TypeMismatchError) as error:
            if records.is_document:
                raise
            raise BadFileError(f"{error}. The read option mode=DROPMALFORMED leaves out such lines") from None
        needed = {"multiLine": "true"} if records.is_document else _line_end(text, options.get("encoding", "UTF-8"))
    schema, pinned = _normalized(inference.schema, ()), settings.pinned
    if pinned and schema.fields and not pinned.only(schema.names).fields:
        raise BadFileError(f"its fields, {shown(schema.names)}, include none of {shown(pinned.names)}")
    needed |= {"mode": "PERMISSIVE"} if inference.has_empty_text else {}
    return Inspection(Layout(schema, tuple(needed.items())), dropped_records=records.dropped)


def _line_end(text: TextIO, encoding: str) -> dict[str, str]:
    """Return the `lineSep` option, which Spark needs outside UTF-8. The text must have been read to its end."""
    seen = {text.newlines} if isinstance(text.newlines, str) else set(text.newlines or ())
    if encoding == "UTF-8":
        return {}
    if "\r" in seen and len(seen) > 1:
        raise BadFileError(f"it mixes line ends, which Spark can't split in {encoding}. Save it with one kind")
    return {"lineSep": "\r" if "\r" in seen else "\n"}


def _infer(records: JsonRecords, inference: SchemaInference, drops: bool) -> None:
    for batch in records.batches():
        try:
            inference.add(list(chain.from_iterable(batch)))
        except TypeMismatchError:
            # Spark would drop a whole document for one value.
            if not drops or records.is_document:
                raise
            for each in batch:
                try:
                    inference.add(each)
                except TypeMismatchError:
                    records.dropped += 1


def _normalized(type_: SchemaOrType, path: Path) -> SchemaOrType:
    """Sort the fields, so that files share layouts, and drop unnamed ones as Spark does. Refuse case duplicates."""
    match type_:
        case Schema(fields):
            for each in fields:
                if (other := type_.find(each.name)) and other.name != each.name:
                    raise BadFileError(
                        f"it spells the field {'.'.join((*path, other.name))!r} both as {other.name!r} and as "
                        f"{each.name!r}, and Spark reads only one. Use one spelling in a file"
                    )
            ordered = sorted((each for each in fields if each.name), key=lambda each: each.name)
            return Schema.of(Field(each.name, _normalized(each.type, (*path, each.name))) for each in ordered)
        case Array(element):
            return Array(_normalized(element, path))
    return type_


def _in_file_case(wanted: SchemaOrType, own: SparkType) -> SchemaOrType:
    """Return the wanted type with the file's own case of each name, as Spark's JSON reader is case-sensitive."""
    match wanted, own:
        case Schema(), Schema():
            pairs = ((each, own.find(each.name) or each) for each in wanted.fields)
            return Schema.of(replace(each, name=it.name, type=_in_file_case(each.type, it.type)) for each, it in pairs)
        case Array(), Array():
            return Array(_in_file_case(wanted.element, own.element))
        case Map(), Map():
            return Map(wanted.key, _in_file_case(wanted.value, own.value))
    return wanted


FORMAT = Json()
