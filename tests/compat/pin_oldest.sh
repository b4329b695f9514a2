#!/usr/bin/env bash
# Rewrites oldest.txt: our dependencies at the minimums in pyproject.toml, and theirs as they were when that
# Airflow was new, as in Airflow's own constraints files.
set -euo pipefail
cd "$(dirname "$0")/../.."
compile=(.venv/bin/uv pip compile --quiet --python .venv/bin/python --no-annotate --no-header)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

grep -oE '"(apache-airflow|pyspark\[connect\])>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' |
    "${compile[@]}" --exclude-newer 2025-11-20 - |
    grep -vE '^(apache-airflow-providers-common-compat|numpy|pendulum|pyarrow|rich)==' >"$work/then.txt"
grep -E '^(boto3|deltalake|duckdb|fastavro|playwright|pytest|pytest-timeout|werkzeug)==' constraints.txt >"$work/tools.txt"
"${compile[@]}" --resolution lowest-direct --constraint "$work/then.txt" --extra deltalake --extra pyiceberg \
    pyproject.toml "$work/tools.txt" >"$work/pins.txt"
mv "$work/pins.txt" tests/compat/oldest.txt
