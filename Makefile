# Every target sets up what it needs in .venv. PYTHON must be 3.14 or newer.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The tests start hundreds of processes, and without bytecode each would compile the source again.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest

.PHONY: demo dev up quick test chaos bench lint constraints proto

demo: .venv/.has-adpick
	$(BIN)/adpick demo $(ARGS)

dev: .venv/.has-adpick
	$(BIN)/adpick dev $(ARGS)

up: .env
	docker compose up --build --wait

quick: .venv/.has-test
	$(PYTEST) --numprocesses=auto --dist=worksteal -m "not services" $(ARGS)

# Each runner has a Kafka and a Redis of its own. Most of these tests wait, so three share two cores.
test: .venv/.has-test
	$(PYTEST) --numprocesses=3 --dist=loadfile $(ARGS)

chaos: .venv/.has-test
	ADPICK_CHAOS=long $(BIN)/pytest tests/chaos $(ARGS)

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: .venv/.has-test
	cd selector/api/proto && ../../../$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. *.proto

# Pins the newest versions that pyproject.toml allows, for every platform and Python.
constraints: $(BIN)/python
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal \
		--python-version 3.14 --no-header --no-annotate --output-file constraints.txt

.env:
	@umask 077; $(PYTHON) -c 'import secrets; open("$@", "x").writelines(f"ADPICK_{role}_TOKEN={secrets.token_hex(24)}\n" for role in ("ADMIN", "CLIENT"))'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("adpick needs Python 3.14 or newer. Try: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.has-adpick: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/.has-test .venv/.has-bench: .venv/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	@touch $@ .venv/.has-adpick
