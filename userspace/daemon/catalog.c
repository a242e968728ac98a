#include "daemon/catalog.h"

#include <unistd.h>

#include "api/api.h"
#include "base/text.h"
#include "image/image.h"
#include "image/snapshot.h"
#include "netrules/secret_source.h"
#include "policy/flat.h"
#include "policy/merge.h"
#include "policy/narrow.h"
#include "policy/net_only.h"
#include "policy/values.h"

#define NAME_LETTERS LETTERS_AND_DIGITS "-_"

static int load(const struct manager *manager, const struct principal *principal, const char *name,
                struct policy *policy)
{
    static const char *const endings[] = {"yaml", "yml", "json"};
    const struct settings *settings = &manager->settings;

    if (name[strspn(name, NAME_LETTERS)] || strlen(name) >= API_POLICY_NAME_SIZE)
        return fail(EINVAL, "a policy's name has only letters, digits, - and _, and is short");
    ARRAY_EACH (ending, endings) {
        const char *path =
            arena_printf(policy->arena, "%s/%s.%s", settings->policies, name, *ending);

        NEED(path);
        if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            return policy_merge_file(policy, path);
        if (errno != ENOENT)
            return fail_errno("cannot look for the policy %s", path);
    }
    if (!text_has_word("low medium high critical", ' ', name))
        return fail(ENOENT, API_NO_POLICY "'%s' is installed in %s", name, settings->policies);
    TRY(policy_set(policy, SETTING_LEVEL, name, (struct origin){LAYER_FILE, "level"}));
    if (!principal->trusted && !text_has_word(settings->levels, ',', name))
        return fail(EPERM, "this agent does not offer the level %s; name an installed policy",
                    name);
    return 0;
}

static int check_absolute(const char *path, const char *label)
{
    if (path && *path != '/' && *path != '~')
        return fail(EINVAL, "%s: the agent has no current folder, so write %s in full", label,
                    path);
    return 0;
}

/* Other relative paths start at /workspace, which is the sandbox's own. */
static int check_host_paths(const struct manager *manager, const struct policy *policy)
{
    json_auto_t *digest = NULL;
    const struct setting *image = &policy->settings[SETTING_IMAGE];

    VEC_EACH (rule, &policy->rules)
        if (rule->kind == RULE_READ || rule->kind == RULE_WRITE)
            TRY(check_absolute(rule->text, rule->origin.label));
    VEC_EACH (secret, &policy->secrets)
        TRY(check_absolute(text_after(secret->from, "file:"), secret->origin.label));
    if (check_absolute(image->text, image->origin.label) == 0 ||
        image_pulled_digest(&manager->caller, image->text, &digest) == 0)
        return 0;
    return fail(EINVAL,
                "%s: the agent has no current folder, so write %s in full; for an image's name, "
                "first run: sudo bailey image pull --system %s",
                image->origin.label, image->text, image->text);
}

static int refuse_home(const struct policy *policy)
{
    const struct setting *home = &policy->settings[SETTING_HOME];

    if (!home->text)
        return 0;
    return fail(EINVAL,
                "%s: the agent keeps no home, since its callers would share it; use bailey run or "
                "bailey mcp",
                home->origin.label);
}

int catalog_check_policy(const struct manager *manager, const struct principal *principal,
                         const char *name)
{
    if (caller_may_use_policy(&manager->callers, principal, name))
        return 0;
    return fail(
        EPERM,
        "you may not use the policy %s; the agent's operator can add it to your policies=", name);
}

static int keep_only(struct policy *policy, const json_t *net_only)
{
    strings destinations = {0};

    JSON_EACH (text, json_object_get(net_only, "destinations"))
        TRY(VEC_PUSH(policy->arena, &destinations, json_string_value(text) ?: ""));
    return net_only ? policy_net_only(policy, &destinations) : 0;
}

/* Beside denies and lower limits, a caller may add what their rights name. */
static int check_added(const struct manager *manager, const struct principal *principal,
                       const struct policy *base, const struct policy *added)
{
    const char *image = added->settings[SETTING_IMAGE].text;
    json_auto_t *digest = NULL;
    struct policy rest = *added;

    if (image && !strchr("/.~", *image) &&
        caller_may_use_image(&manager->callers, principal, image)) {
        TRY(image_pulled_digest(&manager->caller, image, &digest));
        rest.settings[SETTING_IMAGE] = (struct setting){0};
    }
    if (rest.settings[SETTING_IMAGE].text && *principal->key_hash)
        return fail(EPERM, "it is not among the key's images=");
    memset(&rest.secrets, 0, sizeof(rest.secrets));
    VEC_EACH (secret, &added->secrets) {
        if (!text_after(secret->from, LENT_PREFIX))
            TRY(VEC_PUSH(rest.arena, &rest.secrets, *secret));
        else if (!caller_may_lend(&manager->callers, principal))
            return fail(EPERM, NO_LENDING);
        else
            TRY(policy_check_lent(base, secret));
    }
    return policy_check_narrows(base, &rest, manager->machine.host.memory);
}

