#include "git/job.h"

#include <inttypes.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/text_stream.h"
#include "git/programs.h"

static const char *const list_names[JOB_LISTS] = {
    "id",      "user",   "owner",   "started", "since",       "root",     "user-file", "view",
    "denied",  "fixed",  "by-path", "pattern", "passed-over", "protects", "grant",     "output",
    "trusted", "config", "start",   "setting", "copy",        "armed",
};

int git_job_add(struct git_job *job, enum git_job_list list, const char *format, ...)
{
    SCOPED_FREE char *value = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0)
        value = NULL;
    va_end(arguments);
    const char *kept = value ? arena_strdup(job->arena, value) : NULL;
    NEED(kept);
    return VEC_PUSH(job->arena, &job->lists[list], kept);
}

const char *git_job_value(const struct git_job *job, enum git_job_list list)
{
    return job->lists[list].count ? job->lists[list].at[0] : "";
}

uint64_t git_job_number(const struct git_job *job, enum git_job_list list)
{
    return strtoull(git_job_value(job, list), NULL, 10);
}

int git_job_begin(struct git_job *job, const char *id, const struct caller *caller)
{
    struct timespec now;

    /* It is the clock that files get their times from. */
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    TRY(git_job_add(job, JOB_ID, "%s", id));
    TRY(git_job_add(job, JOB_USER, "%u", caller->uid));
    TRY(git_job_add(job, JOB_USER, "%u", caller->gid));
    TRY(git_job_add(job, JOB_USER, "%s", caller->name));
    TRY(git_job_add(job, JOB_USER, "%s", caller->home));
    TRY(git_job_add(job, JOB_STARTED, "%" PRIu64, nanoseconds(now)));
    return git_user_files(job->arena, caller->home, &job->lists[JOB_USER_FILES]);
}

int git_job_write(const struct git_job *job, enum git_job_list first, int fd)
{
    SCOPED_ARENA scratch = {0};
    struct blob bytes;
    TEXT_STREAM(text);

    if (first == JOB_ID)
        fwrite(GIT_JOB_FORMAT, 1, sizeof(GIT_JOB_FORMAT), text.file);
    for (int list = first; list < JOB_LISTS; list++)
        VEC_EACH (value, &job->lists[list])
            fprintf(text.file, "%s%c%s%c", list_names[list], 0, *value, 0);
    TRY(text_stream_keep(&text, &scratch, &bytes));
    return fd_write_all(fd, bytes.data, bytes.size);
}

int git_job_parse(struct git_job *job, struct blob text)
{
    const char *format = blob_next_string(&text);

    if (format && !text_is(format, GIT_JOB_FORMAT))
        return fail(ENOTSUP, "its format is unknown");
    for (const char *name, *value;
         (name = blob_next_string(&text)) && (value = blob_next_string(&text));) {
        int list = 0;

        while (list < JOB_LISTS && !text_is(name, list_names[list]))
            list++;
        if (list == JOB_LISTS)
            return fail(ENOTSUP, "it has an entry of the unknown kind '%s'", name);
        TRY(VEC_PUSH(job->arena, &job->lists[list], value));
    }
    return 0;
}

int git_job_read(struct git_job *job, int fd)
{
    struct blob text;

    if (lseek(fd, 0, SEEK_SET) < 0)
        return fail_errno("cannot read the job of bailey-git");
    TRY(fd_read_all(job->arena, fd, GIT_FILE_BYTES_MAX, &text));
    return git_job_parse(job, text);
}
