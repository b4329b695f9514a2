"""Times contenders side by side, on the same fresh keys, and checks that they agree."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pyarrow as pa

from benchmarks.lakes import HOME

RESULTS = HOME / "results.json"


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def warm(*folders):
    """Otherwise whoever first reads a page pays for the disk, and the other contenders don't."""
    for file in (each for folder in folders for each in folder.rglob("*") if each.is_file()):
        file.read_bytes()


def _agree(first, second):
    if not isinstance(first, pa.Table):
        return first == second
    # Views can't be sorted, and each tool has its own way to type a string.
    schema = pa.schema((each.name, pa.string() if "string" in str(each.type) else each.type) for each in first.schema)
    order = [(name, "ascending") for name in schema.names]
    first, second = (table.select(schema.names).cast(schema).sort_by(order) for table in (first, second))
    return first.equals(second)


def race(name, contenders, new_input, rounds=5):
    """Medians of seconds, and of each round's ratio to the first contender. A first round warms up and is dropped."""
    seconds = {contender: [] for contender in contenders}
    for round_ in range(rounds + 1):
        given, answers = new_input(), []
        # Whoever runs first meets the keys cold, so the order turns.
        for contender in list(contenders)[:: 1 if round_ % 2 else -1]:
            elapsed, result = timed(lambda: contenders[contender](given))  # noqa: B023
            seconds[contender].append(elapsed)
            answers.append(result)
        assert all(_agree(answers[0], answer) for answer in answers[1:]), f"{name}: the results differ"
    first = next(iter(seconds.values()))[1:]
    figures = {
        contender: {
            "seconds": statistics.median(times[1:]),
            "ratio": statistics.median(theirs / ours for theirs, ours in zip(times[1:], first, strict=True)),
        }
        for contender, times in seconds.items()
    }
    shown = (f"{who} {each['seconds'] * 1000:,.1f} ms ({each['ratio']:.2f}x)" for who, each in figures.items())
    record(name, figures, "; ".join(shown))
    return figures


def record(name, figures, text=None):
    print(f"{name}: {text or ', '.join(f'{label} {value:,.4g}' for label, value in figures.items())}", flush=True)
    RESULTS.write_text(json.dumps(results() | {name: figures}, indent=1))


def results():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


_ALONE = """
import re, sys, time
from airflow_provider_ariadne.core import IndexCatalog
from airflow_provider_ariadne.core.scan import in_files
index = IndexCatalog(sys.argv[1]).get(sys.argv[2])
started = time.perf_counter()
{scan}.{call}
print(time.perf_counter() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def alone(catalog, name, call, scan="index"):
    """Seconds and peak megabytes of a call on an index, in a process of its own."""
    command = [sys.executable, "-c", _ALONE.format(call=call, scan=scan), catalog.storage_path, name]
    seconds, kilobytes = subprocess.check_output(command).split()
    return {"seconds": float(seconds), "peak MB": int(kilobytes) * 1024 / 1e6}


def process(*command, **arguments):
    """A contender that is a whole process. Its input is its last argument."""
    return lambda given: subprocess.run([*command, given], check=True, capture_output=True, **arguments).returncode


def peak_of(*command, **arguments):
    """Peak megabytes of a command and its children together, sampled every 20 ms."""
    running, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **arguments), 0
    while running.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (running, *running.children(recursive=True))))
        time.sleep(0.02)
    assert running.returncode == 0
    return peak / 1e6
