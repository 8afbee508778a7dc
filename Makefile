PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
ON_TWO_CORES := --numprocesses 2 --dist worksteal

.PHONY: install demo test test-slow test-ui test-bigquery test-buckets test-postgres lint bench

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,dask,s3]'
	touch $@

demo: $(READY)
	$(BIN)/usage-platform demo

test: $(READY)
	$(BIN)/pytest $(ON_TWO_CORES)

test-slow: $(READY)
	$(BIN)/pytest $(ON_TWO_CORES) -m "slow and not bigquery"

test-ui: $(READY)
	@command -v chromium > /dev/null || command -v chromium-browser > /dev/null || \
	if [ "$$(id -u)" = 0 ]; then apt-get update -qq && apt-get install -qq --yes chromium; \
	else echo "These tests need chromium on PATH. On Debian: sudo apt-get install chromium" >&2; exit 1; fi
	$(BIN)/pytest -m browser

test-bigquery: $(READY)
	$(BIN)/python -m tests.stores.emulator
	$(BIN)/pytest $(ON_TWO_CORES) -m bigquery

test-buckets: $(READY)
	$(BIN)/python -m tests.stores.emulator
	USAGE_PLATFORM_TEST_PROJECT= $(BIN)/python -m tests.offline $(BIN)/pytest -m buckets tests/buckets

test-postgres: $(READY)
	@ls /usr/lib/postgresql/*/bin/initdb > /dev/null 2>&1 || command -v initdb > /dev/null || \
	if [ "$$(id -u)" = 0 ]; then apt-get update -qq && apt-get install -qq --yes postgresql; \
	else echo "These tests need PostgreSQL's initdb. On Debian: sudo apt-get install postgresql" >&2; exit 1; fi
	$(BIN)/python -m tests.stores.emulator
	USAGE_PLATFORM_TEST_PROJECT= $(BIN)/pytest -m postgres tests/postgres

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python .ci/check_imports.py

bench: $(READY)
	$(BIN)/python -m benchmarks.compare $(CASES)
