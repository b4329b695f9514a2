"""Runs a command on several indexes, so that one's failure doesn't stop the others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from airflow_provider_ariadne.cli.terminal import Terminal, one_line
from airflow_provider_ariadne.core.errors import AriadneError
from airflow_provider_ariadne.wording import as_commands


@dataclass(frozen=True)
class Outcome:
    """One index's result: `value` for `--json`, and otherwise `lines`."""

    value: Mapping[str, object]
    lines: Sequence[str]


class SomeFailedError(AriadneError):
    def __init__(self, failures: Mapping[str, Exception], total: int) -> None:
        super().__init__(f"{len(failures):,} of {total:,} failed: {', '.join(failures)}.")
        self.causes = [*failures.values()]


def for_each(names: Collection[str], work: Callable[[str], Outcome], terminal: Terminal) -> None:
    """Print each outcome or error as it comes, or under `--json` one object by name. Raise at the end if any failed."""
    values: dict[str, Mapping[str, object]] = {}
    failures = {}
    for name in names:
        try:
            outcome = work(name)
        except Exception as error:
            failures[name], values[name] = error, {"error": as_commands(one_line(error))}
            terminal.note(f"Error in {name!r}: {one_line(error)}", "red")
        else:
            values[name] = outcome.value
            if not terminal.as_json:
                terminal.report(None, *outcome.lines)
    terminal.report(values)
    if failures:
        raise SomeFailedError(failures, len(names))
