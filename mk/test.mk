# Tests, linters, the demo and the benchmark. docs/contributing.md says what each covers.

PYTHON ?= /usr/bin/python3
KERNEL ?= 6.12
JOBS := -j$(shell nproc)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

SANITIZE := -g1 -DBAILEY_SANITIZE -fsanitize=address,undefined -fno-sanitize-recover=all
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/test_*.c))
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
BENCH_HELPERS := $(patsubst %,$(BUILD)/tests/%,start_time open_cost compile_time)
HELPERS := $(patsubst %,$(BUILD)/tests/%,probe bound faults) $(BENCH_HELPERS)
SANITIZED := $(addprefix $(BUILD)/sanitized/bin/,$(PROGRAMS))

.PHONY: test test-all test-packages test-programs lint analyzer fuzz demo demo-vm bench e2e-vm

# The packages that only the tests need are installed while the programs are built.
test: ## install what is missing, build, and run the quick suites
ifdef SUITES
	$(MAKE) test-all
else
	scripts/install-deps build
	$(MAKE) $(JOBS) --silent WERROR=1 test-packages all $(BUILD)/sanitized/libbailey.a
	$(MAKE) $(JOBS) --silent WERROR=1 test-programs
	$(PYTHON) tests/run quick
endif

test-all: ## the same for every suite, which takes hours; SUITES="fuzz host-runc" for some
	scripts/install-deps build test guest extra runtimes agents cluster
	$(MAKE) $(JOBS) --silent WERROR=1 all test-programs $(FUZZERS) $(BUILD)/tests/mcp-sdk \
		$(BUILD)/tests/e2b-sdk
	$(PYTHON) tests/run $(or $(SUITES),all)

test-packages:
	scripts/install-deps test guest

test-programs: $(UNIT_TESTS) $(FUZZERS:=-seeds) $(HELPERS) $(SANITIZED) $(BUILD)/tests/claim_time

e2e-vm: all $(HELPERS) ## run the end-to-end suite in the guest; KERNEL=6.1, 6.12 or newest
	tests/vm/run --kernel $(KERNEL) -- $(PYTHON) -m pytest tests/e2e $(ARGS)

fuzz: $(FUZZERS) ## fuzz each target for ten minutes; TARGETS="dns grpc" and DURATION=60 for less
	tests/fuzz/run $(BUILD) $(or $(DURATION),600) $(TARGETS)

demo: ## install what is missing, build, and run a task in a sandbox
	scripts/install-deps build demo
	$(MAKE) $(JOBS) --silent
	scripts/demo

demo-vm: ## the same in the guest, with BPF-LSM
	scripts/install-deps build demo guest
	$(MAKE) $(JOBS) --silent
	tests/vm/run --kernel $(KERNEL) -- scripts/demo </dev/null

bench: ## measure bailey beside its peers; PARTS="start lsm" for some
	scripts/install-deps build bench guest runtimes
	$(MAKE) $(JOBS) --silent all $(HELPERS) $(BUILD)/tests/claim_time $(BUILD)/packaged/bailey
	$(SUDO) env -u SUDO_UID $(if $(ROUNDS),ROUNDS=$(ROUNDS)) tests/bench/run $(PARTS)

$(BUILD)/sanitized/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZE) -MMD -MP -c -o $@ $<

$(BUILD)/fuzzing/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(LANGUAGE) $(WARNINGS) $(SANITIZE) -O1 -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(BUILD)/tests/unit/%: $(BUILD)/sanitized/tests/unit/%.o $(BUILD)/sanitized/libbailey.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ $(LIBRARIES) -lcmocka

$(FUZZERS:=-seeds): $(BUILD)/%-seeds: $(BUILD)/sanitized/%.o $(BUILD)/sanitized/tests/fuzz/replay.o \
		$(BUILD)/sanitized/libbailey.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ $(LIBRARIES)

$(BUILD)/tests/fuzz/%: $(BUILD)/fuzzing/tests/fuzz/%.o $(BUILD)/fuzzing/libbailey.a
	@mkdir -p $(@D)
	$(CLANG) $(SANITIZE) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

