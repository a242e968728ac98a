# bailey-node, its image and its chart.

IMAGE ?= localhost/bailey-node:$(VERSION)
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/bailey
WITH_HELM := PATH=$$PATH:$(TOOLS)/kubernetes/bin
HELM := $(WITH_HELM) helm
RENDER := $(HELM) template bailey deploy/chart --namespace bailey --no-hooks --kube-version 1.34.0

NODE_PROGRAMS := $(addprefix $(BUILD)/bailey-,node node-hook gateway secrets)

all: $(BUILD)/bailey-node $(BUILD)/bailey-node-hook

$(BUILD)/bailey-node: $(call program,obj,node/main)
	$(LINK) -o $@ $^ $(LIBRARIES) $(AGENT_LIBRARIES) -lssl -lcrypto

# It runs on the node itself, whose libraries may be any.
$(BUILD)/bailey-node-hook: $(call program,obj,node/hook_main)
	$(subst -pie,-static-pie,$(LINK)) -o $@ $^ -ljansson

$(BUILD)/tests/query $(BUILD)/tests/headless: $(BUILD)/tests/%: $(BUILD)/obj/tests/k8s/%.o
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

.PHONY: image image-root baileyd-image manifests lint-chart test-k8s

image-root: $(NODE_PROGRAMS)
	rm -rf $(BUILD)/image-root
	scripts/image-root $(BUILD)/image-root $(NODE_PROGRAMS)
	install -D -m 644 LICENSE $(BUILD)/image-root/usr/share/doc/bailey/copyright

image: image-root ## build the node agent's image, as build/bailey-node.tar
	scripts/image-pack $(BUILD)/image-root $(IMAGE) $(BUILD)/bailey-node.tar /usr/bin/bailey-node

# Its sandboxes see this image's system, so it has what their commands need.
BAILEYD_IMAGE ?= localhost/baileyd:$(VERSION)
BAILEYD_PACKAGES ?= ca-certificates curl e2fsprogs git procps python-is-python3 python3-ipykernel \
	python3-matplotlib python3-pandas

baileyd-image: deb ## build baileyd's image for the chart, as build/baileyd.tar; it needs mmdebstrap
	scripts/baileyd-image $(BAILEYD_IMAGE) $(BUILD)/baileyd.tar $(BUILD)/bailey_$(VERSION)_*.deb \
		$(BAILEYD_PACKAGES)

manifests: ## make deploy/bailey.yaml and deploy/node-alerts.yaml from the chart
	$(RENDER) >deploy/bailey.yaml
	cp deploy/chart/files/alerts.yaml deploy/node-alerts.yaml

lint-chart:
	$(HELM) lint --strict --quiet deploy/chart
	$(HELM) lint --strict --quiet deploy/chart --values deploy/chart/example-values.yaml
	$(RENDER) | diff -u deploy/bailey.yaml -
	diff -u deploy/node-alerts.yaml deploy/chart/files/alerts.yaml
	$(WITH_HELM) $(PYTHON) -m pytest -q -p no:cacheprovider tests/chart

test-k8s: ## run the cluster test in the guest, on each route; ROUTES=current, nri or base-spec
	WHOLE=1 $(MAKE) test-all SUITES="$(addprefix k8s-,$(or $(ROUTES),current nri base-spec))"