int catalog_template(const struct manager *manager, const struct principal *principal,
                     const json_t *wanted, json_t **out)
{
    const char *name = json_member(wanted, "name"), *folder = json_member(wanted, "folder");
    json_t *rules = json_object_get(wanted, "rules"),
           *net_only = json_object_get(wanted, "net_only");
    json_t *user_home = json_flag(wanted, "user_home") ? json_true() : NULL;
    SCOPED_ARENA arena = {0};
    struct policy base = {.arena = &arena}, added = {.arena = &arena};
    json_auto_t *lines = json_array();

    if (folder && !principal->trusted)
        return fail(EPERM, "only root may name a folder of the host");
    if (folder && *folder != '/')
        return fail(EINVAL, "the policy's folder must be a full path");
    TRY(policy_unflatten(&added, rules));
    if (!name || !*name)
        NEED(name = added.settings[SETTING_LEVEL].text
                        ?: caller_default_policy(&arena, &manager->callers, principal));
    TRY(load(manager, principal, name, &base));
    TRY(catalog_check_policy(manager, principal, name));
    TRY(keep_only(&base, net_only));
    TRY(refuse_home(&added) ?: refuse_home(&base));
    TRY(policy_flatten(&base, lines));
    TRY(check_host_paths(manager, &base));
    /* The baseline matters only beside what is added, and reading it is a tenth of a warm claim. */
    if (json_array_size(rules) > 0)
        TRY(policy_merge_baseline(&base));
    if (json_array_size(rules) > 0 && !principal->trusted)
        TRY(check_added(manager, principal, &base, &added));
    if (!folder)
        TRY(check_host_paths(manager, &added));
    /* --level high is the installed policy itself, and shares its pool. */
    if (policy_value(&added, SETTING_LEVEL) == policy_value(&base, SETTING_LEVEL))
        added.settings[SETTING_LEVEL] = (struct setting){0};

    size_t installed = json_array_size(lines);
    TRY(policy_flatten(&added, lines));
    json_t *author = NULL;
    if (json_array_size(lines) > installed || folder || net_only || user_home)
        NEED(author = json_integer(principal->name));
    NEED(*out = json_pack("{ss sO ss* so* sI sO*}", "name", name, "lines", lines, "folder", folder,
                          "author", author, "installed", (json_int_t)installed, "user_home",
                          user_home));
    return 0;
}

/* The value of the last line with that key, among the first `count`; or null. */
static const char *value_of(const json_t *lines, size_t count, enum setting_id id)
{
    while (count-- > 0)
        if (text_is(json_member(json_array_get(lines, count), "key"), setting_key(id)))
            return json_member(json_array_get(lines, count), "value");
    return NULL;
}

/*
 * A snapshot brings its image and what was written over that. A caller who could name neither gets
 * them only from the policy that gave them, and only while it still does.
 */
static int check_fits(const struct manager *manager, const struct principal *principal,
                      const json_t *template, const json_t *snapshot, const json_t *operators)
{
    const json_t *lines = json_object_get(template, "lines");
    size_t installed = json_count(template, "installed");
    const char *image =
                   value_of(lines, installed, SETTING_IMAGE) ?: json_member(operators, "image"),
               *writable = value_of(lines, installed, SETTING_WRITABLE_ROOT),
               *policy = json_member(snapshot, "policy") ?: "";
    uint64_t is_writable = json_flag(operators, "writable_root");

    if (writable)
        TRY(parse_boolean(writable, &is_writable));
    if (!json_member(snapshot, "image") && !json_member(operators, "image"))
        return 0;
    if (!text_is(policy, json_member(template, "name")))
        return fail(
            EPERM,
            "the snapshot has the image of the policy %s, and starts only under that; add -p %s",
            policy, policy);
    if (caller_may_use_image(&manager->callers, principal, json_member(snapshot, "image")))
        image = json_member(snapshot, "image");
    if (!text_is(json_member(snapshot, "image") ?: "", image ?: "") ||
        (json_flag(snapshot, "writable_root") && !is_writable))
        return fail(EPERM,
                    "the policy %s no longer gives the image that the snapshot was made from",
                    policy);
    return 0;
}

int catalog_pin(const struct manager *manager, const struct principal *principal, json_t *template)
{
    const json_t *lines = json_object_get(template, "lines");
    size_t count = json_array_size(lines);
    const char *installed = value_of(lines, json_count(template, "installed"), SETTING_SNAPSHOT),
               *wanted = value_of(lines, count, SETTING_SNAPSHOT),
               *image = value_of(lines, count, SETTING_IMAGE);
    json_auto_t *operators = NULL;
    json_auto_t *own = NULL;
    json_auto_t *digest = NULL;

    if (installed)
        TRY(snapshot_read(&manager->caller, manager->caller.uid, installed, &operators));
    if (wanted != installed)
        TRY(snapshot_read(&manager->caller, principal->name, wanted, &own));
    if (own && !principal->trusted)
        TRY(check_fits(manager, principal, template, own, operators));
    if (wanted)
        NEED(json_object_set(template, "snapshot", own ?: operators) == 0);
    if (image && image_pulled_digest(&manager->caller, image, &digest) == 0)
        NEED(json_object_set(template, "digest", digest) == 0);
    return 0;
}

int catalog_check_additions(const struct principal *principal, const json_t *lines)
{
    SCOPED_ARENA arena = {0};
    struct policy none = {.arena = &arena}, added = {.arena = &arena};

    TRY(policy_unflatten(&added, lines));
    if (added.rules.count != json_array_size(lines))
        return fail(ENOTSUP, "only file, exec and network rules can be added to a running sandbox");
    return principal->trusted ? 0 : policy_check_narrows(&none, &added, 0);
}
