PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install

.PHONY: demo test test-all lint

demo: $(VENV)/.demo
	$(BIN)/python notebooks/demo.py demo.png

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile $(TESTS)

test-all:
	$(MAKE) test TESTS=--all

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs the package with one of its extras.
$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -q -e ".[$*]"
	touch $@
