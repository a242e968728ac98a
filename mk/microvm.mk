# The programs of a microVM. userspace/vm/terms.h says what each is for.

VM_PROGRAMS := $(BUILD)/bailey-vm $(BUILD)/bailey-guest

all: $(VM_PROGRAMS)

$(call embedding,vm/qemu): $(BUILD)/vm/shim.so
$(call embedding,vm/guest/sandbox): $(BUILD)/init/bailey-init

$(BUILD)/vm/shim.so: userspace/vm/shim/open.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -Os -s -shared -fPIC -o $@ $<

# It runs in the sandbox's root, which need not have a C library.
$(BUILD)/bailey-vm: $(BUILD)/obj/userspace/vm/host/main.o $(BUILD)/obj/libbailey.a
	$(CC) $(CFLAGS) -static-pie -Wl,-z,relro,-z,now $(LDFLAGS) -o $@ $^

$(BUILD)/bailey-guest: $(BUILD)/obj/userspace/vm/guest/main.o $(BUILD)/obj/libbailey.a
	$(LINK) -o $@ $^ $(LIBRARIES)

# A guest that ignores its own rules.
$(BUILD)/tests/rogue: $(call objects,obj,tests/e2e/rogue.c userspace/vm/guest/main.c) \
		$(BUILD)/obj/libbailey.a
	@mkdir -p $(@D)
	$(LINK) $(call wrapping,tests/e2e/rogue.c) -o $@ $^ $(LIBRARIES) -lseccomp
