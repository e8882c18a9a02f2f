PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint

run: .venv/product
	$(BIN)/hil run black-scholes

test: .venv/tests
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/tests: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[test]'
	touch $@

.venv/linters: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[test,lint]'
	touch $@
