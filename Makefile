PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip --quiet --disable-pip-version-check
SOURCE_FOLDERS := $(shell find api importers dialect transforms codegen runtime tools -type d ! -name __pycache__)
# Found before the PATH changes, or `python3` would mean the virtual environment's.
GPU_INTERPRETER := $(if $(GPU_PYTHON),$(or $(shell command -v "$(GPU_PYTHON)"),$(GPU_PYTHON)),$(BIN)/python)
REHEARSING := $(filter-out 0,$(REHEARSE))
WHEELS ?= build/wheels
export PATH := $(BIN):$(PATH)

.PHONY: cublas demo test conformance install-check lint bench gpu-check gpu-wheels clean

demo: $(VENV)/extra-demo $(VENV)/linked
	"$(BIN)/python" examples/digits.py

test: $(VENV)/extra-test $(VENV)/linked
	"$(BIN)/lit" --verbose filecheck
	rm -rf build/cuda
	SHIM_KEEP="$(abspath build/cuda)" "$(BIN)/python" -m pytest --quiet -n auto -rs
	"$(BIN)/python" tests/nvcc_check.py build/cuda

# ONNX's own cases for each op, through compiled code. ARGS=--help lists the options.
conformance: $(VENV)/extra-test $(VENV)/linked
	"$(BIN)/python" tests/onnx_conformance.py $(ARGS)

# Installs a wheel, an sdist or a git URL in an empty environment, and uses it. ARGS=--help says how.
install-check: $(VENV)/extra-test
	"$(BIN)/python" tests/install_check.py $(ARGS)

# With it, `make test` also builds the programs that call the library.
cublas: $(VENV)/extra-cuda

lint: $(VENV)/extra-lint $(VENV)/linked
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" --strict -p fluid
	"$(BIN)/lint-imports"

bench: $(VENV)/extra-bench $(VENV)/linked
	$(PIP) uninstall --yes openvino-telemetry
	"$(BIN)/python" -m benchmarks $(ARGS)

# GPU_PYTHON names an interpreter that has PyTorch, JAX, rich and pytest-xdist, and is left as it is.
# REHEARSE=1 needs no GPU.
GPU_NEEDS := extra-test extra-bench $(if $(REHEARSING),,extra-cuda gpu-peers)
gpu-check: $(if $(GPU_PYTHON),,$(addprefix $(VENV)/,$(GPU_NEEDS)))
	"$(GPU_INTERPRETER)" tests/gpu_check.py --wheels "$(WHEELS)" $(if $(REHEARSING),--rehearse) $(ARGS)

# What GPU_PYTHON may lack, for a machine with no network. If its Python or processor is not this
# one's, say so to pip: ARGS="--python-version 3.12 --platform manylinux2014_x86_64".
gpu-wheels:
	$(PYTHON) -m pip download --quiet --only-binary :all: --dest "$(WHEELS)" $(ARGS) .

clean:
	rm -rf "$(VENV)" build *.egg-info

$(VENV)/created:
	$(PYTHON) -m venv "$(VENV)"
	touch $@

# A strict editable install is a tree of links, which mypy and editors can follow.
INSTALL := $(PIP) install --config-settings editable_mode=strict --editable

$(VENV)/extra-%: pyproject.toml | $(VENV)/created
	$(INSTALL) ".[$*]"
	touch $@ $(VENV)/linked

$(VENV)/gpu-peers: | $(VENV)/created
	$(PIP) install "jax[cuda13]" cupy-cuda13x
	touch $@

# A folder's time changes when a file is added to it, and that file needs a link.
$(VENV)/linked: $(SOURCE_FOLDERS) | $(VENV)/created
	$(INSTALL) . --no-deps
	touch $@
