PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

run: .venv/.runs
	@echo "In another terminal, train the filter and send it mail, as the README shows:"
	@echo "  . $(BIN)/activate && export FILTERD_CONFIG=conf/demo.toml"
	@echo "  filterd train --spam samples/spam.mbox --ham samples/ham.mbox"
	@$(BIN)/filterd serve --config conf/demo.toml

test: .venv/.tests
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "filterd needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.runs
