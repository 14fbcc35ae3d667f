PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install

.PHONY: demo test studies lint

demo: $(VENV)/.demo
	$(BIN)/python notebooks/demo.py demo.png

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

studies: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal -m study --studies

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs the package with one of its extras.
$(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -q -e ".[$*]"
	touch $@
