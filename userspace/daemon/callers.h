/* The rights of each caller, as the file of --keys has them at present. */
#pragma once

#include <sys/stat.h>

#include "daemon/principal.h"
#include "daemon/settings.h"

struct callers {
    const struct settings *settings;
    struct arena arena; /* of the lines */
    key_lines lines;
    struct stat seen;
    bool is_broken; /* so nobody but root may call */
};

/* Without --keys, every local user has the usual rights. */
int callers_open(struct callers *callers, const struct settings *settings);

/* Reads the file again if it has changed. */
void callers_refresh(struct callers *callers);

/* Null for a key that was revoked. They last until the next refresh. */
struct caller_rights *callers_rights(const struct callers *callers,
                                     const struct principal *principal);

/* For each request: it refuses a caller who may not make one now, and brings the quota up to date.
 */
int callers_admit(struct callers *callers, struct principal *principal);

bool caller_may_use_policy(const struct callers *callers, const struct principal *principal,
                           const char *name);
bool caller_may_use_image(const struct callers *callers, const struct principal *principal,
                          const char *name);
bool caller_may_lend(const struct callers *callers, const struct principal *principal);

/* For a request that names none. Null when out of memory. */
const char *caller_default_policy(struct arena *arena, const struct callers *callers,
                                  const struct principal *principal);

/* Whether the file at `path` is not the one in `seen`, which it then becomes. */
bool file_has_changed(const char *path, struct stat *seen);
