# baileyd, the API that bailey shares with it, and the Python client.

API_HEADER := $(BUILD)/api/agent.pb-c.h
API_SOURCES := $(wildcard userspace/api/*.c)
AGENT_SOURCES := $(filter-out %/main.c,$(wildcard userspace/agent/*.c userspace/agent/front/*.c))
API_LIBRARIES := -lprotobuf-c -lnghttp2
AGENT_LIBRARIES := $(API_LIBRARIES) -levent_core -lseccomp
MCP_SDK_VERSION := 1.32.3
MCP_SDK := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bailey/mcp-sdk-$(MCP_SDK_VERSION)

api_objects = $(call objects,$(1),$(API_SOURCES)) $(BUILD)/api/agent.pb-c.o

$(BUILD)/%.pb-c.c $(BUILD)/%.pb-c.h: userspace/%.proto
	@mkdir -p $(@D)
	protoc-c -I$(<D) --c_out=$(@D) $<

$(BUILD)/%.pb-c.o: $(BUILD)/%.pb-c.c
	$(CC) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

API_USERS := $(API_SOURCES) $(CLI_SOURCES) $(AGENT_SOURCES) userspace/agent/main.c \
	$(wildcard tests/bench/*.c tests/fuzz/*.c tests/unit/*/*.c)
$(foreach kind,obj sanitized fuzzing,$(call objects,$(kind),$(API_USERS))): | $(API_HEADER)

$(call embedding,cli/mcp_tools): userspace/cli/mcp_tools.json

$(foreach kind,sanitized fuzzing,$(eval $(BUILD)/$(kind)/libbailey.a: $(call api_objects,$(kind)) \
	$(call objects,$(kind),$(AGENT_SOURCES) userspace/cli/mcp_message.c)))
$(BUILD)/tests/unit/% $(BUILD)/tests/fuzz/%: LIBRARIES += $(API_LIBRARIES)

$(BUILD)/tests/claim_time: $(BUILD)/obj/tests/bench/claim_time.o $(call api_objects,obj) \
		$(call objects,obj,$(wildcard userspace/base/*.c))
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(API_LIBRARIES) -ljansson

# The tests drive `bailey mcp` with the official client.
$(MCP_SDK)/installed:
	npm install --silent --no-audit --no-fund --ignore-scripts --no-package-lock --prefix $(@D) \
		@modelcontextprotocol/sdk@$(MCP_SDK_VERSION)
	@touch $@

$(BUILD)/tests/mcp-sdk: $(MCP_SDK)/installed
	@mkdir -p $(@D)
	ln -sfn $(MCP_SDK) $@

.PHONY: sdk lint-sdk

sdk: ## generate the Python client's messages again, with protobuf-compiler
	protoc -Iuserspace/api --python_out=sdk/bailey agent.proto

lint: lint-sdk
lint-sdk:
	$(PYTHON) -m flake8 --extend-exclude agent_pb2.py sdk
	$(PYTHON) -m mypy --strict --cache-dir $(BUILD)/mypy --config-file sdk/pyproject.toml sdk/bailey
