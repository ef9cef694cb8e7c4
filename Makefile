# Every target sets up what it needs in .venv, given Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
SHELL := bash
.SHELLFLAGS := -o pipefail -c
SOURCES := $(shell find src -name '*.py' -o -name '*.pxd')
# Of a build's long log, show the line for each module, or the end if it fails.
export PYTHONUNBUFFERED := 1
PROGRESS = 2>&1 | tee .venv/build.log \
  | { grep --line-buffered -E "Cythonizing|building '|^Collecting|^Installing" || true; } \
  || { tail -n 30 .venv/build.log; false; }

.PHONY: demo wheel test test-kernel test-lowest test-wheel lint bench fuzz clean

demo: .venv/built
	@$(BIN)/postlink demo --optimize

# The wheel is built from the source archive, which shows that the archive is whole. It is not
# stripped, since the demo program in it needs its symbols.
wheel: .venv/created
	$(BIN)/pip install --quiet auditwheel build patchelf
	rm -rf dist build/wheel
	$(BIN)/python -m build --outdir build/wheel $(PROGRESS)
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
	mv build/wheel/*.tar.gz dist

test: .venv/built .venv/dev
	$(BIN)/pytest -n auto --dist loadfile

test-kernel: .venv/built .venv/dev
	$(BIN)/pytest -m kernel

test-wheel: wheel .venv/built .venv/dev
	$(BIN)/pytest -m wheel tests/test_wheel.py

# The lowest versions that pyproject.toml allows. The compiled modules use no library's C interface,
# so those in src serve here too.
LOWEST := .venv/lowest
test-lowest: .venv/built .venv/dev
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

.venv/created:
	$(PYTHON) -m venv .venv
	@touch $@

.venv/installed: pyproject.toml setup.py | .venv/created
	@echo "Installing into .venv. Compiling takes about a minute on two cores, once."
	@find src -name '*.so' -delete
	@$(BIN)/pip install --quiet --upgrade 'setuptools>=77' 'Cython>=3.1'
	@$(BIN)/pip install --verbose --no-build-isolation --editable . $(PROGRESS)
	@touch $@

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
