PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test cluster lint site docs gpu gpu-dry-run
install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/anchorprobe demo

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not cluster and not tutorial"

cluster: install
	$(BIN)/pytest -q -rs -m cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: install
	$(BIN)/zensical build --strict --clean

docs: site
	$(BIN)/pytest -q -m tutorial

# It installs nothing, since a GPU machine may be offline. `make gpu PARTS="tests training"` runs just those.
gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu $(PARTS)

gpu-dry-run: install
	$(BIN)/python -m benchmarks.gpu --dry-run $(PARTS)
