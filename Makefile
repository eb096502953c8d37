PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
REFERENCE ?= $(VENV)/reference
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

.PHONY: demo test test-gpu test-reference lint install

demo: install
	$(BIN)/damm demo

# The tests' tensors are too small for threads to pay, so each core takes whole files instead.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

test-gpu: install
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "torch finds no GPU here")'
	$(BIN)/python -m pytest -q -m gpu

test-reference: $(REFERENCE)/.installed
	REFERENCE_PYTHON=$(REFERENCE)/bin/python $(BIN)/python -m pytest -q --confcutdir=tests/reference tests/reference/compare.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || { echo "damm needs Python 3.14: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The makers' own code needs transformers 4. Its environment sees ours behind its own packages, and so shares torch.
$(REFERENCE)/.installed: $(VENV)/.installed tests/reference/requirements.txt tests/reference/originals.txt
	$(BIN)/python -m venv --clear --without-pip $(REFERENCE)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(REFERENCE)/bin/python $(SITE_PACKAGES))/main.pth"
	$(REFERENCE)/bin/python -m pip install --quiet --no-compile --no-warn-conflicts -r tests/reference/requirements.txt
	$(REFERENCE)/bin/python -m pip install --quiet --no-compile --no-deps -r tests/reference/originals.txt
	touch $@
