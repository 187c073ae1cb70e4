PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs paper package

demo: .venv/installed
	$(BIN)/python -m experiments.demo

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/installed
	$(BIN)/python -m pytest -n 2 -m slow

lint: .venv/installed
	$(BIN)/pip install --quiet --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/pyright

docs: .venv/installed
	$(BIN)/pip install --quiet --group docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

paper: .venv/installed
	$(BIN)/python -m experiments.paper_denoising
	$(BIN)/python -m experiments.paper_classification

package: .venv/installed
	$(BIN)/pip install --quiet --group package
	rm -rf dist
	$(BIN)/python -m build
	.ci/try-install $(BIN)/python "$$(realpath dist/*.whl)[cli]"
	.ci/try-install $(BIN)/python "jaxhmt[cli] @ git+file://$(CURDIR)"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[cli]" --group test
	touch $@
