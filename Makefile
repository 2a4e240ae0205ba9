# Each target makes the environment that it needs. `make test VENV=...` puts it elsewhere.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet
# Prints the extra that suits the NVIDIA driver, and nothing where there is none.
GPU_EXTRA = from hotloop.backends.cuda.discovery import suitable_extra; print(suitable_extra())
SMOKE_TESTS = tests/cli tests/export tests/storage tests/tables/files tests/tables/columns \
	tests/tables/test_single_row.py tests/text/pretrained/test_hub.py tests/text/test_alike.py \
	tests/text/test_subwords.py

.PHONY: demo test kernels lint lowest bench bench-quick benchmarks-page api-page

demo: $(VENV)/.installed
	$(BIN)/hotloop demo

# Many tests start a Python. Where an image forbids bytecode files, each would compile the source anew.
test: $(VENV)/.installed-for-tests
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
		$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4

kernels: $(VENV)/.installed-for-tests
	$(BIN)/python -m tests.compile_kernels

lint: $(VENV)/.installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A smoke test with each dependency at the lowest version that pyproject.toml allows. The pins need Python 3.11 or 3.12.
lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(VENV)-lowest/bin/python -m pip install --quiet $$($(PYTHON) tests/lowest_versions.py) pytest hypothesis --editable .
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(VENV)-lowest/bin/python -m pytest --quiet $(SMOKE_TESTS)

# The six workloads on a GPU. The peers pin their own CUDA libraries, so they get an environment of their own.
bench:
	$(MAKE) VENV=$(VENV)-bench $(VENV)-bench/.installed-with-gpu-peers
	$(VENV)-bench/bin/hotloop bench all --device cuda --runs 5 --out build/bench

# Every engine on small shapes, through the same-work check.
bench-quick: $(VENV)/.installed-with-peers
	$(BIN)/hotloop bench all --quick --device cpu --out build/bench
	$(BIN)/hotloop bench lm --quick --device cpu --out build/bench
	$(BIN)/hotloop bench ensemble --quick --device cpu --out build/bench

benchmarks-page: $(VENV)/.installed-for-tests
	$(BIN)/hotloop bench report benchmarks/results/*.json --page docs/benchmarks.md

api-page: $(VENV)/.installed
	$(BIN)/python -m tests.api_page

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	extra=$$($(BIN)/python -c '$(GPU_EXTRA)') && if [ -n "$$extra" ]; then $(INSTALL) --editable ".[$$extra]"; fi
	touch $@

# PyTorch is the tests' outside oracle. hotloop itself never needs it.
$(VENV)/.installed-for-tests: $(VENV)/.installed
	$(INSTALL) torch==2.13.0 --editable ".[test]"
	touch $@

$(VENV)/.installed-with-peers: $(VENV)/.installed-for-tests
	$(INSTALL) --editable ".[bench,jax]" \
		"tensorflow-cpu; platform_machine == 'x86_64'" "tensorflow; platform_machine != 'x86_64'"
	touch $@

$(VENV)/.installed-with-gpu-peers: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	extra=$$($(BIN)/python -c '$(GPU_EXTRA)') && \
		$(INSTALL) --editable ".[peers-$${extra:?there is no GPU that hotloop can use. make bench-quick needs none}]"
	touch $@
