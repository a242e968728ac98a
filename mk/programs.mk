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

# Loading libraries would be a tenth of a sandbox's start, and most of a gateway's. STATIC= links
# them dynamically, so that their updates need no rebuild. Debian has no static libmnl.
# The static libelf of Debian 13 lacks a part, so that one is tried.
STATIC ?= 1
ELF_LIBRARIES = $(shell pkg-config --static --libs libelf)
ONLY_DYNAMIC = -lmnl $(shell echo 'int elf_end(void *); int main(void) { return elf_end(0); }' | \
	$(CC) -xc - -o /dev/null -Wl,-Bstatic $(ELF_LIBRARIES) -Wl,-Bdynamic 2>/dev/null || echo -lelf)
static = $(if $(STATIC),-Xlinker -Bstatic $(filter-out $(ONLY_DYNAMIC),$(1) $(ELF_LIBRARIES)) \
	-Xlinker -Bdynamic $(ONLY_DYNAMIC),$(1))

all: $(addprefix $(BUILD)/,$(PROGRAMS))

$(call programs_in,$(BUILD),obj)
$(addprefix $(BUILD)/,$(PROGRAMS)):
	$(LINK) -o $@ $^ $(call static,$($(@F)_libraries))
