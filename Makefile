# Every target first installs what it lacks: Debian packages with apt-get, and Python packages in $(VENV).
#
#   make run              build Ferrule and run the example
#   make run MODEL=path   run your own model on sample inputs
#   make build            only build: build/ferrule, the libraries, and the Python package in build/python
#   make backends         build, with oneDNN, OpenVINO and cuDNN installed for their backends
#   make test             the C++ and Python tests, with an emulated GPU
#   make test-all         also those of real models, which download several GB
#   make sanitize         the tests under sanitizers; docs/testing.md has these three
#   make guard-pages      the tests with a guard page beside every buffer
#   make fuzz             fuzz each parser
#   make wheel            a self-contained wheel, in dist/
#   make deb              a Debian package, in dist/
#   make lint             clang-format, clang-tidy, ruff and mypy
#   make bench            race ONNX Runtime and OpenVINO; ARGS="--help" lists the models and options
#   make gpu-checks       the tests and the race against PyTorch on this machine's GPU; it takes ARGS too
#   make gpu-bundle       the same checks, packed in dist/ for a machine with a GPU and no build tools

VENV ?= .venv
SYSTEM_PYTHON ?= /usr/bin/python3
PYTHON := $(abspath $(VENV))/bin/python

BUILD_PACKAGES := g++ cmake ninja-build ccache llvm-19-dev liblld-19-dev libpolly-19-dev libprotozero-dev libfmt-dev \
  libcli11-dev nlohmann-json3-dev libxxhash-dev libminizip-dev zlib1g-dev libzstd-dev libutfcpp-dev libgtest-dev \
  libgmock-dev python3-venv python3-dev
SANITIZER_PACKAGES := clang-19 libclang-rt-19-dev
LINT_PACKAGES := clang-format-19 clang-tidy-19
# chromium opens inspect's page, espeak-ng speaks for the sound models, and the rest is for OpenCV, which rapidocr uses.
MODEL_TEST_PACKAGES := chromium espeak-ng libgl1 libglib2.0-0
PACKAGING_PACKAGES := dpkg-dev file git pkg-config
EMULATION_PACKAGES := qemu-user g++-aarch64-linux-gnu bochs bochs-term bochsbios vgabios isolinux syslinux-common \
  xorriso cpio

FIND_SOURCES := find . \( -path './.*' -o -path './build*' -o -path './$(VENV)' \) -prune -o -type f

# These are built against ONNX Runtime's own headers, which come from conda-forge.
ORT_CLIENTS := bench/drop_in/one_node.cpp tests/models/onnxruntime_client.cpp tests/models/onnxruntime_slots.cpp
ORT_HEADERS = "$(PYTHON)" -c 'from bench.sources import onnxruntime_headers; print(onnxruntime_headers())'

# The path reaches the shell as a variable, so neither make nor the shell interprets its characters.
override MODEL := $(value MODEL)
export MODEL
export PYTHONPATH := $(CURDIR)/build/python
export ORT_DISABLE_TELEMETRY := 1

# What the machine lacks of the CUDA toolkit comes from NVIDIA's Python packages.
NVIDIA_PACKAGES := $(abspath $(VENV))/nvidia
export PATH := $(PATH):$(NVIDIA_PACKAGES)/cu13/bin
PTXAS := $(if $(shell command -v ptxas 2>/dev/null),,$(VENV)/.has-ptxas $(VENV)/nvidia)
CUDNN := $(if $(wildcard /usr/local/cuda/include/cudnn_graph.h),,$(VENV)/.has-cudnn $(VENV)/nvidia)
CUDNN_PATHS := -DCMAKE_PREFIX_PATH="$(NVIDIA_PACKAGES)/cu13;$(NVIDIA_PACKAGES)/cudnn"

.PHONY: run build backends test test-all sanitize guard-pages fuzz wheel deb lint bench gpu-checks gpu-bundle cudnn \
  build-packages
.NOTPARALLEL:

run: build
ifeq ($(MODEL),)
	@"$(PYTHON)" examples/digits/demo.py
else
	@build/ferrule run -- "$$MODEL"
endif

build: build/build.ninja
	@cmake --build build --target installables ferrule_python >&2

# CMake looks for oneDNN only when it configures.
backends: cudnn $(VENV)/.has-openvino
	@scripts/install-debian-packages libdnnl-dev
	@cmake build >&2
	@cmake --build build --target installables ferrule_python ferrule_onednn >&2

cudnn: build/build.ninja $(CUDNN)
	@cmake build $(CUDNN_PATHS) >&2
	@cmake --build build --target ferrule_cudnn cuda_emulator cuda_libraries >&2

test: build/build.ninja $(VENV)/.has-test $(PTXAS)
	@cmake --build build >&2
	ctest --test-dir build --output-on-failure --parallel "$$(nproc)"
	"$(PYTHON)" -m pytest tests/python
	"$(PYTHON)" -m pytest tests/cuda

test-all: backends test $(VENV)/.has-bench $(VENV)/.has-tabular $(VENV)/.has-ray $(VENV)/.has-wheel
	@scripts/install-debian-packages $(MODEL_TEST_PACKAGES) $(PACKAGING_PACKAGES) $(EMULATION_PACKAGES)
	"$(PYTHON)" -m pytest tests/models

