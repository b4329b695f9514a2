"""The CSV format. The dialect, the column order and the number and date formats are detected for each file."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from airflow_provider_ariadne.core.errors import BadFileError, InvalidArgumentError
from airflow_provider_ariadne.core.formats.base import Inspection, ReadSettings, SparkScan
from airflow_provider_ariadne.core.formats.csv.columns import ColumnInference, choose_spellings
from airflow_provider_ariadne.core.formats.csv.dialect import Preamble, Quoting, find_preamble
from airflow_provider_ariadne.core.formats.csv.rows import RowScanner, SplitError
from airflow_provider_ariadne.core.formats.spellings import (
    CLOCK,
    COMMA,
    FORMAT_OPTIONS,
    ISO,
    PLAIN,
    POINT,
    SPACES,
    SPARK,
    WIDE,
)
from airflow_provider_ariadne.core.formats.text import (
    FIRST_CHARS,
    MAX_RECORD_CHARS,
    open_text,
    read_block,
    shown,
    splits_into_lines,
)
from airflow_provider_ariadne.core.formats.textual import FLAG, TextFormat, options_in_force, parsing_all
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.schema.merging import MOST_FIELDS
from airflow_provider_ariadne.core.schema.model import Field, Schema, describe, kind, quoted
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

_VALUE_OPTIONS = ("nanValue", "positiveInf", "negativeInf", "locale", "enableDateTimeParsingFallback")


class Csv(TextFormat):
    name = "csv"
    options: Mapping[str, tuple[str, ...]] = {
        **TextFormat.options,
        **dict.fromkeys(("header", "enforceSchema", "inferSchema"), FLAG),
        **dict.fromkeys(("ignoreLeadingWhiteSpace", "ignoreTrailingWhiteSpace"), FLAG),
        **dict.fromkeys(("sep", "quote", "escape", "comment", "maxColumns", "maxCharsPerColumn"), ()),
        **dict.fromkeys(("nullValue", "emptyValue", "nanValue", "positiveInf", "negativeInf"), ()),
        "unescapedQuoteHandling": ("RAISE_ERROR", "STOP_AT_CLOSING_QUOTE", "BACK_TO_DELIMITER", "STOP_AT_DELIMITER"),
    }

    def check_options(self, given: Mapping[str, str]) -> dict[str, str]:
        options = super().check_options(given)
        for name in ("quote", "escape", "comment"):
            if len(options.get(name, "").encode()) > 1:
                raise InvalidArgumentError(f"The read option {name} must be one ASCII character: {options[name]!r}.")
        separator = options.get("sep", ",")
        if not separator or set(separator) & {"\r", "\n", options.get("quote", '"')}:
            raise InvalidArgumentError(f"The read option sep can't be empty, a quote or a line end: {separator!r}.")
        return options

    def check_schema(self, pinned: Schema) -> None:
        for each in pinned.fields:
            if kind(each.type) in ("struct", "array", "map"):
                raise InvalidArgumentError(f"CSV can't hold {each.name}: {describe(each.type)}. Make it a string.")

    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        options = options_in_force(settings)
        quote, usual = options.get("quote", '"').strip("\0"), (dict(settings.conventions) | options).get("escape")
        candidates = [] if usual is None else [Quoting(usual.strip("\0"))]
        if "escape" not in options:
            candidates += [Quoting("\\", has_lone_escapes=False), Quoting(quote), Quoting("\\")]
        is_lenient = options.get("unescapedQuoteHandling", "RAISE_ERROR") != "RAISE_ERROR"
        # Try without `multiLine` first: Spark can then split a large file among tasks, and mix line ends.
        multiline = (False, True) if splits_into_lines(options.get("encoding", "UTF-8")) else (True,)
        errors: dict[Quoting, SplitError] = {}
        candidates = [replace(each, is_multiline=it, is_lenient=is_lenient) for each in candidates for it in multiline]
        for quoting in dict.fromkeys(candidates):
            try:
                return _inspect(storage, file, settings, quoting, any(each.escape != quoting.escape for each in errors))
            except SplitError as error:
                errors[quoting] = error
                if not error.may_be_quoting:
                    break
        quoting = max(errors, key=lambda each: (errors[each].line, each.escape == (usual or quote), each.is_multiline))
        if options["mode"] != "DROPMALFORMED" or multiline[0]:
            raise errors[quoting]
        return _inspect(storage, file, settings, Quoting(quoting.escape, is_lenient=True, ends_with_line=True), False)

    def spark_scan(self, layout: Layout, wanted: Schema, settings: ReadSettings) -> SparkScan:
        # The header is already matched, so Spark goes by position.
        options = {"header": "true", **options_in_force(settings), **dict(layout.options), "enforceSchema": "true"}
        if options.get("escape") == options.get("quote", '"'):
            # Spark's default here is NUL, which would vanish from quoted values and hide the quote after it.
            options["charToEscapeQuoteEscaping"] = "\uffff"
        drops, spellings = options["mode"] == "DROPMALFORMED", dict(layout.spellings)
        fields, columns, conditions = [], {}, []
        for at, own in enumerate([*layout.schema.fields, *[None] * layout.blank_columns]):
            if not own or not (field := wanted.find(own.name)):
                fields.append(Field(f"_ariadne_unwanted_{at}", "string"))
                continue
            spelling = spellings.get(own.name, SPARK)
            if own.type == "date" and field.type == "timestamp" and spelling == SPARK:
                spelling = options.get("dateFormat", ISO if "timestampFormat" in options else SPARK)
            is_raw = field.type != "string" and bool(spelling or layout.skipped_rows)
            fields.append(Field(field.name, "string") if is_raw else field)
            if is_raw:
                # Spark may convert a row before it finds that the row is skipped.
                mode = "PERMISSIVE" if drops or layout.skipped_rows else "FAILFAST"
                columns[field.name] = _conversion_sql(field, spelling, options | {"mode": mode})
                conditions += [f"({quoted([field.name])} IS NULL OR {columns[field.name]} IS NOT NULL)"] * drops
        schema = Schema.of(fields or [Field("_ariadne_unwanted_0", "string")])
        if drops:
            options["columnPruning"] = "false"
            conditions.append(parsing_all(schema))
        if layout.skipped_rows:
            options["mode"] = "DROPMALFORMED" if drops else "PERMISSIVE"
            joined = f"concat_ws('', {', '.join(quoted([name]) for name in schema.names)})"
            conditions.append(f"{joined} NOT IN ({', '.join(map(_literal, layout.skipped_rows))})")
        return SparkScan(schema, tuple(sorted(options.items())), tuple(columns.items()), " AND ".join(conditions))

    def write_options(self, settings: ReadSettings) -> dict[str, str]:
        usual = {name: value for name, value in settings.conventions if name in ("sep", "escape")}
        options = {"header": "true", **usual, **super().write_options(settings)}
        if not options.get("quote", '"').strip("\0"):
            raise InvalidArgumentError("append() can't write CSV with no quote character: values may hold separators.")
        if options.get("escape") == options.get("quote", '"'):
            options["charToEscapeQuoteEscaping"] = "\uffff"
        # Quoting keeps a value from being read as a blank line, a comment or padding.
        return options | {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false", "quoteAll": "true"}


def _inspect(storage: Storage, file: DataFile, settings: ReadSettings, quoting: Quoting, is_proved: bool) -> Inspection:
    options, conventions = options_in_force(settings), dict(settings.conventions)
    known = {each.name.strip().lower(): each for each in (settings.pinned or Schema()).fields}
    with open_text(storage, file, options) as text:
        head = read_block(text, FIRST_CHARS)
        while not (preamble := find_preamble(head, options, quoting, conventions, known)).rows:
            if len(head) > MAX_RECORD_CHARS or head == (head := head + read_block(text, len(head))):
                return Inspection(Layout(Schema()))
        columns = _columns(preamble, options, known)
        rows = RowScanner(preamble, columns, options)
        rows.read(head, text)
    dialect, width = preamble.dialect, len(columns)
    # A separator at the end of every line makes no column.
    while preamble.has_header and columns[1:] and columns[-1].name == f"_c{len(columns) - 1}" and columns[-1].is_empty:
        columns.pop()
    spellings, proved = choose_spellings(columns, dialect.separator, options, conventions)
    schema = Schema.of(Field(each.name, each.type(spellings.get(each.name, SPARK))) for each in columns)
    needed = {} if "sep" in options else {"sep": dialect.separator}
    proved |= needed if width > 1 else {}
    if quoting.escape == dialect.quote or rows.has_escapes:
        needed["escape"] = quoting.escape
        proved |= {"escape": quoting.escape} if is_proved or rows.has_escaped_quotes else {}
    if dialect.skips_space:
        needed["ignoreLeadingWhiteSpace"] = "true"
    if quoting.is_multiline:
        needed["multiLine"] = "true"
        # Spark detects the first line end, even one inside a column's name.
        if re.findall(r"\r\n?|\n", preamble.text)[:1] != [preamble.line_end]:
            needed["lineSep"] = preamble.line_end
    is_typed = any(each.type not in ("void", "string") for each in schema.fields)
    has_skipped_rows = preamble.rows[1:] or (rows.repeats_header and is_typed)
    skipped = [*preamble.titles, "".join(preamble.rows[-1])] if has_skipped_rows else []
    layout = Layout(schema, (*needed.items(),), spellings=(*spellings.items(),), skipped_rows=tuple(skipped))
    return Inspection(replace(layout, blank_columns=width - len(columns)), None, (*proved.items(),), rows.dropped)


def _columns(preamble: Preamble, options: Mapping[str, str], known: Mapping[str, Field]) -> list[ColumnInference]:
    first, has_header = preamble.rows[-1], preamble.has_header
    if len(first) > MOST_FIELDS:
        raise BadFileError(f"it has {len(first):,} columns, and the limit is {MOST_FIELDS:,}. Split it")
    names = [(cell.strip() if has_header else "") or f"_c{at}" for at, cell in enumerate(first)]
    if known and (not has_header or options.get("enforceSchema") == "true"):
        # An older file may lack the last columns. DROPMALFORMED makes Spark drop such rows.
        names = list(known)[: None if options["mode"] == "DROPMALFORMED" else len(first)]
    elif has_header and options.get("enforceSchema") == "true":
        raise BadFileError("the read option enforceSchema matches columns by position, so it needs a schema")
    elif known and not any(name.lower() in known for name in names):
        raise BadFileError(
            f"its first row, {shown(first)}, names none of the columns {shown(list(known))}. "
            "For files with no header, set the read option header to false"
        )
    counts, columns = Counter(map(str.lower, names)), []
    for at, name in enumerate(names):
        if field := known.get(name.lower()):
            if counts[name.lower()] > 1:
                raise BadFileError(f"its header names {name!r} twice: {shown(names)}. Rename one")
            columns.append(ColumnInference(field.name, options, field.type))
        else:
            # Spark appends the position to a duplicate name.
            type_ = "string" if known or options.get("inferSchema") == "false" else None
            columns.append(ColumnInference(f"{name}{at}" if counts[name.lower()] > 1 else name, options, type_))
    return columns


def _conversion_sql(field: Field, spelling: str, options: Mapping[str, str]) -> str:
    """Return SQL that converts a text column to its type with Spark's CSV parser."""
    text = quoted([field.name])
    own = {"sep": "\x1f", "quote": "", "mode": options["mode"]}
    names = ("timeZone", *_VALUE_OPTIONS, *FORMAT_OPTIONS.values())
    own |= {name: options[name] for name in names[: None if spelling == SPARK else 1] if name in options}
    if spelling in (POINT, COMMA):
        old, new = WIDE + (".," if spelling == POINT else ",.") + SPACES, PLAIN + "."
        text = f"regexp_replace(translate({text}, {_literal(old)}, '{new}'), '^[(](.*)[)]$|^(.*)-$', '-$1$2')"
    elif spelling not in (SPARK, ISO):
        own |= dict.fromkeys(FORMAT_OPTIONS.values(), spelling + CLOCK)
        own |= {"locale": options["locale"]} if spelling == options.get("dateFormat") and "locale" in options else {}
    type_ = "timestamp_ltz" if field.type == "timestamp" else field.type
    return f"from_csv({text}, 'v {type_}', map({', '.join(map(_literal, chain(*own.items())))})).v"


def _literal(text: str) -> str:
    """Return a SQL string literal in hexadecimal, which no parser setting can reinterpret."""
    return f"string(X'{text.encode().hex()}')"


FORMAT = Csv()
