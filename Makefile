PYTHON ?= python3
# The Airflow releases of `test-constraints`. VERSION=PATH or VERSION=URL replaces the published constraints file.
AIRFLOWS ?= 3.2.1 3.3.1
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export SPARK_LOCAL_IP := 127.0.0.1
# The tests start many processes, and each would compile Airflow anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup java lint test test-integration test-constraints test-oldest torture demo bench

help: ## List the targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 20

setup: .venv/installed ## Build .venv with the pinned versions

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed.")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[dev]'
	touch $@

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" --version 2>/dev/null | grep -qE '^[a-z]+ (1[7-9]|[2-9][0-9])' \
		|| { echo "Java 17 or newer is missing: Spark needs it. Install a JDK, or set JAVA_HOME." >&2; exit 1; }

lint: setup ## Run ruff, mypy and import-linter
	ruff check .
	ruff format --check .
	mypy
	lint-imports

test: java setup ## Run the tests that need only Python and Java
	@# Python and Spark's JVM mostly take turns, so two files run at a time. Each worker has one session.
	pytest -q -n 2 --dist loadfile tests --ignore tests/integration

test-integration: java setup ## Run the tests that start Airflow, Spark clusters and object stores on loopback
	tests/integration/install_tools.sh
	@# These tests mostly wait for servers, so two files run at a time. The other targets below run the triggerer's.
	pytest -q -n 2 --dist loadfile --no-loadscope-reorder tests/integration --ignore tests/integration/test_triggerer.py

test-constraints: java setup ## Run tests in new environments under Airflow's own constraints files
	for airflow in $(AIRFLOWS); do PYTHON=$(PYTHON) tests/compat/run.sh $$airflow $(TESTS) || exit; done

test-oldest: java setup ## Run tests on the oldest Airflow and Spark that we declare
	tests/compat/run.sh oldest $(TESTS)

torture: java setup ## Inject faults, kills, races and damage at full scale
	python -m tests.torture

demo: java setup ## Index real flights and join a recall list, in Airflow
	python demo/run.py

bench: java setup ## Time lookups, joins and builds beside DuckDB, Polars, Lance and plain Spark
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[bench]'
	python -m benchmarks $(ARGS)
