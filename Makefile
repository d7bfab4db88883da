PYTHON ?= python3
BIN := .venv/bin
# More arguments for pytest, as in: make test PYTEST_ARGS=--random-order-bucket=global
PYTEST_ARGS ?=
# Where `make newest` and `make oldest` put uv and their environments.
SCRATCH ?= build
UV := $(SCRATCH)/uv/bin/uv
EXTRAS := bluesky,cluster,epics,evolution,gest,hdf5,mdsplus,netcdf,onnx,postgres,serve,zarr

.PHONY: install demo quick test claims lint docs reference policy newest oldest

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "controlbo needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/controlbo demo

# The core, without a service, a trained model or a browser.
CORE := config cells constraints evidence gate known_errors limits numerics pitfalls python rules telling trials ways_in
STORE := amending importing store
quick: install
	CONTROLBO_TEST_POSTGRES= $(BIN)/pytest -q -n 2 --dist worksteal $(PYTEST_ARGS) tests/test_released.py \
		$(CORE:%=tests/controlbo/test_%.py) $(STORE:%=tests/experiments_db/test_%.py)

# The tests start many processes. Where PYTHONDONTWRITEBYTECODE is set, each would compile the source again.
test: install
	$(BIN)/python -m compileall -q controlbo adapters experiments_db
	$(BIN)/pytest -n 2 --dist worksteal $(PYTEST_ARGS)

# A claim may miss on some seeds, so this gives counts and no verdict.
claims: install
	-$(BIN)/pytest -q -n 2 --tb=no -rN -W ignore $(PYTEST_ARGS) tests/benchmarks/claims

# Rebuilds the policy behind controlbo.minimize. It starts afresh, so that no episode of other code is among its own.
policy: install
	mkdir -p build
	rm -rf build/everyday.db build/policy
	cp docs/examples/everyday.toml build/
	$(BIN)/controlbo collect build/everyday.toml --shots 23040 --workers 2
	$(BIN)/controlbo train build/everyday.toml
	$(BIN)/python -c 'import controlbo; controlbo.Campaign.open("build/everyday.toml").policy().save("controlbo/qmamba/everyday.safetensors")'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into build/site. Any warning fails it. The variable hides the theme's notice of its end of life.
docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# Rewrites the pages of docs/reference that are generated from the code.
reference: install
	$(BIN)/python -m docs.generate

# The two ends of the ranges in pyproject.toml, with nothing pinned. Each downloads a CUDA build of PyTorch, about 3 GB.
# The oldest releases need PYTHON to be 3.11. TORAX holds other packages back, so it has an environment of its own.
newest: INSTALL = $(UV) pip install --resolution highest
oldest: INSTALL = $(UV) pip install --resolution lowest-direct
newest oldest: $(UV)
	rm -rf build/lib  # or setuptools would install modules that have since been deleted
	$(UV) venv --quiet --clear --python $(PYTHON) $(SCRATCH)/$@
	$(INSTALL) --python $(SCRATCH)/$@ --reinstall-package controlbo .
	$(SCRATCH)/$@/bin/python -I tests/installed.py core
	$(INSTALL) --python $(SCRATCH)/$@ '.[$(EXTRAS)]'
	$(SCRATCH)/$@/bin/python -I tests/installed.py $(EXTRAS)
	$(UV) venv --quiet --clear --python $(PYTHON) $(SCRATCH)/$@-torax
	$(INSTALL) --python $(SCRATCH)/$@-torax '.[torax]'
	$(SCRATCH)/$@-torax/bin/python -I tests/installed.py torax

$(UV):
	$(PYTHON) -m venv $(SCRATCH)/uv
	$(SCRATCH)/uv/bin/pip install --quiet uv
