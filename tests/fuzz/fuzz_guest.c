/* A record that a guest says its kernel programs made, and a kernel's list of modules. */
#include "base/text.h"
#include "enforce/kernel_events.h"
#include "events.h"
#include "fuzz.h"
#include "vm/guest/initramfs.h"

static void check(void *context, const struct audit_event *event)
{
    (void)context;
    REQUIRE(event->kind == EVENT_FILE || event->kind == EVENT_EXEC);
    REQUIRE(event->verdict == VERDICT_DENY && !event->cgroup && event->pid >= 0);
    REQUIRE(strlen(event->target) < 2UL * BLY_NAMES_BYTES && *event->rule);
    REQUIRE(!event->remedy || !text_after(event->remedy, "add (null)"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    const struct policy policy = {.arena = &arena};
    struct kernel_events events = {.policy = &policy, .sink = &(struct event_sink){check, NULL}};
    const char *text = arena_strndup(&arena, (const char *)data, strnlen((const char *)data, size));
    strings files = {0};

    kernel_events_take_from_guest(&events, (struct blob){(const char *)data, size}, 0);
    REQUIRE(text && modules_list(&arena, text, "fuse", &files) == 0);
    VEC_EACH (file, &files)
        REQUIRE(**file && strstr(text, *file));
    return 0;
}
