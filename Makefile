PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench e2e manifests lock

install: .venv/.installed

.venv/.installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable '.[dev]'
	@touch $@

demo: install
	@$(BIN)/python -m demo

# The tests mostly wait for a control plane, so more of them run at once than there are cores.
test: install
	$(BIN)/pytest --numprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m bench $(ARGS)

# Needs root on Linux. See docs/testing.md.
e2e: install
	$(BIN)/python -m deploy.e2e

# Regenerates what deploy/ derives from the CRDs and the chart.
manifests: install
	$(BIN)/python -m deploy.render

# Pins what the virtual environment holds now.
lock:
	$(BIN)/pip freeze --exclude-editable > requirements.lock
