/*
 * All that bailey-git needs to know of one sandbox. It is kept in a file, so that another process
 * can finish the work of one that was killed: NUL-terminated strings, the format's name first, and
 * then a kind and a value for each entry.
 */
#pragma once

#include "base/caller.h"

#define GIT_JOB_FORMAT "bailey-git-1"

enum git_job_list {
    JOB_ID,      /* the sandbox's */
    JOB_USER,    /* the uid, the gid, the name and the home */
    JOB_OWNER,   /* if root's files have another owner inside, that id */
    JOB_STARTED, /* nanoseconds since the epoch */
    JOB_SINCE,   /* what has changed since this time may be the work of another task */
    JOB_ROOTS,   /* where the task may write */
    JOB_USER_FILES,
    JOB_VIEWS,   /* the gitdirs that it sees only through a view */
    JOB_DENIED,  /* paths that it cannot read */
    JOB_FIXED,   /* those, and the paths that it cannot change */
    JOB_BY_PATH, /* present if those rules hold even once the host has replaced a file */
    /* For the settings that the host runs. */
    JOB_PATTERNS,
    JOB_PASSED_OVER,
    JOB_PROTECTS, /* present if they are protected, and not only named */
    JOB_GRANTS,   /* the files and folders that the policy grants for writing */
    JOB_OUTPUT,   /* the folder to which bailey copies the task's files */
    /* bailey-git adds the rest. */
    JOB_TRUSTED,  /* what was there before the task, each in a form that tells a change */
    JOB_CONFIGS,  /* paths and texts in turn */
    JOB_STARTS,   /* the entries at or below which a setting that the host runs could be */
    JOB_SETTINGS, /* paths and records in turn; see guard/host_settings.c */
    JOB_COPIES,   /* of their files, where those may have to be put back */
    JOB_ARMED,    /* present once a task may have run */
    JOB_LISTS,
};

struct git_job {
    struct arena *arena;
    strings lists[JOB_LISTS];
};

int git_job_add(struct git_job *job, enum git_job_list list, const char *format, ...) PRINTF(3, 4);

/* The first value, or an empty one. */
const char *git_job_value(const struct git_job *job, enum git_job_list list);
uint64_t git_job_number(const struct git_job *job, enum git_job_list list);

/* Begins the job of a task that starts now. */
int git_job_begin(struct git_job *job, const char *id, const struct caller *caller);

/* Appends the lists from `first` on, and before the very first the format's name. */
int git_job_write(const struct git_job *job, enum git_job_list first, int fd);

/* An entry that was cut short is dropped. The lists point into `text`. */
int git_job_parse(struct git_job *job, struct blob text);
int git_job_read(struct git_job *job, int fd);
