PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench gpu

demo: .venv/.installed
	$(BIN)/python examples/quickstart.py

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/mkdocs build

bench: .venv/.peers
	$(BIN)/python -m benchmarks

# Needs an NVIDIA GPU, and a driver for CUDA 13: PyPI's PyTorch is built for that, and the others must match it.
gpu: .venv/.test .venv/.peers
	$(BIN)/python -m pip install --quiet torch 'cupy-cuda13x[ctk]' 'jax[cuda13]'
	$(BIN)/python -c "import numpy, plait; plait.to_device(numpy.ones(1), 'cuda')"
	$(BIN)/python -m pytest -q -k "cuda and not emulated or real_tensors"
	$(BIN)/python -m pytest -q --device cuda tests/numpy tests/frontend/test_fuzz.py tests/test_ids.py tests/test_compositions.py
	$(BIN)/python -m benchmarks.gpu

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src  # as pip does for an ordinary install
	touch $@

# One stamp for each extra of pyproject.toml that a target needs.
.venv/.test .venv/.lint .venv/.docs .venv/.peers: .venv/.%: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
