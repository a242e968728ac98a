#include "telemetry/page.h"

#include <event2/util.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"

void page_begin(struct page *page, const char *name, const char *type, const char *help)
{
    page->name = name;
    fprintf(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void page_sample(const struct page *page, const char *label, const char *value, uint64_t number)
{
    if (label)
        fprintf(page->out, "%s{%s=\"%s\"} %" PRIu64 "\n", page->name, label, value, number);
    else
        fprintf(page->out, "%s %" PRIu64 "\n", page->name, number);
}

void page_kernel(struct page *page, uint64_t slots_used, uint64_t slots, bool lsm, bool net)
{
    page_begin(page, "bailey_map_slots_used", "gauge",
               "Bindings in the kernel's maps, of every user.");
    page_sample(page, NULL, NULL, slots_used);
    page_begin(page, "bailey_map_slots_limit", "gauge", "The most bindings that the maps hold.");
    page_sample(page, NULL, NULL, slots);
    page_begin(page, "bailey_enforcer_proved", "gauge",
               "1 if the enforcer has worked on this host.");
    page_sample(page, "enforcer", "bpf-lsm", lsm);
    page_sample(page, "enforcer", "cgroup-bpf", net);
}

void page_process(struct page *page)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, "/proc/self/fd");
    uint64_t count = 0;
    char sizes[128] = "";

    while (dir && dir_next(dir))
        count++;
    file_read(AT_FDCWD, "/proc/self/statm", sizes, sizeof(sizes));
    page_begin(page, "process_open_fds", "gauge", "Open descriptors of the agent's first process.");
    page_sample(page, NULL, NULL, count);
    page_begin(page, "process_resident_memory_bytes", "gauge", "Its resident memory.");
    page_sample(page, NULL, NULL, strtoull(strchrnul(sizes, ' '), NULL, 10) * getpagesize());
}

int page_listen(const char *option, const char *text)
{
    struct sockaddr_storage address = {0};
    int size = sizeof(address);

    if (evutil_parse_sockaddr_port(text, (struct sockaddr *)&address, &size) < 0 ||
        ((struct sockaddr_in *)&address)->sin_port == 0)
        return fail(EINVAL, "%s: '%s' is not like 127.0.0.1:9464 or [::1]:9464", option, text);
    SCOPED_FD fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0)
        return fail_errno("cannot make a socket for %s", text);
    /* The frontend of a manager that has just ended may have the port for a moment longer. */
    for (int try = 0; bind(fd, (struct sockaddr *)&address, size) < 0; try++) {
        if (errno != EADDRINUSE || try == 100)
            return fail_errno("%s: cannot listen at %s", option, text);
        usleep(10000);
    }
    return listen(fd, SOMAXCONN) < 0 ? fail_errno("cannot listen at %s", text) : fd_take(&fd);
}
