"""Prints results to stdout and everything else to stderr, escaping control characters and markup in users' text."""

import json
import logging
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from airflow_provider_ariadne.core.errors import AriadneError
from airflow_provider_ariadne.wording import as_commands, printable

_LOGGER = logging.getLogger("airflow_provider_ariadne")
_UNLIMITED_WIDTH = 1_000_000


class Terminal:
    def __init__(self, output: TextIO, notes: TextIO, as_json: bool) -> None:
        self.output, self.as_json = output, as_json
        self._results, self._notes = _console(output), _console(notes)
        self._progress: Progress | None = None

    def report(self, value: Any, *lines: str) -> None:
        """Print a result: `value` as JSON under `--json`, and otherwise `lines`."""
        for line in [json.dumps(value, indent=2)] if self.as_json else map(printable, lines):
            print(line, file=self.output)

    def note(self, text: str, style: str = "", end: str = "\n") -> None:
        """Print a message to stderr."""
        self.output.flush()
        self._notes.print(Text(printable(as_commands(text)), style), soft_wrap=True, end=end)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str] = ()) -> None:
        """Print a table. If it is too wide for the terminal, print each row as name and value lines instead."""
        rows = list(rows)
        table = Table(box=None, pad_edge=False)
        for name in header:
            table.add_column(Text(printable(name)), justify="right" if name in numeric else "left")
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        unlimited = self._results.options.update_width(_UNLIMITED_WIDTH)
        if self._results.measure(table, options=unlimited).maximum <= self._results.width:
            self._show(table)
            return
        for number, row in enumerate(rows):
            self.fields(zip(header, row, strict=True), spaced=number > 0)

    def fields(self, pairs: Iterable[tuple[str, str]], spaced: bool = False) -> None:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="bold", overflow="fold")
        grid.add_column(overflow="fold")
        for name, value in pairs:
            grid.add_row(Text(printable(name)), Text(printable(value)))
        self.output.write("\n" if spaced else "")
        self._show(grid)

    @contextmanager
    def progress(self, activity: str) -> Iterator[None]:
        """Show a progress bar while the context runs, if stderr is a terminal."""
        columns = SpinnerColumn(), TextColumn(activity, markup=False), BarColumn(), TextColumn("{task.fields[files]}")
        with ExitStack() as stack:
            if self._notes.is_terminal:
                bar = Progress(
                    *columns,
                    TimeElapsedColumn(),
                    console=self._notes,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                bar.add_task(activity, total=None, files="")
                self._progress = stack.enter_context(bar)
                stack.callback(setattr, self, "_progress", None)
            yield

    @contextmanager
    def show_logs(self) -> Iterator[None]:
        """Show the library's warnings and progress while the context runs."""
        handler, level = _LogHandler(self), _LOGGER.level
        _LOGGER.addHandler(handler)
        _LOGGER.setLevel(logging.DEBUG)
        try:
            yield
        finally:
            _LOGGER.setLevel(level)
            _LOGGER.removeHandler(handler)

    def advance(self, done: int, total: int) -> None:
        if bar := self._progress:
            bar.update(bar.task_ids[0], completed=done, total=total, files=f"{done:,} of {total:,} files")

    def _show(self, table: Table) -> None:
        # Capture the output, because Rich exits the process on a closed pipe and pads the last column.
        with self._results.capture() as captured:
            self._results.print(table)
        self.output.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


class _LogHandler(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self._terminal.advance(*progress)
        elif record.levelno >= logging.WARNING:
            self._terminal.note(f"Warning: {record.getMessage()}", "yellow")


@contextmanager
def open_terminal(*, as_json: bool, verbose: bool) -> Iterator[Terminal]:
    """Yield a terminal on duplicates of stdout and stderr.

    The JVM and Airflow print to the originals, which are silenced meanwhile, or sent to stderr if `verbose`.
    """
    with ExitStack() as stack:
        redirect_to = 2 if verbose else stack.enter_context(open(os.devnull, "w")).fileno()
        stack.enter_context(suppress(BrokenPipeError))
        output, notes = (stack.enter_context(open(os.dup(fd), "w", errors="backslashreplace")) for fd in (1, 2))
        for fd, copy in ((1, output), (2, notes)):
            os.dup2(redirect_to, fd)
            stack.callback(os.dup2, copy.fileno(), fd)
        # Flush other libraries' buffered output before the streams are restored.
        stack.callback(sys.stdout.flush)
        yield Terminal(output, notes, as_json)


def one_line(error: Exception) -> str:
    if isinstance(error, AriadneError):
        return str(error)
    # Spark follows its message with the query's plan or a Java stack.
    first = str(error).strip().partition("\n")[0].rstrip(";")
    return f"{first} ({type(error).__name__}; --verbose shows more)"


def _console(stream: TextIO) -> Console:
    width = (os.get_terminal_size(stream.fileno()).columns or 80) if stream.isatty() else _UNLIMITED_WIDTH
    return Console(file=stream, width=width, force_terminal=stream.isatty())
