/* The state and the config.json that an OCI runtime gives the hook. */
#include "container/inspect.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct blob text = {(const char *)data, size};
    struct container_info container = {.arena = &arena};

    if (container_parse_state(text, &container) == 0)
        REQUIRE(*container.id && *container.bundle == '/' && container.pid > 0);
    else
        REQUIRE(!container.id && !container.bundle && *error_message());
    if (container_parse_config(text, &container) == 0)
        REQUIRE(*container.rootfs && *container.cwd == '/');
    else
        REQUIRE(!container.rootfs && !container.cwd && *error_message());
    return 0;
}
