PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint policy

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "controlbo needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/controlbo demo

test: install
	$(BIN)/pytest -n 2 --dist worksteal

# Rebuilds the policy behind controlbo.minimize. It resumes from build/everyday.db, so delete that to start afresh.
policy: install
	mkdir -p build
	cp docs/examples/everyday.toml build/
	$(BIN)/controlbo collect build/everyday.toml --shots 12000 --workers 2
	$(BIN)/controlbo train build/everyday.toml
	$(BIN)/python -c 'import controlbo; controlbo.Campaign.open("build/everyday.toml").policy().save("controlbo/methods/qmamba/everyday.safetensors")'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
