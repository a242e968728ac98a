#include "daemon/http/stream.h"

#include <sys/param.h>

#include "base/clock.h"

#define KEEPALIVE_SECONDS 25

uint64_t stream_timeout(const struct visit *visit)
{
    uint64_t given = strtoull(http_field(&visit->request, "connect-timeout-ms") ?: "", NULL, 10);

    return MIN(given, UINT32_MAX);
}

int stream_receive(struct visit *visit, const char *keepalive, uint64_t deadline, void *out)
{
    uint64_t asked =
        strtoull(http_field(&visit->request, "keepalive-ping-interval") ?: "", NULL, 10);
    uint64_t interval = MIN(asked ?: KEEPALIVE_SECONDS, KEEPALIVE_SECONDS) * 1000;

    deadline = deadline ?: UINT64_MAX;
    while (clock_milliseconds() < deadline) {
        int result = agent_receive(visit, MIN(clock_milliseconds() + interval, deadline), out);

        if (result != -EAGAIN)
            return result;
        if (visit->responding)
            TRY(respond_event(visit, json_loads(keepalive, 0, NULL)));
    }
    return fail(ETIMEDOUT, "the call's deadline has passed");
}
