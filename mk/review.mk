# Pending reviews, which only `bailey` itself handles.

REVIEW_SOURCES := $(wildcard userspace/review/*.c)

$(BUILD)/sanitized/libbailey.a: $(call objects,sanitized,$(REVIEW_SOURCES))
$(BUILD)/fuzzing/libbailey.a: $(call objects,fuzzing,$(REVIEW_SOURCES))
