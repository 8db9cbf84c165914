# Each target makes the virtual environment that it needs.
PYTHON ?= python3

.PHONY: demo test test-system lint

demo: .venv-demo/ready
	.venv-demo/bin/evenhand demo --out out

test: .venv/ready
	OMP_NUM_THREADS=1 .venv/bin/pytest -n auto --dist loadfile -m "not system"

# Needs Java 17, Chromium, Firefox, Redis and Python 3.15 beside 3.14.
test-system: .venv/ready-system
	.venv/bin/pytest -n 2 --dist loadfile -m system

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv-demo/ready: pyproject.toml
	@echo "Installing evenhand, once."
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

.venv/ready: pyproject.toml
	@echo "Installing evenhand with PyTorch and the test tools, once. This can take minutes."
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet uv
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv --editable ".[dev]"
	touch $@

.venv/ready-system: .venv/ready
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv --editable ".[dev,spark,system,text]"
	touch $@
