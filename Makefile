# Each target makes .venv if it is missing, and installs what it needs there.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-browser test-install test-versions lint docs
.PHONY: bench bench-compiled bench-checkers bench-cluster pictures

demo: .venv/installed-all
	$(BIN)/python examples/demo.py

test: .venv/installed-dev .venv/installed-dask
	$(BIN)/python -m pytest -q $(ARGS)

test-browser: .venv/installed-browser
	$(BIN)/python -m pytest -q tests/browser $(ARGS)

test-install: .venv/installed-dev
	$(BIN)/python -m pytest -q tests/install $(ARGS)

# The oldest Python with the lowest bounds in pyproject.toml, then the newest of everything.
OLDEST ?= 3.11
NEWEST ?= 3.14

test-versions: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(OLDEST) .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable ".[all,dask]"
	$(BIN)/uv pip install --quiet --python .venv/oldest --editable ".[all,dask,dev]"
	.venv/oldest/bin/python -m pytest -q $(ARGS)
	$(BIN)/uv venv --quiet --clear --python $(NEWEST) .venv/newest
	$(BIN)/uv pip install --quiet --python .venv/newest --editable ".[all,dask,dev]"
	.venv/newest/bin/python -m pytest -q $(ARGS)

lint: .venv/installed-dev .venv/installed-dask
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

bench: bench-compiled
	$(BIN)/python -m benchmarks.eager
	$(BIN)/python -m benchmarks.interfaces

bench-compiled: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-checkers: .venv/installed-bench
	$(BIN)/python -m benchmarks.checkers $(ARGS)

bench-cluster: .venv/installed-dask
	$(BIN)/python -m benchmarks.cluster

pictures: .venv/installed-all
	$(BIN)/python docs/pictures.py

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[all,$*]"
	touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("microgrid needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }
