/* The policies that the operator installed, and what a caller may make of them. */
#pragma once

#include "daemon/manager.h"

#define NO_LENDING "to lend a secret you need the right lend-secrets, from the agent's operator"

/*
 * Reads the installed policy afresh, and joins the caller's rules to it. `wanted` has the members
 * of a Policy. The template has "name", "lines", and where given "folder" and "user_home"; and
 * "author" if the caller added anything. Equal templates make equal sandboxes.
 */
int catalog_template(const struct manager *manager, const struct principal *principal,
                     const json_t *wanted, json_t **out);

int catalog_check_policy(const struct manager *manager, const struct principal *principal,
                         const char *name);

/* Checks lines that are to be added to a running sandbox's policy. */
int catalog_check_additions(const struct principal *principal, const json_t *lines);

/*
 * Adds to a template what its names mean at present: a snapshot's record, and a pulled image's
 * digest. A pool then serves only while they stay the same.
 */
int catalog_pin(const struct manager *manager, const struct principal *principal, json_t *template);
