# Every target installs what it needs into .venv. For a quick build, name your GPU's architecture:
#     CUDAARCHS=90-real make test
# To use an environment that is set up already: make test-gpu PYTHON=python INSTALLED=
VENV ?= .venv
PYTHON ?= $(abspath $(VENV))/bin/python
EXTRAS ?= rtx,dev
INSTALLED ?= $(VENV)/installed-$(EXTRAS)
JOBS ?= auto
TORCH_PYTHON ?=

.PHONY: install demo lint test test-all test-gpu sanitize fuzz benchmark wheel clean

install: $(INSTALLED)

$(VENV)/installed-%: pyproject.toml $(shell find plugins -type f)
	test -d $(VENV) || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --editable '.[$*]'
	touch $@

demo: $(INSTALLED)
	rm -rf build/demo && mkdir -p build/demo
	$(PYTHON) samples/four_ops.py build/demo/model.onnx
	cd build/demo && $(PYTHON) -m trtsurgeon replace model.onnx
	cd build/demo && $(PYTHON) -m trtsurgeon build --fp16
	cd build/demo && $(PYTHON) -m trtsurgeon compare

lint: $(INSTALLED)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

test: lint
	$(PYTHON) -m pytest -n $(JOBS)

test-all: lint
	$(PYTHON) -m pytest -n $(JOBS) --all-models

# One after the other: whatever shares the GPU slows a builder several times over.
test-gpu: export TRTSURGEON_TEST_TIMING_CACHE ?= $(abspath build/gpu-tests.cache)
test-gpu: $(INSTALLED)
	mkdir -p build
	$(PYTHON) -m pytest -m gpu
	$(MAKE) sanitize

sanitize: $(INSTALLED)
	for tool in memcheck racecheck; do \
		TRTSURGEON_TEST_SEEDS=12 compute-sanitizer --tool $$tool --error-exitcode 1 \
			$(PYTHON) -m pytest -q -m sanitized tests/gpu/test_kernels.py || exit 1; \
	done

# The seeded fuzzing of `make test`, ten times as long.
fuzz: $(INSTALLED)
	TRTSURGEON_FUZZ_ROUNDS=240 $(PYTHON) -m pytest -n $(JOBS) --all-models \
		tests/test_damaged.py tests/test_fuzzed_plugins.py

benchmark: $(INSTALLED)
	$(PYTHON) -m benchmarks.run --sweep $(if $(TORCH_PYTHON),--torch-python $(TORCH_PYTHON))
	$(if $(TORCH_PYTHON),$(PYTHON) -m benchmarks.models --torch-python $(TORCH_PYTHON))
	$(PYTHON) -m benchmarks.page

wheel:
	python3 -m pip wheel --no-deps --wheel-dir dist .

clean:
	rm -rf $(VENV) build dist
