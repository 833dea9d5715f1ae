PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: study test examples lint setup

study: $(VENV)/peers
	$(BIN)/pytest bench --benchmark-autosave $(ARGS)

test: setup
	$(BIN)/pytest $(ARGS)

examples: setup
	$(BIN)/pytest --doctest-modules gdperf

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev,ames,dask]"
	touch $@

# One at a time, so that a peer with no wheel for this machine is the only one left out.
$(VENV)/peers: $(VENV)/installed
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*project['optional-dependencies']['peers'], sep='\n')" | \
	while read -r peer; do \
		$(BIN)/pip install --quiet --only-binary :all: --editable . "$$peer" || \
			echo "The study goes on without $$peer, which could not be installed."; \
	done
	touch $@
