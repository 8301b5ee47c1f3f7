PYTHON ?= python3
# The framework that `make run` installs and trains with: paddle, torch or jax.
FRAMEWORK ?= paddle
BENCH_ENV ?= .venv-bench

package_paddle := paddlepaddle
package_torch := torch==2.13.0
package_jax := jax
# What a reinstall depends on: the dependencies, and the C kernels.
BUILT_FROM := pyproject.toml setup.py $(wildcard src/headrace/*/*.h src/headrace/*/*/*.[ch] src/headrace/*/*/*/*.[ch])
# One for a single Python version would be imported in place of one for the stable ABI.
FORGET_OLD_BUILDS := @find src -name '_native.cpython-*.so' -delete
FUZZ_FOLDER ?= build/fuzz
FUZZ_PYTHON ?= .venv/bin/python
FUZZ_SEED ?= 1
FUZZ_SECONDS ?= 1200
FUZZ_ROUNDS ?= 1000000000

# The S3 server of the tests. Debian's rclone is too old to have one.
RCLONE := $(if $(shell rclone serve s3 --help 2>/dev/null | grep auth-key),,.venv-rclone/bin/rclone)
WITH_RCLONE := $(if $(RCLONE),PATH="$(CURDIR)/.venv-rclone/bin:$$PATH")

# These are paths. They reach the shell as variables, so that no character in them means anything.
override DATA := $(value DATA)
override COCO := $(value COCO)
export DATA COCO

.PHONY: run test test-cluster test-platforms lint test-gpu fuzz bench clean

run: .venv-run/$(FRAMEWORK)-installed
	@.venv-run/bin/python examples/classify_$(FRAMEWORK).py $${DATA:+"$$DATA"}

# Hundreds of tests start an interpreter, which must not compile the package anew.
test: lint
	.venv/bin/python -m compileall -q src
	.venv/bin/pytest --numprocesses 2 --dist loadfile

# Ranks, object storage and Ray, in a network namespace that has only loopback.
test-cluster: .venv/installed $(RCLONE)
	$(WITH_RCLONE) .venv/bin/python -m benchmarks.loopback .venv/bin/pytest tests/cluster --numprocesses 2 --dist loadfile

# Windows under Wine, Arm under QEMU, and the oldest supported versions. It needs Debian or Ubuntu.
test-platforms: .venv/installed
	tests/platforms/windows.sh
	tests/platforms/arm.sh
	tests/platforms/oldest.sh

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# These two use PYTHON as it is, with its own frameworks and no network. DEVICE=cpu tries them out without a GPU.
.PHONY: bench-gpu gpu-wheels
DEVICE ?= gpu
WHEELS ?= build/wheels
OFFLINE = "$(PYTHON)" -m benchmarks.offline run "$(WHEELS)"

test-gpu:
	HEADRACE_TEST_DEVICE=$(DEVICE) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 XLA_PYTHON_CLIENT_PREALLOCATE=false \
		$(OFFLINE) -m pytest tests/gpu -rsf -W ignore::pytest.PytestConfigWarning

bench-gpu:
	$(OFFLINE) -m benchmarks.gpu --device $(DEVICE) $${DATA:+--photos "$$DATA"} $(ARGS)

# What that Python may lack. FOR_PYTHON is its version, if that differs.
gpu-wheels:
	"$(PYTHON)" -m benchmarks.offline download "$(WHEELS)" $(if $(FOR_PYTHON),--python-version $(FOR_PYTHON))

# Run `make test` once first, for the environment.
fuzz:
	mkdir -p "$(FUZZ_FOLDER)"
	"$(FUZZ_PYTHON)" tests/fuzz/seeds.py "$(FUZZ_FOLDER)"
	$(CC) -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -Isrc/headrace/vision \
		-o "$(FUZZ_FOLDER)/entropy" tests/fuzz/entropy.c $(filter-out %/module.c %/arguments.c,$(wildcard src/headrace/vision/*/*.c src/headrace/vision/*/*/*.c)) -lm
	"$(FUZZ_FOLDER)/entropy" $(FUZZ_SEED) $(FUZZ_ROUNDS) $(FUZZ_SECONDS) "$(FUZZ_FOLDER)"/*.jpg

bench: $(BENCH_ENV)/installed $(RCLONE)
	$(BENCH_ENV)/bin/python -m compileall -q src
	$(WITH_RCLONE) $(BENCH_ENV)/bin/python -m benchmarks $${DATA:+--photos "$$DATA"} $${COCO:+--coco "$$COCO"} $(ARGS)

clean:
	rm -rf .venv .venv-* build dist src/*.egg-info src/headrace/*/*/*.so src/headrace/*/*/*/*.so

.venv-run/%-installed: $(BUILT_FROM)
	$(if $(package_$*),,$(error FRAMEWORK must be paddle, torch or jax))
	$(FORGET_OLD_BUILDS)
	$(PYTHON) -m venv .venv-run
	.venv-run/bin/pip install --quiet --editable . $(package_$*)
	@touch $@

.venv/installed: $(BUILT_FROM)
	$(FORGET_OLD_BUILDS)
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[dev]'
	@touch $@

.venv-rclone/bin/rclone:
	@command -v micromamba >/dev/null || { echo "Install rclone 1.65 or later, or micromamba to fetch it." >&2; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-rclone" --channel conda-forge rclone

# A peer that has no wheel for this machine is left out, and the benchmark says so.
$(BENCH_ENV)/installed: $(BUILT_FROM) benchmarks/peers.txt
	$(FORGET_OLD_BUILDS)
	$(PYTHON) -m venv $(BENCH_ENV)
	$(BENCH_ENV)/bin/pip install --quiet --editable .
	while read -r peer; do $(BENCH_ENV)/bin/pip install --quiet $$peer || true; done < benchmarks/peers.txt
	@touch $@
