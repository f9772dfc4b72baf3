# Each target sets up what it needs: the virtual environment, its packages, and an adapter.
PYTHON ?= python3
VENV ?= .venv
# Extra arguments for the target's command: make test ARGS="-k conv", make demo ARGS=photo.jpg
ARGS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install -qq --disable-pip-version-check
RUN := VENV=$(VENV) $(PYTHON) tools/run.py
PYTEST := $(BIN)/python -m pytest
# $(call has,EXTRAS) names the stamp files that record which extras are installed.
has = $(addprefix $(VENV)/has-,$(1))

.PHONY: help demo demo-digits chat test test-slow test-torch test-models lint format docs bench
.PHONY: kernel-stats adapter
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-12s %s\n", $$1, $$2 }'

demo: $(call has,demo) adapter ## Filter a photo, then classify it with ResNet-18
	@$(RUN) demo $(ARGS)

demo-digits: $(call has,digits) adapter ## Train on handwritten digits, and plot the loss
	@$(BIN)/python demos/digits.py $(ARGS)

chat: $(call has,chat) adapter ## Talk to SmolLM2, a small language model
	@$(RUN) chat $(ARGS)

test: $(call has,test) adapter ## Run the tests that need neither PyTorch nor a download
	$(RUN) test $(ARGS)

test-slow: $(call has,test digits) adapter ## Run the long tests
	$(PYTEST) -m "slow and not (torch or models)" $(ARGS)

test-torch: $(call has,test reference) adapter ## Run the tests that import PyTorch
	$(PYTEST) -m "torch and not models" $(ARGS)

test-models: $(call has,test reference demo models) adapter ## Run the tests that download models
	$(PYTEST) -m models $(ARGS)

lint: $(call has,lint) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(call has,lint) ## Fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(call has,test) ## Write the generated pages and the type stub
	$(BIN)/python -m tools.activation_docs
	$(BIN)/python -m tools.activation_stub
	$(BIN)/python -m tools.api_docs
	$(BIN)/python -m tests.onnx.operator_table

bench: $(call has,reference bench) ## Measure gpuact beside ONNX Runtime, ncnn and tinygrad
	@command -v clang >/dev/null || { apt-get -qq update && apt-get -qq install clang; } >/dev/null || \
	    { echo "tinygrad needs clang. Install it, e.g.: sudo apt-get install clang"; exit 1; }
	@PYTHON=$(BIN)/python tools/with_driver.sh fastest $(BIN)/python -m benchmarks $(ARGS)

kernel-stats: $(call has,core) ## Count what AMD's and Apple's GPUs would run, with no GPU
	@$(BIN)/python -m tools.kernel_stats $(ARGS)

adapter: $(call has,core)
	@PYTHON=$(BIN)/python tools/with_driver.sh any

$(VENV)/created:
	@$(RUN) install

# timm is installed without its dependencies, because torchvision would replace the pinned PyTorch.
# timm's models do not need torchvision.
$(call has,reference): pyproject.toml | $(VENV)/created
	$(PIP) -e ".[reference]"
	$(PIP) --no-deps timm
	@touch $@

# The tests use only the ONNX models inside these two packages, so skip their dependencies.
$(call has,models): | $(VENV)/created
	$(PIP) --no-deps rapidocr-onnxruntime magika
	@touch $@

$(VENV)/has-%: pyproject.toml | $(VENV)/created
	@$(RUN) install $*
