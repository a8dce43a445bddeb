PYTHON ?= python3
BIN := .venv/bin
BENCH := .tools/bench

.PHONY: lab test lint wheel bench model mongo

# JupyterLab's own flags: make lab FLAGS="--allow-root --no-browser".
lab: .venv/.installed
	$(BIN)/jupyter lab notebooks/01_first_flow.ipynb $(FLAGS)

test: lint
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

wheel: .venv/.installed
	$(BIN)/python scripts/check_install.py wheel

# All of the benchmarks, or some: make bench ONLY="engine cells". The peers go in an environment of their own.
bench: $(BENCH)/.installed
	@$(BENCH)/bin/python -m benchmarks $(ONLY)

$(BENCH)/.installed: pyproject.toml
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet "pip>=25.1"
	$(BENCH)/bin/pip install --quiet --editable ".[lab,tables,serve,mongo]" --group bench
	@touch $@

# Real programs for the tests, from conda-forge into .tools/. Without them, their tests are skipped.
model: .venv/.installed
	$(BIN)/python scripts/local_model.py setup

mongo: .tools/mongodb/bin/mongod

.tools/mongodb/bin/mongod:
	@command -v micromamba >/dev/null || { echo "MongoDB is installed with micromamba. Put that on PATH first."; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/mongodb" --override-channels --channel conda-forge mongodb

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "flownb needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@
