PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet
BENCH := .tools/bench
BENCH_PEERS := $(foreach peer,curator dspy lotus,.tools/bench-$(peer)/.installed)
CLIENTS := .tools/clients
COLAB := .tools/colab
COLAB_TESTS := tests/notebook tests/export tests/values tests/batch tests/evaluation tests/test_tutorials.py \
	tests/cli/test_map.py tests/cli/test_export.py::test_a_clone_without_the_recording_can_check_the_notebooks_own_export
# Slow, and either blind to those versions or like a test that does run again. Each is the start of a test's id.
NOT_AGAIN := \
	tests/batch/test_cluster.py \
	tests/batch/test_deferred.py \
	tests/batch/test_pace.py \
	tests/batch/test_quota.py \
	tests/batch/test_in_a_notebook.py::test_a_flow_from_cells_gives_the_same_frame_on_dask \
	tests/cli/test_map.py::test_after_a_failure_at_row_40 \
	tests/cli/test_map.py::test_a_terminal \
	tests/export/test_generated_tests.py::test_they_pass_offline \
	tests/export/test_random_notebooks.py \
	tests/export/test_shipped_tutorials.py \
	tests/notebook/test_chat_widget.py::test_a_person_talks \
	tests/notebook/test_panels_in_use.py \
	tests/notebook/test_staleness.py::test_after_any_edits \
	tests/notebook/test_staleness.py::test_running_one_cell_200_times \
	tests/notebook/test_widget.py::test_an_update_is_under_100_kb \
	tests/notebook/test_widget_in_a_browser.py::test_a_user_swaps \
	tests/notebook/test_widget_in_a_browser.py::test_text_streams \
	tests/test_tutorials.py::test_one_line

.PHONY: lab test lint docs wheel colab bench bench-summaries clients model mongo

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

# The manual as a site, in build/site/. A broken link, or a page that mkdocs.yml leaves out, is an error.
docs: .venv/.installed
	$(UV) pip install --python .venv --group docs
	$(BIN)/mkdocs build

wheel: .venv/.installed
	$(BIN)/python scripts/check_install.py wheel

# The notebook, widget, export and table tests again, with Colab's versions and flownb installed as a wheel.
colab: $(COLAB)/.installed
	$(UV) pip install --python $(COLAB) --reinstall-package flownb --requirement tests/colab.txt ".[dev]"
	$(COLAB)/bin/pytest -n 3 --dist worksteal --front-end=notebook $(COLAB_TESTS) $(addprefix --deselect=,$(NOT_AGAIN))

# pip installs flownb as a user would. The last command has no source of packages, so it fails if one was replaced.
$(COLAB)/.installed: tests/colab.txt .venv/.installed
	$(UV) venv --clear --python $(BIN)/python $(COLAB)
	$(UV) pip install --python $(COLAB) --requirement tests/colab.txt pip
	$(UV) build --wheel --out-dir $(COLAB)/dist
	$(COLAB)/bin/pip install --quiet $(COLAB)/dist/*.whl
	$(COLAB)/bin/pip --isolated install --quiet --no-index --dry-run --requirement tests/colab.txt
	@touch $@

# All of the benchmarks, or some: make bench ONLY="engine cells". Only the section `labels` needs BENCH_PEERS.
bench: $(BENCH)/.installed $(if $(filter labels,$(or $(ONLY),labels)),$(BENCH_PEERS))
	@$(BENCH)/bin/python -m benchmarks $(ONLY)

# It needs Banking77, so `make bench` leaves it out: make bench-summaries DATA=train.csv.
bench-summaries: $(BENCH)/.installed .tools/bench-docetl/.installed .tools/bench-lotus/.installed
	@$(BENCH)/bin/python -m benchmarks.summaries $(DATA)

$(BENCH)/.installed: .venv/.installed
	$(UV) venv --clear --python $(BIN)/python $(BENCH)
	$(UV) pip install --python $(BENCH) --compile-bytecode --editable ".[lab,tables,dask,serve,mongo]" --group bench
	@touch $@

# LOTUS's sentence-transformers would bring gigabytes of torch, which the job does not use.
.tools/bench-%/.installed: .venv/.installed
	$(UV) venv --clear --python $(BIN)/python $(@D)
	echo sentence-transformers | $(UV) pip install --python $(@D) --compile-bytecode --group bench-$* --excludes -
	@touch $@

# LangChain, LiteLLM, DSPy and the like, for tests/clients/test_libraries.py, which is skipped without them.
clients: $(CLIENTS)/.installed

$(CLIENTS)/.installed: .venv/.installed
	$(UV) venv --clear --python $(BIN)/python $(CLIENTS)
	$(UV) pip install --python $(CLIENTS) --editable . --group clients
	@touch $@

# Real programs for the tests, from conda-forge into .tools/. Without them, their tests are skipped.
model: .venv/.installed
	$(BIN)/python scripts/local_model.py setup

mongo: .tools/mongodb/bin/mongod

.tools/mongodb/bin/mongod:
	@command -v micromamba >/dev/null || { echo "MongoDB is installed with micromamba. Put that on PATH first."; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/mongodb" --override-channels --channel conda-forge mongodb

# Even an editable install copies the JupyterLab extension, so an edit to it needs a new install.
.venv/.installed: pyproject.toml $(wildcard labextension/*.json labextension/static/*)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "flownb needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(UV) pip install --python .venv --reinstall-package flownb --editable ".[dev]"
	@touch $@
