#include "init/file_watch.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "init/channel.h"

#define EVENTS                                                                                     \
    (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR)

struct watched_folder {
    struct watched_folder *next;
    int descriptor;
    char path[];
};

struct file_watcher {
    int client, inotify;
    const char *path, *real;
    bool recursive;
    bool reports; /* what a search finds is new: it was made before its folder could be watched */
    int top;
    struct watched_folder *folders; /* the newest first, since a descriptor outlasts a rename */
};

/* A file is watched through its folder, since an editor may put another in its place. */
static int report(const struct file_watcher *watcher, enum file_change change, const char *real)
{
    char path[2 * PATH_MAX];

    if (!path_within(real, watcher->real) ||
        strncmp(path_name(real), TREE_DRAFT, strlen(TREE_DRAFT)) == 0)
        return 0;
    snprintf(path, sizeof(path), "%s%s", watcher->path, real + strlen(watcher->real));
    struct frame frame = frame_of_text(FRAME_CHANGE, change, path);
    return channel_send(watcher->client, &frame);
}

static int watch_folder(struct file_watcher *watcher, const char *path)
{
    int descriptor = inotify_add_watch(watcher->inotify, path, EVENTS);

    if (descriptor < 0 && errno == ENOSPC)
        return fail(ENOSPC,
                    "%s is one folder too many to watch; fs.inotify.max_user_watches is the limit",
                    path);
    if (descriptor < 0)
        return fail_errno("cannot watch %s", path);
    struct watched_folder *folder = malloc(sizeof(*folder) + strlen(path) + 1);
    NEED(folder);
    *folder = (struct watched_folder){watcher->folders, descriptor};
    stpcpy(folder->path, path);
    watcher->folders = folder;
    return descriptor;
}

/* What a command could not list, or has gone meanwhile, is passed over. */
static int on_found(void *context, const struct tree_entry *entry, int error)
{
    struct file_watcher *watcher = context;

    if (watcher->reports)
        TRY(report(watcher, CHANGE_CREATED, entry->path));
    int result = error ?: S_ISDIR(entry->mode) ? watch_folder(watcher, entry->path) : 0;
    return result == -ENOENT || result == -EACCES || result == -ESTALE ? 1
           : result < 0                                                ? result
                                                                       : 0;
}

static int watch_tree(struct file_watcher *watcher, const char *path)
{
    static struct tree_reader reader = {.on_entry = on_found, .depth = TREE_DEPTH_MAX};

    reader.context = watcher;
    if (snprintf(reader.path, sizeof(reader.path), "%s", path) >= PATH_MAX)
        return fail(ENAMETOOLONG, "a folder lies too deep to be watched");
    return tree_read(&reader, AT_FDCWD, path);
}

/* With null it forgets the folder that has `descriptor`, and otherwise all at and below `path`. */
static void forget(struct file_watcher *watcher, int descriptor, const char *path)
{
    for (struct watched_folder **place = &watcher->folders, *folder; (folder = *place);) {
        if (path ? !path_within(folder->path, path) : folder->descriptor != descriptor) {
            place = &folder->next;
            continue;
        }
        inotify_rm_watch(watcher->inotify, folder->descriptor);
        *place = folder->next;
        free(folder);
    }
}

/* Returns 1 once the top has gone. */
static int on_event(struct file_watcher *watcher, const struct inotify_event *event)
{
    const struct watched_folder *folder = watcher->folders;
    bool appears = event->mask & (IN_CREATE | IN_MOVED_TO);
    char path[2 * PATH_MAX];

    if (event->mask & IN_Q_OVERFLOW)
        return fail(ENOSPC, "the changes came faster than they were read");
    if (event->wd == watcher->top && event->mask & (IN_DELETE_SELF | IN_MOVE_SELF))
        return report(watcher, CHANGE_REMOVED, watcher->real) ?: 1;
    if (event->mask & IN_IGNORED)
        forget(watcher, event->wd, NULL);
    while (folder && !(event->mask & IN_IGNORED) && folder->descriptor != event->wd)
        folder = folder->next;
    if (!folder || event->mask & IN_IGNORED || event->len == 0)
        return 0;
    snprintf(path, sizeof(path), "%s/%s", folder->path[1] ? folder->path : "", event->name);
    if (event->mask & IN_ISDIR && event->mask & IN_MOVED_FROM)
        forget(watcher, -1, path);
    if (event->mask & IN_ISDIR && appears && watcher->recursive)
        return watch_tree(watcher, path);
    return report(watcher,
                  appears                   ? CHANGE_CREATED
                  : event->mask & IN_MODIFY ? CHANGE_MODIFIED
                                            : CHANGE_REMOVED,
                  path);
}

static int follow(struct file_watcher *watcher)
{
    _Alignas(struct inotify_event) char events[16384];

    for (;;) {
        struct pollfd sources[] = {{watcher->client, POLLIN, 0}, {watcher->inotify, POLLIN, 0}};

        if (poll(sources, 2, -1) < 0 && errno != EINTR)
            return fail_errno("cannot wait for changes");
        if (sources[0].revents)
            return 0;
        ssize_t size = sources[1].revents ? read(watcher->inotify, events, sizeof(events)) : 0;
        if (size < 0)
            return fail_errno("cannot read changes");
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            int ended = on_event(watcher, event);

            if (ended)
                return ended < 0 ? ended : 0;
            at += sizeof(*event) + event->len;
        }
    }
}

int file_watch(int client, const char *path, const char *real, bool recursive)
{
    static struct file_watcher watcher;
    char folder[PATH_MAX];
    struct stat status;

    watcher = (struct file_watcher){
        .client = client, .inotify = inotify_init1(IN_CLOEXEC), .path = path, .real = real};
    if (watcher.inotify < 0 || stat(real, &status) < 0)
        return fail_errno("cannot watch %s", path);
    int above = (int)(path_name(real) - real - 1) ?: 1;
    snprintf(folder, sizeof(folder), "%.*s", S_ISDIR(status.st_mode) ? PATH_MAX : above, real);
    TRY(watcher.top = watch_folder(&watcher, folder));
    if ((watcher.recursive = recursive && S_ISDIR(status.st_mode)))
        TRY(watch_tree(&watcher, real));
    watcher.reports = true;
    TRY(report(&watcher, CHANGE_WATCHING, real));
    return follow(&watcher);
}
