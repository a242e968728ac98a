# `make` builds build/bailey. `make help` lists the other targets.

VERSION := 0.1.0
BUILD ?= build
CLANG ?= clang
INIT_CC ?= musl-gcc
CFLAGS ?= -O2 -g
# A cross build sets these: the target's root folder, and the command that runs its programs.
SYSROOT :=
EMULATOR :=

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wvla $(if $(WERROR),-Werror)
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection \
	$(if $(filter -O0,$(CFLAGS)),,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
KIND = $(firstword $(subst /, ,$(@:$(BUILD)/%=%)))
# A plain char would be unsigned on arm64, and the parsers are fuzzed only where it is signed.
LANGUAGE = -std=gnu17 -fsigned-char -D_GNU_SOURCE -Iuserspace -iquote bpf -iquote $(BUILD) \
	-DBUILD_DIR='"$(BUILD)"' -DOBJECT_DIR='"$(BUILD)/$(KIND)"' -DBAILEY_VERSION='"$(VERSION)"'
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) $(CFLAGS) -pie -Wl,-z,relro,-z,now -Wl,--as-needed $(LDFLAGS)
LIBRARIES := -lbpf -lcap -lyaml -ljansson -lmd -lmnl -levent_core -lz

BPF_LANGUAGE = -target bpf -mcpu=v3 -std=gnu17 -iquote bpf -iquote vmlinux $(SYSROOT:%=--sysroot=%) \
	-idirafter $(SYSROOT)/usr/include/$(shell $(CC) -print-multiarch)

# All but the programs' own main.c goes into one archive, from which each links only what it calls.
# Of the init's folder, that is what the supervisor shares with it.
SOURCES := $(filter-out %main.c %/frontend_program.c %/hash_openssl.c userspace/init/% \
	userspace/probe/% userspace/enforce/seccomp/% userspace/vm/shim/%,\
	$(wildcard userspace/*/*.c userspace/*/*/*.c)) $(addprefix userspace/init/,channel.c tree_reader.c tree_writer.c)
MESSAGES := $(patsubst userspace/%.proto,$(BUILD)/%.pb-c.o,$(wildcard userspace/*/*.proto))
BPF_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard bpf/*.bpf.c)) $(BUILD)/bpf/lsm_casting.bpf.o
FILTERS := $(patsubst %,$(BUILD)/seccomp/%.bpf,with-memfd without-memfd modes)

objects = $(patsubst %.c,$(BUILD)/$(1)/%.o,$(2))
# Nothing calls json_memory.c, which has only a constructor, so the archive would leave it out.
program = $(patsubst %,$(BUILD)/$(1)/userspace/%.o,$(2) base/json_memory) $(BUILD)/$(1)/libbailey.a

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean help

all: ## build the programs

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(BUILD)/%/libbailey.a: $(addprefix $(BUILD)/%/,$(SOURCES:.c=.o)) $(MESSAGES)
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/%.pb-c.c $(BUILD)/%.pb-c.h: userspace/%.proto
	@mkdir -p $(@D)
	protoc-c -I$(<D) --c_out=$(@D) $<

$(BUILD)/%.pb-c.o: $(BUILD)/%.pb-c.c
	$(CC) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

MESSAGE_USERS := $(wildcard $(patsubst %,userspace/%/*.c,api cli daemon daemon/frontend daemon/http node) \
	tests/bench/*.c tests/fuzz/*.c tests/unit/*/*.c)
$(foreach kind,obj sanitized fuzzing,$(call objects,$(kind),$(MESSAGE_USERS))): | $(MESSAGES:.o=.h)

# What is built into the program, in every kind of build.
embedding = $(foreach kind,obj sanitized fuzzing,$(BUILD)/$(kind)/userspace/$(1).o)
$(call embedding,policy/merge): $(wildcard policy/*.yaml policy/levels/*.yaml)
$(call embedding,enforce/programs): $(BPF_OBJECTS) $(BUILD)/bpf_version.h
$(call embedding,enforce/confine): $(FILTERS)
$(call embedding,sandbox/substrate/namespaces): $(BUILD)/init/bailey-init
$(call embedding,sandbox/substrate/gvisor): $(BUILD)/init/shim.so

# BTF needs -g. The rest of the debugging data is dropped, and no path of the build is kept.
define compile_bpf
	@mkdir -p $(@D)
	$(CLANG) $(BPF_LANGUAGE) $(1) $(WARNINGS) -O2 -g -fdebug-compilation-dir=. -c -o $@ $<
	llvm-strip --strip-debug $@
endef

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h vmlinux/*.h)
	$(call compile_bpf)

$(BUILD)/bpf/%_casting.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h vmlinux/*.h)
	$(call compile_bpf,-DBLY_CASTS)

$(BUILD)/bpf_version.h: $(BPF_OBJECTS)
	printf '#define BPF_VERSION "v1-%.16s"\n' "$$(cat $^ | sha256sum)" >$@

$(BUILD)/seccomp/generate: userspace/enforce/seccomp/generate.c userspace/base/filter_ids.h
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O1 -o $@ $< -lseccomp

$(BUILD)/seccomp/%.bpf: $(BUILD)/seccomp/generate
	$(EMULATOR) $< $* >$@

# Every sandbox has a copy of the init, so it is linked against a small C library. musl-gcc takes
# -static-pie for a dynamic link, so that is spelled out.
$(BUILD)/init/bailey-init: $(wildcard userspace/init/*.[ch] userspace/base/*.h) Makefile \
		$(patsubst %,userspace/base/%.c,error fd path shortage text)
	@mkdir -p $(@D)
	$(INIT_CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) -Os -s -ffunction-sections -fdata-sections \
		-fno-asynchronous-unwind-tables -nostartfiles -pie \
		-Wl,-static,--no-dynamic-linker,--gc-sections,-z,relro,-z,now,-z,text -o $@ \
		-l:rcrt1.o -l:crti.o $(filter %.c,$^) -lc -l:crtn.o

$(BUILD)/init/shim.so: userspace/init/shim/stat.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -Os -s -shared -fPIC -nostdlib -fno-stack-protector \
		-Wl,-z,noseparate-code -o $@ $<

# The folder itself stays, since in a sandbox it may be a mount point.
clean: ## remove what was built
	rm -rf $(BUILD)/*

help: ## show this list
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile mk/*.mk | expand -t 14

# Each adds to what is known before it.
include $(patsubst %,mk/%.mk,agent gateway kubernetes microvm policy programs install test arm64)
-include $(shell find $(BUILD) -type f -name '*.d' 2>/dev/null)
