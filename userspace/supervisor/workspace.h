/*
 * Single files of a sandbox's workspace, for a caller outside. A command may be running, so no
 * symlink is followed, and all is done with the rights of the sandbox's own user. A path is
 * relative to /workspace, or starts with it.
 */
#pragma once

#include "sandbox/sandbox.h"

/* A file that has no name until it is whole. */
struct draft {
    int fd, folder;
    char *name;
};

#define DRAFT_NONE ((struct draft){.fd = -1, .folder = -1})

/* Each makes the folders above the path too. */
int workspace_make_folder(struct sandbox *sandbox, const char *path);
int workspace_draft(struct sandbox *sandbox, const char *path, mode_t mode, struct draft *out);

/* Puts it in place of whatever has its name, and closes it. With no draft it does nothing. */
int draft_commit(const struct sandbox *sandbox, struct draft *draft);
void draft_close(struct draft *draft);

/* Opens a regular file to read. */
int workspace_open(struct sandbox *sandbox, const char *path);

/*
 * What is at and below a path: objects with "path", "mode", and "size" or "folder"; or with
 * "skipped", which says why it cannot be copied. The sizes add up to limits.disk at most.
 */
int workspace_list(struct sandbox *sandbox, const char *path, json_t **out);

/*
 * These take a path as a command would: relative to the folder where commands start, which may be a
 * grant. An absolute one lies in that folder or in /workspace.
 */
int working_folder_open(struct sandbox *sandbox, const char *path);

/* It writes in place, so the file keeps its mode, and makes the folders above it. */
int working_folder_write(struct sandbox *sandbox, const char *path, struct blob content);

/* An object with "files", as above and as many as fit, and the "folder" that they are relative to.
 */
int working_folder_list(struct sandbox *sandbox, const char *path, json_t **out);
