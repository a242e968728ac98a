# The gateway and the secret helper. Only they link a TLS library.

# Debian 12 ships llhttp as C sources, in the package node-llhttp. Later releases have a library.
LLHTTP_SOURCE ?= /usr/share/llhttp
LLHTTP_INCLUDE ?= /usr/share/include/llhttp
LANGUAGE += -isystem $(LLHTTP_INCLUDE) -DLLHTTP_STRICT_MODE=1

GATEWAY_SOURCES := $(filter-out %/main.c,$(wildcard userspace/gateway/*.c))
SECRETS_SOURCES := $(filter-out %/main.c,$(wildcard userspace/secrets/*.c))
HELPER_SOURCES := $(wildcard userspace/base/*.c) \
	$(patsubst %,userspace/policy/%.c,address credential egress egress_parcel secret_source url url_path)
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

# Unit tests and fuzz targets link the helpers' code too, and the fuzzer sees into llhttp.
$(BUILD)/sanitized/libbailey.a: $(call objects,sanitized,$(GATEWAY_SOURCES) $(SECRETS_SOURCES)) $(LLHTTP)
$(BUILD)/fuzzing/libbailey.a: $(call objects,fuzzing,$(GATEWAY_SOURCES) $(SECRETS_SOURCES)) \
	$(subst /llhttp/,/fuzzing/llhttp/,$(LLHTTP))
$(BUILD)/tests/unit/% $(BUILD)/tests/fuzz/%: LIBRARIES += $(GATEWAY_LIBRARIES)

$(BUILD)/fuzzing/llhttp/%.o: $(LLHTTP_SOURCE)/%.c
	@mkdir -p $(@D)
	$(CLANG) $(LANGUAGE) -O1 -g -fsanitize=address,fuzzer-no-link -w -c -o $@ $<
