PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.demo
	$(BIN)/python notebooks/demo.py demo.png

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs the package with one of its extras.
$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