# With jansson and libyaml linked statically, their allocations can be made to fail too.
wrapping = $(shell sed -n 's/^WRAP(\(.*\));/-Wl,--wrap=\1/p' $(1))
$(call programs_in,$(BUILD)/sanitized/bin,sanitized)
$(call with_frontend,sanitized): $(BUILD)/sanitized/frontend
$(BUILD)/sanitized/frontend: $(call program,sanitized,daemon/frontend/main)
$(SANITIZED) $(BUILD)/sanitized/frontend: $(BUILD)/sanitized/tests/e2e/sanitized.o
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) $(call wrapping,tests/e2e/sanitized.c) -Wl,--as-needed -o $@ \
		$(filter %.o,$^) $(filter %.a,$^) \
		$(patsubst -lyaml,-l:libyaml.a,$(patsubst -ljansson,-l:libjansson.a,$($(@F)_libraries)))

$(BUILD)/tests/weakened: $(BUILD)/obj/tests/e2e/weakened.o $(call bailey_objects,obj)
	@mkdir -p $(@D)
	$(LINK) $(call wrapping,tests/e2e/weakened.c) -o $@ $^ $(call libraries_of,bailey)

$(BUILD)/tests/probe: $(call objects,obj,tests/e2e/probe.c userspace/probe/calls.c) \
	| $(BUILD)/tests/weakened $(BUILD)/tests/rogue
$(BUILD)/tests/faults: $(BUILD)/obj/tests/e2e/faults.o $(BUILD)/obj/userspace/base/text.o
$(BUILD)/tests/start_time: $(BUILD)/obj/tests/bench/start_time.o
$(BUILD)/tests/open_cost: $(BUILD)/obj/tests/bench/open_cost.o
$(BUILD)/tests/compile_time: $(BUILD)/obj/tests/bench/compile_time.o $(BUILD)/obj/libbailey.a
$(BUILD)/tests/bound: $(BUILD)/obj/tests/e2e/bound.o $(BUILD)/obj/libbailey.a
$(HELPERS):
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBRARIES)

C_FILES = $(shell find bpf vmlinux userspace tests -name '*.[ch]')
tidy_stamps = $(patsubst %.c,$(BUILD)/$(1)/%.ok,$(filter %.c,$(C_FILES))) $(BUILD)/$(1)/casting.ok
scripts_for = $(shell grep -rlIE '^\#!.*$(1)$$' .ci deploy scripts tests)

# clang-tidy's analyzer takes twice as long as its other checks together, so it has a target of its
# own. Its usual budget for each function would make it four times as slow again.
BUDGET := $(if $(WHOLE),,-Xclang -analyzer-config -Xclang max-nodes=20000)
$(BUILD)/tidy/%: CHECKS = --checks=-clang-analyzer-*
$(BUILD)/tidy/% $(BUILD)/analyzed/%: TIDY_FLAGS = $(LANGUAGE)
$(BUILD)/tidy/bpf/% $(BUILD)/analyzed/bpf/%: TIDY_FLAGS = $(BPF_LANGUAGE)
$(BUILD)/tidy/casting.ok $(BUILD)/analyzed/casting.ok: TIDY_FLAGS = $(BPF_LANGUAGE) -DBLY_CASTS
TIDY_INPUTS = $(filter %.h,$(C_FILES)) .clang-tidy $(BUILD)/bpf_version.h $(MESSAGES:.o=.h)

define tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $(CHECKS) $< -- $(TIDY_FLAGS) $(BUDGET) >$@.log 2>&1 && touch $@ || \
		{ cat $@.log; false; }
endef

$(BUILD)/tidy/%.ok: %.c $(TIDY_INPUTS)
	$(tidy)

$(BUILD)/analyzed/%.ok: %.c $(TIDY_INPUTS)
	$(tidy)

$(BUILD)/tidy/casting.ok $(BUILD)/analyzed/casting.ok: bpf/lsm.bpf.c $(TIDY_INPUTS)
	$(tidy)

analyzer: $(call tidy_stamps,analyzed) ## run clang-tidy with its static analyzer

lint: $(call tidy_stamps,tidy) ## run the formatter's check, the linters and the type checker
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) -m flake8 tests $(call scripts_for,python3)
	$(PYTHON) -m mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy tests/run
	$(PYTHON) -m mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy tests/vm/run \
		tests/vm/make-root $(wildcard tests/vm/*.py)
	$(PYTHON) -m mypy --strict --cache-dir $(BUILD)/mypy --ignore-missing-imports \
		--scripts-are-modules tests/bench/run $(wildcard tests/bench/*.py)
	$(PYTHON) -m mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy scripts/check-includes
	$(PYTHON) -m mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy scripts/make-manuals
	shellcheck $(call scripts_for,sh)
	scripts/check-includes
