PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
# The tests run side by side, so each gets one BLAS thread.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal
# The folders that need no optional backend, no cluster and few subprocesses, without their longest files.
QUICK := tests/framework tests/loglinear tests/passes tests/quantized tests/gumbel \
	--ignore tests/loglinear/test_requests.py --ignore tests/loglinear/test_audit.py \
	--ignore tests/quantized/test_building.py

# The tests start many interpreters. Without bytecode files, each compiles PyTorch and Numba again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint docs kernels clean

demo: $(VENV)/.base
	$(BIN)/softdraw demo

# Kernels compile while the linters run; otherwise each test process would compile them.
test: $(VENV)/.tests
	$(MAKE) --no-print-directory --jobs 2 kernels lint docs
	$(PYTEST) --benchmark-disable tests benchmarks/micro examples/softdraw-usearch

quick: kernels
	$(PYTEST) -m 'not slow' $(QUICK)

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

docs: $(VENV)/.tests
	$(BIN)/mkdocs build --strict

kernels: $(VENV)/.tests
	$(BIN)/python tests/support/compile_kernels.py

clean:
	rm -rf $(VENV) build dist .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# PyTorch goes first, so that the pin decides its version. To name a CPU build's source, set TORCH_OPTIONS.
$(VENV)/.tests: pyproject.toml examples/softdraw-usearch/pyproject.toml | $(BIN)/python
	$(INSTALL) --no-compile $(TORCH_OPTIONS) torch==2.13.0
	$(INSTALL) --no-compile --editable '.[all,dev,docs]' --editable examples/softdraw-usearch
	touch $@ $(VENV)/.base
