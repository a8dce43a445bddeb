PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint

lab: .venv/.installed
	$(BIN)/jupyter lab notebooks/01_first_flow.ipynb

test: lint
	$(BIN)/pytest -n 3

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "flownb needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@
