# baileyd, the API that bailey shares with it, and the Python client.

API_LIBRARIES := -lprotobuf-c -lnghttp2
AGENT_LIBRARIES := $(API_LIBRARIES) -lseccomp
MCP_SDK_VERSION := 1.32.3
MCP_CLIENT_VERSION := 2.6.0
MCP_SDK := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bailey/mcp-sdk-$(MCP_SDK_VERSION)-$(MCP_CLIENT_VERSION)
E2B_PACKAGES := e2b@2.62.1 @e2b/code-interpreter@2.9.1
E2B_SDK := $(dir $(MCP_SDK))e2b-sdk-2.62.1-2.9.1

$(call embedding,mcp/tools): userspace/mcp/tools.json
$(call embedding,supervisor/interpreter): $(wildcard userspace/interpreter/*.py)

$(BUILD)/tests/unit/% $(BUILD)/tests/fuzz/%: LIBRARIES += $(API_LIBRARIES)

$(BUILD)/tests/claim_time: $(BUILD)/obj/tests/bench/claim_time.o $(BUILD)/obj/libbailey.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(API_LIBRARIES) -ljansson

# The tests drive `bailey mcp` with both generations of the official client.
$(MCP_SDK)/installed: PACKAGES = @modelcontextprotocol/sdk@$(MCP_SDK_VERSION) \
	@modelcontextprotocol/client@$(MCP_CLIENT_VERSION)
$(E2B_SDK)/installed: PACKAGES = $(E2B_PACKAGES)
$(MCP_SDK)/installed $(E2B_SDK)/installed:
	npm install --silent --no-audit --no-fund --ignore-scripts --no-package-lock --prefix $(@D) $(PACKAGES)
	@touch $@

# These are made each time, so that they follow a change of version.
.PHONY: $(BUILD)/tests/mcp-sdk $(BUILD)/tests/e2b-sdk
$(BUILD)/tests/mcp-sdk: $(MCP_SDK)/installed
$(BUILD)/tests/e2b-sdk: $(E2B_SDK)/installed
$(BUILD)/tests/mcp-sdk $(BUILD)/tests/e2b-sdk:
	@mkdir -p $(@D)
	ln -sfn $(<D) $@

.PHONY: sdk lint-sdk

sdk: ## generate the Python client's messages again, with protobuf-compiler
	protoc -Iuserspace/api --python_out=sdk/bailey agent.proto

lint: lint-sdk
lint-sdk:
	$(PYTHON) -m flake8 --extend-exclude agent_pb2.py sdk
	$(PYTHON) -m mypy --strict --cache-dir $(BUILD)/mypy --config-file sdk/pyproject.toml sdk/bailey
	$(PYTHON) -m flake8 userspace/interpreter
	$(PYTHON) -m mypy --strict --cache-dir $(BUILD)/mypy --ignore-missing-imports \
		--follow-imports=skip userspace/interpreter
