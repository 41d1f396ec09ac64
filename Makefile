BIN := .venv/bin
# The lab needs an engine that answers, or root's rights to start one.
AS_LAB = $(shell [ "$$(id -u)" = 0 ] || docker info >/dev/null 2>&1 || echo sudo -E)
LAB = $(AS_LAB) $(BIN)/glmctl -i build/lab.yaml

.PHONY: demo test lint lab lab-down lock setup-demo setup-test

demo: lab  ## Train GLM across two lab hosts, on the CPU
	$(LAB) launch smoke
	@echo "The lab is still up, with its inventory in build/lab.yaml. 'make lab-down' removes it."

test: setup-test
	$(AS_LAB) $(BIN)/pytest -n 2 --dist loadgroup $(TESTS)

lint: setup-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

lab: setup-demo
	@mkdir -p build
	$(LAB) lab up --nodes 2
	$(LAB) swarm up

lab-down: setup-demo
	$(LAB) lab down

lock:  ## Needs uv
	uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

setup-demo setup-test: setup-%:
	@sh scripts/setup.sh $*
