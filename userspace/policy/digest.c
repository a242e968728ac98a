#include "policy/digest.h"

#include <inttypes.h>
#include <sha2.h>

#include "base/text.h"

static int add_line(struct arena *arena, strings *lines, const char *line)
{
    NEED(line);
    return VEC_PUSH(arena, lines, line);
}

static int list_lines(struct arena *arena, const struct policy *policy, strings *lines)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->origin.layer != LAYER_BASELINE)
            TRY(add_line(arena, lines,
                         arena_printf(arena, "%s %s", rule_kind_key(rule->kind), rule->text)));
    for (int id = 0; id < SETTING_COUNT; id++)
        if (policy_value(policy, id) || (id == SETTING_UPLOAD && policy->settings[id].text))
            TRY(add_line(
                arena, lines,
                arena_printf(arena, "%s %" PRIu64, setting_key(id), policy_value(policy, id))));
    for (int id = 0; id < SETTING_COUNT; id++)
        if (setting_is_text(id) && policy->settings[id].text)
            TRY(add_line(arena, lines,
                         arena_printf(arena, "%s %s", setting_key(id), policy->settings[id].text)));
    VEC_EACH (file, &policy->supplied)
        TRY(add_line(arena, lines,
                     arena_printf(arena, "%s %s\n%s", file->content ? KEY_CREATE : KEY_IMPORT,
                                  file->path, file->content ?: "")));
    VEC_EACH (secret, &policy->secrets)
        VEC_EACH (host, &secret->to)
            TRY(add_line(arena, lines,
                         arena_printf(arena, "secrets %s %s %s\n%s", secret->name, *host,
                                      secret->header ?: "", secret->from)));
    VEC_EACH (secret, &policy->secrets)
        if (secret->only)
            TRY(add_line(arena, lines, arena_printf(arena, "secrets.only %s", secret->name)));
    VEC_EACH (secret, &policy->secrets)
        if (secret->query)
            TRY(add_line(arena, lines,
                         arena_printf(arena, "secrets.query %s %s", secret->name, secret->query)));
    VEC_EACH (port, &policy->published)
        TRY(add_line(arena, lines,
                     arena_printf(arena, "publish %u:%u", port->host_port, port->port)));
    /* A value is left out: the hash would let a short secret be guessed. */
    VEC_EACH (variable, &policy->variables)
        TRY(add_line(arena, lines, arena_printf(arena, "env %s", variable->name)));
    return 0;
}

int policy_digest(const struct policy *policy, char digest[POLICY_DIGEST_SIZE])
{
    SCOPED_ARENA arena = {0};
    strings lines = {0};
    SHA2_CTX hash;

    TRY(list_lines(&arena, policy, &lines));
    strings_sort(&lines);
    SHA256Init(&hash);
    VEC_EACH (line, &lines)
        if (line == lines.at || !text_is(line[-1], *line))
            SHA256Update(&hash, (const uint8_t *)*line, strlen(*line) + 1);
    SHA256End(&hash, stpcpy(digest, "sha256:"));
    return 0;
}
