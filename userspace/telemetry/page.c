#include "telemetry/page.h"

#include <bpf/bpf.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "binding.h"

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

void page_kernel(struct page *page, const struct machine *machine)
{
    const struct host *host = &machine->host;
    int owners = machine->programs.maps[MAP_OWNERS];
    uint32_t slot;
    uint64_t used = 0;

    for (const uint32_t *last = NULL;
         owners >= 0 && used < BLY_SLOTS && bpf_map_get_next_key(owners, last, &slot) == 0;
         last = &slot)
        used++;
    page_begin(page, "bailey_map_slots_used", "gauge",
               "Bindings in the kernel's maps, of every user.");
    page_sample(page, NULL, NULL, used);
    page_begin(page, "bailey_map_slots_limit", "gauge", "The most bindings that the maps hold.");
    page_sample(page, NULL, NULL, BLY_SLOTS);
    page_begin(page, "bailey_enforcer_proved", "gauge",
               "1 if the enforcer has worked on this host.");
    page_sample(page, "enforcer", "bpf-lsm", host->bpf_lsm);
    page_sample(page, "enforcer", "cgroup-bpf", host->bpf_net);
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
