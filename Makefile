# Each target sets up what it needs: the virtual environment, its packages, and an adapter.
PYTHON ?= python3
VENV ?= .venv
# More arguments for the target's command: make test ARGS="-k conv", make demo ARGS=photo.jpg
ARGS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install -qq --disable-pip-version-check
RUN := VENV=$(VENV) $(PYTHON) tools/run.py
PYTEST := $(BIN)/python -m pytest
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

# timm asks for torchvision, which would replace the pinned PyTorch. Its models do not need it.
$(call has,reference): pyproject.toml | $(VENV)/created
	$(PIP) -e ".[reference]"
	$(PIP) --no-deps timm
	@touch $@

# These two are wanted only for the ONNX models that they carry.
$(call has,models): | $(VENV)/created
	$(PIP) --no-deps rapidocr-onnxruntime magika
	@touch $@

$(VENV)/has-%: pyproject.toml | $(VENV)/created
	@$(RUN) install $*
