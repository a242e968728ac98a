/*
 * Adds a rule to the policy file of a running sandbox.
 *
 * The file is changed in place, by one write. Without BPF-LSM it is a mount that keeps a sandbox
 * from writing its policy, and a new file renamed over the old one would remove that mount, in this
 * sandbox and in every other that has loaded the file.
 */
#pragma once

#include "plan/plan.h"

struct policy_edit {
    struct arena arena;
    const char *path;
    int fd; /* locked against other edits */
    struct blob before, after;
};

void policy_edit_close(struct policy_edit *edit);
#define SCOPED_POLICY_EDIT(name) SCOPED(policy_edit_close) struct policy_edit name = {.fd = -1}

/* The full path of the last file that the user named. It fails if there is none that can change. */
int policy_file_find(struct arena *arena, const struct plan *plan, const char **out);

/* Opens the file with the rights of that user, and works out its new text. Nothing changes yet. */
int policy_edit_prepare(struct policy_edit *edit, const struct plan *plan, struct file_access user,
                        const char *rule);

/* On failure the file means what it did. */
int policy_edit_commit(const struct policy_edit *edit);
