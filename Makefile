# Python 3.11 or 3.12. Choose another interpreter with `make PYTHON=/path/to/python`.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))' 2>/dev/null \
	&& echo $$p && break; done)
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist worksteal
GPU_PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
SOURCE_TREE := build/source-tree

# uv does not read pip's variables.
ifdef PIP_FIND_LINKS
export UV_FIND_LINKS ?= $(PIP_FIND_LINKS)
endif
ifdef PIP_INDEX_URL
export UV_DEFAULT_INDEX ?= $(PIP_INDEX_URL)
endif

.PHONY: install demo test test-quick gpu lint format lock

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "clintopics needs Python 3.11 or 3.12: install one, or run make PYTHON=/path/to/python" >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/clintopics demo

test: install
	$(PYTEST) $(ARGS)

# For the inner loop: no servers, no subprocesses and no real data.
test-quick: install
	$(PYTEST) -m "not slow" $(ARGS)

# Needs no .venv: only a Python with pytest and what `models` imports.
gpu:
	rm -rf build/models-only && mkdir -p build/models-only/clintopics
	cp -Rp models build/models-only/clintopics/
	PYTHONPATH=build/models-only $(GPU_PYTHON) -m pytest -m gpu --confcutdir tests/models tests/models
	PYTHONPATH=build/models-only $(GPU_PYTHON) benchmarks/gpu.py

# mypy and import-linter need the five source folders laid out as the one package they install as.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(SOURCE_TREE) && mkdir -p $(SOURCE_TREE)
	cp -Rp src/clintopics $(SOURCE_TREE)/
	cp -RpL flows models schemas tasks $(SOURCE_TREE)/clintopics/
	MYPYPATH=$(SOURCE_TREE) $(BIN)/mypy --package clintopics
	PYTHONPATH=$(SOURCE_TREE) $(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Pins what .venv holds now. torch pins its own CUDA libraries, and its build depends on the machine.
lock:
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable \
		| grep -Ev '^(nvidia-|cuda-|triton|pip==)' | sed 's/+[a-z0-9.]*$$//' > constraints.txt
