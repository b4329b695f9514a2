import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from airflow_provider_ariadne.cli.arguments import COMMANDS
from tests.support.lakes import write

ARIADNE = Path(sys.executable).with_name("ariadne")


def on_a_terminal(*arguments, typed=""):
    """The exit code, and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([ARIADNE, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        screen = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                screen += chunk
    os.close(ours)
    return process.returncode, screen.decode()


def test_help_loads_only_the_standard_library():
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    run = subprocess.run([ARIADNE, "lookup", "--help"], env=env, capture_output=True, text=True, check=True)
    assert "COLUMN=VALUE" in run.stdout
    assert not re.findall(r"\| +(airflow|pyarrow|pyspark|rich|numpy)$", run.stderr, re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_each_command_has_help(ariadne, command):
    assert command.help in ariadne(command.name, "--help").out


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("lookup ordres id=1", 3, "no index 'ordres'"),
        ("remove ordres", 3, "no index 'ordres'"),
        ("remove orders", 2, "Add --yes"),
        ("lookup orders 7", 2, "not of the form NAME=VALUE"),
        ("lookup orders", 2, "or some keys"),
        ("lookup orders id=seven", 2, "long (such as 42)"),
        ("lookup orders di=7", 2, "no column 'di'"),
        ("lookup orders id=7 --on id", 2, "either COLUMN=VALUE"),
        ("lookup orders id=7 --json --csv", 2, "either --json or --csv"),
        ("lookup orders id=7 --limit -1", 2, "whole number"),
        ("lookup orders --keys-path missing.csv --on id", 1, "no key file"),
        ("vacuum orders --retention-hours nan", 2, "not a number"),
        ("create new --index id", 2, "needs a --source"),
        ("list --storage-path ''", 2, "not a path"),
        ("list --storage-path a --conn-id b", 2, "either --storage-path or --conn-id"),
    ],
)
def test_a_mistake_gets_one_line_and_an_exit_code(ariadne, files, line, code, message):
    failed = ariadne(*shlex.split(line))
    assert (failed.code, failed.out, failed.err.count("\n")) == (code, "", 1)
    assert message in failed.err
    assert len(ariadne("list", "--json").json) == 1


def test_the_storage_path_may_stand_anywhere_and_is_needed(ariadne, files, tmp_path, monkeypatch):
    assert ariadne("list", "--storage-path", tmp_path / "other", "--json").json == []
    monkeypatch.delenv("ARIADNE_STORAGE_PATH")
    assert len(ariadne("--storage-path", tmp_path / "indexes", "--json", "list").json) == 1
    assert "give --storage-path or --conn-id" in ariadne("list").err


def test_a_connection_needs_no_database_and_leaves_the_json_clean(files, tmp_path):
    connection = {"conn_type": "ariadne", "extra": {"storage_path": str(tmp_path / "indexes")}}
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path / "airflow"), "AIRFLOW_CONN_LAKE": json.dumps(connection)}
    env["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "DEBUG"
    run = subprocess.run([ARIADNE, "update", "orders", "--conn-id", "lake", "--json"], env=env, capture_output=True)
    assert json.loads(run.stdout)["file_count"] == 5


def test_remove_asks_first(ariadne, files):
    code, screen = on_a_terminal("remove", "orders", typed="\n")
    assert (code, "[y/N]" in screen, len(ariadne("list", "--json").json)) == (1, True, 1)
    assert on_a_terminal("remove", "orders", typed="y\n")[0] == 0
    assert ariadne("list", "--json").json == []


def test_a_terminal_gets_a_progress_bar(files):
    code, screen = on_a_terminal("update", "orders", "--rebuild")
    assert (code, "5 of 5 files" in screen) == (0, True)


def test_a_narrow_terminal_gets_whole_cells_row_by_row(files, lake):
    write(lake / "wide.parquet", id=[99], name=["~" * 200 + "\x1b[2J"])
    _, screen = on_a_terminal("lookup", "orders", "id=99")
    assert (screen.count("~"), "\x1b[2J" in screen) == (200, False)


def test_a_reader_that_leaves_early_causes_no_error_message(files):
    with subprocess.Popen([ARIADNE, "list"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
