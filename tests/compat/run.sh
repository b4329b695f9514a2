#!/usr/bin/env bash
# Builds an environment with other versions than constraints.txt pins, in .venv-NAME, and runs tests in it.
#
#   run.sh oldest [TESTS]                 The minimum versions in pyproject.toml.
#   run.sh VERSION[=CONSTRAINTS] [TESTS]  That Airflow under a constraints file or URL, by default its published one.
#
# PYTHON names the interpreter.
set -euo pipefail
cd "$(dirname "$0")/../.."
IFS== read -r name constraints <<<"$1"
shift
uv=$PWD/.venv/bin/uv
venv=$PWD/.venv-$name

"$uv" venv --quiet --clear --python "${PYTHON:-python3}" "$venv"
export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH

# The slowest folders are left out, and so are the servers, except a triggerer: its threading differs between releases.
tests=(tests/test_readme.py tests/{cli,dags,hooks,operators,sensors,triggers,ui,core} tests/integration/test_triggerer.py)
tests+=(--ignore tests/core/lake --ignore-glob 'tests/core/formats/test_*')

if [ "$name" = oldest ]; then
    echo "--editable ." | "$uv" pip sync --quiet tests/compat/oldest.txt -
    python tests/compat/check_oldest.py
    [ $# != 0 ] || tests/integration/install_browser.sh
    # The ignored tests need moto and the amazon provider.
    tests+=(tests/integration/test_ui.py --ignore=tests/{hooks/test_aws,core/storage/test_faults,core/test_forks,core/query/test_rounds}.py)
else
    python_version=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    : "${constraints:=https://raw.githubusercontent.com/apache/airflow/constraints-$name/constraints-$python_version.txt}"
    [ -f "$constraints" ] && cp "$constraints" "$venv/pins.txt" || curl -fsSL "$constraints" -o "$venv/pins.txt"
    # Airflow pins only pyspark-client, and pyspark must have the same version.
    pyspark=$(sed -n 's/^pyspark-client==/pyspark==/p' "$venv/pins.txt")
    "$uv" pip install --quiet --constraint "$venv/pins.txt" "apache-airflow==$name" "${pyspark:-pyspark}" \
        --editable '.[amazon,deltalake,hdfs,openlineage,pyiceberg]' \
        deltalake duckdb fastavro 'moto[server]' pytest pytest-timeout
fi

[ $# != 0 ] || set -- "${tests[@]}"
exec pytest -q "$@"
