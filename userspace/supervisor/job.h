/*
 * One of a sandbox's many commands. It is asked for with the members of a Command in
 * api/agent.proto, and its answer has those of a Result.
 */
#pragma once

#include "sandbox/sandbox.h"

struct job {
    struct sandbox *sandbox;
    int signals[2];
    json_t *denials; /* null between commands */
    uint64_t denial_count;
    int64_t oom_kills;
};

#define JOB_NONE ((struct job){.signals = {-1, -1}})

/* Whatever the result, close it afterwards. */
int job_open(struct job *job, struct sandbox *sandbox);
void job_close(struct job *job);

/* The sandbox's sink must pass every event here. */
void job_note(struct job *job, const struct audit_event *event);

int job_run(struct job *job, const json_t *command, const int streams[3], struct duty duty,
            json_t **out);

/* For a duty to call. SIGKILL ends all of the command's processes. */
int job_signal(const struct job *job, int number);

static inline bool job_is_running(const struct job *job)
{
    return job->denials;
}
