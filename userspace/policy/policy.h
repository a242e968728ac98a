/* A policy as it was written: rules and settings from the level, files and flags, joined. */
#pragma once

#include "base/name_index.h"
#include "policy/publish.h"
#include "policy/question.h"
#include "tables.h"

#define POLICY_BYTES_MAX (4 << 20)
#define POLICY_RULES_MAX 10000
#define POLICY_SUPPLIED_MAX 256
#define POLICY_NESTING_MAX 32

/* Who set something. For a single value a later layer beats an earlier one. */
enum layer {
    LAYER_UNSET,
    LAYER_BASELINE,
    LAYER_PRESET,
    LAYER_FILE,
    LAYER_FLAG,
};

struct origin {
    enum layer layer;
    const char *label; /* "file:line", the flag as typed, or "baseline:NAME" */
};

enum rule_kind {
    RULE_READ,
    RULE_WRITE,
    RULE_READONLY,
    RULE_DENY,
    RULE_HIDE,
    RULE_EXEC_ALLOW,
    RULE_EXEC_DENY,
    RULE_NET_ALLOW,
    RULE_NET_DENY,
    /* Only the baseline has these. */
    RULE_SYSTEM_PROGRAMS,
    RULE_SYSTEM_LIBRARIES,
    RULE_SYSTEM_FILES,
    RULE_SYSTEM_DEVICES,
    RULE_PRIVATE,
};

struct rule {
    enum rule_kind kind;
    const char *text;
    struct origin origin;
};

enum level {
    LEVEL_LOW,
    LEVEL_MEDIUM,
    LEVEL_HIGH,
    LEVEL_CRITICAL,
};

enum substrate_id {
    SUBSTRATE_NATIVE,
    SUBSTRATE_RUNC,
    SUBSTRATE_GVISOR,
    SUBSTRATE_MICROVM,
    SUBSTRATE_COUNT,
};

/* The parts of a policy that a container, which has no baseline, gets only if they are written. */
enum section {
    SECTION_FILES = 1,
    SECTION_EXEC = 2,
    SECTION_NET = 4,
    /* Lists of grants, which in a container allow only what they hold. */
    SECTION_READ = 8,
    SECTION_WRITE = 16,
    SECTION_EXEC_ALLOW = 32,
};

enum setting_id {
    SETTING_LEVEL,
    SETTING_STRICT,
    SETTING_MODE, /* 1 for audit */
    SETTING_ASK,  /* what no network rule decides waits for the user */
    SETTING_SUBSTRATE,
    SETTING_IMAGE,    /* its text is the path, or the name of one that was pulled */
    SETTING_SNAPSHOT, /* its text is the name */
    SETTING_WRITABLE_ROOT,
    SETTING_AS_ROOT,
    SETTING_HOME, /* its text is the name */
    SETTING_PROTECT_SETTINGS,
    SETTING_EXEC_SYSTEM,
    SETTING_EXEC_WRITABLE,
    SETTING_MEMORY,  /* bytes; 0 is half of the host's */
    SETTING_CPUS,    /* thousandths of a CPU; 0 is no limit */
    SETTING_PIDS,    /* processes and threads */
    SETTING_DISK,    /* bytes in /workspace, or in the layer */
    SETTING_TIMEOUT, /* milliseconds; 0 is no limit */
    SETTING_UPLOAD,  /* bytes; no limit where it has no text */
    SETTING_WAIT,    /* milliseconds that a question waits; 0 is the default */
    SETTING_GIT,     /* what the git preset turns on */
    SETTING_PROJECT, /* what the dev preset turns on */
    SETTING_COUNT,
};

/* Whether its text is what counts, and its value says only that it is set. */
static inline bool setting_is_text(enum setting_id id)
{
    return id == SETTING_IMAGE || id == SETTING_SNAPSHOT || id == SETTING_HOME;
}

struct setting {
    uint64_t value;
    const char *text;
    struct origin origin;
};

struct variable {
    const char *name;
    const char *value; /* null takes the caller's */
    struct origin origin;
};

/* An item of files.import, or with `content` of files.create. base/home_path.h reads its path. */
struct supplied_file {
    const char *path, *content;
    struct origin origin;
};

#define KEY_IMPORT "files.import"
#define KEY_CREATE "files.create"

