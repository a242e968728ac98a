/* The state and the config.json that an OCI runtime gives the hook. */
#include "container/plan.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct blob text = {(const char *)data, size};
    struct container container = {0};

    if (container_parse_state(&arena, text, &container) == 0)
        REQUIRE(*container.id && *container.bundle == '/' && container.pid > 0);
    else
        REQUIRE(!container.id && !container.bundle && *error_message());
    if (container_parse_config(&arena, text, &container) == 0)
        REQUIRE(*container.rootfs && *container.cwd == '/');
    else
        REQUIRE(!container.rootfs && !container.cwd && *error_message());
    return 0;
}
