# `bailey verify`, the program that it runs, and the test build that it must find fault with.

VERIFY_OBJECTS := $(call objects,obj,$(wildcard userspace/verify/*.c))

all: $(BUILD)/bailey-probe

$(BUILD)/bailey: $(VERIFY_OBJECTS)

$(BUILD)/bailey-probe: $(call objects,obj,$(wildcard userspace/probe/*.c) \
		userspace/gateway/dns_message.c $(HELPER_SOURCES))
	$(LINK) -o $@ $^ -lssl -lcrypto -lresolv -ljansson

# The end-to-end tests make the same calls.
$(BUILD)/tests/probe: $(BUILD)/obj/userspace/probe/calls.o | $(BUILD)/tests/weakened

WRAPPED = $(shell sed -n 's/^WRAP(\(.*\));/\1/p' tests/e2e/weakened.c)

$(BUILD)/tests/weakened: $(VERIFY_OBJECTS) $(call api_objects,obj) \
		$(call objects,obj,tests/e2e/weakened.c $(CLI_SOURCES) $(REVIEW_SOURCES) $(SOURCES))
	@mkdir -p $(@D)
	$(LINK) $(WRAPPED:%=-Wl,--wrap=%) -o $@ $^ $(CLI_LIBRARIES) $(API_LIBRARIES)
