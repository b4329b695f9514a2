"""The base of the CSV and JSON formats: their read options, and how their types widen."""

import codecs
from collections.abc import Mapping

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.formats.base import Format, ReadSettings
from airflow_provider_ariadne.core.schema.model import Schema, SparkType, common_decimal, kind, quoted
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP, DecimalType, ScalarType

# Spark's own defaults would drop microseconds.
FULL_TIMES = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
FLAG = ("true", "false")
_ALIASES = {"delimiter": "sep", "charset": "encoding"}
# Spark takes no other spelling of these.
SPARK_CHARSETS = ("UTF-8", "UTF-16", "UTF-16LE", "UTF-16BE", "ISO-8859-1", "US-ASCII")
_SPARK_ENCODINGS = {codecs.lookup(name).name: name for name in SPARK_CHARSETS} | {"utf-8-sig": "UTF-8"}


class TextFormat(Format):
    empty_type = "string"
    # Each read option with its allowed values, or () for any. Spark would ignore a misspelt name.
    options: Mapping[str, tuple[str, ...]] = {
        **dict.fromkeys(("encoding", "timeZone", "locale", "dateFormat", "timestampFormat", "timestampNTZFormat"), ()),
        **dict.fromkeys(("multiLine", "enableDateTimeParsingFallback"), FLAG),
        "mode": ("FAILFAST", "DROPMALFORMED"),
        "lineSep": ("\n", "\r\n", "\r"),
    }

    def check_options(self, given: Mapping[str, str]) -> dict[str, str]:
        known = {name.lower(): name for name in self.options}
        options: dict[str, str] = {}
        for key, value in given.items():
            if (name := known.get(_ALIASES.get(key.lower(), key.lower()))) is None:
                raise InvalidArgumentError(
                    f"{self.name.upper()} has no read option {key!r}. It takes: {', '.join(sorted(self.options))}."
                )
            choices = self.options[name] or (str(value),)
            if (text := next((each for each in choices if each.lower() == str(value).lower()), None)) is None:
                raise InvalidArgumentError(f"The read option {key} must be one of {choices}, not {value!r}.")
            if options.setdefault(name, text) != text:
                raise InvalidArgumentError(f"The read option {name} is given twice: {options[name]!r} and {value!r}.")
        if encoding := options.get("encoding"):
            try:
                options["encoding"] = _SPARK_ENCODINGS.get(codecs.lookup(encoding).name, encoding)
            except LookupError:
                raise InvalidArgumentError(f"Unknown encoding {encoding!r} in the read options.") from None
        # These are detected for each file. One value for all would misread the files that differ.
        return {name: value for name, value in options.items() if name not in ("lineSep", "multiLine")}

    def widen(self, first: SparkType, second: SparkType) -> SparkType:
        return wider(first, second)

    def write_options(self, settings: ReadSettings) -> dict[str, str]:
        return FULL_TIMES | options_in_force(settings)


def options_in_force(settings: ReadSettings) -> dict[str, str]:
    """Return the user's read options over the defaults and the dataset's whitespace conventions."""
    kept = ("ignoreLeadingWhiteSpace", "ignoreTrailingWhiteSpace")
    fixed = {name: value for name, value in settings.conventions if name in kept}
    return {"mode": "FAILFAST"} | fixed | dict(settings.options)


def wider(first: SparkType, second: SparkType) -> SparkType:
    """Return the type that Spark infers for a mix of both types."""
    if first == second or "void" in (first, second):
        return second if first == "void" else first
    kinds = {kind(first), kind(second)}
    if kinds <= {"date", "timestamp"}:
        return LOCAL_TIMESTAMP
    if not kinds <= {"integer", "long", "decimal", "double"}:
        return "string"
    if "double" in kinds or "decimal" not in kinds:
        return "double" if "double" in kinds else "long"
    return whole_decimal(common_decimal((first, second)).precision)


def whole_decimal(digits: int) -> ScalarType:
    return DecimalType(digits) if digits <= 38 else "double"


def parsing_all(schema: Schema) -> str:
    """Return an always-true SQL condition that makes Spark parse every column, even unselected ones."""
    return f"(hash({', '.join(f'isnull({quoted([name])})' for name in schema.names)}) & 1) < 2"
