PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The Terraform root module that `make deploy` applies.
DEPLOYMENT ?= terraform/example
# The folder of modules for python:// connections.
PLUGINS ?= $(DEPLOYMENT)/plugins
# The optional drivers that the deployed functions get.
EXTRAS ?= mysql aws sftp
# A worker often waits for a server or the disk, so three keep two cores busy.
PARALLEL := -n 3 --dist worksteal

COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make requirements" $(addprefix --extra ,$(EXTRAS))

.PHONY: demo test quick soak mysql lint docs bench cost deploy doctor requirements plugins tools

demo: $(VENV)/.product
	$(BIN)/oceanload demo

# The tests start hundreds of processes, which would each compile the source where Python may not save bytecode.
test: tools
	$(BIN)/python -m compileall -q functions
	$(BIN)/pytest $(PARALLEL)

quick: $(VENV)/.development
	$(BIN)/pytest $(PARALLEL) -m "not slow and not soak"

soak: tools
	$(BIN)/python -m compileall -q functions
	$(BIN)/pytest $(PARALLEL) -m soak --hypothesis-profile soak

mysql: tools
	OCEANLOAD_TEST_MYSQL=1 $(BIN)/pytest -n 2 -k "mysql or mariadb"

lint: $(VENV)/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.development
	$(BIN)/python scripts/generate_reference.py

bench: $(VENV)/.development
	$(BIN)/python scripts/install_tools.py dlt plugin-libraries
	PYTHONPATH=tests $(BIN)/python benchmarks/run.py $(WORK)
	$(if $(WORK),,PYTHONPATH=tests $(BIN)/python benchmarks/rfc_delta.py)
	$(if $(WORK),,PYTHONPATH=tests $(BIN)/python benchmarks/source_bytes.py)
	$(if $(WORK),,PYTHONPATH=tests $(BIN)/python benchmarks/mseg_year.py)
	$(if $(WORK),,PYTHONPATH=tests $(BIN)/python benchmarks/rest_api.py)

deploy:
	@test -n "$(wildcard $(DEPLOYMENT)/*.tfvars)" || \
		{ echo "Copy terraform/example/terraform.tfvars.example to $(DEPLOYMENT)/terraform.tfvars and fill it in."; exit 2; }
	terraform -chdir=$(DEPLOYMENT) init
	terraform -chdir=$(DEPLOYMENT) apply
	@echo "\`make doctor\` creates or migrates the control tables, and runs every kind of load through the deployment."
	@if [ -t 0 ]; then printf 'Run it now? [y/N] '; read answer; [ "$$answer" != y ] || $(MAKE) doctor; fi

# `make doctor DOCTOR=--billing` also prints what BigQuery bills.
doctor: $(VENV)/.product
	PATH="$(abspath $(BIN)):$$PATH" scripts/try_deployment.sh $(DEPLOYMENT) $(DOCTOR)

cost: tools
	OCEANLOAD_TEST_WRITE_COST=1 $(BIN)/pytest -m "" tests/warehouse/test_cost.py

# Keeps the present pins where it can; `make requirements UPGRADE=--upgrade` moves them all.
# The tests run on the versions that are deployed.
requirements: $(BIN)/uv
	$(COMPILE) $(UPGRADE) --generate-hashes --output-file functions/requirements.txt
	$(COMPILE) $(UPGRADE) --extra dev --constraints functions/requirements.txt --output-file requirements-dev.txt

# Pins the requirements.in of a folder of plugins, to the versions that the functions have where they share one.
plugins: $(BIN)/uv
	$(BIN)/uv pip compile $(PLUGINS)/requirements.in --quiet --universal --python-version 3.11 --no-annotate $(UPGRADE) \
		--constraints functions/requirements.txt --generate-hashes --output-file $(PLUGINS)/requirements.txt

tools: $(VENV)/.development
	$(BIN)/python scripts/install_tools.py

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "oceanload needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.product: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints requirements-dev.txt --editable .
	@touch $@

$(VENV)/.development: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraints requirements-dev.txt --editable ".[dev,mysql,aws,sftp]"
	@touch $@
