#include "policy/preset.h"

#include "base/text.h"
#include "policy/parse.h"

/* A preset never widens within a policy version. tests/e2e/network/test_presets.py pins each. */
#include "presets.h"

#define EMBED_PRESET(symbol, name) EMBED(symbol, "policy/presets/" name ".yaml")
#define LIST_PRESET(symbol, name) {name, symbol},

EACH_PRESET(EMBED_PRESET)

const struct preset presets[] = {EACH_PRESET(LIST_PRESET){0}};

bool preset_is_name(const char *text)
{
    return !strpbrk(text, "/.");
}

int preset_find(const char *name, const struct preset **out)
{
    struct spelling spelling = {.typed = name};

    for (const struct preset *preset = presets; preset->name; preset++) {
        *out = preset;
        if (strcasecmp(preset->name, name) == 0)
            return 0;
        spelling_offer(&spelling, preset->name);
    }
    if (strpbrk(name, ", "))
        return fail(EINVAL, "'%s' looks like several presets; list them as [a, b], or repeat --use",
                    name);
    return fail(EINVAL,
                "there is no preset '%s'; did you mean '%s'? 'bailey policy presets' lists them, "
                "and a file is written as ./%s",
                name, spelling.nearest, name);
}

int policy_use_preset(struct policy *policy, const char *name)
{
    const struct preset *preset;

    TRY(preset_find(name, &preset));
    if (strings_have(&policy->presets, preset->name))
        return 0;
    const char *label = arena_printf(policy->arena, PRESET_LABEL "%s", preset->name);
    NEED(label);
    TRY(VEC_PUSH(policy->arena, &policy->presets, preset->name));
    return policy_parse(policy, label, preset->text(), LAYER_PRESET, &(strings){0});
}
