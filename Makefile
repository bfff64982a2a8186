# Every target sets up what it needs in .venv. Any python3 will do to start from.
BIN := .venv/bin
UV := .tools/bin/uv
# The first Python of 3.12 or later on the PATH or in pyenv; failing that, uv downloads one.
PYTHON ?= $(shell for p in python3.12 python3.13 $${PYENV_ROOT:-$$HOME/.pyenv}/versions/3.1[23]*/bin/python python3; do \
	"$$p" -c 'import sys; assert sys.version_info >= (3, 12); print(sys.executable)' 2>/dev/null && exit; \
	done; echo 3.12)

.PHONY: demo test test-lowest install

demo: install
	$(BIN)/ssdmm demo

test: .venv/.tested
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# Proves the lower bounds in pyproject.toml: installs each one, outside the checkout, and runs TESTS.
LOWEST ?= $(or $(TMPDIR),/tmp)/ssdmm-lowest
TESTS ?= tests --ignore tests/packaging/test_install.py --ignore tests/packaging/test_notebooks.py
test-lowest: | $(UV)
	$(UV) venv --quiet --clear --python "$(PYTHON)" "$(LOWEST)"
	$(UV) pip install --quiet --python "$(LOWEST)/bin/python" --resolution lowest-direct --editable '.[torch,dask]'
	$(UV) pip install --quiet --python "$(LOWEST)/bin/python" markdown-it-py pytest
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 "$(LOWEST)/bin/pytest" $(TESTS)

install: .venv/.installed

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python "$(PYTHON)" .venv

.venv/.installed: pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/.tested: pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[test,torch,dask]'
	touch $@ .venv/.installed
