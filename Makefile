PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs

demo: .venv/installed
	$(BIN)/catenary demo

# Many tests start a process of their own, which would otherwise parse the sources again.
test: CHOSEN := not slow
test-slow: CHOSEN := slow
test test-slow: .venv/installed-test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n auto --dist worksteal -m "$(CHOSEN)"

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any warning fails it, such as one for a broken link or anchor. Open build/docs/index.html.
docs: .venv/installed-docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
