/* One table of options, which drives both parsing and help. */
#pragma once

#include <stdio.h>

#include "policy/plan.h"

/* Which verbs take an option. */
enum option_group {
    OPTIONS_POLICY = 1,
    OPTIONS_RUN = 2,
    OPTIONS_QUERY = 4,
    OPTIONS_EVENTS = 8,
    OPTIONS_MCP = 16,
    OPTIONS_HOOK = 32,
    OPTIONS_CREATE = 64,
    OPTIONS_EXEC = 128,
    OPTIONS_VERIFY = 256,
};

struct options {
    struct policy policy;
    strings uses, files; /* policy files, not yet read */
    const char *input;
    const char *outputs[OUTPUT_COUNT];
    uint64_t idle_timeout, lifetime; /* milliseconds; 0 where not given */
    bool json, help, recent, review;
    char **words; /* what is not an option; it ends with null */
    int word_count;
};

/* With OPTIONS_RUN the first word ends the options, and with OPTIONS_EXEC the second. */
int options_parse(struct options *options, unsigned groups, int argc, char **argv);

/* Joins the files that were named to the policy. */
int options_read_files(struct options *options);

/* The same, and then the baseline. */
int options_load_policy(struct options *options);

void options_print_help(FILE *stream, unsigned groups);
