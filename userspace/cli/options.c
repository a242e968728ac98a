#include "cli/options.h"

#include "base/text.h"
#include "policy/merge.h"
#include "policy/preset.h"
#include "policy/values.h"

struct option;
typedef int option_reader(struct options *options, const struct option *option, const char *value,
                          struct origin origin);

struct option {
    const char *name;
    const char *value; /* its name in the help; null if the option takes none */
    unsigned groups;
    option_reader *read;
    int id;
    const char *help;
};

#define READER(name)                                                                               \
    static int name(struct options *options, __attribute__((unused)) const struct option *option,  \
                    __attribute__((unused)) const char *value,                                     \
                    __attribute__((unused)) struct origin origin)

READER(read_rule)
{
    return policy_add_rule(&options->policy, (struct rule){option->id, value, origin});
}

READER(read_setting)
{
    return policy_set(&options->policy, option->id, value ? value : "true", origin);
}

READER(read_use)
{
    if (preset_is_name(value))
        return policy_use_preset(&options->policy, value);
    return VEC_PUSH(options->policy.arena, &options->uses, value);
}

READER(read_env)
{
    const char *equals = strchrnul(value, '=');
    const char *name = arena_strndup(options->policy.arena, value, equals - value);

    NEED(name);
    if (name_looks_like_key(name))
        say("warning: --env %s looks like a key, and the command can read it; --secret keeps it "
            "outside",
            name);
    return policy_add_variable(&options->policy,
                               (struct variable){name, *equals ? equals + 1 : NULL, origin});
}

READER(read_secret)
{
    struct arena *arena = options->policy.arena;
    const char *at = strchr(value, '@');

    if (!at)
        return fail(EINVAL, "write NAME@HOST, where NAME is the variable that holds the secret");
    struct secret_rule secret = {.name = arena_strndup(arena, value, at - value), .origin = origin};
    NEED(secret.name && (secret.from = arena_printf(arena, "env:%s", secret.name)));
    TRY(VEC_PUSH(arena, &secret.to, at + 1));
    return policy_add_secret(&options->policy, secret);
}

READER(read_publish)
{
    return policy_publish(&options->policy, value, origin.label);
}

READER(read_lifetime)
{
    return parse_duration(value, option->id ? &options->lifetime : &options->idle_timeout);
}

static int set_once(const char **slot, const char *value)
{
    if (*slot)
        return fail(EINVAL, "it can be given only once");
    if (!*value)
        return fail(EINVAL, "the path is empty");
    *slot = value;
    return 0;
}

READER(read_path)
{
    return set_once((const char **)((char *)options + option->id), value);
}

READER(read_flag)
{
    *(bool *)((char *)options + option->id) = true;
    return 0;
}

READER(read_text)
{
    if (!*value)
        return fail(EINVAL, "the value is empty");
    if (strchr(option->value, '|') && !text_has_word(option->value, '|', value))
        return fail(EINVAL, "'%s' is not one of %s", value, option->value);
    return set_once((const char **)((char *)options + option->id), value);
}

READER(read_continue)
{
    options->review = true;
    return read_text(options, option, value, origin);
}

READER(read_list)
{
    return VEC_PUSH(options->policy.arena, (strings *)((char *)options + option->id), value);
}

READER(read_label)
{
    if (!strchr(value, '='))
        return fail(EINVAL, "write NAME=VALUE");
    return read_list(options, option, value, origin);
}

#define AT(member) offsetof(struct options, member)
#define OPTIONS_WORKSPACE (OPTIONS_RUN | OPTIONS_CREATE | OPTIONS_MCP | OPTIONS_UPDATE)

