/*
 * A container's file and exec rules. Nothing is mounted for them, so a rule is only a path in the
 * container's own tree. It starts with all that it could do before, and each list of grants that
 * the policy has takes the place of that for reading, writing or running.
 */
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/container.h"
#include "policy/locate.h"
#include "policy/rule_text.h"

#define EFFECTS_RUN (EFFECT(BLY_EXEC) | EFFECT(BLY_MAP))

struct placer {
    struct arena *arena;
    struct policy *policy;
    const struct container *container;
    path_rules paths;
    strings writable; /* where the write grants lead */
};

/* What a runtime gives every container. A list of grants leaves these as they are. */
static const struct {
    const char *path;
    bool writable;
} furniture[] = {
    {"/dev", true},
    {"/proc", true},
    {"/tmp", true},
    {"/sys", false},
    {"/etc/passwd", false},
    {"/etc/group", false},
    {"/etc/hosts", false},
    {"/etc/hostname", false},
    {"/etc/resolv.conf", false},
    {"/etc/nsswitch.conf", false},
    {POD_TRUST_FOLDER, false},
};

static bool lists_writes(const struct policy *policy)
{
    return policy->sections & (SECTION_READ | SECTION_WRITE);
}

static int find(const struct placer *placer, const char *text, struct location *out)
{
    const char *home = placer->container->home, *path;

    if (*text == '~' && (!home || *home != '/'))
        return fail(EINVAL, "the container sets no HOME for ~ to stand for; write the full path");
    NEED(path = *text == '~' ? arena_printf(placer->arena, "%s%s", home, text + 1)
                             : path_join(placer->arena, placer->container->cwd, text));
    return locate_below(placer->arena, placer->container->root, path, out);
}

static int find_rule(const struct placer *placer, const struct rule *rule, struct location *base,
                     const char **pattern)
{
    struct rule_text text;

    TRY(rule_text_split(placer->arena, rule, &text));
    *pattern = text.pattern;
    return find(placer, text.floats ? "/" : text.start, base);
}

static int add(struct placer *placer, const char *path, const char *pattern, uint8_t effects,
               uint16_t rule)
{
    /* The folders on the way to a grant may be listed. */
    bool grants = !(effects & EFFECTS_RESTRICT);

    if (pattern && grants)
        TRY(VEC_PUSH(placer->arena, &placer->paths,
                     (struct path_rule){.path = path, .place = PLACE_SHELL, .rule = rule}));
    return VEC_PUSH(placer->arena, &placer->paths,
                    (struct path_rule){.path = path,
                                       .pattern = pattern,
                                       .place = grants && !pattern ? PLACE_GRANT : PLACE_NONE,
                                       .rule = rule,
                                       .effects = effects});
}

static int add_restriction(struct placer *placer, const struct location *location,
                           const char *pattern, enum bly_effect effect, uint16_t rule)
{
    /* A symlink that could be replaced would let the name mean something else. */
    VEC_EACH (link, &location->links)
        TRY(add(placer, link->path, NULL, EFFECT(BLY_READONLY), rule));
    return add(placer, location->path, pattern, EFFECT(effect), rule);
}

/* An earlier container could have turned /data/out into a symlink to /. */
static int check_links(const struct placer *placer, const struct location *location)
{
    VEC_EACH (link, &location->links)
        VEC_EACH (folder, &placer->writable)
            if (!text_is(link->path, *folder) && path_within(link->path, *folder) &&
                !path_within(location->path, *folder))
                return fail(EPERM,
                            "%s is a symlink in a writable folder, and it leads out to %s; if you "
                            "mean that path, name it",
                            link->path, location->path);
    return 0;
}

/* An allowed name means the program that PATH finds; a denied one, any that it could find. */
static int add_program(struct placer *placer, const struct rule *rule, uint16_t number)
{
    char *folders =
        arena_printf(placer->arena, "%s:" SYSTEM_PATH, placer->container->search_path ?: "");
    struct location location;

    NEED(folders);
    for (const char *folder, *path; (folder = strsep(&folders, ":"));) {
        if (*folder != '/')
            continue;
        NEED(path = path_join(placer->arena, folder, rule->text));
        TRY(find(placer, path, &location));
        if (rule->kind == RULE_EXEC_DENY && !S_ISDIR(location.type))
            TRY(add_restriction(placer, &location, NULL, BLY_DENY, number));
        if (rule->kind == RULE_EXEC_ALLOW && S_ISREG(location.type)) {
            TRY(check_links(placer, &location));
            return add(placer, location.path, NULL, EFFECTS_EXEC, number);
        }
    }
    return 0;
}

