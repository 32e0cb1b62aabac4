PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest

.PHONY: demo test test-lowest lint bench clean

demo: $(VENV)/base
	@$(BIN)/unpooled demo

# The tests start hundreds of processes, which would each compile the package without bytecode.
test: $(VENV)/dev
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

# With the oldest release of each dependency that pyproject.toml allows. Flower and SPU pin their
# own, so they and their tests are left out.
test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct pyproject.toml \
		--extra dask --extra dp --extra onnx > $(VENV)/lowest.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) -r $(VENV)/lowest.txt --editable ".[test]"
	OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/pytest -n 2 --dist worksteal \
		--ignore tests/backends/test_flower.py $(TESTS)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/dev
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/scale.py --linear
	$(BIN)/python benchmarks/transports.py
	$(BIN)/python benchmarks/turns.py
	$(BIN)/python benchmarks/delay.py
	$(BIN)/python benchmarks/mpc.py
	$(BIN)/python benchmarks/pair.py
	$(BIN)/python benchmarks/matching.py
	$(BIN)/python benchmarks/split_trees.py
	$(BIN)/python benchmarks/regression.py
	$(BIN)/python benchmarks/survival.py
	$(BIN)/python benchmarks/trees.py

clean:
	rm -rf $(VENV)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "unpooled needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@ $(VENV)/base
