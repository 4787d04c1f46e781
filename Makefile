PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip --quiet --disable-pip-version-check
SOURCE_FOLDERS := $(shell find api dialect transforms codegen runtime tools -type d ! -name __pycache__)
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench clean

demo: $(VENV)/extra-demo $(VENV)/linked
	"$(BIN)/python" examples/digits.py

test: $(VENV)/extra-test $(VENV)/linked
	"$(BIN)/lit" --verbose filecheck
	"$(BIN)/python" -m pytest --quiet -n auto -rs

lint: $(VENV)/extra-lint $(VENV)/linked
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" --strict -p fluid
	"$(BIN)/lint-imports"

bench: $(VENV)/extra-bench $(VENV)/linked
	$(PIP) uninstall --yes openvino-telemetry
	"$(BIN)/python" -m benchmarks $(ARGS)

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

# A folder's time changes when a file is added to it, and that file needs a link.
$(VENV)/linked: $(SOURCE_FOLDERS) | $(VENV)/created
	$(INSTALL) . --no-deps
	touch $@