static uint8_t write_effects(const struct policy *policy)
{
    return EFFECTS_WRITE | (policy_value(policy, SETTING_EXEC_WRITABLE) ? EFFECTS_RUN : 0);
}

static int add_written(struct placer *placer, const struct rule *rule, uint16_t number)
{
    struct location location;
    const char *pattern;

    if (is_program_name(rule))
        return add_program(placer, rule, number);
    TRY(find_rule(placer, rule, &location, &pattern));
    if (rule_restricts(rule->kind))
        return add_restriction(placer, &location, pattern,
                               rule->kind == RULE_READONLY ? BLY_READONLY : BLY_DENY, number);
    TRY(check_links(placer, &location));
    if (rule->kind == RULE_WRITE)
        return add(placer, location.path, pattern, write_effects(placer->policy), number);
    return add(placer, location.path, pattern,
               rule->kind == RULE_EXEC_ALLOW ? EFFECTS_EXEC : EFFECTS_READ, number);
}

/* The image chooses its symlinks, and must not win a volume by naming it /etc/fonts. */
static bool stays_in_system(const struct location *location)
{
    static const char *const folders[] = {"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"};

    ARRAY_EACH (folder, folders)
        if (path_within(location->path, *folder))
            return true;
    return location->links.count == 0;
}

static int add_system(struct placer *placer, const struct rule *rule, uint16_t number)
{
    const struct policy *policy = placer->policy;
    bool code = rule->kind == RULE_SYSTEM_PROGRAMS || rule->kind == RULE_SYSTEM_LIBRARIES;
    uint8_t effects = rule->kind == RULE_SYSTEM_LIBRARIES ? EFFECTS_LOAD : EFFECTS_READ;
    struct location location;
    const char *pattern;

    if (!(policy->sections & SECTION_READ) && !(code && container_lists_programs(policy)))
        return 0;
    if (rule->kind == RULE_SYSTEM_PROGRAMS && policy_value(policy, SETTING_EXEC_SYSTEM))
        effects = EFFECTS_EXEC;
    TRY(find_rule(placer, rule, &location, &pattern));
    if (!stays_in_system(&location))
        return 0;
    /* The container's root could otherwise put any program where programs may run. */
    if (code && !lists_writes(policy))
        TRY(add(placer, location.path, pattern, EFFECT(BLY_READONLY), number));
    return add(placer, location.path, pattern, effects, number);
}

static int add_container(struct placer *placer)
{
    struct policy *policy = placer->policy;
    uint8_t kept = (policy->sections & SECTION_READ ? 0 : EFFECT(BLY_READ)) |
                   (lists_writes(policy) ? 0 : EFFECT(BLY_WRITE)) |
                   (container_lists_programs(policy) ? 0 : EFFECTS_RUN);
    int number = policy_add_rule(
        policy,
        (struct rule){RULE_PRIVATE, "the container", {LAYER_BASELINE, "baseline:container"}});

    TRY(number);
    TRY(add(placer, "/", NULL, kept, number));
    /* No symlink is followed: the image would then choose what is granted. */
    ARRAY_EACH (item, furniture)
        TRY(add(placer, item->path, NULL, item->writable ? write_effects(policy) : EFFECTS_READ,
                number));
    return 0;
}

static int note_writable(struct placer *placer, const struct rule *rule, uint16_t number)
{
    struct location location;
    const char *pattern;

    (void)number;
    if (rule->kind != RULE_WRITE)
        return 0;
    TRY(find_rule(placer, rule, &location, &pattern));
    return VEC_PUSH(placer->arena, &placer->writable, location.path);
}

static int add_rule(struct placer *placer, const struct rule *rule, uint16_t number)
{
    if (rule_is_net(rule->kind) || rule->kind == RULE_SYSTEM_DEVICES)
        return 0;
    return (rule->origin.layer == LAYER_BASELINE ? add_system : add_written)(placer, rule, number);
}

static int each_rule(struct placer *placer,
                     int (*visit)(struct placer *placer, const struct rule *rule, uint16_t number))
{
    VEC_EACH (rule, &placer->policy->rules) {
        int result = visit(placer, rule, policy_rule_number(placer->policy, rule));

        if (result < 0)
            return fail_within(result, "%s", rule->origin.label);
    }
    return 0;
}

int container_resolve(struct policy *policy, const struct container *container, path_rules *out)
{
    struct placer placer = {.arena = policy->arena, .policy = policy, .container = container};

    TRY(each_rule(&placer, note_writable));
    TRY(each_rule(&placer, add_rule));
    TRY(add_container(&placer));
    path_rules_sort(&placer.paths);
    *out = placer.paths;
    return 0;
}
