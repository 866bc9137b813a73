# Every target first makes or refreshes its environment from the pinned versions.
# It needs only make and some python3 with pip.

UV_VERSION := 0.14.0
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
BIN := .venv/bin
CODE := packages tests benchmarks cluster notebooks
# Two files at a time. Torch's threads must then sleep while they wait, and not spin.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile

.PHONY: setup demo test test-system test-cluster test-nni test-lowest lint bench bench-gpu bench-crowd accuracy accuracy-chips pins

setup: .venv/ready

demo: setup
	$(BIN)/dossel demo --workers 2 $(ARGS)

test: setup
	$(PYTEST) -m "not system and not nodes and not nni" $(ARGS)

test-system: setup
	$(PYTEST) -m system $(ARGS)

# Needs root, for the nodes' network namespaces.
test-cluster: setup
	$(BIN)/pytest -m nodes $(ARGS)

test-nni: .venv-nni/ready
	.venv-nni/bin/pytest -m nni tests/test_searching.py $(ARGS)

# The oldest versions that pyproject.toml allows. The tools of the tests may be of any age.
test-lowest: | $(filter .tools/%,$(UV))
	$(UV) venv --quiet --clear .venv-lowest
	$(COMPILE) --extra postgres --resolution lowest-direct --only-binary :all: > .venv-lowest/pins.txt
	$(UV) pip install --quiet --python .venv-lowest --group dev -r .venv-lowest/pins.txt .
	.venv-lowest/bin/pytest -m "not system and not nodes and not nni" $(ARGS)

lint: setup
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

bench-gpu: setup
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench-crowd: setup
	$(BIN)/python -m benchmarks.crowd_votes
	$(BIN)/python -m benchmarks.crowd_load $(ARGS)

accuracy: setup
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

accuracy-chips: setup
	$(BIN)/python -m benchmarks.chip_accuracy $(ARGS)

COMPILE = $(UV) pip compile --quiet --universal --python-version 3.12 --no-header --no-annotate pyproject.toml
pins: | $(filter .tools/%,$(UV))
	$(COMPILE) --group dev --extra postgres -o requirements/dev.txt $(ARGS)
	grep ^filelock= requirements/dev.txt | $(COMPILE) --group peers --override - -c requirements/dev.txt -o requirements/bench.txt
	cp requirements/dev.txt requirements/nni.txt  # as a start, so that only what NNI holds back differs
	$(COMPILE) --group dev --extra postgres --extra nni -o requirements/nni.txt

.venv/ready: requirements/dev.txt
.venv-bench/ready: requirements/bench.txt
.venv-nni/ready: requirements/nni.txt
.venv/ready .venv-bench/ready .venv-nni/ready: pyproject.toml $(wildcard pipelines/*.* pipelines/*/*) | $(filter .tools/%,$(UV))
	test -x $(@D)/bin/python || $(UV) venv --clear $(@D)
	$(UV) pip sync --quiet --python $(@D) --compile-bytecode $(filter requirements/%,$^)
	$(UV) pip install --quiet --python $(@D) --no-deps --reinstall-package dossel --editable .
	touch $@

# From outside the checkout, where .python-version does not choose a Python that may be absent.
.tools/bin/uv:
	cd / && python3 -m pip install --quiet --target "$(CURDIR)/.tools" uv==$(UV_VERSION)
