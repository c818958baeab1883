PYTHON ?= python3
BIN := .venv/bin

# Modules are compiled when first used, which is quicker than compiling all at the install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv/.product
	$(BIN)/cbr demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadgroup $(if $(COVERAGE),--cov)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy cbr
	$(BIN)/lint-imports --no-cache --no-logo

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@