static const struct option table[] = {
    {"policy", "FILE", OPTIONS_POLICY, read_list, AT(files), "read a policy file; also -p"},
    {"use", "PRESET", OPTIONS_POLICY, read_use, 0, "join a preset, or by its path another policy"},
    {"level", "low|medium|high|critical", OPTIONS_POLICY, read_setting, SETTING_LEVEL,
     "the baseline; medium by default"},
    {"strict", NULL, OPTIONS_POLICY, read_setting, SETTING_STRICT,
     "refuse a rule that is only partly enforced here"},
    {"read", "PATH", OPTIONS_POLICY, read_rule, RULE_READ, "let it read a file or folder"},
    {"write", "PATH", OPTIONS_POLICY, read_rule, RULE_WRITE, "let it read and write one"},
    {"deny", "PATTERN", OPTIONS_POLICY, read_rule, RULE_DENY, "deny paths, whatever allows them"},
    {"hide", "PATTERN", OPTIONS_POLICY, read_rule, RULE_HIDE, "deny them, and show them as empty"},
    {"exec", "PATH", OPTIONS_POLICY, read_rule, RULE_EXEC_ALLOW,
     "let a program, or those in a folder, run"},
    {"allow", "DEST", OPTIONS_POLICY, read_rule, RULE_NET_ALLOW,
     "allow a host, a URL, an address or a network"},
    {"block", "DEST", OPTIONS_POLICY, read_rule, RULE_NET_DENY, "deny one, whatever allows it"},
    {"ask", NULL, OPTIONS_POLICY, read_setting, SETTING_ASK,
     "hold what no network rule decides, for bailey approve"},
    {"ask-timeout", "TIME", OPTIONS_POLICY, read_setting, SETTING_WAIT,
     "how long a question waits; 2m by default"},
    {"secret", "NAME@HOST", OPTIONS_CREATE, read_secret, 0,
     "let it use the agent's variable NAME at HOST, without holding it"},
    {"secret", "NAME@HOST", OPTIONS_POLICY, read_secret, 0,
     "let it use your variable NAME at HOST, without holding it"},
    {"env", "NAME[=VALUE]", OPTIONS_POLICY | OPTIONS_EXEC, read_env, 0,
     "set a variable, or pass on yours"},
    {"timeout", "TIME", OPTIONS_POLICY | OPTIONS_EXEC, read_setting, SETTING_TIMEOUT,
     "end it after 30s, 5m, ..."},
    {"memory", "SIZE", OPTIONS_POLICY, read_setting, SETTING_MEMORY, "limit memory: 512M, 2G, ..."},
    {"cpus", "NUMBER", OPTIONS_POLICY, read_setting, SETTING_CPUS, "limit CPU use: 0.5, 2, ..."},
    {"pids", "NUMBER", OPTIONS_POLICY, read_setting, SETTING_PIDS, "limit processes and threads"},
    {"disk", "SIZE", OPTIONS_POLICY, read_setting, SETTING_DISK,
     "limit its private folders, or its layer"},
    {"substrate", "native|runc|gvisor|microvm", OPTIONS_POLICY | OPTIONS_VERIFY, read_setting,
     SETTING_SUBSTRATE, "what the sandbox runs on"},
    {"image", "IMAGE", OPTIONS_POLICY, read_setting, SETTING_IMAGE,
     "take the system from a pulled image, an archive or a folder"},
    {"writable-root", NULL, OPTIONS_POLICY, read_setting, SETTING_WRITABLE_ROOT,
     "let it change the image, in a layer of its own"},
    {"as-root", NULL, OPTIONS_POLICY, read_setting, SETTING_AS_ROOT,
     "make it root inside, and nobody on the host"},
    {"from", "SNAPSHOT", OPTIONS_RUN | OPTIONS_CREATE | OPTIONS_MCP | OPTIONS_UPDATE, read_setting,
     SETTING_SNAPSHOT, "start with the files of a snapshot"},
    {"home", "NAME", OPTIONS_POLICY, read_setting, SETTING_HOME,
     "keep its private home between runs, under this name"},
    {"publish", "HOSTPORT:PORT", OPTIONS_WORKSPACE, read_publish, 0,
     "let 127.0.0.1:HOSTPORT reach a port inside"},
    {"label", "NAME=VALUE", OPTIONS_WORKSPACE | OPTIONS_FORK, read_label, AT(labels),
     "label the sandbox; an empty value removes the label"},
    {"label", "NAME=VALUE", OPTIONS_PS, read_label, AT(labels),
     "list only the sandboxes with this label"},
    {"review", NULL, OPTIONS_RUN, read_flag, AT(review),
     "keep its changes to granted folders aside, for bailey review"},
    {"continue", "ID", OPTIONS_RUN, read_continue, AT(continued),
     "add to a pending review; latest is this folder's"},
    {"in", "PATH", OPTIONS_RUN | OPTIONS_CREATE | OPTIONS_MCP, read_path, AT(input),
     "copy a file, or a folder's content, to /workspace"},
    {"out", "DIR", OPTIONS_RUN, read_path, AT(outputs[OUTPUT_FOLDER]),
     "copy the regular files of /workspace here at the end"},
    {"keep-symlinks", NULL, OPTIONS_RUN | OPTIONS_CP, read_flag, AT(symlinks),
     "copy symlinks onto the host too, wherever they lead"},
    {"audit", "FILE", OPTIONS_RUN | OPTIONS_HOOK | OPTIONS_MCP, read_path,
     AT(outputs[OUTPUT_AUDIT]), "append events, as JSON Lines"},
    {"report", "FILE", OPTIONS_RUN, read_path, AT(outputs[OUTPUT_REPORT]),
     "write the task's receipt, as JSON"},
    {"idle-timeout", "TIME", OPTIONS_CREATE | OPTIONS_FORK, read_lifetime, 0,
     "remove it after so long unused"},
    {"lifetime", "TIME", OPTIONS_CREATE | OPTIONS_FORK, read_lifetime, 1,
     "remove it after so long in any case"},
    {"lifetime", "TIME", OPTIONS_UPDATE, read_lifetime, 1, "remove it so long from now"},
    {"cwd", "DIR", OPTIONS_EXEC, read_path, AT(cwd), "start in this folder of the sandbox"},
    {"detach", NULL, OPTIONS_EXEC, read_flag, AT(detach),
     "print a process id, and leave it running; also -d"},
    {"tty", NULL, OPTIONS_EXEC, read_flag, AT(tty), "give it a terminal; also -t"},
    {"interactive", NULL, OPTIONS_EXEC, read_flag, AT(interactive),
     "pass input on, which is the default; also -i"},
    {"signal", "NAME", OPTIONS_KILL, read_text, AT(signal),
     "send it TERM, INT, HUP, QUIT, USR1 or USR2, and do not wait"},
    {"head", "SEQ:HASH", OPTIONS_AUDIT, read_text, AT(head),
     "an earlier head, which the log must still have"},
    {"recursive", NULL, OPTIONS_TREE, read_flag, AT(recursive),
     "take in all that is below it; also -r"},
    {"code", "own|model|untrusted", OPTIONS_INIT, read_text, AT(author.code),
     "who writes the code, which sets the level"},
    {"regulated", NULL, OPTIONS_INIT, read_flag, AT(author.regulated),
     "it has regulated data, or hostile tenants"},
    {"offline", NULL, OPTIONS_INIT, read_flag, AT(author.offline), "allow no package mirror"},
    {"from", "FILE", OPTIONS_LEARN, read_list, AT(author.logs),
     "learn from an audit file or a log; - is standard input"},
    {"namespace", "NAME", OPTIONS_LEARN, read_text, AT(author.wanted[AUDIT_NAMESPACE]),
     "take only the events of this namespace"},
    {"pod", "NAME", OPTIONS_LEARN, read_text, AT(author.wanted[AUDIT_POD]),
     "only those of these pods, as in 'web-*'"},
    {"container", "NAME", OPTIONS_LEARN, read_text, AT(author.wanted[AUDIT_CONTAINER]),
     "only those of this container"},
    {"sandbox", "ID", OPTIONS_LEARN, read_text, AT(author.wanted[AUDIT_SANDBOX]),
     "only those of this sandbox"},
    {"output", "FILE", OPTIONS_INIT | OPTIONS_LEARN, read_text, AT(author.output),
     "write the policy here, or with - print it; also -o"},
    {"force", NULL, OPTIONS_INIT | OPTIONS_LEARN, read_flag, AT(author.force),
     "replace that file if it exists"},
    {"containers", NULL, OPTIONS_DIFF, read_flag, AT(author.containers),
     "compare them as policies for containers"},
    {"container", NULL, OPTIONS_WHY, read_flag, AT(for_container),
     "answer for a container that bailey hook binds"},
    {"pod", NULL, OPTIONS_WHY, read_flag, AT(for_pod),
     "answer for a container of a Kubernetes pod"},
    {"cwd", "DIR", OPTIONS_WHY, read_path, AT(cwd),
     "its working folder; --image and --env describe it too"},
    {"insecure", NULL, OPTIONS_PULL, read_flag, AT(insecure),
     "let the registry speak plain HTTP, or have any certificate"},
    {"all", NULL, OPTIONS_PRUNE, read_flag, AT(all), "remove the pulled ones too"},
    {"system", NULL, OPTIONS_IMAGE, read_flag, AT(system),
     "under sudo, use root's images, which the agent has"},
    {"json", NULL, OPTIONS_QUERY, read_flag, AT(json), "answer in JSON"},
    {"recent", NULL, OPTIONS_FOLLOW, read_flag, AT(recent), "show what is recent, and do not wait"},
    {"help", NULL, ~0U, read_flag, AT(help), "show this help; also -h"},
};

