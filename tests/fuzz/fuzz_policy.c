/* A policy file: YAML, keys, values and address rules, through to the table. */
#include "base/text.h"
#include "policy/compile/compile.h"
#include "policy/parse.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct policy policy = {.arena = &arena};
    struct blob text = {(const char *)data, size};
    struct bly_table table;
    strings uses = {0};

    if (policy_parse(&policy, "fuzz", text, LAYER_FILE, &uses) < 0) {
        SCOPED_FREE char *shown = text_escape(error_message());

        if (!text_after(shown, "fuzz:") || strchr(shown, '\n'))
            abort();
    } else if (compile(&arena, &(path_rules){0}, &policy, &table) < 0) {
        abort();
    }
    return 0;
}
