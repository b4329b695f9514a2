"""The README's commands and examples, with `/data` moved into a temporary folder."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from tests.support.lakes import write
from tests.support_airflow import connect, run_dag  # noqa: F401

README = Path(__file__).parents[1] / "README.md"


def test_the_readme_works_on_a_users_folder(spark, tmp_path, capsys, connect):  # noqa: F811
    for customer in (7, 42, 99):
        write(tmp_path / "orders" / f"{customer}.parquet", customer_id=[customer], note=[f"order-{customer}"])
    text = README.read_text().replace("/data/", f"{tmp_path}/")
    (commands,), (dag, join) = (re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL) for kind in ("sh", "python"))
    after_install = f"PATH={Path(sys.executable).parent}:$PATH\n" + commands
    printed = subprocess.check_output(["sh", "-ec", after_install], text=True)
    assert sorted(re.findall(r"order-\d+", printed)) == ["order-42", "order-7"]
    connect("ariadne_default", "ariadne", extra={"storage_path": str(tmp_path / "indexes")})
    exec(compile(dag, "refunds.py", "exec"), names := {})
    assert run_dag(names["create"].dag).state == "success"
    assert sorted(pq.read_table(tmp_path / "refunded_orders")["note"].to_pylist()) == ["order-42", "order-7"]
    exec(join, {})
    assert re.search(r"order-7.*\|\s+2\|", capsys.readouterr().out, re.DOTALL)
