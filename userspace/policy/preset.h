/* The policy files of policy/presets/, which are built in and used by name. */
#pragma once

#include "policy/policy.h"

/* The labels of a preset's rules start so, as in "preset:python:5". */
#define PRESET_LABEL "preset:"

struct preset {
    const char *name;
    struct blob (*text)(void); /* its first line is a comment that says what it is for */
};

/* They end with one that has no name. */
extern const struct preset presets[];

/* Whether an item of `use` names a preset, and not a file. */
bool preset_is_name(const char *text);

int preset_find(const char *name, const struct preset **out);

/* Joins it to the policy, unless that has it already. */
int policy_use_preset(struct policy *policy, const char *name);
