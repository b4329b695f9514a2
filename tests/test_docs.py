"""Checks the manual's links, and runs the guide and the Python examples of each page that has the line
`<!-- examples run in tests -->`.

A page's examples run in order, in an empty folder, with `spark` defined. A `text` block right after an example is
what it must print, where `...` stands for anything. `<!-- not run -->` right before an example leaves it out.
"""

import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support_airflow import connect, run_dag  # noqa: F401

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in MANUAL if "<!-- examples run in tests -->" in page.read_text()]
EXAMPLE = re.compile(
    r"(<!-- not run -->\s*)?^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)


@pytest.fixture(autouse=True)
def quiet_log(caplog):
    # Once Airflow is imported, the log goes to standard output.
    caplog.set_level("ERROR", logger="airflow_provider_ariadne")


def run_examples(page, names, capsys):
    text = page.read_text()
    examples = [example for example in EXAMPLE.finditer(text) if not example[1]]
    assert examples
    for example in examples:
        # Blank lines make a traceback give the page's own line numbers.
        exec(compile("\n" * text.count("\n", 0, example.start(2)) + example[2], page, "exec"), names)
        printed = capsys.readouterr().out
        if example[3] is not None:
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(example[3], printed, flags), f"{example[2]}\nprinted\n{printed}"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell(commands):
    return subprocess.check_output(["sh", "-ec", f"PATH={Path(sys.executable).parent}:$PATH\n{commands}"], text=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples(page, {"spark": spark}, capsys)


def test_the_guide_in_order(spark, tmp_path, monkeypatch, capsys, connect):  # noqa: F811
    pytest.importorskip("airflow", minversion="3.3", reason="The guide's DAG uses on_arrival")
    monkeypatch.chdir(tmp_path)
    look_up, join, choose, keep_fresh, query = sorted(ROOT.glob("docs/guide/*.md"))
    for page in (look_up, join, choose):
        run_examples(page, {}, capsys)
    assert "--range order_id" in shell(*blocks(choose, "sh"))

    connect("ariadne_default", "ariadne", extra={"storage_path": str(tmp_path / "indexes")})
    monkeypatch.setenv("AIRFLOW_VAR_LAKE", str(tmp_path / "lake"))
    (dags := tmp_path / "dags").mkdir()
    (dags / "indexes.yaml").write_text(*blocks(keep_fresh, "yaml"))
    results = {}
    for page, name in ((keep_fresh, "indexes.py"), (query, "report.py")):
        (dags / name).write_text(*blocks(page, "python"))
        shell(blocks(page, "sh")[-1])
        dag = runpy.run_path(str(dags / name))["dag"]
        results |= run_dag(dag).results
    assert results["refresh_orders"]["definition_changes"] == []
    assert (results["join"]["rows"], results["join"]["route"]) == (6, "covering")


def test_links_lead_to_files_and_headings():
    broken = []
    for page in MANUAL:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
