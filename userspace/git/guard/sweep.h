/*
 * Whatever a task may write outside a view, it can make look like a repository, or change into
 * something that a repository runs. So all that git would act on there is noted before the task,
 * and what differs afterwards is checked like a view's work, or else set aside. The same walk
 * finds the settings that other programs of the host run.
 */
#pragma once

#include "base/caller.h"
#include "git/guard/notes.h"
#include "git/job.h"

/* Fills the lists from JOB_TRUSTED on. */
int git_sweep_prepare(struct git_job *job);

int git_sweep(struct git_job *job, struct git_notes *notes);

/* For bailey's own copies to the host: a job for what is about to be written at or below `roots`.
 */
int git_sweep_begin(struct git_job *job, const struct caller *caller, const char *id,
                    const strings *roots);

/* Sweeps and tells the user, even if the copy has failed, and passes on its `result`. */
int git_sweep_end(struct git_job *job, int result);