struct secret_rule {
    const char *name, *from;
    const char *header; /* null if the client sends the placeholder itself */
    const char *query;  /* the parameter of a URL that gets the value, or null */
    strings to;
    bool only; /* its hosts are sent no other credential */
    struct origin origin;
    bool amended; /* something other than a preset has added to it */
};

/* Whether the two take their value from one source, and put it in the same places. */
bool secret_rules_agree(const struct secret_rule *one, const struct secret_rule *other);

/* An item of `tests`. Only `policy test` looks at them. */
struct policy_test {
    bool allows;
    const char *text;
    struct question question;
    struct origin origin;
};

struct policy {
    struct arena *arena;
    VEC(struct rule) rules;
    size_t written_rules; /* those that are not the baseline's */
    struct setting settings[SETTING_COUNT];
    VEC(struct variable) variables;
    struct name_index variable_names;
    VEC(struct secret_rule) secrets;
    VEC(struct supplied_file) supplied;
    publications published;
    VEC(struct policy_test) tests;
    strings presets;   /* the names of those that were joined */
    strings files;     /* the policy files that were read, each after those that it uses */
    bool learns;       /* it is that of `policy learn`, whose deny rules only report */
    unsigned sections; /* those that the user wrote, even if empty */
};

static inline uint64_t policy_value(const struct policy *policy, enum setting_id id)
{
    return policy->settings[id].value;
}

static inline bool policy_audits(const struct policy *policy)
{
    return policy_value(policy, SETTING_MODE);
}

static inline bool policy_is_root(const struct policy *policy)
{
    return policy_value(policy, SETTING_AS_ROOT);
}

static inline bool policy_asks(const struct policy *policy)
{
    return policy_value(policy, SETTING_ASK);
}

/* How many milliseconds a question to the user waits; 0 if none is asked. */
static inline uint64_t policy_ask_time(const struct policy *policy)
{
    return policy_asks(policy) ? policy_value(policy, SETTING_WAIT) ?: 2 * 60000ULL : 0;
}

static inline enum substrate_id policy_substrate(const struct policy *policy)
{
    return policy_value(policy, SETTING_SUBSTRATE);
}

const char *substrate_name(enum substrate_id id);

/* Each checks the text, which must outlive the policy. Callers add where it came from. */
int policy_set(struct policy *policy, enum setting_id id, const char *text, struct origin origin);
int policy_add_variable(struct policy *policy, struct variable variable);

/* Null if the policy does not set it. */
const struct variable *policy_variable(const struct policy *policy, const char *name);

int policy_supply(struct policy *policy, struct supplied_file file);
bool policy_supplies(const struct policy *policy, const struct supplied_file *file);

/* Null if it has none of that name. */
const struct secret_rule *policy_secret(const struct policy *policy, const char *name);

int policy_add_secret(struct policy *policy, struct secret_rule secret);
int policy_publish(struct policy *policy, const char *text, const char *label);

/* A copy whose rules, variables, secrets and settings can change, as they do when it is planned. */
int policy_copy(const struct policy *policy, struct policy *out);

/* Whether anything may leave or enter the sandbox. */
bool policy_needs_gateway(const struct policy *policy);

/* Notes that the user wrote a list of this kind, even an empty one. */
void policy_note_list(struct policy *policy, enum rule_kind kind);

/* Returns the number by which tables and events know the new rule. */
int policy_add_rule(struct policy *policy, struct rule rule);

/* Null for a decision that no rule makes. */
const struct rule *policy_rule(const struct policy *policy, unsigned number);

static inline uint16_t policy_rule_number(const struct policy *policy, const struct rule *rule)
{
    return BLY_RULE_FIRST + (rule - policy->rules.at);
}

/* Every file and exec rule that the user wrote has a lower number. */
uint16_t policy_first_baseline_rule(const struct policy *policy);

/* The key under which a policy file has it, such as "files.deny" or "limits.memory". */
const char *rule_kind_key(enum rule_kind kind);
const char *setting_key(enum setting_id id);

static inline bool rule_restricts(enum rule_kind kind)
{
    return kind == RULE_READONLY || kind == RULE_DENY || kind == RULE_HIDE ||
           kind == RULE_EXEC_DENY;
}

static inline bool rule_is_net(enum rule_kind kind)
{
    return kind == RULE_NET_ALLOW || kind == RULE_NET_DENY;
}
