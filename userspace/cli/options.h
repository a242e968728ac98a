/* One table of options, which drives both parsing and help. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "author/audit_log.h"
#include "plan/plan.h"

/* Which verbs take an option. */
enum option_group {
    OPTIONS_POLICY = 1,
    OPTIONS_RUN = 2,
    OPTIONS_QUERY = 4,
    OPTIONS_FOLLOW = 8,
    OPTIONS_MCP = 16,
    OPTIONS_HOOK = 32,
    OPTIONS_CREATE = 64,
    OPTIONS_EXEC = 128,
    OPTIONS_VERIFY = 256,
    OPTIONS_UPDATE = 1 << 9,
    OPTIONS_PS = 1 << 10,
    OPTIONS_KILL = 1 << 11,
    OPTIONS_INIT = 1 << 12,
    OPTIONS_LEARN = 1 << 13,
    OPTIONS_DIFF = 1 << 14,
    OPTIONS_CP = 1 << 15,
    OPTIONS_TREE = 1 << 16,
    OPTIONS_HELP = 1 << 17, /* for a verb that has no other */
    OPTIONS_WHY = 1 << 18,
    OPTIONS_FORK = 1 << 19,
    OPTIONS_IMAGE = 1 << 20,
    OPTIONS_PULL = 1 << 21,
    OPTIONS_PRUNE = 1 << 22,
    OPTIONS_AUDIT = 1 << 23,
};

/* Those of the verbs that write and compare policies. */
struct author_options {
    const char *output, *code;
    strings logs;
    const char *wanted[AUDIT_FIELDS];
    bool force, regulated, offline, containers;
};

/* Takes a run's events in place of its journal, and is told how many were lost. */
struct observer {
    struct event_sink sink;
    uint64_t lost;
};

struct options {
    struct policy policy;
    strings uses, files; /* policy files, not yet read */
    strings labels;      /* each as NAME=VALUE */
    const char *input, *cwd, *signal, *head;
    const char *outputs[OUTPUT_COUNT];
    const char *continued;           /* the review that a run takes up */
    uint64_t idle_timeout, lifetime; /* milliseconds; 0 where not given */
    bool json, help, recent, review, detach, interactive, tty, recursive, symlinks;
    bool system, insecure, all;  /* for the verbs of images */
    bool for_container, for_pod; /* whom `policy why` answers for, in place of a sandbox */
    struct author_options author;
    struct observer *observer; /* null but under `policy learn` */
    char **words;              /* what is not an option; it ends with null */
    int word_count;
    bool ends_at_once; /* -- came before any word */
};

/* With OPTIONS_RUN or OPTIONS_LEARN the first word ends the options, and with OPTIONS_EXEC the
 * second. */
int options_parse(struct options *options, unsigned groups, int argc, char **argv);

/* Joins the files that were named to the policy. */
int options_read_files(struct options *options);

/* The same, and then the baseline. */
int options_load_policy(struct options *options);

/* For a verb whose words are policy files too, and that needs a policy. It reads none yet. */
int options_name_policy(struct options *options);

/* The labels and the lifetime, and with `ports` those, as members of a request in the API. */
int options_settings(const struct options *options, bool ports, json_t **out);

void options_print_help(FILE *stream, unsigned groups);
