# Every target sets up what it needs, in $(VENV) and .tools. See docs/development.md.

PYTHON ?= python3
VENV ?= .venv
# More requirements, such as apache-airflow==3.3.0.
PINS ?=
# Passed on to the program behind bench, bench-triggerer, test-cluster and up.
ARGS ?=

UV := .tools/uv/bin/uv
BIN := $(VENV)/bin
LONG := $(patsubst %,tests/live/test_%.py,alerts edits examples item_runs model outages outcomes roles)

LOWEST_AIRFLOW := $(shell sed -n 's/.*"apache-airflow>=\(.*\)",/\1/p' pyproject.toml)
# Managed services install Airflow 3.3.1 under its constraints. Those are the newest libraries of the moment at which
# they were made, so that moment stands in for the file. Four libraries are pinned as the file has them, because other
# providers hold them back. The file does not list the last four packages, so any release will do.
MANAGED_AIRFLOW := apache-airflow==3.3.1 --exclude-newer=2026-08-12T08:36:03Z \
	cachetools==6.2.6 rich==14.3.4 sqlalchemy==2.0.51 starlette==1.5.0 \
	$(patsubst %,--exclude-newer-package=%=false,apache-airflow-providers-duckdb duckdb fastyaml-rs py-rattler)
# pyenv's Python of that version if there is one; otherwise uv finds or fetches it.
python = $(firstword $(wildcard $(HOME)/.pyenv/versions/$(1).*/bin/python) $(1))

.PHONY: help packages demo up docs test test-fast test-live test-long lint test-cluster test-package test-matrix bench bench-triggerer
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{printf "make %-16s %s\n", $$1, $$2}'

demo: $(VENV)/.demo ## Run the examples through a real Airflow and tell what happens
	@$(BIN)/python -m tests.demo

up: $(VENV)/.up ## Start a local Airflow with the examples and their sample sources
	@$(BIN)/python -m tests.demo.up $(ARGS)

docs: $(VENV)/.docs ## Build the docs as a site, in site/. A broken link fails it
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs --doctree-dir .docs_cache . site
	@cp site/README.html site/index.html

test: test-fast test-live ## Run the tests

test-fast: $(VENV)/.test ## Run the tests that need no running Airflow
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal --ignore tests/live

test-live: $(VENV)/.test ## Run the tests that share a real Airflow
	$(BIN)/pytest -q -n 6 --dist loadgroup $(addprefix --ignore=,$(LONG)) tests/live

test-long: $(VENV)/.test ## Run those of them that take many DAG runs each
	$(BIN)/pytest -q -n 6 --dist loadgroup $(LONG)

lint: $(VENV)/.test $(VENV)/.lint ## Check style, layers and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test-cluster: $(VENV)/.test ## Check the guarantees under faults on a distributed Airflow (ARGS=--long)
	$(BIN)/python -m tests.cluster $(ARGS)

test-package: $(VENV)/.test $(VENV)/.lint $(UV) ## Build the package, install it afresh, use it and check its types
	UV=$(abspath $(UV)) $(BIN)/pytest -q tests/package/check_types.py tests/package/check_installs.py

test-matrix: ## Run the tests on the lowest Airflow and Python, on a managed service's, and on the newest
	$(MAKE) test test-long VENV=.venv-lowest PYTHON=$(call python,3.11) PINS=apache-airflow==$(LOWEST_AIRFLOW)
	$(MAKE) test test-long VENV=.venv-managed PYTHON=$(call python,3.12) PINS="$(MANAGED_AIRFLOW)"
	$(MAKE) test test-long VENV=.venv-newest PYTHON=$(call python,3.13)

bench: $(VENV)/.bench ## Measure speed against the peers
	$(BIN)/python -m tests.benchmarks $(ARGS)

bench-triggerer: $(VENV)/.bench ## Measure one triggerer that holds 500 waiting sensors
	$(BIN)/python -m tests.benchmarks.triggerer $(ARGS)

# On Debian, the servers and the browser are its own. Elsewhere the tests fetch those that are missing.
packages:
	@if grep -qsx ID=debian /etc/os-release; then .ci/packages; fi

$(VENV)/.test $(VENV)/.bench: | packages

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python $(or $(shell command -v $(PYTHON)),$(PYTHON)) $(VENV)

# One stamp per dependency group. Installing a group only adds to the environment.
$(addprefix $(VENV)/.,demo up docs test lint bench): $(VENV)/.%: pyproject.toml | $(UV) $(BIN)/python
	@echo "Installing the $* dependencies into $(VENV)"
	@$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable . --group $* $(PINS)
	@touch $@
