# The system's build of the same Python, if it has one: pyenv's is not optimised, and imports and traces more slowly.
PRINT_VERSION := -c 'import ensurepip, sys; print(sys.version_info[:2])' 2>/dev/null
PYTHON ?= $(shell v=$$(/usr/bin/python3 $(PRINT_VERSION)) && [ "$$v" = "$$(python3 $(PRINT_VERSION))" ] && echo /usr/bin/python3 || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
# Without compiled bytecode, every import of TensorFlow takes twice as long.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints requirements.lock
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4
# GPU=1 adds CUDA's libraries, and GPU=0 leaves them out.
GPU ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo 1)
WORKER := $(if $(filter 1,$(GPU)),gpu,worker)

.PHONY: demo test quick lint docs install lock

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

docs: $(VENV)/.dev
	$(BIN)/python docs/generate.py

install: $(VENV)/.$(WORKER)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml \
		--extra gpu --extra postgres --extra s3 --extra export --extra tracking \
		--group dev --group benchmarks --output-file requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; sys.exit(0 if (3, 11) <= v <= (3, 14) else "cnntune needs Python 3.11 to 3.14, and this is %d.%d. Name another: make PYTHON=python3.12" % v)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "$$(grep '^uv==' requirements.lock)"

$(VENV)/.worker $(VENV)/.gpu: $(VENV)/.%: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing cnntune and TensorFlow into $(VENV) ..."
	$(INSTALL) --editable '.[$*]'
	@$(BIN)/python -m compileall -q api cli client dataset migrations models runtime spec worker
	@touch $@

$(VENV)/.dev: $(VENV)/.$(WORKER)
	$(INSTALL) --editable '.[worker,postgres,s3,export,tracking]' --group dev
	@touch $@
