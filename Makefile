PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

run: .venv/.run
	$(BIN)/python launch.py $(ARGS)

test: .venv/.test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "oscjax needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.test: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[test]'
	@touch $@ .venv/.run
