PYTHON ?= python3
BIN := .venv/bin
SEEDS ?= 0
STUDY := $(BIN)/python -m benchmarks

.PHONY: install solve test test-accuracy lint check-wheel reproduce-table1 reproduce-table1-quick reproduce-figure2 \
	reproduce-scaling reproduce-start-range reproduce-steps benchmark benchmark-wide benchmark-regions \
	benchmark-tradeoff benchmark-seeded benchmark-picard benchmark-rough benchmark-events calibrate calibrate-fresh \
	calibrate-events

# .venv is kept if it works and its Python is supported. If PYTHON is given, it must also be of that version.
SUPPORTED := 3.11 3.12 3.13
SHOW_VERSION := -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null
WANTED := $(if $(filter file,$(origin PYTHON)),$(SUPPORTED),$(filter $(SUPPORTED),$(shell $(PYTHON) $(SHOW_VERSION))))
KEEP_VENV := $(filter $(WANTED),$(shell test -x $(BIN)/pip && $(BIN)/python $(SHOW_VERSION)))
SHOW_PLATFORM := $(BIN)/python -c 'import platform; print(platform.system(), platform.machine())'

install: .venv/installed

ifeq ($(KEEP_VENV),)
.PHONY: .venv/installed
endif
.venv/installed: pyproject.toml constraints.txt
ifeq ($(KEEP_VENV),)
	@found=$$($(PYTHON) $(SHOW_VERSION)); case " $(SUPPORTED) " in *" $${found:-none} "*) ;; *) \
		echo "bsde_rl needs one of Python $(SUPPORTED), but $(PYTHON) is $${found:-missing}." \
			"Name one: make install PYTHON=python3.12" >&2; exit 1;; esac
	$(PYTHON) -m venv --clear .venv
endif
	@case "$$($(SHOW_PLATFORM))" in \
		"Darwin x86_64") echo "PyTorch has no recent build for an Intel Mac, or for an Intel Python on any Mac." >&2; exit 1;; \
		Linux*) test -n "$(TORCH_INDEX)" || echo "On Linux PyTorch comes with CUDA, a download of several GB. For the small" \
			"CPU build: make install TORCH_INDEX=URL, with the index URL from PyTorch's installation page.";; esac
ifdef TORCH_INDEX
	$(BIN)/pip install --constraint constraints.txt --no-deps --index-url '$(TORCH_INDEX)' torch
endif
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

solve: install
	$(BIN)/bsde-solve pde=hjb model=actor_critic

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal --quiet --ignore tests/accuracy

test-accuracy: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal --quiet tests/accuracy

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

benchmark-seeded benchmark-picard benchmark-rough benchmark-events: benchmark-%: install
	$(STUDY).$*

calibrate: install
	$(STUDY).calibration tuned

calibrate-fresh calibrate-events: calibrate-%: install
	$(STUDY).calibration $*
