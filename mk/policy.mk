# What helps to write policies: presets, the verbs' library, manual pages and completions.

AUTHOR_SOURCES := $(wildcard userspace/author/*.c)

$(call embedding,policy/preset): $(wildcard policy/presets/*.yaml)

$(foreach kind,sanitized fuzzing,$(eval \
	$(BUILD)/$(kind)/libbailey.a: $(call objects,$(kind),$(AUTHOR_SOURCES))))
$(call embedding,cli/policy_builtin): policy/schema.json

# One run writes all of a program's pages and completions.
all: $(BUILD)/completions/bailey.bash $(BUILD)/completions/baileyd.bash
$(BUILD)/completions/%.bash: $(BUILD)/% scripts/make-manuals
	$(PYTHON) scripts/make-manuals $< $(BUILD)
