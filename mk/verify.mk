# `bailey verify`, and the program that it runs.

VERIFY_SOURCES := $(wildcard userspace/verify/*.c)

all: $(BUILD)/bailey-probe

$(BUILD)/bailey-probe: $(call objects,obj,$(wildcard userspace/probe/*.c) \
		userspace/gateway/dns_message.c $(HELPER_SOURCES))
	$(LINK) -o $@ $^ -lssl -lcrypto -lresolv -ljansson
