# uv finds or downloads the interpreter that .python-version names. Without one on the PATH, it is installed in .tools.
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
BIN := .venv/bin
STUDIO := .tools/label-studio

# Installs skip compiling, which is slow for torch, so Python must be free to cache what it does import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-unit test-slow bench lint programs studio lock

setup: .venv/installed

demo: setup
	$(BIN)/labelloop demo --studio-env $(STUDIO) --demo-dir .demo $(if $(FILE),--file "$(FILE)") $(ARGS)

test: setup
	$(MAKE) --jobs 3 programs studio lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# About a minute. It needs no server, download or browser.
test-unit: setup
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m "not integration" \
	  tests/backend tests/models tests/strategies $(ARGS)

# About an hour. ARGS goes to the first run alone.
test-slow: setup programs
	tests/slow/install-programs
	$(BIN)/pytest --within 60 -rP tests/slow tests/live/test_faults.py $(ARGS)
	$(BIN)/pytest --hypothesis-profile long tests/backend/web tests/backend/label_studio/test_config_parser.py
	$(BIN)/pytest tests/live/test_served_order.py --postgres
	$(BIN)/pytest tests/live/test_served_order.py --studio-version 1.20.0
	$(BIN)/pytest tests/live/test_served_order.py --studio-version 1.16.0 -k "not personal_token"

# DATA is the directory of data sets that docs/benchmarks.md describes.
bench: setup
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 RAYON_NUM_THREADS=1 \
	  $(BIN)/python -m benchmarks.speed --again $(or $(DATA),$(error Give DATA=DIRECTORY)) $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

programs:
	tests/install-programs

studio: setup
	$(BIN)/python -c "from backend.demo.label_studio_process import *; install_label_studio(Path('$(STUDIO)'))"

# Pins the latest release of each library.
lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --no-header --no-annotate --extra dev --output-file requirements.lock pyproject.toml

.venv/installed: pyproject.toml requirements.lock .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --constraints requirements.lock --editable ".[dev]"
	touch $@

# It runs outside the checkout, where pyenv would apply .python-version to python3.
.tools/uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.tools/uv"
	.tools/uv/bin/pip install --quiet --constraint requirements.lock uv
