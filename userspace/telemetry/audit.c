#include "telemetry/audit.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "ipc/helper.h"
#include "telemetry/chain.h"

#define BACKLOG_MAX (4 << 20)
#define BATCH_MILLISECONDS 20
#define CLOSE_MILLISECONDS 2000

static int open_log(const char *path, int flags)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | flags, 0600);

    return fd < 0 ? fail_errno("cannot write the audit log %s", path) : fd;
}

static void rotate(const char *path)
{
    char from[PATH_MAX + 16], to[PATH_MAX + 16];

    for (int age = AUDIT_OLD_LOGS; age > 0; age--) {
        snprintf(from, sizeof(from), "%s.%d", path, age - 1);
        snprintf(to, sizeof(to), "%s.%d", path, age);
        rename(age > 1 ? from : path, to);
    }
}

struct audit_writer {
    const struct audit_settings *settings;
    struct chain_head head;
    int log;
    off_t size; /* as this writer left it; another writer has been there if it differs */
};

/* Takes up the chain from the last line of a file, if that is further on. */
static void follow(struct audit_writer *writer, const char *ending)
{
    char path[PATH_MAX + 16], end[CHAIN_SUFFIX_MAX], previous[CHAIN_HASH_SIZE];
    struct chain_head last;
    struct stat status;

    snprintf(path, sizeof(path), "%s%s", writer->settings->path, ending);
    if (!writer->settings->is_file || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    SCOPED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = pread(fd, end, sizeof(end), MAX(status.st_size - (off_t)sizeof(end), 0));
    if (got > 0 && chain_read((struct blob){end, got - 1}, &last, previous) &&
        last.seq > writer->head.seq)
        writer->head = last;
}

/* The writer of the last agent may still be at work, so each line is written under a lock. */
static int lock_log(struct audit_writer *writer, size_t length, struct stat *status)
{
    const struct audit_settings *settings = writer->settings;

    if (writer->log < 0)
        TRY(writer->log = open_log(settings->path, 0));
    if (!settings->is_file || fstat(writer->log, status) < 0 || !S_ISREG(status->st_mode))
        return 0;
    flock(writer->log, LOCK_EX);
    fstat(writer->log, status);
    if (status->st_size != writer->size)
        follow(writer, "");
    if (status->st_nlink && (!status->st_size || status->st_size + length <= settings->size))
        return 0;
    if (status->st_nlink)
        rotate(settings->path);
    fd_close(&writer->log);
    status->st_size = 0;
    return writer->log = open_log(settings->path, 0);
}

/* A line that cannot be written has its place in the chain too, so that the gap shows. */
static int write_line(struct audit_writer *writer, struct blob line)
{
    char suffix[CHAIN_SUFFIX_MAX];
    SCOPED_FREE char *whole = NULL;
    struct stat status = {0};
    int result = lock_log(writer, line.size + sizeof(suffix), &status);

    chain_extend(&writer->head, line, suffix);
    TRY(result);
    int length = asprintf(&whole, "%.*s%s", (int)line.size - 1, line.data, suffix);
    result = length < 0 ? (whole = NULL, -ENOMEM) : fd_write_all(writer->log, whole, length);
    writer->size = status.st_size + (result < 0 ? 0 : length);
    /* Half a line would spoil the next one too. */
    if (result < 0 && writer->settings->is_file && ftruncate(writer->log, status.st_size) < 0)
        fd_close(&writer->log);
    flock(writer->log, LOCK_UN);
    return result;
}

/* It answers with one byte for each line that it could not write. */
static void run_writer(const struct audit_settings *settings)
{
    char *line = NULL;
    size_t capacity = 0;
    struct audit_writer writer = {.settings = settings, .log = -1};

    setsid();
    follow(&writer, ".1");
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;)
        if (length > 1 && line[length - 1] == '\n' &&
            write_line(&writer, (struct blob){line, length - 1}) < 0)
            send(STDIN_FILENO, "", 1, MSG_NOSIGNAL);
    _exit(0);
}

CALLBACK(on_complaint)
{
    struct audit *audit = context;
    char counts[4096];
    ssize_t got = recv(fd, counts, sizeof(counts), MSG_DONTWAIT);

    if (got > 0)
        audit->lost += got;
    if (got > 0 || (got < 0 && errno == EAGAIN))
        return;
    loop_event_free(&audit->complaints);
    fd_close(&audit->writer);
    /* The rest of a line that it had begun is of no use to the next writer. */
    free(evbuffer_readln(audit->backlog, NULL, EVBUFFER_EOL_LF));
    audit->lost++;
}

static int start_writer(struct audit *audit)
{
    struct helper helper = HELPER_NONE;
    pid_t pid = helper_fork((struct helper_setup){.name = "bailey-audit", .stream = true}, &helper);

    if (pid == 0)
        run_writer(&audit->settings);
    fd_close(&helper.process);
    TRY(pid);
    audit->writer = helper.socket;
    if (fcntl(audit->writer, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("cannot set up the audit log");
    return loop_watch(audit->loop, audit->writer, on_complaint, audit, &audit->complaints);
}

CALLBACK(on_sending)
{
    struct audit *audit = context;

    if (audit->writer >= 0 || start_writer(audit) == 0)
        while (evbuffer_write(audit->backlog, audit->writer) > 0)
            continue;
    if (evbuffer_get_length(audit->backlog) > 0)
        timer_set(audit->sending, BATCH_MILLISECONDS);
}

int audit_open(struct audit *audit, struct event_base *loop, struct audit_settings settings)
{
    SCOPED_FD log = open_log(settings.path, O_NONBLOCK);

    /* A pipe may have no reader yet. */
    if (log != -ENXIO)
        TRY(log);
    *audit = (struct audit){.loop = loop, .settings = settings, .writer = -1};
    NEED(audit->backlog = evbuffer_new());
    NEED(audit->sending = evtimer_new(loop, on_sending, audit));
    return start_writer(audit);
}

void audit_write(struct audit *audit, const json_t *line)
{
    bool room = evbuffer_get_length(audit->backlog) < BACKLOG_MAX;
    SCOPED_FREE char *text = room && line ? json_dumps(line, JSON_COMPACT) : NULL;

    char lost[48] = "";

    if (audit->lost > audit->noted)
        snprintf(lost, sizeof(lost), ",\"lost\":%" PRIu64, audit->lost - audit->noted);
    if (!text ||
        evbuffer_add_printf(audit->backlog, "%.*s%s}\n", (int)strlen(text) - 1, text, lost) < 0)
        audit->lost++;
    else
        audit->noted = audit->lost;
    if (!evtimer_pending(audit->sending, NULL))
        timer_set(audit->sending, BATCH_MILLISECONDS);
}

void audit_close(struct audit *audit)
{
    struct pollfd writer = {.fd = audit->writer, .events = POLLOUT};

    while (evbuffer_get_length(audit->backlog) > 0 && poll(&writer, 1, CLOSE_MILLISECONDS) > 0 &&
           evbuffer_write(audit->backlog, audit->writer) > 0)
        continue;
    shutdown(audit->writer, SHUT_WR);
    writer.events = POLLRDHUP;
    poll(&writer, 1, CLOSE_MILLISECONDS);
}
