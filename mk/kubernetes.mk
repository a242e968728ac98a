# bailey-node, its image and its chart.

IMAGE ?= localhost/bailey-node:$(VERSION)
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bailey
HELM := PATH=$$PATH:$(TOOLS)/kubernetes/bin helm
RENDER := $(HELM) template bailey deploy/chart --namespace bailey --no-hooks --kube-version 1.34.0

NODE_SOURCES := $(filter-out %main.c,$(wildcard userspace/agent/node/*.c))
NODE_MESSAGES := $(patsubst userspace/%.proto,$(BUILD)/%.pb-c.o,$(wildcard userspace/agent/node/*.proto))
NODE_PROGRAMS := $(addprefix $(BUILD)/bailey-,node node-hook gateway secrets)

all: $(BUILD)/bailey-node $(BUILD)/bailey-node-hook

NODE_USERS := $(wildcard userspace/agent/node/*.c tests/fuzz/*.c tests/unit/*/*.c)
$(foreach kind,obj sanitized fuzzing,$(call objects,$(kind),$(NODE_USERS))): \
	| $(API_HEADER) $(NODE_MESSAGES:.o=.h)

$(BUILD)/bailey-node: $(call objects,obj,userspace/agent/node/main.c userspace/secrets/web.c \
		$(NODE_SOURCES) $(AGENT_SOURCES) $(SOURCES)) $(call api_objects,obj) $(NODE_MESSAGES) $(LLHTTP)
	$(LINK) -o $@ $^ $(LIBRARIES) $(AGENT_LIBRARIES) -lssl -lcrypto

# It runs on the node itself, whose libraries may be any.
$(BUILD)/bailey-node-hook: $(call objects,obj,$(wildcard userspace/base/*.c) \
		$(patsubst %,userspace/agent/node/%.c,hook_main assignment spec))
	$(subst -pie,-static-pie,$(LINK)) -o $@ $^ -ljansson

$(foreach kind,sanitized fuzzing,$(eval $(BUILD)/$(kind)/libbailey.a: $(NODE_MESSAGES) \
	$(call objects,$(kind),$(NODE_SOURCES))))

$(BUILD)/tests/query $(BUILD)/tests/headless: $(BUILD)/tests/%: $(BUILD)/obj/tests/k8s/%.o
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

.PHONY: image image-root manifests lint-chart test-k8s

image-root: $(NODE_PROGRAMS)
	rm -rf $(BUILD)/image-root
	scripts/image-root $(BUILD)/image-root $(NODE_PROGRAMS)
	install -D -m 644 LICENSE $(BUILD)/image-root/usr/share/doc/bailey/copyright

image: image-root ## build the node agent's image, as build/bailey-node.tar
	scripts/image-pack $(BUILD)/image-root $(IMAGE) $(BUILD)/bailey-node.tar /usr/bin/bailey-node

manifests: ## render deploy/bailey.yaml from the chart
	$(RENDER) >deploy/bailey.yaml

lint-chart:
	$(HELM) lint --strict --quiet deploy/chart
	$(HELM) lint --strict --quiet deploy/chart --values deploy/chart/example-values.yaml
	$(RENDER) | diff -u deploy/bailey.yaml -

test-k8s: ## run the cluster test in the guest, on both routes; ROUTES=nri or base-spec
	WHOLE=1 $(MAKE) test-all SUITES="$(addprefix k8s-,$(or $(ROUTES),nri base-spec))"
