# `make demo` and `make test` need only Python 3.11 or newer. They install everything else.

PYTHON ?= python3
# Tests mostly wait for servers, so more processes than cores finish sooner.
TEST_PROCESSES ?= 4

BIN := .venv/bin
INSTALL := $(BIN)/python scripts/install_programs.py
# The oldest ClickHouse that collector/fleet/schema.py accepts, as an embedded engine.
OLDEST_ENGINE := .tools/chdb-core-26.3.0
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PRECIOUS: %/node_modules/.package-lock.json
.PHONY: demo test pytest test-oldest-engine lint bench programs tools bullmq grafana-packages

demo: .venv/.has-demo $(if $(filter --fleet,$(ARGS)),.venv/.has-chdb)
	@$(INSTALL) redis-server
	$(BIN)/hoofprint demo $(ARGS)

# The two short steps run in turn beside the long one, and use the time in which it waits.
test: programs
	@$(MAKE) --no-print-directory --jobs 2 --keep-going pytest lint $(if $(ARGS),,test-oldest-engine)

pytest: .venv/.has-dev
	$(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist loadscope $(ARGS)

test-oldest-engine: .venv/.has-dev $(OLDEST_ENGINE)
	PYTHONPATH=$(CURDIR)/$(OLDEST_ENGINE) $(BIN)/pytest --quiet -p no:cacheprovider -m each_engine tests/fleet

.tools/chdb-core-%: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --upgrade --target $@.part chdb-core==$*
	@mv $@.part $@

lint: .venv/.has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: bullmq benchmarks/baseline/node_modules/better-sqlite3/build/Release/better_sqlite3.node
	@$(INSTALL) redis-server
	$(BIN)/python -m benchmarks $(ARGS)

# These mostly wait for downloads. Node comes first, since only one apt can run at a time.
programs: | $(BIN)/pip
	@$(INSTALL) node npm
	@$(MAKE) --no-print-directory --jobs 4 bullmq grafana-packages tools $(OLDEST_ENGINE)

tools: | $(BIN)/pip
	@$(INSTALL)

bullmq: .venv/.has-dev tests/node/node_modules/.package-lock.json

grafana-packages: tests/grafana/frontend/node_modules/.package-lock.json

%/node_modules/.package-lock.json: %/package-lock.json | $(BIN)/pip
	@$(INSTALL) node npm
	cd $* && npm ci

# It is the one npm package whose install script may run. That fetches or compiles SQLite.
%/node_modules/better-sqlite3/build/Release/better_sqlite3.node: %/node_modules/.package-lock.json
	cd $* && npm rebuild better-sqlite3 --ignore-scripts=false
	@touch $@

.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Hoofprint needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.13")'
	@$(PYTHON) scripts/install_programs.py venv
	$(PYTHON) -m venv .venv
