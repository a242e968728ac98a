# What helps to write policies: presets, the schema, manual pages and completions.

$(call embedding,policy/preset): $(wildcard policy/presets/*.yaml)
$(call embedding,cli/policy_builtin): policy/schema.json

# One run writes all of a program's pages and completions.
all: $(BUILD)/completions/bailey.bash $(BUILD)/completions/baileyd.bash
$(BUILD)/completions/%.bash: $(BUILD)/% scripts/make-manuals
	$(PYTHON) scripts/make-manuals $< $(BUILD)
