/*
 * The folder where one user's reviews wait. Whoever changes a review holds a lock on its folder.
 * A review exists from when its task file is written until that is removed.
 */
#pragma once

#include "review/format.h"

/* Makes an empty review, and locks it. */
int store_create(struct review *review, const struct caller *caller, const char *id);

/* The ids of the reviews that exist. It clears away what an interrupted removal left. */
int store_list(struct arena *arena, const struct caller *caller, strings *out);

/* Opens a review without reading it. `locked` is false if another process has it. */
int store_open(struct review *review, const struct caller *caller, const char *id, bool *locked);
void store_close(struct review *review);

bool store_has(const struct review *review, const char *name);
int store_read(struct review *review, const char *name);

/* The file appears whole and on disk, or not at all. With no `writer` it is empty. */
int store_write(const struct review *review, const char *name, format_writer *writer);

/* It need not be there. */
int store_drop(const struct review *review, const char *name);

/* Removes what only a running task needs. */
int store_clear_task(const struct review *review);

/* Adds a file's content, and sets the size and the digest in `out`. */
int store_keep(const struct review *review, struct blob content, struct timespec modified,
               struct version *out);

/* Removes the content that no change has. */
int store_prune(const struct review *review);

bool store_has_content(const struct review *review, const struct version *version);

/* Opens the task's version of a file. */
int store_open_content(const struct review *review, const struct version *version);

int store_remove(const struct review *review);
