PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint pins

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "spanjudge needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q instrumentation evaluators integration tests/support
	@touch $@

demo: install
	@$(BIN)/spanjudge demo $(ARGS)

# Most tests wait for a server or a child process, so three run at once even on two cores.
test: install
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pin what is installed. A local build tag such as +cpu exists on no other machine.
pins:
	$(BIN)/python -m pip list --format=freeze --exclude spanjudge --exclude pip | sed 's/+.*//' > constraints.txt

# Random secrets for docker-compose.yml: one for each variable that it insists on.
.env:
	@umask 077; for name in $$(grep -o '[A-Z_]*:?run make .env' docker-compose.yml | cut -d: -f1 | sort -u); do \
	    echo "$$name=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(32))')"; \
	done > $@
