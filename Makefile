PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
NODE_PACKAGES := node_modules/.package-lock.json

.PHONY: setup demo test lint benchmark

setup: .venv/installed
	@scripts/system-packages.sh

# The extras come second: resolved together, numba-cuda's toolkit pins can push pip back to an older torch.
.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	$(BIN)/pip install --editable ".[dev]"
	touch $@

# Other people's readers of our files. Only tests and benchmarks need them, and so Node.js.
$(NODE_PACKAGES): package-lock.json
	npm ci

demo: setup
	$(BIN)/ns-train tensorf-vm --max-num-iterations 1500

# Small runs gain little from a second thread, so the cores go to two processes.
test: setup $(NODE_PACKAGES)
	@scripts/system-packages.sh --with-browser
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark DATA=path/to/scenes [ONLY="lego mic"] [RELEASED=path/to/a/venv/with/0.1.0]
benchmark: setup $(NODE_PACKAGES)
	$(BIN)/python -m benchmarks --data "$(or $(DATA),$(error Name the folder of scenes: make benchmark DATA=...))" \
		$(if $(RELEASED),--released "$(RELEASED)") \
		$(if $(ONLY),--only $(ONLY))
