# Each target makes .venv if it is missing, and installs what it needs there. Those for a GPU do not.
PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= auto

.PHONY: demo test test-browser test-gpu test-install test-pythons test-versions lint docs
.PHONY: bench bench-compiled bench-checkers bench-cluster bench-gpu pictures

demo: .venv/installed-all
	$(BIN)/python examples/demo.py

test: .venv/installed-dev .venv/installed-dask
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist worksteal $(ARGS)

test-browser: .venv/installed-browser
	$(BIN)/python -m pytest -q tests/browser $(ARGS)

# These two install nothing. They use PYTHON as it is, which must have CuPy and a card.
test-gpu:
	$(PYTHON) -c 'import cupy; cupy.zeros(1)'
	$(PYTHON) -m pytest -q tests/gpu $(ARGS)

bench-gpu:
	$(PYTHON) -m benchmarks.gpu $(ARGS)

test-install: .venv/installed-dev
	$(BIN)/python -m pytest -q tests/install $(ARGS)

OLDEST ?= 3.11
NEWEST ?= 3.15

# The tests that depend on bytecode or on reference counts, which change with each Python.
BY_PYTHON := $(wildcard $(foreach name,references bytecode sites mutation meaning staleness \
	effects derivation coursework,\
	tests/test_$(name).py tests/*/test_$(name).py))

test-pythons: .venv/installed-dev
	for version in $(OLDEST) $(NEWEST); do \
		.ci/environment $$version .venv/base-$$version && \
		$(BIN)/uv pip install --quiet --python .venv/base-$$version --editable . pytest pandas scipy && \
		.venv/base-$$version/bin/python -m pytest -q $(BY_PYTHON) $(ARGS) || exit 1; \
	done

# The oldest Python with the lowest bounds that the package allows, then the newest of everything.
test-versions: .venv/installed-dev
	.ci/environment $(OLDEST) .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable ".[all,dask]"
	$(BIN)/uv pip install --quiet --python .venv/oldest --editable ".[all,dask,dev]"
	.venv/oldest/bin/python -m pytest -q $(ARGS)
	.ci/environment $(NEWEST) .venv/newest
	$(BIN)/uv pip install --quiet --python .venv/newest --editable ".[all,dask,dev]"
	.venv/newest/bin/python -m pytest -q $(ARGS)

lint: .venv/installed-dev .venv/installed-dask
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-docs
	$(BIN)/zensical build --strict --clean

bench: bench-compiled
	$(BIN)/python -m benchmarks.eager
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.loops
	$(BIN)/python -m benchmarks.effects
	$(BIN)/python -m benchmarks.transforms
	$(BIN)/python -m benchmarks.fit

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
