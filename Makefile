PYTHON ?= $(shell command -v python3.11 || echo python3)
UV := .tools/bin/uv
SYNC := $(UV) sync --quiet --frozen --python .tools/bin/python

export UV_PROJECT_ENVIRONMENT := .venv
export PATH := $(CURDIR)/.venv/bin:$(PATH)
unexport VIRTUAL_ENV

.PHONY: run test lint docs dev

# Options go in ARGS: make run ARGS="--port 9000", make test ARGS="-k policy".
run: $(UV)
	@$(SYNC) --no-dev --inexact
	@exec .venv/bin/correx serve $(ARGS)

# One process more than there are cores, since many tests wait for a server.
test: dev
	.venv/bin/pytest -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --maxprocesses 8 --dist loadfile $(ARGS)

lint: dev
	.venv/bin/ruff format --check .
	.venv/bin/ruff check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Writes docs/reference/generated from the code.
docs: dev
	.venv/bin/python -m tests.reference

dev: $(UV)
	$(SYNC) --all-extras
	@$(MAKE) --silent .venv/oidc-provider/bin/oidc-provider-mock

# The tests' sign-on provider needs an older Authlib than Correx does, so it has an environment of its own.
.venv/oidc-provider/bin/oidc-provider-mock:
	$(UV) venv --quiet --clear --python .tools/bin/python .venv/oidc-provider
	$(UV) pip install --quiet --python .venv/oidc-provider oidc-provider-mock==0.3.4 authlib==1.6.12

$(UV):
	@test -w . || { echo "Cannot write to $(CURDIR), where the environment goes." >&2; exit 1; }
	@"$(PYTHON)" -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Correx needs Python 3.11 or newer: make PYTHON=/path/to/it")'
	@echo "Installing Correx in this folder, which takes a minute. Its command will be .venv/bin/correx."
	@"$(PYTHON)" -m venv .tools
	@.tools/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.13,<0.14'
