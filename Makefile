# Each target makes .venv if it is missing, and installs what it needs there.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-browser lint bench bench-compiled bench-checkers bench-cluster pictures

demo: .venv/installed-all
	$(BIN)/python examples/demo.py

test: .venv/installed-dev .venv/installed-dask
	$(BIN)/python -m pytest -q $(ARGS)

test-browser: .venv/installed-browser
	$(BIN)/python -m pytest -q tests/browser $(ARGS)

lint: .venv/installed-dev .venv/installed-dask
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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
