"""A process has one kind of Spark session, so each kind runs `on_a_cluster.py` in a process of its own."""

import os
import subprocess
import sys

import pytest

from tests.integration.servers.process import REPOSITORY

# At a normal exit, a Connect client retries for many minutes to reach the server that the tests have stopped.
PYTEST = "import os, pytest; os._exit(pytest.main())"
# Connect changes how code and rows reach the executors, but not how Spark retries a build's task or reads a format.
SELECTIONS = {"classic": "", "connect": "not build_outlives_a_worker and not (every_kind and (csv or orc))"}


@pytest.mark.parametrize("session", SELECTIONS)
def test_on_a_standalone_cluster(tmp_path, session):
    command = [sys.executable, "-uc", PYTEST, "-qx", f"--basetemp={tmp_path}/run", "tests/integration/on_a_cluster.py"]
    command += ["-k", SELECTIONS[session]]
    env = os.environ | {"ARIADNE_TEST_SESSION": session}
    tests = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert tests.returncode == 0, tests.stdout[-8000:]
