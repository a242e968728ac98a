/* Reads what is at a path, following no symlink. */
#pragma once

#include "review/format.h"

/* Opens a regular file, and never anything else. */
int content_open(int folder, const char *name);

/*
 * Reads a file to its end, and copies it to `copy` unless that is -1. Holes cost nothing and are
 * kept: the digest is the SHA-256 of each 4 KiB block that is not all zeros, after its offset.
 */
int content_read(int fd, int copy, char digest[DIGEST_LENGTH + 1]);

/* The type and the permissions that a review carries, which leaves out setuid and setgid. */
uint64_t content_mode(uint64_t mode);

/* That of a folder which the caller makes. */
mode_t content_new_folder_mode(void);

/* Describes the entry `name`, for which lstat() gave `status`. */
int content_describe(struct arena *arena, int folder, const char *name, const struct stat *status,
                     struct version *out);

bool content_same(const struct version *left, const struct version *right);