sanitize: build-asan/build.ninja build-tsan/build.ninja $(VENV)/.has-test $(PTXAS)
	@cmake --build build-asan >&2
	ASAN_OPTIONS=allocator_may_return_null=1 ctest --test-dir build-asan --output-on-failure
	PYTHONPATH=$(CURDIR)/build-asan/python scripts/run-sanitized asan "$(PYTHON)" -m pytest tests/python -m "not without_sanitizers"
	PYTHONPATH=$(CURDIR)/build-asan/python FERRULE_EMULATOR_DIR=$(CURDIR)/build-asan/cuda-emulator \
	  scripts/run-sanitized asan "$(PYTHON)" -m pytest tests/cuda -m "not without_sanitizers"
	@cmake --build build-tsan --target runtime_test runtime_api_test ffi_test ferrule ferrule_python >&2
	TSAN_OPTIONS=allocator_may_return_null=1:die_after_fork=0 ctest --test-dir build-tsan --output-on-failure -R 'runtime|ffi'
	PYTHONPATH=$(CURDIR)/build-tsan/python scripts/run-sanitized tsan "$(PYTHON)" -m pytest tests/python -k thread -m "not without_sanitizers"

guard-pages: build $(VENV)/.has-test
	FERRULE_GUARD_PAGES=end "$(PYTHON)" -m pytest tests/python -m "not without_guard_pages"
	FERRULE_GUARD_PAGES=start "$(PYTHON)" -m pytest tests/python -m "not without_guard_pages"

fuzz: build build-asan/build.ninja $(VENV)/.has-test
	@cmake --build build-asan --target fuzzers >&2
	PYTHONPATH="$$PYTHONPATH:tests/python" "$(PYTHON)" tests/fuzz/run.py build-asan/tests/fuzz $(ARGS)

wheel: $(VENV)/.has-build $(VENV)/.has-wheel
	"$(PYTHON)" scripts/build_wheel.py dist

deb: build/build.ninja
	@scripts/install-debian-packages $(PACKAGING_PACKAGES)
	@cmake --build build --target installables >&2
	cpack --config build/CPackConfig.cmake -B dist

# clang-tidy reads each source alone, so it also finds the includes that a batch of sources supplies by luck.
# The examples are no part of the build, so it is told where the public headers are.
lint: backends $(VENV)/.has-test $(VENV)/.has-bench $(VENV)/.has-lint
	@scripts/install-debian-packages $(LINT_PACKAGES)
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m mypy
	$(FIND_SOURCES) \( -name '*.cpp' -o -name '*.c' -o -name '*.h' \) -print0 | xargs -0 clang-format-19 --dry-run --Werror
	@cmake -S . -B build/lint -G Ninja -DPython_EXECUTABLE="$(PYTHON)" -DCMAKE_UNITY_BUILD=OFF $(CUDNN_PATHS) >&2
	$(FIND_SOURCES) -name '*.cpp' $(ORT_CLIENTS:%=! -path ./%) -print0 | xargs -0 -n 1 -P "$$(nproc)" \
	  clang-tidy-19 -p build/lint --quiet --extra-arg=-I"$(CURDIR)/include"
	$(if $(shell command -v micromamba),clang-tidy-19 --quiet $(ORT_CLIENTS) -- -std=c++20 -Isrc -isystem "$$($(ORT_HEADERS))", \
	  @echo "Without micromamba there are no headers of ONNX Runtime, so clang-tidy leaves out $(ORT_CLIENTS)")

# pip has compiled the peers to bytecode, so the time of Ferrule's import leaves that out too.
bench: build $(VENV)/.has-test $(VENV)/.has-bench $(VENV)/.has-tabular
	@"$(PYTHON)" -m compileall -q build/python >&2
	@"$(PYTHON)" -m bench $(ARGS)

gpu-checks: cudnn build $(VENV)/.has-test $(VENV)/.has-pytorch $(PTXAS)
	@"$(PYTHON)" -m bench.gpu --results build/gpu-results.json $(ARGS)

gpu-bundle: cudnn $(VENV)/.has-test
	@cmake --build build --target ferrule_python_portable >&2
	@"$(PYTHON)" scripts/build_gpu_bundle.py dist

build/build.ninja: $(VENV)/.has-build
	cmake -S . -B build -G Ninja -DPython_EXECUTABLE="$(PYTHON)" >&2

build-asan/build.ninja: SANITIZERS := address,undefined,fuzzer-no-link
build-tsan/build.ninja: SANITIZERS := thread
build-%san/build.ninja: $(VENV)/.has-build
	@scripts/install-debian-packages $(SANITIZER_PACKAGES)
	cmake -S . -B $(@D) -G Ninja -DPython_EXECUTABLE="$(PYTHON)" -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 \
	  -DCMAKE_CXX_FLAGS_RELEASE="-O1 -gline-tables-only" -DFERRULE_SANITIZE=$(SANITIZERS) >&2

$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	@"$(PYTHON)" scripts/install_python_packages.py $*
	@touch $@

$(VENV)/nvidia: | $(VENV)/pyvenv.cfg
	@ln -sfn "$$("$(PYTHON)" -c 'import site; print(site.getsitepackages()[0])')/nvidia" $@

$(VENV)/pyvenv.cfg: | build-packages
	$(SYSTEM_PYTHON) -m venv $(VENV) >&2

build-packages:
	@scripts/install-debian-packages $(BUILD_PACKAGES)
