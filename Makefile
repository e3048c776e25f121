# Each target makes the virtual environment that it needs. For a CUDA 12 driver: make CUDA=cuda12 demo
PYTHON ?= python3
CUDA ?= cuda13
VENV ?= .venv

.PHONY: demo test test-slow lint examples

demo: $(VENV)/.$(CUDA)-hub
	$(VENV)/bin/mirgen build
	$(VENV)/bin/mirgen demo

test: $(VENV)/.$(CUDA)-dev
	$(VENV)/bin/python -m pytest -q -n logical --maxprocesses 4 -m 'not slow'

test-slow: $(VENV)/.$(CUDA)-dev
	$(VENV)/bin/python -m pytest -q -n logical --maxprocesses 4 -m slow

# These need the `transformers` extra too.
examples: $(VENV)/.$(CUDA)-dev
	$(VENV)/bin/python examples/compile_a_kernel.py
	$(VENV)/bin/python examples/generate.py
	$(VENV)/bin/python examples/head_from_a_checkpoint.py
	$(VENV)/bin/torchrun --nproc-per-node 2 examples/sharded_head.py
	$(VENV)/bin/mirgen compile --arch sm_90 -C examples/own_kernels
	cd examples/own_kernels && $(abspath $(VENV))/bin/pytest -q

lint: $(VENV)/.$(CUDA)-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/mirgen build --check
	$(VENV)/bin/mirgen build --check -C examples/own_kernels

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.$(CUDA)-hub $(VENV)/.$(CUDA)-dev: $(VENV)/.$(CUDA)-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$(CUDA),$*]'
	touch $@
