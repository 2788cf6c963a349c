# Each target sets up what it needs in $(VENV). The only prerequisites are Python 3.10+ and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard $(addprefix statsmodels_agg/_kernels/*.,pyx pxi h))

.PHONY: demo test lint docs notebooks benchmark
.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/built
	$(BIN)/python docs/demo.py

test: $(VENV)/installed-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build

notebooks: $(VENV)/installed-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute notebooks/*.ipynb

benchmark: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade pip

$(VENV)/built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install -q --editable .
	touch $@

# By its name the package is already installed, so pip adds the extra's dependencies and compiles nothing.
$(VENV)/installed-%: $(VENV)/built
	$(BIN)/python -m pip install -q "statsmodels_agg[$*]"
	touch $@
