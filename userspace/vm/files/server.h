/*
 * Serves a guest its root, over FUSE. It decides nothing: it runs where a command of a native
 * sandbox would, and makes each call with that command's rights. It follows no symlink, and opens
 * only regular files and folders, since the guest's kernel does the rest itself.
 *
 * Calls that take no O_PATH descriptor are given its number as a path, so the working folder must
 * be /proc/self/fd.
 */
#pragma once

#include "vm/files/nodes.h"
#include "vm/mux.h"

struct file_server {
    struct file_nodes nodes;
    VEC(struct file_node *) opened; /* by descriptor, which is the guest's handle */
    int notices;                    /* see struct relay_ends; or -1 */
    bool has_users;                 /* it is root, and acts as whoever asks */
};

/* Takes over `root`. Close it in any case. */
int file_server_open(struct file_server *server, int root, int notices, char *const *settled);
void file_server_close(struct file_server *server);

/*
 * Both buffers are aligned, and `answer` has room for MUX_MESSAGE_MAX. Returns the answer's size,
 * which is 0 if there is none.
 */
size_t file_server_answer(struct file_server *server, struct blob request, void *answer);

/* Serves "/" until `requests` ends. `proc` is a mount of /proc. */
int file_server_run(int requests, int notices, int proc, char *const *settled);
