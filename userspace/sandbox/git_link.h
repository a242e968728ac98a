/* The supervisor's side of bailey-git, which guards the host's git against what a task writes. */
#pragma once

#include "ipc/helper.h"

struct sandbox;

struct git_link {
    struct helper helper;
    unsigned owed;  /* answers */
    VEC(int) locks; /* on the views, which must not seem abandoned if bailey-git is killed */
};

/* Each does nothing for a sandbox that writes nowhere on the host. */
int git_link_start(struct sandbox *sandbox);

/* Before the views are mounted. */
int git_link_await_views(struct sandbox *sandbox);

/* Once the sandbox has its first process, and before any command. */
int git_link_arm(struct sandbox *sandbox);

/* Brings the views and the host in step, but does not wait long for that. */
void git_link_sync(struct sandbox *sandbox);

/* Once the sandbox has stopped. */
int git_link_finish(struct sandbox *sandbox);

/* Has the job at `path` finished if that is still to do, and removes it. */
int git_job_undo(const char *path);
