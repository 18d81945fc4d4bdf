# Each target sets itself up in .venv, given only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test test-slow lint docs benchmarks

demo: $(VENV)/.core
	$(BIN)/polyhedge compare examples/demo.toml --out results/demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.core
	$(BIN)/python docs/generate.py

benchmarks: $(VENV)/.peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) . && touch $@

$(VENV)/.dev $(VENV)/.peers: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[$*]' && touch $@ $(VENV)/.core
