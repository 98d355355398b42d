PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY = 1
export OPENVINO_TELEMETRY_OPTOUT = 1
export HF_HUB_DISABLE_TELEMETRY = 1
# Tests start many interpreters, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint interop docs bench

demo: .venv/.ready
	$(BIN)/python examples/demo.py

test: .venv/.ready
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

test-slow: .venv/.ready
	$(BIN)/python -m pytest -m slow --timeout 1200 --numprocesses 2 --dist loadfile

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

interop: .venv/.ready
	set -e; for check in .ci/interop/*.sh; do echo "== $$check"; bash $$check; done

docs: .venv/.ready
	$(BIN)/mkdocs build --strict

bench: .venv/.ready
	$(BIN)/python -m benchmarks $(ONLY)

.venv/.ready: pyproject.toml constraints.txt requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv \
		--constraint constraints.txt --requirement requirements/dev.txt
	touch $@
