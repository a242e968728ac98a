#include "daemon/settings.h"

#include "api/api.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/values.h"

#define COUNT_MAX 16384
#define DURATION_MAX (366ULL * 24 * 3600 * 1000)
#define AUDIT_SIZE_MIN 16384

enum form {
    FORM_FLAG,
    FORM_PATH,
    FORM_TEXT,
    FORM_NUMBER,
    FORM_TIME,
    FORM_SIZE,
    FORM_MEMORY, /* these three are shares */
    FORM_PIDS,
    FORM_CPUS,
};

#define AT(member) offsetof(struct settings, member)

static const struct daemon_option {
    const char *name, *value;
    enum form form;
    size_t offset;
    const char *otherwise, *help;
} table[] = {
    {"socket", "PATH", FORM_PATH, AT(socket), API_SOCKET, "where the API listens"},
    {"state-dir", "DIR", FORM_PATH, AT(state), "/var/lib/baileyd", "what a restart needs"},
    {"policies", "DIR", FORM_PATH, AT(policies), "/etc/bailey/policies", "NAME.yaml files"},
    {"metrics", "ADDR", FORM_TEXT, AT(metrics), "127.0.0.1:9464", "address and port, or off"},
    {"levels", "LIST", FORM_TEXT, AT(levels), "low,medium,high",
     "the levels that any caller may use"},
    {"warm", "LIST", FORM_TEXT, AT(warm), "medium", "policies whose pools never empty"},
    {"pool-min", "NUMBER", FORM_NUMBER, AT(pool_min), "2", "idle sandboxes in each of those"},
    {"pool-max", "NUMBER", FORM_NUMBER, AT(pool_max), "16", "idle sandboxes in any pool"},
    {"pool-idle", "TIME", FORM_TIME, AT(pool_idle), "60s", "how long an idle one lives"},
    {"quota", "NUMBER", FORM_NUMBER, AT(quota), "64", "sandboxes of each caller but root"},
    {"bind-quota", "NUMBER", FORM_NUMBER, AT(bind_quota), "64",
     "runs of each user that get BPF-LSM"},
    {"snapshot-quota", "SIZE", FORM_SIZE, AT(snapshot_quota), "20G",
     "snapshots of each caller but root"},
    {"max-sandboxes", "NUMBER", FORM_NUMBER, AT(sandboxes_max), "1024", "sandboxes in all"},
    {"total-memory", "SIZE", FORM_MEMORY, AT(total[CONTROLLER_MEMORY]), "75%",
     "memory of all callers together"},
    {"total-pids", "NUMBER", FORM_PIDS, AT(total[CONTROLLER_PIDS]), "50%",
     "their processes and threads"},
    {"total-cpus", "NUMBER", FORM_CPUS, AT(total[CONTROLLER_CPU]), "90%", "their CPUs"},
    {"caller-memory", "SIZE", FORM_MEMORY, AT(each[CONTROLLER_MEMORY]), "35%",
     "memory of each caller but root"},
    {"caller-pids", "NUMBER", FORM_PIDS, AT(each[CONTROLLER_PIDS]), "20%",
     "such a caller's processes and threads"},
    {"caller-cpus", "NUMBER", FORM_CPUS, AT(each[CONTROLLER_CPU]), "75%", "such a caller's CPUs"},
    {"idle-timeout", "TIME", FORM_TIME, AT(idle_timeout), "10m",
     "remove a sandbox that is not used"},
    {"lifetime", "TIME", FORM_TIME, AT(lifetime), "24h", "remove one that is this old"},
    {"start-timeout", "TIME", FORM_TIME, AT(start_timeout), "2m", "give up making one"},
    {"client-timeout", "TIME", FORM_TIME, AT(patience), "10s", "how long a request may stall"},
    {"audit", "FILE", FORM_PATH, AT(audit.path), NULL,
     "the audit log (audit.jsonl in the state folder)"},
    {"audit-size", "SIZE", FORM_SIZE, AT(audit.size), "64M", "rotate it at this size"},
    {"drain", "TIME", FORM_TIME, AT(drain), NULL,
     "when told to stop, serve claimed sandboxes so long, then remove them"},
    {"http", "ADDR", FORM_TEXT, AT(http), NULL, "serve E2B's protocol at this address and port"},
    {"keys", "FILE", FORM_PATH, AT(keys), NULL, "the keys' hashes, and each caller's rights"},
    {"tls-cert", "FILE", FORM_PATH, AT(tls_certificate), NULL,
     "the certificate chain for --http, in PEM"},
    {"tls-key", "FILE", FORM_PATH, AT(tls_key), NULL, "its private key"},
    {"behind-proxy", "", FORM_FLAG, AT(behind_proxy), NULL,
     "a proxy ends TLS, so --http may be plain off loopback"},
    {"replicas", "LIST", FORM_TEXT, AT(replicas), NULL,
     "HOST:PORT of each agent that serves the same keys"},
    {"replica", "NAME", FORM_TEXT, AT(replica), NULL,
     "which of those this is, whole or by its first label"},
    {"new-key", "NAME", FORM_TEXT, AT(new_key), NULL, "add a key to --keys, print it, and exit"},
    {"rights", "WORDS", FORM_TEXT, AT(rights), NULL,
     "that key's, such as 'policies=medium quota=8'"},
    {"revoke-key", "NAME", FORM_TEXT, AT(revoked_key), NULL,
     "remove that name's keys from --keys, and exit"},
};

