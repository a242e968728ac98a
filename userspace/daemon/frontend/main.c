/*
 * The program of baileyd's frontends. `bailey` carries it too, to reach a sandbox that has no
 * agent.
 */
#include <unistd.h>

#include "daemon/frontend/connection.h"
#include "ipc/frontend.h"
#include "telemetry/web.h"

static int serve_client(void)
{
    SCOPED_MESSAGE start = {0};
    SCOPED(connection_close) struct connection connection = {.loop = event_base_new()};

    NEED(connection.loop);
    int result = frontend_begin(FRONTEND_API, &start);
    if (result < 0)
        return result == -EPIPE ? 0 : result;
    connection.fd = start.fds[0];
    connection.link = start.fd_count > 1 ? start.fds[1] : STDIN_FILENO;
    connection.patience = json_count(start.json, "patience");
    connection.ends_with_link = json_flag(start.json, "ends_with_link");
    TRY(connection_open(&connection));
    return event_base_dispatch(connection.loop) < 0 ? fail_errno("the event loop failed") : 0;
}

int main(int argc, char **argv)
{
    int result = argc > 0 && text_is(argv[0], FRONTEND_METRICS) ? web_main() : serve_client();

    if (result < 0)
        say("%s", error_message());
    return result < 0 ? EXIT_REFUSED : 0;
}
