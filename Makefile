PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test oldest lint docs bench

# PyTorch goes first, so that no other package picks a different release of it.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# TORCH=2.13.0 spares the download of the oldest PyTorch, and leaves its bound untested.
oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet --editable . \
		$$($(PYTHON) .ci/oldest.py $(if $(TORCH),| sed 's/^torch==.*/torch==$(TORCH)/'))
	.venv-oldest/bin/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/zensical build --clean --strict

ARGS ?= speed task=two_moons,slcp

# PEERS=NAME runs in an environment of its own, built from benchmarks/peers/NAME.txt.
BENCH := .venv$(if $(PEERS),-$(PEERS))
bench: $(BENCH)/installed
	$(BENCH)/bin/python -m benchmarks $(ARGS)

.venv-%/installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
