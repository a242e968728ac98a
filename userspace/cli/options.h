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
    OPTIONS_UPDATE = 16,
    OPTIONS_HOOK = 32,
};

struct options {
    struct policy policy;
    strings uses, files; /* policy files, not yet read */
    const char *input;
    const char *outputs[OUTPUT_COUNT];
    bool json, help, recent;
    char **words; /* what is not an option; it ends with null */
    int word_count;
};

/* With OPTIONS_RUN the first word ends the options; otherwise they may be mixed. */
int options_parse(struct options *options, unsigned groups, int argc, char **argv);

/* Completes the policy with the files that were named, and then the baseline. */
int options_load_policy(struct options *options);

void options_print_help(FILE *stream, unsigned groups);
