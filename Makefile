PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# uv finds or downloads the interpreter that .python-version names. Without uv on PATH, pip installs it into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable

.PHONY: demo test lint bench

# Build the example project into build/demo. Does not install PyTorch.
demo: .venv/main-installed
	$(BIN)/edge-anc build edge_anc/example/anc.toml --out build/demo

test: .venv/test-installed
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Print the tables of docs/results/speed.md. Needs EDGE_ANC_DATA: see docs/results/README.md.
bench: .venv/test-installed
	$(BIN)/python -m benchmarks.fir
	$(BIN)/python -m benchmarks.networks
	$(BIN)/python -m benchmarks.layers
	$(BIN)/python -m benchmarks.selector cycles
	$(BIN)/python -m benchmarks.timing boards kinds
	$(BIN)/python -m benchmarks.simulator
	$(BIN)/python -m benchmarks.host

.uv/bin/uv:
	@$(PYTHON) -m venv .uv && .uv/bin/python -m pip install --quiet --constraint constraints.txt uv \
	|| { echo "Install uv (https://docs.astral.sh/uv/), then run make again." >&2; exit 1; }

# An environment of another Python version is replaced.
.venv/python-$(PYTHON_VERSION): | $(UV)
	@$(UV) venv --quiet --clear --seed --no-project --python $(PYTHON_VERSION) .venv \
	|| { echo "Install Python $(PYTHON_VERSION), then run make again: uv could not find or download it." >&2; exit 1; }
	@touch $@

.venv/main-installed: pyproject.toml constraints.txt .venv/python-$(PYTHON_VERSION) | $(UV)
	$(INSTALL) .
	@touch $@

.venv/test-installed: pyproject.toml constraints.txt .venv/python-$(PYTHON_VERSION) | $(UV)
	$(INSTALL) '.[test]'
	@touch $@ .venv/main-installed
