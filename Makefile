PYTHON ?= python3
VENV ?= .venv
# The cluster tests mostly wait, so running more labs than CPU cores is faster.
LABS ?= 3
PYTEST_ARGS ?=

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH):/usr/sbin:/sbin

.PHONY: test quick lint unit integration molecule matrix bench soak demo setup lock

# Molecule leaves a core free. The cluster tests need the whole machine.
test: setup
	$(MAKE) --jobs 2 --output-sync molecule lint unit
	$(MAKE) integration

# For everyday work: under a minute, and no cluster.
quick: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest tests/unit -m "not slow" -n 2 -q $(PYTEST_ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	ANSIBLE_COLLECTIONS_PATH=$(CURDIR)/playbooks/collections $(BIN)/ansible-lint
	tests/sanity/run

unit: $(VENV)/installed
	$(BIN)/pytest tests/unit -m "not slow" $(PYTEST_ARGS)

integration: setup
	$(BIN)/pytest tests/integration -m "not slow" -n $(LABS) --dist worksteal $(PYTEST_ARGS)

molecule: setup
	MOLECULE_GLOB='tests/molecule/*/molecule.yml' $(BIN)/molecule test $(if $(SCENARIO),-s $(SCENARIO),--all)

matrix: setup
	$(BIN)/python -m tests.matrix $(MATRIX_ARGS)

bench: setup
	$(BIN)/python -m tests.bench $(BENCH_ARGS)

soak: setup
	$(BIN)/python -m tests.soak $(SOAK_ARGS)

demo: $(VENV)/demo-installed
	@$(BIN)/python -m tests.lab.demo

# Downloads the lab's Debian packages and databases now, so that no test's timeout includes that.
setup: $(VENV)/installed
	$(BIN)/python -m tests.lab fetch

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The demo needs no linter or test runner. pip would require a hash for every requirement if a constraint had one.
$(VENV)/demo-installed: requirements-dev.txt | $(BIN)/python
	sed -n '/^[a-z]/s/ \\$$//p' $< >$(VENV)/constraints.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(VENV)/constraints.txt \
		-r requirements.txt ansible-core py-rattler trustme
	touch $@

$(VENV)/installed: requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --require-hashes -r $<
	touch $@

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --generate-hashes \
		--custom-compile-command "make lock" requirements-dev.in -o requirements-dev.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --generate-hashes \
		--custom-compile-command "make lock" requirements-galaxy.in -o requirements-galaxy.txt
