#include "review/host_settings.h"

#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/host_settings.h"

#define REASON "protect_settings keeps a task from changing it"

struct link_noter {
    struct review *review;
    struct host_settings list;
};

static int note_if_unlisted(void *context, const char *path, const struct stat *status)
{
    struct link_noter *noter = context;
    struct review *review = noter->review;

    if (host_settings_match(&noter->list, &review->roots, path, S_ISLNK(status->st_mode)) ||
        strings_have(&review->linked_settings, path))
        return 1;
    NEED(path = arena_strdup(review->arena, path));
    return VEC_PUSH(review->arena, &review->linked_settings, path) ?: 1;
}

int review_note_settings(struct review *review, const struct plan *plan)
{
    struct link_noter noter = {.review = review};
    SCOPED_ARENA scratch = {0};
    struct setting_finder finder = {&scratch, &noter.list, &review->roots, note_if_unlisted,
                                    .context = &noter};

    review->protects |= policy_value(plan->policy, SETTING_PROTECT_SETTINGS) != 0;
    VEC_EACH (grant, &plan->resolved.writable)
        if (review->protects && !strings_have(&review->grants, *grant))
            TRY(VEC_PUSH(review->arena, &review->grants, *grant));
    TRY(host_settings_load(&scratch, &noter.list));
    VEC_EACH (seen, &review->snapshot)
        if (host_settings_start_at(&noter.list, path_name(seen->path)) &&
            host_settings_reach(&noter.list, &review->roots, seen->path))
            TRY(host_settings_visit_at(&finder, seen->path));
    return 0;
}

/* The length of the start of its path that names a setting, or 0. */
static size_t find_setting(const struct review *review, const struct host_settings *list,
                           const struct change *change)
{
    bool is_link = S_ISLNK(change->after.mode) || S_ISLNK(change->before.mode);

    VEC_EACH (setting, &review->linked_settings)
        if (path_within(change->path, *setting) || (is_link && path_within(*setting, change->path)))
            return strnlen(change->path, strlen(*setting));
    return host_settings_match(list, &review->roots, change->path, is_link);
}

int review_judge_settings(struct review *review)
{
    SCOPED_ARENA scratch = {0};
    struct host_settings list;

    TRY(host_settings_load(&scratch, &list));
    VEC_EACH (change, &review->changes) {
        size_t length = find_setting(review, &list, change);
        const char *setting = length ? arena_strndup(&scratch, change->path, length) : "";

        NEED(setting);
        change->is_setting = length;
        if (!length || !review->protects || change->withheld ||
            host_setting_is_granted(&review->grants, setting))
            continue;
        change->withheld = REASON;
        change->is_plain = true;
    }
    return 0;
}

int review_sweep_settings(const struct review *review, struct git_job *job)
{
    struct host_settings list;

    TRY(host_settings_load(job->arena, &list));
    job->lists[JOB_PATTERNS] = list.patterns;
    job->lists[JOB_PASSED_OVER] = list.passed_over;
    job->lists[JOB_GRANTS] = review->protects ? review->grants : review->roots;
    return review->protects ? git_job_add(job, JOB_PROTECTS, "yes") : 0;
}
