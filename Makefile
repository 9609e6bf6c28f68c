PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OP ?= focalloss_grad
CONFIG ?= configs/nightly.yaml

# Values reach the shell through the environment, so that brackets, spaces and quotes in them stay text.
export OP TARGET SHAPE DTYPE TRIALS CONFIG
WORKLOAD = "$$OP" $(if $(TARGET),--target "$$TARGET") $(if $(SHAPE),--shape "$$SHAPE") $(if $(DTYPE),--dtype "$$DTYPE")

.PHONY: install tune verify nightly test test-slow test-mindspore lint bench

install: $(VENV)/.installed

tune: $(VENV)/.installed
	@$(BIN)/veritune tune $(WORKLOAD) $(if $(TRIALS),--trials "$$TRIALS") $(ARGS)

verify: $(VENV)/.installed
	@$(BIN)/veritune verify $(WORKLOAD) $(ARGS)

nightly: $(VENV)/.installed
	@$(BIN)/veritune nightly "$$CONFIG" $(ARGS)

test: MARKS = not slow
test-slow: MARKS = slow
test test-slow: $(VENV)/.installed-test $(VENV)/.mx-driving
	$(BIN)/veritune doctor --set-up
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "$(MARKS)" $(ARGS)

# MindSpore needs NumPy 1, so it has an environment of its own, which also shows that an export needs no Veritune.
test-mindspore: $(VENV)/.installed $(VENV)-mindspore/.installed
	$(VENV)-mindspore/bin/python tests/exports/in_mindspore.py $(BIN)/veritune

$(VENV)-mindspore/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install mindspore==2.10.0 "numpy<2"
	@touch $@

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.cpu.frameworks $(ARGS)

# pip's output goes to a log, which is shown only if it fails, and a dot stands for each package. All of this is on
# standard error, so that `ARGS=--json` leaves one JSON object on standard output.
define pip_install
	@rm -f $@
	@printf 'Installing %s into %s ' '$(1)' '$(VENV)' >&2
	@{ PYTHONUNBUFFERED=1 $(BIN)/pip install $(2) 2>&1 && touch $@; } | tee $(VENV)/install.log | while read -r line; do \
		case "$$line" in Collecting*) printf . ;; "Installing collected"*) printf ' unpacking ...' ;; esac; done >&2
	@test -f $@ && echo ' done' >&2 || { echo ' failed:'; tail -n 30 $(VENV)/install.log; false; } >&2
endef

$(VENV)/.installed: setup.cfg
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Veritune needs Python 3.11 or newer: set PYTHON")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@mkdir -p results  # setup.cfg packages it
	$(call pip_install,Veritune,--editable .)
	@$(BIN)/python -m compileall -q harness >&2

# The tests read its Ascend C kernels and never import it, so it goes to a folder of its own, without its dependencies.
$(VENV)/.mx-driving: $(VENV)/.installed
	$(call pip_install,mx-driving,--no-deps --upgrade --target $(VENV)/mx-driving --only-binary :all: \
		--platform manylinux2014_x86_64 --python-version 3.11 mx-driving==26.2.0.post2)

$(VENV)/.installed-%: $(VENV)/.installed constraints.txt
	$(call pip_install,the $* extra,--constraint constraints.txt --editable ".[$*]")
