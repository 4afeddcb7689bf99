PYTHON ?= python3
BIN := .venv/bin
SEEDS ?= 0
STUDY := $(BIN)/python -m benchmarks

.PHONY: install solve test lint check-wheel reproduce-table1 reproduce-table1-quick reproduce-figure2 \
	reproduce-scaling reproduce-start-range reproduce-steps benchmark benchmark-wide benchmark-regions \
	benchmark-tradeoff calibrate

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

solve: install
	$(BIN)/bsde-solve pde=hjb model=actor_critic

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal --quiet

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: install
	bash .ci/check-wheel

reproduce-table1: install
	$(STUDY).table1 --seeds $(SEEDS)

reproduce-table1-quick: install
	$(STUDY).table1 --seeds $(SEEDS) --quick

reproduce-figure2 reproduce-scaling reproduce-start-range reproduce-steps: reproduce-%: install
	$(STUDY).claims $*

benchmark: install
	$(STUDY).headline

benchmark-wide: install
	$(STUDY).wide

benchmark-regions: install
	$(STUDY).regions

benchmark-tradeoff: install
	$(STUDY).tradeoff

calibrate: install
	$(STUDY).calibration