static int find_option(unsigned groups, const char *name, const struct option **out)
{
    struct spelling spelling = {.typed = name};

    ARRAY_EACH (option, table) {
        if (!(option->groups & groups))
            continue;
        *out = option;
        if (text_is(option->name, name))
            return 0;
        spelling_offer(&spelling, option->name);
    }
    return fail(EINVAL, "unknown option --%s; did you mean --%s?", name, spelling.nearest);
}

static int apply(struct options *options, const struct option *option, const char *value)
{
    /* A variable's value may be a key, which must stay out of every message. */
    int shown = value ? (int)strcspn(value, option->read == read_env ? "=" : "") : 0;
    const char *label = arena_printf(options->policy.arena, "--%s%s%.*s", option->name,
                                     value ? " " : "", shown, value ? value : "");

    NEED(label);
    int result = option->read(options, option, value, (struct origin){LAYER_FLAG, label});
    return result < 0 ? fail_within(result, "--%s", option->name) : 0;
}

static const char *name_of_letter(char letter)
{
    static const char *const names[] = {"detach", "help",      "interactive", "output",
                                        "policy", "recursive", "tty"};

    ARRAY_EACH (name, names)
        if (**name == letter)
            return *name;
    return NULL;
}

/* `value` is the one that came in the same word, or null. */
static int read_named(struct options *options, const struct option *option, const char *value,
                      char ***cursor)
{
    if (value && !option->value)
        return fail(EINVAL, "--%s takes no value", option->name);
    if (!value && option->value) {
        value = *++*cursor;
        if (!value || text_is(value, "--"))
            return fail(EINVAL, "--%s needs a value: %s", option->name, option->value);
    }
    return apply(options, option, value);
}

