PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo install test test-real-time test-idle-time test-slow lint

demo: $(VENV)/.run
	$(BIN)/steadyhand demo

install: $(VENV)/.run

# Tests that depend on the real clock run one at a time. The others use the idle time (see tests/scheduling.py).
REAL_TIME_MARKERS := processes or real_clock
test: $(VENV)/.dev $(VENV)/.kernels
	@$(MAKE) --no-print-directory --jobs=2 --keep-going test-real-time test-idle-time

test-real-time: $(VENV)/.dev
	$(BIN)/pytest -q -m "($(REAL_TIME_MARKERS)) and not slow"

test-idle-time: $(VENV)/.dev
	$(BIN)/pytest -q -p no:cacheprovider -n auto --no-loadscope-reorder -m "not ($(REAL_TIME_MARKERS) or slow)"

# Test processes would otherwise all compile these at once. The first two rigs share no loop.
$(VENV)/.kernels: $(VENV)/.run
	printf '%s\n' sim-continuum sim-teleop sim-macro-micro sim-contact | xargs -n 1 -P 2 $(BIN)/python tests/compile_kernels.py
	touch $@

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An environment of another Python version has no such file, so it is replaced.
# python3 is run outside the checkout, where a version manager would refuse a .python-version that it lacks.
$(BIN)/python$(PYTHON_VERSION):
	@if $(PYTHON) -V 2>/dev/null | grep -q ' $(PYTHON_VERSION)\.'; then \
		$(PYTHON) -m venv --clear $(VENV); \
	else \
		echo "$(PYTHON) is not Python $(PYTHON_VERSION), which Steadyhand requires: obtaining that version with uv"; \
		set -e; bootstrap=$$(mktemp -d); trap 'rm -rf "$$bootstrap"' EXIT; cd "$$bootstrap"; \
		command -v uv >/dev/null || { python3 -m venv . && bin/pip install --quiet uv; }; \
		PATH="$$PATH:$$bootstrap/bin" uv venv --clear --seed --python $(PYTHON_VERSION) "$(abspath $(VENV))"; \
	fi

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python$(PYTHON_VERSION)
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python$(PYTHON_VERSION)
	$(INSTALL) '.[train,dev]'
	touch $@ $(VENV)/.run
