# The gateway and the secret helper. Only they speak TLS.

# Debian 12 ships llhttp as C sources, in the package node-llhttp. Later releases have a library.
LLHTTP_SOURCE ?= /usr/share/llhttp
LLHTTP_INCLUDE ?= /usr/share/include/llhttp
LANGUAGE += -isystem $(LLHTTP_INCLUDE) -DLLHTTP_STRICT_MODE=1

GATEWAY_LIBRARIES := -levent_core -lssl -lcrypto -lnghttp2 -lcares -lseccomp -lz -ljansson
ifneq ($(wildcard $(LLHTTP_SOURCE)/llhttp.c),)
LLHTTP := $(patsubst %,$(BUILD)/llhttp/%.o,api http llhttp)
else
GATEWAY_LIBRARIES += -lllhttp
AGENT_LIBRARIES += -lllhttp
endif

$(BUILD)/llhttp/%.o: $(LLHTTP_SOURCE)/%.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -w -c -o $@ $<

# The fuzzer sees into llhttp too.
$(BUILD)/obj/libbailey.a $(BUILD)/sanitized/libbailey.a: $(LLHTTP)
$(BUILD)/fuzzing/libbailey.a: $(subst /llhttp/,/fuzzing/llhttp/,$(LLHTTP))
$(BUILD)/tests/unit/% $(BUILD)/tests/fuzz/%: LIBRARIES += $(GATEWAY_LIBRARIES)

$(BUILD)/fuzzing/llhttp/%.o: $(LLHTTP_SOURCE)/%.c
	@mkdir -p $(@D)
	$(CLANG) $(LANGUAGE) -O1 -g -fsanitize=address,fuzzer-no-link -w -c -o $@ $<
