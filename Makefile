PYTHON ?= python3
BIN := .venv/bin
# Kernels are compiled and Spark's functions pickled, so neither can be instrumented.
# cbr/data and cbr/db are links to folders that are counted.
SLIPCOVER := slipcover --source cbr,data,db --omit 'cbr/kernels/*,cbr/spark/*,cbr/data/*,cbr/db/*' \
	--immediate --skip-covered --missing-width 50

# Modules are compiled when first used, which is quicker than compiling all at the install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv/.product
	$(BIN)/cbr demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python $(if $(COVERAGE),-m $(SLIPCOVER)) -m pytest -n auto --dist loadgroup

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
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@
