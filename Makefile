PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Without compiled bytecode, every import of TensorFlow takes twice as long.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints requirements.lock
# A file's tests stay together, since they share its fixtures.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test quick lint install lock

demo: install
	$(BIN)/cnntune run examples/digits.yaml --home $(VENV)/demo-home

test: $(VENV)/.dev
	$(PYTEST)

quick: $(VENV)/.dev
	$(PYTEST) -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.worker

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml \
		--extra worker --extra postgres --extra s3 --extra export --extra tracking \
		--group dev --group benchmarks --output-file requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cnntune needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "$$(grep '^uv==' requirements.lock)"

$(VENV)/.worker: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing cnntune and TensorFlow into $(VENV) ..."
	$(INSTALL) --editable '.[worker]'
	@touch $@

$(VENV)/.dev: $(VENV)/.worker
	$(INSTALL) --editable '.[worker,postgres,s3,export,tracking]' --group dev
	@touch $@
