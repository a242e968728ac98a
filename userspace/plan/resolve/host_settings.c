#include "plan/resolve/host_settings.h"

#include "base/text.h"
#include "plan/resolve/resolver.h"
#include "policy/document.h"

/* Each costs a mount. The sweep puts back those of the rest that the task changes. */
#define PROTECTED_MAX 1000

EMBED(host_settings_text, "policy/host-settings.yaml")

int host_settings_load(struct arena *arena, struct host_settings *out)
{
    struct document_node *root;

    *out = (struct host_settings){0};
    TRY(document_parse(arena, "host-settings", host_settings_text(), &root));
    for (const struct document_node *key = root->first; key; key = key->next)
        for (const struct document_node *item = key->value->first; item; item = item->next)
            TRY(VEC_PUSH(arena, text_is(key->text, "settings") ? &out->patterns : &out->passed_over,
                         item->text));
    host_settings_index(out);
    return 0;
}

struct protector {
    struct resolver *resolver;
    int rule;
    size_t count;
};

static int protect_setting(void *context, const char *path, const struct stat *status)
{
    struct protector *protector = context;
    struct resolver *resolver = protector->resolver;
    struct location location = {.type = status->st_mode & S_IFMT};

    if (host_setting_is_granted(&resolver->out.writable, path))
        return 0;
    if (!location.type || protector->count++ >= PROTECTED_MAX)
        return 1;
    if (!protector->rule)
        TRY(protector->rule = resolver_derive(resolver, RULE_READONLY, HOST_SETTINGS_LABEL,
                                              "settings that the host runs"));
    NEED(location.path = arena_strdup(resolver->arena, path));
    return resolver_restrict(resolver, &location, BLY_READONLY, protector->rule) ?: 1;
}

int resolve_host_settings(struct resolver *resolver)
{
    struct protector protector = {.resolver = resolver};
    SCOPED_ARENA scratch = {0};
    struct host_settings list;

    if (!policy_value(resolver->policy, SETTING_PROTECT_SETTINGS) || !resolver->out.writable.count)
        return 0;
    TRY(host_settings_load(&scratch, &list));
    return host_settings_visit_all(&(struct setting_finder){
        &scratch, &list, &resolver->out.writable, protect_setting, .context = &protector});
}
