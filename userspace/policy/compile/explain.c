#include "policy/compile/explain.h"

#include "base/shell_word.h"

static const struct {
    const char *name, *remedy;
} defaults[BLY_RULE_FIRST] = {
    [BLY_RULE_NONE] = {"none", NULL},
    [BLY_RULE_DEFAULT] = {"default-deny", NULL},
    [BLY_RULE_TOO_DEEP] = {"too-deep", "use a path of at most 1024 names"},
    [BLY_RULE_PASSAGE] = {"baseline:passage", NULL},
    [BLY_RULE_NO_GAIN] = {"no-gain", "copy it: under the new name it would gain access"},
    [BLY_RULE_MEMORY_FILE] = {"memory-file", "use --level low, which lets memory files run"},
    [BLY_RULE_SETUID] = {"setuid", "clear its setuid and setgid bits first"},
    [BLY_RULE_CONFINED] = {"confinement", "none: no policy allows this"},
    [BLY_RULE_METADATA] = {"metadata", "none: cloud metadata is always blocked"},
    [BLY_RULE_LINK_LOCAL] = {"link-local", NULL},
    [BLY_RULE_LOOPBACK] = {"baseline:loopback", NULL},
    [BLY_RULE_UNKNOWN_PATH] = {"unknown-path",
                               "mount the file in the sandbox, and use it by that path"},
};

const char *explain_rule(const struct policy *policy, unsigned rule)
{
    const struct rule *written = policy_rule(policy, rule);

    if (written)
        return written->origin.label;
    return rule < BLY_RULE_FIRST ? defaults[rule].name : "unknown";
}

const char *explain_remedy(struct arena *arena, const struct policy *policy, unsigned rule,
                           const char *flag, const char *target)
{
    const struct rule *written = policy_rule(policy, rule);

    if (written && written->origin.layer == LAYER_BASELINE)
        return arena_printf(arena, "change it outside the sandbox: the baseline protects %s",
                            written->text);
    if (written)
        return arena_printf(arena, "remove or narrow '%s' in %s", written->text,
                            rule_kind_key(written->kind));
    if (rule < BLY_RULE_FIRST && defaults[rule].remedy)
        return defaults[rule].remedy;
    const char *word = (*target == '/' ? rule_word : shell_word)(arena, target);
    return word ? arena_printf(arena, "add %s %s", flag, word) : NULL;
}

const char *explain_flag(enum bly_effect wanted)
{
    if (wanted == BLY_READ)
        return "--read";
    return wanted == BLY_WRITE ? "--write" : "--exec";
}