static int read_number(const struct daemon_option *option, const char *text, uint64_t *number)
{
    if (option->form == FORM_SIZE) {
        TRY(parse_size(text, number));
        return *number < AUDIT_SIZE_MIN ? fail(EINVAL, "the least is 16K") : 0;
    }
    if (option->form == FORM_TIME) {
        TRY(parse_duration(text, number));
        return !*number || *number > DURATION_MAX ? fail(EINVAL, "it must be from 1ms to a year")
                                                  : 0;
    }
    *number = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || *number > COUNT_MAX)
        return fail(EINVAL, "'%s' is not a number from 0 to %d", text, COUNT_MAX);
    return 0;
}

static int read_share(enum form form, const char *text, struct share *share)
{
    static int (*const parsers[])(const char *, uint64_t *) = {parse_memory, parse_pids,
                                                               parse_cpus};

    *share = (struct share){.is_percent = text_ends_with(text, "%"), .is_given = share->value > 0};
    if (!share->is_percent)
        return parsers[form - FORM_MEMORY](text, &share->value);
    share->value = strtoull(text, NULL, 10);
    if (!text_is(text + strspn(text, DIGITS), "%") || share->value < 1 || share->value > 100)
        return fail(EINVAL, "'%s' is not a whole percentage from 1%% to 100%%", text);
    return 0;
}

static int set(struct arena *arena, const struct caller *caller, const struct daemon_option *option,
               const char *text, struct settings *settings)
{
    void *member = (char *)settings + option->offset;

    if (option->form == FORM_FLAG)
        return text ? fail(EINVAL, "it takes no value") : (*(bool *)member = true, 0);
    if (option->form >= FORM_MEMORY)
        return read_share(option->form, text, member);
    if (option->form > FORM_TEXT)
        return read_number(option, text, member);
    if (option->form == FORM_PATH && !*text)
        return fail(EINVAL, "the path is empty");
    if (option->form == FORM_PATH)
        NEED(text = path_join(arena, caller->cwd, text));
    *(const char **)member = text;
    return 0;
}

static void print_help(void)
{
    puts("Usage: baileyd [options]\n\nIt serves sandboxes from a warm pool, over gRPC and E2B's "
         "protocol.\n");
    ARRAY_EACH (option, table) {
        printf("  --%s %-*s  %s", option->name, 20 - (int)strlen(option->name), option->value,
               option->help);
        if (option->otherwise)
            printf(" (%s)", option->otherwise);
        putchar('\n');
    }
    puts("\nExample: baileyd --warm medium,high --pool-min 4");
}

static int find_option(const char *name, const struct daemon_option **out)
{
    struct spelling spelling = {.typed = name};

    ARRAY_EACH (option, table) {
        *out = option;
        if (text_is(option->name, name))
            return 0;
        spelling_offer(&spelling, option->name);
    }
    return fail(EINVAL, "unknown option --%s; did you mean --%s?", name, spelling.nearest);
}

static int check_together(const struct settings *settings)
{
    const struct {
        bool is_given, has_other;
        const char *option, *other;
    } needs[] = {
        {settings->http, settings->keys, "http", "keys"},
        {settings->new_key, settings->keys, "new-key", "keys"},
        {settings->revoked_key, settings->keys, "revoke-key", "keys"},
        {settings->rights, settings->new_key, "rights", "new-key"},
        {settings->tls_certificate, settings->tls_key, "tls-cert", "tls-key"},
        {settings->tls_key, settings->tls_certificate, "tls-key", "tls-cert"},
        {settings->tls_key, settings->http, "tls-key", "http"},
        {settings->replicas, settings->replica, "replicas", "replica"},
        {settings->replica, settings->replicas, "replica", "replicas"},
        {settings->replicas, settings->http, "replicas", "http"},
    };

    ARRAY_EACH (need, needs)
        if (need->is_given && !need->has_other)
            return fail(EINVAL, "--%s needs --%s too", need->option, need->other);
    if (settings->new_key && settings->revoked_key)
        return fail(EINVAL, "give --new-key or --revoke-key, and not both");
    return 0;
}

int settings_parse(struct arena *arena, const struct caller *caller, char **words,
                   struct settings *out)
{
    ARRAY_EACH (option, table)
        if (option->otherwise)
            TRY(set(arena, caller, option, option->otherwise, out));
    for (; *words; words++) {
        const char *name = text_after(*words, "--"), *value = strchr(*words, '=');
        const struct daemon_option *option;

        if (text_is(*words, "--version"))
            return puts("baileyd " BAILEY_VERSION), 1;
        if (text_has_word("--help -h", ' ', *words))
            return print_help(), 1;
        if (!name)
            return fail(EINVAL, "baileyd takes only options, and not '%s'", *words);
        if (value)
            NEED(name = arena_strndup(arena, name, value++ - name));
        TRY(find_option(name, &option));
        if (!value && option->form != FORM_FLAG && !(value = *++words))
            return fail(EINVAL, "--%s needs a value: %s", name, option->value);
        int result = set(arena, caller, option, value, out);
        if (result < 0)
            return fail_within(result, "--%s", name);
    }
    if (out->pool_min > out->pool_max)
        out->pool_min = out->pool_max;
    if (!out->audit.path)
        NEED(out->audit.path = path_join(arena, out->state, "audit.jsonl"));
    out->audit.is_file =
        !path_within(out->audit.path, "/proc") &&
        (!path_within(out->audit.path, "/dev") || path_within(out->audit.path, "/dev/shm"));
    return check_together(out);
}
