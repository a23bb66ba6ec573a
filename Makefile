PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: test install demo lint bench soak

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

install: $(VENV)/.dev

demo: $(VENV)/.viewer
	@$(BIN)/python -m example_project.demo

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.dev $(if $(wildcard benchmarks/requirements.txt),$(VENV)/.bench)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

$(VENV)/.viewer: setup.cfg | $(BIN)/pip
	$(INSTALL) --editable ".[viewer]"
	@touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	@touch $@ $(VENV)/.viewer

$(VENV)/.bench: benchmarks/requirements.txt | $(VENV)/.dev
	$(INSTALL) --requirement $<
	@touch $@
