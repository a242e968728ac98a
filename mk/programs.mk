# bailey, baileyd and their helpers. The package and the tests link them in ways of their own.

PROGRAMS := bailey baileyd bailey-gateway bailey-secrets bailey-git bailey-unpack bailey-http

# $(1) is the kind of object.
with_frontend = $(BUILD)/$(1)/userspace/daemon/frontend_program.o
bailey_objects = $(call with_frontend,$(1)) $(call program,$(1),cli/main)
baileyd_objects = $(call with_frontend,$(1)) $(call program,$(1),daemon/main)
bailey-gateway_objects = $(call program,$(1),gateway/main)
bailey-secrets_objects = $(call program,$(1),secrets/main)
bailey-git_objects = $(call program,$(1),git/guard/main git/guard/hash_openssl)
bailey-unpack_objects = $(call program,$(1),unpack/main)
bailey-http_objects = $(call program,$(1),daemon/http/main)

bailey_libraries = $(LIBRARIES) $(API_LIBRARIES)
baileyd_libraries = $(LIBRARIES)
frontend_libraries = $(LIBRARIES) $(AGENT_LIBRARIES)
bailey-gateway_libraries = $(GATEWAY_LIBRARIES)
bailey-secrets_libraries = $(GATEWAY_LIBRARIES)
bailey-http_libraries = $(GATEWAY_LIBRARIES) $(API_LIBRARIES)
bailey-git_libraries = -ljansson -lcrypto -lz
bailey-unpack_libraries = -ljansson -larchive -lcrypto

# Declares them in the folder $(1), from objects of the kind $(2).
programs_in = $(foreach name,$(PROGRAMS),$(eval $(1)/$(name): $(call $(name)_objects,$(2))))

# The programs that have their libraries linked in, or 1 for all. Loading them would be a tenth of a
# sandbox's start. The others face the network, and load theirs so that security updates reach them.
# Debian has no static libmnl, and the static libelf of Debian 13 lacks a part, so that one is tried.
STATIC ?= bailey bailey-git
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

$(BUILD)/tests/unit/% $(BUILD)/tests/fuzz/%: LIBRARIES += -larchive

# What `bailey verify` runs inside a sandbox and outside.
all: $(BUILD)/bailey-probe
$(BUILD)/bailey-probe: $(call objects,obj,$(wildcard userspace/probe/*.c)) $(BUILD)/obj/libbailey.a
	$(LINK) -o $@ $^ -lssl -lcrypto -lresolv -ljansson

# The frontends' program, which the first two carry as data.
$(call with_frontend,obj): $(BUILD)/obj/frontend
$(BUILD)/obj/frontend: $(call program,obj,daemon/frontend/main)
	$(LINK) -s -o $@ $^ $(frontend_libraries)
