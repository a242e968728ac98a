#include "telemetry/audit.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "ipc/helper.h"

#define BACKLOG_MAX (4 << 20)
#define BATCH_MILLISECONDS 20
#define CLOSE_MILLISECONDS 2000
#define OLD_LOGS 4

static int open_log(const char *path, int flags)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | flags, 0600);

    return fd < 0 ? fail_errno("cannot write the audit log %s", path) : fd;
}

static void rotate(const char *path)
{
    char from[PATH_MAX + 16], to[PATH_MAX + 16];

    for (int age = OLD_LOGS; age > 0; age--) {
        snprintf(from, sizeof(from), "%s.%d", path, age - 1);
        snprintf(to, sizeof(to), "%s.%d", path, age);
        rename(age > 1 ? from : path, to);
    }
}

static int write_line(const struct audit_settings *settings, int *log, const char *line,
                      size_t length)
{
    struct stat status = {0};

    if (fstat(*log, &status) == 0 && S_ISREG(status.st_mode) && settings->is_file &&
        (!status.st_nlink || (status.st_size && status.st_size + length > settings->size))) {
        if (status.st_nlink)
            rotate(settings->path);
        fd_close(log);
        status.st_size = 0;
    }
    if (*log < 0)
        TRY(*log = open_log(settings->path, 0));
    int result = fd_write_all(*log, line, length);
    /* Half a line would spoil the next one too. */
    if (result < 0 && settings->is_file && ftruncate(*log, status.st_size) < 0)
        fd_close(log);
    return result;
}

/* It answers with one byte for each line that it could not write. */
static void run_writer(const struct audit_settings *settings)
{
    char *line = NULL;
    size_t capacity = 0;
    int log = -1;

    setsid();
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;)
        if (line[length - 1] == '\n' && write_line(settings, &log, line, length) < 0)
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

    if (!text || evbuffer_add_printf(audit->backlog, "%s\n", text) < 0)
        audit->lost++;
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
