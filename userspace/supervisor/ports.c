#include "supervisor/ports.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "netrules/address.h"
#include "netrules/endpoint.h"
#include "sandbox/command.h"

#define WAITING_MAX 1024
#define CONNECT_MILLISECONDS 10000

struct port {
    TAILQ_ENTRY(port) siblings;
    struct supervisor *supervisor;
    struct publication publication;
    int listener;
    loop_event *accepting;
};

/* One that waits for the init to say whether it has reached the server. */
struct port_connection {
    TAILQ_ENTRY(port_connection) siblings;
    const struct port *port;
    int outer, inner;
    loop_event *answered;
};

static void connection_free(struct port_connection *connection)
{
    TAILQ_REMOVE(&connection->port->supervisor->connections, connection, siblings);
    connection->port->supervisor->connection_count--;
    loop_event_free(&connection->answered);
    fd_close(&connection->outer);
    fd_close(&connection->inner);
    free(connection);
}

CALLBACK(on_answer)
{
    struct port_connection *connection = context;
    unsigned char error = what & EV_TIMEOUT ? ETIMEDOUT : ECONNRESET;

    if (what & EV_READ && (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || read(fd, &error, 1) < 0))
        error = errno;
    network_join(&connection->port->supervisor->sandbox.network, &connection->port->publication,
                 connection->outer, error ? -error : fd);
    connection_free(connection);
}

CALLBACK(on_connection)
{
    const struct port *port = context;
    struct supervisor *supervisor = port->supervisor;
    struct timeval patience = timeval_of(CONNECT_MILLISECONDS);
    SCOPED_FD outer = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct port_connection *connection = outer < 0 || supervisor->connection_count == WAITING_MAX
                                             ? NULL
                                             : malloc(sizeof(*connection));

    if (!connection)
        return;
    *connection = (struct port_connection){.port = port, .outer = fd_take(&outer), .inner = -1};
    TAILQ_INSERT_TAIL(&supervisor->connections, connection, siblings);
    supervisor->connection_count++;
    if (sandbox_open_streams(&supervisor->sandbox,
                             (struct frame){.type = FRAME_CONNECT, .value = port->publication.port},
                             &connection->inner, 1) < 0 ||
        !(connection->answered =
              event_new(supervisor->loop, connection->inner, EV_READ, on_answer, connection)) ||
        event_add(connection->answered, &patience) < 0)
        connection_free(connection);
}

static void port_free(struct port *port)
{
    TAILQ_REMOVE(&port->supervisor->ports, port, siblings);
    port->supervisor->port_count--;
    loop_event_free(&port->accepting);
    fd_close(&port->listener);
    free(port);
}

int ports_publish(struct supervisor *supervisor, const struct publication *publication)
{
    union bly_address loopback = address_loopback(true);
    union endpoint local = endpoint_of(&loopback, publication->host_port);

    LIST_EACH (other, &supervisor->ports)
        if (other->publication.host_port == publication->host_port &&
            other->publication.port == publication->port)
            return 0;
    if (supervisor->port_count == PUBLISHED_MAX)
        return fail(E2BIG, "a sandbox may publish %d ports", PUBLISHED_MAX);
    struct port *port = malloc(sizeof(*port));
    NEED(port);
    *port =
        (struct port){.supervisor = supervisor,
                      .publication = *publication,
                      .listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    TAILQ_INSERT_TAIL(&supervisor->ports, port, siblings);
    supervisor->port_count++;
    if (port->listener < 0 ||
        setsockopt(port->listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(port->listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(port->listener, &local.any, sizeof(local)) < 0 ||
        listen(port->listener, SOMAXCONN) < 0)
        return fail_errno("%s: cannot listen on 127.0.0.1:%u", publication->label,
                          publication->host_port);
    return loop_watch(supervisor->loop, port->listener, on_connection, port, &port->accepting);
}

json_t *ports_describe(const struct supervisor *supervisor)
{
    json_auto_t *list = json_array();

    LIST_EACH (port, &supervisor->ports)
        if (json_array_append_new(list, json_sprintf("%u:%u", port->publication.host_port,
                                                     port->publication.port)) < 0)
            return NULL;
    return json_incref(list);
}

void ports_withdraw(struct supervisor *supervisor, size_t kept)
{
    LIST_EACH (port, &supervisor->ports) {
        if (kept)
            kept--;
        else
            port_free(port);
    }
}

void ports_close(struct supervisor *supervisor)
{
    LIST_EACH (connection, &supervisor->connections)
        connection_free(connection);
    ports_withdraw(supervisor, 0);
}
