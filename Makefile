# Every target installs what it needs into .venv. For a quick build, name your GPU's architecture:
#     CUDAARCHS=90-real make test
# To use an environment that is set up already: make test-gpu PYTHON=python INSTALLED=
VENV ?= .venv
PYTHON ?= $(abspath $(VENV))/bin/python
ifneq ($(filter benchmark,$(MAKECMDGOALS)),)
EXTRAS ?= rtx,dev,benchmark
endif
EXTRAS ?= rtx,dev
INSTALLED ?= $(VENV)/installed-$(EXTRAS)
# For targets that need the tools alone, and so do not compile again after a change in plugins/.
TOOLS = $(if $(wildcard $(INSTALLED)),,$(INSTALLED))
JOBS ?= auto
TORCH_PYTHON ?=
MODEL_FLAGS ?=
PYTEST = $(PYTHON) -m pytest -n $(JOBS) --dist worksteal
CLANG_FORMAT ?= $(dir $(PYTHON))clang-format
CPP_SOURCES = $(shell find plugins tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: install demo format lint quick test test-all test-gpu sanitize fuzz benchmark triton wheel clean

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
	cd build/demo && $(PYTHON) ../../samples/discs.py discs.onnx discs.png
	cd build/demo && $(PYTHON) -m trtsurgeon predict discs.onnx discs.png --resize letterbox --pixel-max 1 --save drawn
	@echo "The boxes are drawn in build/demo/drawn/discs.png"

format: $(TOOLS)
	$(PYTHON) -m ruff format .
	@$(CLANG_FORMAT) -i $(CPP_SOURCES)

lint: $(TOOLS)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	@$(CLANG_FORMAT) --dry-run --Werror $(CPP_SOURCES)

quick: $(INSTALLED)
	$(PYTHON) -m ruff check .
	$(PYTEST) --hypothesis-profile quick -m "not heavy and not gpu"

test: $(INSTALLED) lint
	$(PYTEST)

test-all: $(INSTALLED) lint triton
	$(PYTHON) -m pip install --quiet 'ray[data]'
	TRTSURGEON_FUZZ_ROUNDS=24 $(PYTEST) --all-models

# The real server for tests/serving. It needs numpy 1, so it stays out of the environment.
triton: build/triton

build/triton: | $(INSTALLED)
	$(PYTHON) -m pip install --quiet --no-deps --target $@ \
		nvidia-pytriton==0.7.0 'numpy<2' 'ml-dtypes<0.6'

# One after the other: whatever shares the GPU slows a builder several times over.
test-gpu: export TRTSURGEON_TEST_TIMING_CACHE ?= $(abspath build/gpu-tests.cache)
test-gpu: $(INSTALLED)
	mkdir -p build
	$(PYTHON) -m pytest -m gpu
	$(MAKE) sanitize

sanitize: $(INSTALLED)
	for tool in memcheck racecheck; do \
		TRTSURGEON_TEST_SEEDS=12 compute-sanitizer --tool $$tool --error-exitcode 1 \
			$(PYTHON) -m pytest -q -m sanitized tests/gpu || exit 1; \
	done

# The seeded fuzzing of `make test-all`, ten times as long.
fuzz: $(INSTALLED)
	TRTSURGEON_FUZZ_ROUNDS=240 $(PYTEST) --all-models tests/rules/test_damaged.py tests/plugins/test_fuzzed_plugins.py

benchmark: $(INSTALLED)
	rm -rf build/benchmarks
	$(PYTHON) -m benchmarks.run --sweep $(if $(TORCH_PYTHON),--torch-python $(TORCH_PYTHON))
	$(if $(TORCH_PYTHON),$(PYTHON) -m benchmarks.models --sweep --torch-python $(TORCH_PYTHON) \
		--folder build/benchmarks --timing-cache build/benchmarks.cache $(MODEL_FLAGS))
	$(if $(TORCH_PYTHON),$(PYTHON) -m benchmarks.predict --torch-python $(TORCH_PYTHON) \
		build/benchmarks/yolov8n_frame/ours.engine build/benchmarks/yolov8n_frame/peer.engine)
	$(PYTHON) -m benchmarks.page
	$(if $(TORCH_PYTHON),,@echo "The whole models and the peers on torch did not run. Set TORCH_PYTHON for them.")

# For CUDA 13, or for that of the nvcc that CUDACXX names. TensorRT-RTX's library is the user's own.
WHEEL_CUDA = $(if $(CUDACXX),$(shell $(CUDACXX) --version | sed -n 's/.*release \([0-9]*\).*/\1/p'),13)
WHEEL_TOOLS = $(abspath build/wheel-tools)

$(WHEEL_TOOLS)/bin/auditwheel:
	python3 -m venv $(WHEEL_TOOLS)
	$(WHEEL_TOOLS)/bin/pip install --quiet auditwheel patchelf

wheel: $(WHEEL_TOOLS)/bin/auditwheel
	rm -rf build/wheel dist/cuda$(WHEEL_CUDA)
	$(WHEEL_TOOLS)/bin/pip wheel --no-deps --wheel-dir build/wheel \
		--config-settings cmake.define.TRTSURGEON_FOLLOW_DRIVER=OFF .
	PATH="$(WHEEL_TOOLS)/bin:$$PATH" auditwheel repair --exclude libtensorrt_rtx.so.1 \
		--wheel-dir dist/cuda$(WHEEL_CUDA) build/wheel/*.whl

clean:
	rm -rf $(VENV) build dist
