# Every target sets up what it needs in .venv, given Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find src -name '*.py' -o -name '*.pxd')

.PHONY: demo test test-kernel test-lowest lint bench fuzz clean

demo: .venv/built
	@$(BIN)/postlink demo --optimize

test: .venv/built .venv/dev
	$(BIN)/pytest -n auto --dist loadfile

test-kernel: .venv/built .venv/dev
	$(BIN)/pytest -m kernel

# The lowest versions that pyproject.toml allows. The compiled modules use no library's C interface,
# so those in src serve here too.
LOWEST := .venv/lowest
test-lowest: .venv/built
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
	  --requirements pyproject.toml --extra sql --extra cluster
	$(BIN)/uv pip install --quiet --python $(LOWEST) pytest hypothesis
	PYTHONPATH=$(CURDIR)/src POSTLINK_REQUIRE_TOOLS=1 $(LOWEST)/bin/python -m pytest \
	  tests/test_main_commands.py tests/recordings/test_many_inputs.py

lint: .venv/built .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ONLY="tables cgdata" runs some of them.
bench: .venv/built .venv/dev
	$(BIN)/python -m benchmarks $(ONLY)

# make fuzz ONLY="dwarf --seconds 60" runs less than the five minutes for each parser.
fuzz: .venv/built .venv/dev
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m fuzz $(ONLY)

clean:
	rm -rf .venv build dist src/*.egg-info
	find src -name '*.so' -delete

.venv/installed: pyproject.toml
	@echo "Installing into .venv. Compiling takes a few minutes, once."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'setuptools>=77' 'Cython>=3.1'
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

# The libraries of every extra. Installing '.[dev]' would compile postlink a second time.
.venv/dev: .venv/installed
	$(BIN)/python -c 'import tomllib; \
	  extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
	  print(*sum(extras.values(), []), sep="\n")' | grep -v '^postlink' > .venv/extras.txt
	$(BIN)/pip install --quiet --requirement .venv/extras.txt
	touch $@

.venv/built: $(SOURCES) | .venv/installed
	$(if $(shell find $(SOURCES) -newer .venv/installed),$(BIN)/python setup.py -q build_ext --inplace)
	@$(BIN)/python -m compileall -q src
	@touch $@
