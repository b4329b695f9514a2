"""Runs one command, and turns its failure into one line and an exit code."""

import signal
import traceback
from argparse import Namespace
from collections.abc import Callable

from airflow_provider_ariadne.cli import catalog, queries, upkeep
from airflow_provider_ariadne.cli.backend import Backend, open_backend
from airflow_provider_ariadne.cli.several import SomeFailedError
from airflow_provider_ariadne.cli.terminal import Terminal, one_line, open_terminal
from airflow_provider_ariadne.core import errors

_HANDLERS: dict[str, Callable[[Backend, Namespace, Terminal], None]] = {
    "list": catalog.list_indexes,
    "describe": catalog.describe,
    "advise": catalog.advise,
    "create": catalog.create,
    "apply": catalog.apply,
    "remove": catalog.remove,
    "update": upkeep.update,
    "drop-column": upkeep.drop_column,
    "add-files": upkeep.add_files,
    "delete-files": upkeep.delete_files,
    "remove-source": upkeep.remove_source,
    "compact": upkeep.compact,
    "vacuum": upkeep.vacuum,
    "purge": upkeep.purge,
    "verify": upkeep.verify,
    "locate": queries.locate,
    "lookup": queries.lookup,
    "count": queries.count,
    "join": queries.join,
    "explain": queries.explain,
    "sql": queries.sql,
}
_EXIT_CODES = {
    errors.InvalidArgumentError: 2,
    errors.ColumnNotFoundError: 2,
    errors.IndexNotFoundError: 3,
    errors.CorruptIndexError: 4,
    errors.CommitConflictError: 5,
    errors.CommitUnknownError: 5,
    errors.FilesChangedError: 5,
}


def dispatch(arguments: Namespace) -> int:
    with open_terminal(as_json=arguments.json, verbose=arguments.verbose) as terminal:
        try:
            if arguments.json and arguments.csv:
                raise errors.InvalidArgumentError("Give either --json or --csv.")
            with open_backend(arguments) as backend, terminal.show_logs():
                _HANDLERS[arguments.subcommand](backend, arguments, terminal)
            terminal.output.flush()
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except KeyboardInterrupt:
            terminal.note("Interrupted.")
            return 128 + signal.SIGINT
        except Exception as error:
            if arguments.verbose:
                for line in traceback.format_exc().splitlines():
                    terminal.note(line)
            terminal.note(f"Error: {one_line(error)}", "red")
            return _exit_code(error)
    return 0


def _exit_code(error: Exception) -> int:
    if isinstance(error, SomeFailedError):
        codes = {*map(_exit_code, error.causes)}
        return codes.pop() if len(codes) == 1 else 1
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)
