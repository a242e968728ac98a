/* The built-in list of the settings that the host runs, and how a plan protects them. */
#pragma once

#include "git/host_settings.h"

#define HOST_SETTINGS_LABEL "baseline:host-settings"

/* How far the promise falls short while a task that is not reviewed runs. */
#define HOST_SETTINGS_MEANWHILE                                                                    \
    "one that the task makes is live until the task ends, and is set aside then; --review closes " \
    "that"
#define HOST_SETTINGS_REPLACED                                                                     \
    HOST_SETTINGS_MEANWHILE ". Without BPF-LSM, once you have replaced one on the host the task "  \
                            "can change it, and it is then only named"

struct resolver;

int host_settings_load(struct arena *arena, struct host_settings *out);

/* Makes those that are there read-only, so that a change to one is known to be the user's. */
int resolve_host_settings(struct resolver *resolver);
