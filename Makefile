# Each target sets up what it needs. Only Python 3.11+ and make are assumed, Chromium for `test-browser`
# and Go for `integration`.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
UV := .venv/bin/uv
# Without cached bytecode every process compiles every import, which slows the tests and skews the benchmarks.
export UV_COMPILE_BYTECODE := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint reference site test-browser test-frameworks test-oldest test-newest test-presidio integration bench

demo: .venv/installed
	.venv/bin/otel-trajectory demo

test: .venv/developing
	.venv/bin/pytest -n auto -m "not browser"

lint: .venv/developing
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

reference: .venv/developing
	.venv/bin/python tools/reference/generate.py
	.venv/bin/otel-trajectory export --schema > docs/trajectory.schema.json

site: .venv-site/installed
	.venv-site/bin/zensical build --clean --strict

test-browser: .venv/developing
	.venv/bin/pytest -n auto -m browser tests/server

test-frameworks: .venv-frameworks/installed
	.venv-frameworks/bin/pytest tests/frameworks

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -n auto tests/recording tests/exporters tests/otlp tests/importers tests/replaying

test-newest: .venv-newest/installed
	.venv-newest/bin/pytest -n auto -m "not browser"

test-presidio: .venv-presidio/installed
	.venv-presidio/bin/pytest tests/integration/test_presidio.py

integration: .venv/developing site
	.venv/bin/pytest tests/integration --ignore tests/integration/test_presidio.py

bench: .venv/developing
	.venv/bin/python -m benchmarks $(ARGS)

$(UV):
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet uv

.venv/installed: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python .venv --editable '.[server]'
	touch $@

.venv/developing: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python .venv --editable '.[dev]'
	touch $@

.venv-frameworks/installed: pyproject.toml | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[server]' --group frameworks
	touch $@

.venv-presidio/installed: pyproject.toml | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[dev,presidio]'
	touch $@

.venv-site/installed: pyproject.toml | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(UV) pip install --quiet --python $(@D) --group site
	touch $@

.venv-oldest/installed: pyproject.toml | $(UV)
	$(PYTHON) -m venv --without-pip $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[dev]' 'opentelemetry-sdk==1.39.*'
	touch $@

.venv-newest/installed: pyproject.toml | $(UV)
	$(NEWEST_PYTHON) -m venv --without-pip $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[dev]'
	touch $@
