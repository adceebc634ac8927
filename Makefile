PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --durations 10
# A marker expression that narrows a slow suite. For example: make test-slow ONLY=full
AND_ONLY := $(if $(ONLY), and ($(ONLY)))

.PHONY: demo test test-gate test-slow test-cluster test-registry test-install test-kernels lint soak fuzz bench bench-quality bench-kafka

demo: .venv/has-core
	@$(BIN)/streamnb demo

test: .venv/has-test
	$(PYTEST) -n 3 --dist worksteal -m "not slow and not install"

# The slow tests that every run of CI includes, from all the suites below.
test-gate: .venv/has-test
	$(PYTEST) -n 3 --dist worksteal -m "slow and not full"

# One real broker, Prometheus, crashes at each step in turn, and files of hundreds of megabytes.
test-slow: .venv/has-test
	$(PYTEST) -n 3 --dist worksteal --ignore tests/cluster --ignore tests/registry -m "slow$(AND_ONLY)"

# Three brokers with stock defaults, SCRAM and ACLs. Each failover takes the brokers' own timeouts, so this is slow.
test-cluster: .venv/has-test
	$(PYTEST) tests/cluster -n 2 --dist loadgroup -m "slow$(AND_ONLY)"

# A real schema registry and Kafka Connect's converter, beside one broker.
test-registry: .venv/has-test
	$(PYTEST) tests/registry -m "slow$(AND_ONLY)"

# Installs a built wheel, and a git URL, outside the checkout. Each compiles afresh, so this is not part of `test`.
test-install: .venv/has-test
	$(PYTEST) tests/test_install.py -n 2 -m "install$(AND_ONLY)"

# Fills the tests' cache of kernels, as any run of pytest does first. CI does it beside other work: it takes one core.
test-kernels: .venv/has-test
	$(BIN)/python -c 'from tests.conftest import compile_kernels; compile_kernels()'

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# See docs/contributing.md. For example: make soak SEEDS="2 3" SOAK="--clients confluent --faults 10"
SEEDS ?= 1
soak: .venv/has-test
	$(BIN)/python -m tests.soak --seeds $(SEEDS) $(SOAK)

fuzz: .venv/has-fuzz
	$(BIN)/python -m tests.fuzz.run

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.speed
	.venv-bench/bin/python -m benchmarks.options
	.venv-bench/bin/python -m benchmarks.learning
	.venv-bench/bin/python -m benchmarks.decoders
	.venv-bench/bin/python -m benchmarks.wire_formats
	.venv-bench/bin/python -m benchmarks.growth
	.venv-bench/bin/python -m benchmarks.past cost memory
	.venv-bench/bin/python -m benchmarks.service
	.venv-bench/bin/python -m benchmarks.api
	.venv-bench/bin/python -m benchmarks.console

bench-quality: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.quality
	.venv-bench/bin/python -m benchmarks.disguises
	.venv-bench/bin/python -m benchmarks.frontier
	.venv-bench/bin/python -m benchmarks.decisions
	.venv-bench/bin/python -m benchmarks.history
	.venv-bench/bin/python -m benchmarks.pieces
	.venv-bench/bin/python -m benchmarks.past floods historian
	.venv-bench/bin/python -m benchmarks.episodes
	.venv-bench/bin/python -m benchmarks.input_health
	.venv-bench/bin/python -m benchmarks.mail

bench-kafka: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.on_kafka
	.venv-bench/bin/python -m benchmarks.cluster
	.venv-bench/bin/python -m benchmarks.distance

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "streamnb needs Python 3.11 to 3.14: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

# The peers pin old versions of streamnb's own dependencies, so they get an environment of their own.
.venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --editable '.[bench]'
	@touch $@
