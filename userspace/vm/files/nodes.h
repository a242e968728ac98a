/*
 * The files that a guest knows by number. It may know more of them than a process can keep open, so
 * each remembers where it was last seen, and is opened there again.
 */
#pragma once

#include <linux/fuse.h>
#include <sys/stat.h>

#include "base/arena.h"

struct file_node {
    struct file_node *next;   /* in its bucket */
    struct file_node *parent; /* null for the root, and for a file that has no name */
    char *name;
    uint64_t id;
    uint32_t generation;           /* see BLY_GENERATION_STAND_IN */
    uint64_t mount, device, inode; /* one file has other rights on another mount */
    mode_t type;
    uint64_t lookups; /* the guest's references */
    uint32_t children, opened;
    int fd; /* O_PATH, or -1. It stays while the file is open, which may be all that is left */
    bool settled; /* the guest may keep what it learns of it */
};

struct file_nodes {
    struct arena arena;
    VEC(struct file_node *) by_id;
    VEC(uint64_t) free_ids, settled_mounts, devices;
    struct file_node **buckets;
    size_t bucket_count;
    size_t open_count, open_most; /* of descriptors */
};

/* Takes over `root`. `settled` are paths below it, and end with null. Close it in any case. */
int file_nodes_open(struct file_nodes *nodes, int root, char *const *settled);
void file_nodes_close(struct file_nodes *nodes);

/* These return a negative errno for the guest, and leave no sentence. */

/* Finds a node, and sees that it has its descriptor, which lasts until file_nodes_trim(). */
int file_node_get(struct file_nodes *nodes, uint64_t id, struct file_node **out);

/* Gives the guest a reference to the file open at `fd`, which it takes over. `name` may be null. */
int file_node_enter(struct file_nodes *nodes, struct file_node *parent, const char *name, int fd,
                    struct fuse_entry_out *out);

/* Notes that whatever is at that name now may have come from elsewhere. */
void file_node_moved(struct file_nodes *nodes, struct file_node *parent, const char *name);

void file_node_forget(struct file_nodes *nodes, uint64_t id, uint64_t count);

int file_node_describe(struct file_nodes *nodes, const struct file_node *node,
                       struct fuse_attr_out *out);

/* The guest has one filesystem, in which the numbers of all the host's must differ. */
uint64_t file_nodes_number(struct file_nodes *nodes, uint64_t device, uint64_t inode);

/* Closes descriptors if there are too many. */
void file_nodes_trim(struct file_nodes *nodes);