/* Reads the options in **cursor, and leaves *cursor on the last word that it used. */
static int read_option(struct options *options, unsigned groups, char ***cursor)
{
    const char *word = **cursor, *name = word + 2, *value = strchr(word, '=');
    const struct option *option;

    if (word[1] == '-') {
        if (value)
            NEED(name = arena_strndup(options->policy.arena, name, value++ - name));
        TRY(find_option(groups, name, &option));
        return read_named(options, option, value, cursor);
    }
    for (const char *letter = word + 1; *letter; letter++) {
        if (!(name = name_of_letter(*letter)) || find_option(groups, name, &option) < 0)
            return fail(EINVAL, "unknown option %s", word);
        if (option->value)
            return read_named(options, option, letter[1] ? letter + 1 : NULL, cursor);
        TRY(apply(options, option, NULL));
    }
    return 0;
}

int options_parse(struct options *options, unsigned groups, int argc, char **argv)
{
    bool ended = false;

    NEED(options->words = arena_alloc(options->policy.arena, argc + 1, sizeof(char *)));
    for (char **cursor = argv; *cursor; cursor++) {
        if (!ended && text_is(*cursor, "--")) {
            ended = true;
            options->ends_at_once = !options->word_count;
        } else if (!ended && **cursor == '-' && (*cursor)[1]) {
            TRY(read_option(options, groups, &cursor));
        } else {
            options->words[options->word_count++] = *cursor;
            ended |= groups & (OPTIONS_RUN | OPTIONS_LEARN) ||
                     (groups & OPTIONS_EXEC && options->word_count == 2);
        }
    }
    return 0;
}

int options_read_files(struct options *options)
{
    VEC_EACH (file, &options->uses)
        TRY(policy_merge_file(&options->policy, *file));
    VEC_EACH (file, &options->files)
        TRY(policy_merge_file(&options->policy, *file));
    return 0;
}

int options_load_policy(struct options *options)
{
    TRY(options_read_files(options));
    return policy_merge_baseline(&options->policy);
}

int options_name_policy(struct options *options)
{
    for (char **file = options->words; *file; file++)
        TRY(VEC_PUSH(options->policy.arena, &options->files, *file));
    if (!options->files.count && !options->uses.count && !options->policy.written_rules)
        return fail(EINVAL, "it needs a policy, as in: -p policy.yaml");
    return 0;
}

int options_settings(const struct options *options, bool ports, json_t **out)
{
    json_auto_t *labels = json_array();
    json_auto_t *published = json_array();

    VEC_EACH (label, &options->labels) {
        size_t length = strcspn(*label, "=");

        if (json_array_append_new(labels, json_pack("{ss% ss}", "key", *label, length, "value",
                                                    *label + length + 1)) < 0)
            return fail(EILSEQ, "--label %s: it must be UTF-8", *label);
    }
    VEC_EACH (port, &options->policy.published)
        NEED(!ports || json_array_append_new(
                           published, json_sprintf("%u:%u", port->host_port, port->port)) == 0);
    NEED(*out = json_pack("{sO sO sI}", "labels", labels, "publish", published, "lifetime_ms",
                          (json_int_t)options->lifetime));
    return 0;
}

/*
 * Of two options with one name, a verb has the first that it takes. scripts/make-manuals reads
 * this, so two spaces always come before an option's help.
 */
void options_print_help(FILE *stream, unsigned groups)
{
    const struct option *taken;

    ARRAY_EACH (option, table)
        if (option->groups & groups && find_option(groups, option->name, &taken) == 0 &&
            taken == option)
            fprintf(stream, "  --%s %-*s  %s\n", option->name, 20 - (int)strlen(option->name),
                    option->value ? option->value : "", option->help);
}
