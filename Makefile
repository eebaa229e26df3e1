# Every target installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --ignore tests/peers --ignore tests/cluster

.PHONY: serve test test-slow test-peers test-ray check-image lint bench docs

serve: $(VENV)/with-server
	$(BIN)/opwire serve $(ARGS)

test: $(VENV)/with-server $(VENV)/with-test $(VENV)/with-examples
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(VENV)/with-server $(VENV)/with-test $(VENV)/with-examples
	$(PYTEST) -m slow $(ARGS)

test-peers: $(VENV)/with-server $(VENV)/with-test $(VENV)/with-peers
	$(BIN)/pytest tests/peers $(ARGS)

test-ray: $(VENV)/with-ray $(VENV)/with-test
	$(BIN)/pytest --capture no tests/cluster $(ARGS)

check-image: $(VENV)/with-server $(VENV)/with-test
	$(BIN)/python -m tools.check_image $(ARGS)

lint: $(VENV)/with-server $(VENV)/with-onnx $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/with-server $(VENV)/with-test $(VENV)/with-bench
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.dense
	$(BIN)/python -m benchmarks.minilm
	$(BIN)/python -m benchmarks.wire
	$(BIN)/python -m benchmarks.store
	$(BIN)/python -m benchmarks.files

docs: $(VENV)/with-server
	$(BIN)/python tools/write_docs.py

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "opwire needs Python 3.11 or later")'
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
