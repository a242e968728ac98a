/*
 * What a sandbox has put on the host, written down before it is made. The supervisor holds a lock
 * on the record, so a record that can be locked belongs to one that was killed.
 *
 * A record is a series of NUL-terminated strings: the format's name, then a kind and a path for
 * each entry.
 */
#pragma once

#include "base/fd.h"

#define RECORD_FORMAT "bailey-record-1"

enum entry_kind {
    ENTRY_CGROUP,    /* removed */
    ENTRY_FOLDER,    /* removed if it is empty, once no run uses it */
    ENTRY_WATCHED,   /* set aside if it has appeared; only release 0.1.0 writes it */
    ENTRY_REOWN,     /* what the sandbox's own user made below it is given to root */
    ENTRY_SOCKET,    /* removed */
    ENTRY_GIT,       /* a job of bailey-git's, which is finished and removed */
    ENTRY_ADMISSION, /* a binder's cgroup, which is emptied and removed */
    ENTRY_RECLAIM,   /* see sandbox/reclaim.h */
    ENTRY_KINDS,
};

struct record_entry {
    enum entry_kind kind;
    const char *path;
};

typedef VEC(struct record_entry) entry_list;

struct record {
    struct arena *arena;
    int folder, fd;
    const char *id;
    entry_list entries;
    VEC(int) locked; /* the folders that it shares with other runs; see folders.h */
};

int record_open(struct arena *arena, int state_folder, const char *id, struct record *out);
int record_add(struct record *record, enum entry_kind kind, const char *path);

/*
 * Undoes the entries, last first, and removes the record if that leaves nothing. Folders that
 * another run is using stay in it, for the sweep that ends that run.
 */
int record_undo(struct record *record);

/* Undoes the records of killed supervisors, and returns how many there were. */
int records_sweep(int state_folder);

/* An unknown format is -ENOTSUP. An entry that was cut short was never acted on, and is dropped. */
int record_parse(struct arena *arena, struct blob text, entry_list *out);
