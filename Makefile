VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(abspath $(VENV))/Scripts
export PATH := $(BIN);$(PATH)
else
PYTHON ?= python3
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
endif
INSTALL = "$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable
# One process more than two cores, since many tests wait on a subprocess or a timeout.
PYTEST = "$(BIN)/pytest" --numprocesses 3 --dist loadfile

.PHONY: repro lab test quick lint docs repository

# PyTorch is added when a reply first needs it.
repro lab: export UNDERTOW_INSTALL = 1

repro: $(VENV)/installed repository
	"$(BIN)/undertow" check
	"$(BIN)/dvc" repro

lab: $(VENV)/installed repository
	"$(BIN)/undertow" lab $(OPTIONS)

test quick: export OMP_NUM_THREADS = 1

test: $(VENV)/developing
	$(PYTEST)

# The local backend's tests take half a minute with PyTorch's import.
quick: $(VENV)/developing
	$(PYTEST) -m "not slow" --ignore tests/inference/local

lint: $(VENV)/developing
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

docs: $(VENV)/installed
	"$(BIN)/python" docs/generate_api.py > docs/api.md
	"$(BIN)/python" docs/generate_readme.py

# DVC needs a Git repository, which a downloaded archive of the project lacks.
repository:
	$(if $(wildcard .git)$(filter dvc.yaml,$(shell git ls-files dvc.yaml 2>&1)),,git init --quiet)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) .
	echo > $@

$(VENV)/developing: $(VENV)/installed
	$(INSTALL) ".[local,ray,dev]"
	echo > $@
