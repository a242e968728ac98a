# bailey, baileyd and their two helpers. The package and the tests link them in ways of their own.

PROGRAMS := bailey baileyd bailey-gateway bailey-secrets

# $(1) is the kind of object.
bailey_objects = $(call api_objects,$(1)) $(call objects,$(1),$(CLI_SOURCES) $(SOURCES) \
	$(AUTHOR_SOURCES) $(REVIEW_SOURCES) $(VERIFY_SOURCES))
baileyd_objects = $(call api_objects,$(1)) $(LLHTTP) \
	$(call objects,$(1),userspace/agent/main.c $(AGENT_SOURCES) $(SOURCES))
bailey-gateway_objects = $(LLHTTP) \
	$(call objects,$(1),userspace/gateway/main.c $(GATEWAY_SOURCES) $(HELPER_SOURCES))
bailey-secrets_objects = $(LLHTTP) \
	$(call objects,$(1),userspace/secrets/main.c $(SECRETS_SOURCES) $(HELPER_SOURCES))

bailey_libraries = $(LIBRARIES) $(API_LIBRARIES)
baileyd_libraries = $(LIBRARIES) $(AGENT_LIBRARIES)
bailey-gateway_libraries = $(GATEWAY_LIBRARIES)
bailey-secrets_libraries = $(GATEWAY_LIBRARIES)

# Declares them in the folder $(1), from objects of the kind $(2).
programs_in = $(foreach name,$(PROGRAMS),$(eval $(1)/$(name): $(call $(name)_objects,$(2))))

# The programs that have their libraries linked in, or 1 for all. Loading them would be a tenth of a
# sandbox's start. The others face the network, and load theirs so that security updates reach them.
# Debian has no static libmnl, and the static libelf of Debian 13 lacks a part, so that one is tried.
STATIC ?= bailey
ELF_LIBRARIES = $(shell pkg-config --static --libs libelf)
ONLY_DYNAMIC = -lmnl $(shell echo 'int elf_end(void *); int main(void) { return elf_end(0); }' | \
	$(CC) -xc - -o /dev/null -Wl,-Bstatic $(ELF_LIBRARIES) -Wl,-Bdynamic 2>/dev/null || echo -lelf)
libraries_of = $(if $(filter 1 $(1),$(STATIC)),-Xlinker -Bstatic \
	$(filter-out $(ONLY_DYNAMIC),$($(1)_libraries) $(ELF_LIBRARIES)) \
	-Xlinker -Bdynamic $(ONLY_DYNAMIC),$($(1)_libraries))

all: $(addprefix $(BUILD)/,$(PROGRAMS))

$(call programs_in,$(BUILD),obj)
$(addprefix $(BUILD)/,$(PROGRAMS)):
	$(LINK) -o $@ $^ $(call libraries_of,$(@F))
