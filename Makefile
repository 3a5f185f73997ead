# Every target sets up .venv by itself. Without make, see the pip commands in README.md.
PYTHON ?= python3
COMPILE ?= false
# One more than the cores of a small machine, because some tests wait for a launcher's clock.
JOBS ?= 3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
EXTRAS := mujoco,atari,dmcontrol,datasets,video,tensorboard,report,onnx,optuna,joblib,slurm,ray,dev
PYTEST := $(BIN)/python -m pytest --quiet --disable-plugin-autoload -p xdist --numprocesses $(JOBS) --dist worksteal

.PHONY: demo test all-tests quick wheel smoke gpu-check gpu-pack gpu-check-packed versions windows lint style types format

demo: .venv/demo
	@$(BIN)/refrl train ppo env=cartpole

# With no cache mypy takes a core for half a minute, so the tests start beside it.
test: style
	@$(MAKE) --no-print-directory --jobs 2 types all-tests

all-tests: .venv/all
	$(PYTEST)

quick: lint
	$(PYTEST) -m "not slow"

wheel: .venv/all
	$(BIN)/python scripts/check_install.py

smoke: .venv/all
	$(BIN)/python -m pytest --quiet tests/test_smoke.py --device $(or $(DEVICE),cpu) --compile $(COMPILE)

gpu-check: .venv/all
	$(BIN)/python scripts/check_gpu.py --device $(or $(DEVICE),cuda)

gpu-pack: .venv/tools
	$(BIN)/python scripts/pack_wheels.py $(OPTIONS)

# On a machine that has torch and no network. Its own environment is left as it is.
gpu-check-packed:
	rm -rf .whl/site
	$(PYTHON) -m pip install --quiet --no-index --no-deps --target .whl/site .whl/*.whl
	PYTHONPATH="$(CURDIR)/.whl/site" $(PYTHON) scripts/check_gpu.py --device $(or $(DEVICE),cuda)

versions: .venv/tools
	$(BIN)/python scripts/check_versions.py $(OPTIONS)

windows: .venv/tools
	$(BIN)/python scripts/check_windows.py

lint: style types

style: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .

# The second pass looks for what Windows' standard library lacks, so it need not read torch again.
types: .venv/all
	MYPYPATH=sota-implementations $(BIN)/mypy refrl scripts $(filter-out %__pycache__/,$(wildcard sota-implementations/*/))
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --no-site-packages refrl \
		$(addprefix --disable-error-code=,misc has-type call-arg unused-ignore)

format: .venv/all
	$(BIN)/ruff check --fix --quiet --exit-zero .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/tools: | $(BIN)/python
	$(PIP) build uv
	@touch $@

.venv/demo: setup.cfg constraints.txt | $(BIN)/python
	@echo "Installing refrl into .venv. This takes a few minutes, once."
	@$(PIP) --editable ".[video]"
	@touch $@

.venv/all: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) --editable ".[$(EXTRAS)]"
	@touch $@ .venv/demo
