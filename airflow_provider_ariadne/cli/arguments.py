"""The commands and their arguments. `--help` and every `airflow` command load this: keep it light."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from dataclasses import dataclass
from typing import Any

DESCRIPTION = "Index which lake file holds which key, and read only those files."


class Argument:
    """A command-line argument. It has the interface of Airflow's `Arg`, so both parsers accept it."""

    def __init__(self, flag: str, help: str, *, optional: bool = False, **settings: Any) -> None:
        self.flags, self._optional, self._settings = (flag,), optional, {"help": help, **settings}

    def add_to_parser(self, parser: ArgumentParser) -> None:
        action = parser.add_argument(*self.flags, **self._settings)
        if self._optional:
            # With nargs="*", argparse would refuse values that follow an option.
            action.required = False


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    arguments: tuple[Argument, ...] = ()
    example: str = ""

    @property
    def epilog(self) -> str | None:
        return f"Example: ariadne {self.name} {self.example}" if self.example else None


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _duration(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number of 0 or more")
    return float(text)


def _repeated(flag: str, metavar: str, help: str, **settings: Any) -> Argument:
    return Argument(flag, f"{help} (repeatable)", action="append", default=[], metavar=metavar, **settings)


def _switch(flag: str, help: str, **settings: Any) -> Argument:
    return Argument(flag, help, action="store_true", **settings)


# These may also come before the subcommand. They have no defaults, since the subparser's would overwrite the value.
COMMON = (
    Argument(
        "--storage-path",
        "where the indexes are kept (default: $ARIADNE_STORAGE_PATH)",
        metavar="PATH",
        default=SUPPRESS,
    ),
    Argument(
        "--conn-id", "an ariadne connection in Airflow, in place of a storage path", metavar="ID", default=SUPPRESS
    ),
    Argument(
        "--conf", "a Spark setting (repeatable)", action="append", type=_pair, metavar="NAME=VALUE", default=SUPPRESS
    ),
    _switch("--json", "print JSON", default=SUPPRESS),
    _switch("--verbose", "show the logs of Spark and Airflow, and tracebacks", default=SUPPRESS),
)

_NAME = Argument("name", "the index", metavar="NAME")
_KEYS = (
    _NAME,
    Argument(
        "keys",
        "a row must match one of the values given for each column",
        optional=True,
        nargs="+",
        type=_pair,
        metavar="COLUMN=VALUE",
    ),
    Argument("--keys-path", "a file or folder of keys: Parquet, CSV or JSON", metavar="PATH"),
    Argument("--keys-format", "overrides the key file's extension", choices=("parquet", "csv", "json")),
    Argument("--keys-sql", "a Spark SQL query that gives the keys", metavar="SQL"),
    _repeated("--on", "COLUMN[=HEADER]", "a column to match with the key file's or the query's"),
    Argument("--where", "a Spark SQL predicate", metavar="SQL"),
    _switch("--all-versions", "include a temporal dataset's superseded and deleted rows"),
    Argument("--as-of", "read a temporal dataset as it was at this time", metavar="TIME"),
)
_COLUMNS = (
    _repeated("--select", "COLUMN", "a column of the data to keep"),
    _switch("--with-source", "add each row's _file and _row"),
)
_OUTPUT = (
    Argument("--output-path", "write the rows to this folder, in place of an earlier run's", metavar="PATH"),
    Argument("--output-format", "the files' format (default: parquet)", choices=("parquet", "csv", "json")),
    _repeated("--partition-by", "COLUMN", "a column that becomes Hive folders in the output"),
    Argument(
        "--escape-formulas",
        "in CSV, put ' before text that a spreadsheet would run (default: on)",
        action=BooleanOptionalAction,
        default=True,
    ),
)
_JOIN = (
    *_KEYS,
    Argument("--as-of-column", "a column of the keys: each row joins its key's version at that time", metavar="HEADER"),
    Argument(
        "--how",
        "the keys are the left side (default: inner)",
        metavar="inner|left|left_semi|left_anti",
        default="inner",
    ),
    *_COLUMNS,
    Argument("--engine", "what joins (default: auto)", choices=("auto", "arrow", "spark"), default="auto"),
    *_OUTPUT,
)
_ROWS = (
    _switch("--csv", "print CSV"),
    Argument("--limit", "stop after this many rows (default: 100 in a table, else all)", type=_count, metavar="N"),
)
_READER_OPTIONS = (
    Argument(
        "--format",
        "the files' or the table's format (default: parquet, or the table that is there)",
        choices=("parquet", "orc", "avro", "csv", "json", "delta", "iceberg"),
    ),
    Argument("--schema", "as in 'id BIGINT, name STRING', or `infer`, the default, to follow the files", metavar="DDL"),
    _repeated("--read-option", "NAME=VALUE", "an option of Spark's reader", type=_pair),
    _repeated("--exclude", "GLOB", "paths under a source that are never data, as in '**/manifest'"),
)
_ADVISE = (
    Argument("source", "a folder or glob of data files", metavar="PATH"),
    _repeated("--column", "COLUMN", "a column to ask about (default: all that can be keys)"),
    *_READER_OPTIONS,
)
_DEFINITION = (
    _NAME,
    _repeated("--source", "PATH", "a folder or glob of data files"),
    *_READER_OPTIONS,
    _repeated("--index", "COLUMN", "index every key"),
    _repeated("--bloom", "COLUMN", "index hashes of the keys: smaller, approximate"),
    _repeated("--range", "COLUMN", "index each file's minimum and maximum"),
    _repeated("--text", "COLUMN", "index the words of a string, for LIKE '%%...%%' and the like"),
    _repeated("--temporal", "KEY[,KEY]=TIMESTAMP[,TIE]", "keep only the latest row of each key", type=_pair),
    Argument("--deleted", "with --temporal: a key whose latest row passes this predicate has no row", metavar="SQL"),
    _repeated(
        "--include", "KEY=COLUMN[,COLUMN]", "store these columns, or '*', with a regular or temporal key", type=_pair
    ),
    _repeated("--computed", "NAME=SQL", "index a Spark SQL expression", type=_pair),
    _repeated("--exploded", "NAME=ARRAY[:FIELD]", "index an array's elements, or a field of each", type=_pair),
    _repeated("--column", "YAML", "any column index, as in a file: '{kind: bloom, column: url, fpr: 0.001}'"),
    _switch("--allow-schema-mismatch", "replace the stored schema"),
    _switch("--sync", "drop the stored sources, exclusions and columns that aren't given"),
)
_APPLY = (
    Argument("file", "a YAML file with each index's arguments under `indexes`", metavar="FILE"),
    _switch("--dry-run", "only show what would change, and what would be indexed again"),
    Argument("--source-root", "where relative sources start (default: the file's folder)", metavar="PATH"),
)
_NAME_OR_ALL = (
    Argument("name", "the index", nargs="?", metavar="NAME"),
    _switch("--all", "every index, in place of NAME; a failure doesn't stop the others"),
)
_UPDATE = (
    *_NAME_OR_ALL,
    Argument("--engine", "what reads the files (default: auto)", choices=("auto", "arrow", "spark"), default="auto"),
    Argument("--quiet-period", "leave files that changed this recently", type=_duration, default=0, metavar="SECONDS"),
    Argument("--marker", "leave files that have no such marker yet, as in _SUCCESS", metavar="FILE"),
    _switch("--rebuild", "discard all keys first, which restores a damaged index"),
)
_RETENTION = Argument(
    "--retention-hours", "keep unused files this long (default: 168)", type=_duration, default=168, metavar="HOURS"
)
_FILES = Argument("paths", "the data files", nargs="+", metavar="PATH")
_SOURCE = Argument("source", "the source, as `describe` shows it", metavar="PATH")
_SQL = (
    Argument("query", "Spark SQL in which ariadne.<name> is a table; - reads standard input", metavar="QUERY"),
    _repeated("--param", "NAME=VALUE", "the text for the marker :NAME", type=_pair),
    _switch("--explain", "show what it would read, and why, in place of the rows"),
    *_ROWS,
    *_OUTPUT,
)

COMMANDS = (
    Command("list", "List the indexes"),
    Command("describe", "Show an index's columns, size and pending files", (_NAME,)),
    Command("advise", "Estimate what indexing each column would cost and save", _ADVISE, "lake/orders"),
    Command("create", "Create an index, or add to one", _DEFINITION, "orders --source lake/orders --index customer_id"),
    Command("apply", "Make the definitions match those in a file", _APPLY, "indexes.yaml --dry-run"),
    Command("update", "Index new and changed files", _UPDATE),
    Command("compact", "Merge an index's segments", _NAME_OR_ALL),
    Command("vacuum", "Delete an index's unused files", (*_NAME_OR_ALL, _RETENTION)),
    Command("purge", "Remove at once the keys of files that are gone or have changed", (_NAME,)),
    Command("verify", "Check an index against its data", (_NAME,)),
    Command("remove", "Delete an index, never its data", (_NAME, _switch("--yes", "don't ask first"))),
    Command(
        "drop-column",
        "Stop indexing a column",
        (
            _NAME,
            Argument("column", "the column", metavar="COLUMN"),
            Argument("--kind", "drop only the column index of this kind, as in text"),
        ),
    ),
    Command("add-files", "Track single files, or bring back ones that were taken out", (_NAME, _FILES)),
    Command("delete-files", "Take files out of an index, leaving them in storage", (_NAME, _FILES)),
    Command("remove-source", "Stop watching a source, and forget its files", (_NAME, _SOURCE)),
    Command("locate", "List the files that can hold some keys", _KEYS, "orders customer_id=7"),
    Command(
        "lookup",
        "Print the rows of some keys, or of a filter",
        (*_KEYS, *_COLUMNS, *_ROWS, *_OUTPUT),
        "orders customer_id=7 customer_id=42",
    ),
    Command("count", "Count all rows, or those of some keys or a filter", _KEYS, "orders --where 'total > 100'"),
    Command(
        "join",
        "Join some keys with the data, into a folder",
        _JOIN,
        "orders --keys-path ids.csv --on id --output-path out",
    ),
    Command(
        "explain",
        "Show what a lookup would read, and why",
        (*_KEYS, *_COLUMNS),
        "orders --keys-path ids.csv --on customer_id",
    ),
    Command("sql", "Run a Spark SQL query", _SQL, "'SELECT sum(total) FROM ariadne.orders WHERE customer_id = 7'"),
)
