/*
 * One client's connection, and the request that is being served on it. It has a process of its
 * own, so the code of a call simply waits. A failure that a call returns becomes its response.
 */
#pragma once

#include "base/json.h"
#include "daemon/http/message.h"

#define VISIT_JSON_MAX (3 << 20)
#define VISIT_STALL_MILLISECONDS 60000
#define LOCAL_ID_LENGTH 12
#define HERE (-1) /* in place of a replica's number */

/* These two have no meaning of their own in the API. */
#define NOT_IMPLEMENTED(...) fail_within(fail(ENOSYS, __VA_ARGS__), "not implemented")
#define NOT_RUNNING EHOSTDOWN

/* By these words the SDKs tell a sandbox that has stopped from one that they cannot reach. */
#define STOPPED(why) fail(NOT_RUNNING, "the sandbox was not found running: %s", why)
#define GONE() STOPPED("it has ended, or none of yours has that id")

struct http_config {
    uint64_t patience, lifetime; /* the agent's, in milliseconds */
    long cpus;
    SSL_CTX *tls, *tls_to_replicas; /* or null */
    int manager, dialer;            /* links */
    strings replicas;
    int replica; /* HERE without replicas */
};

enum error_style {
    ERRORS_REST,
    ERRORS_IN_REASON, /* the code interpreter's SDK shows only the status line */
    ERRORS_CONNECT,
    ERRORS_CONNECT_STREAM,
};

struct visit {
    const struct http_config *config;
    struct duplex client;
    int probation; /* the listener may hang up on it, until it proves anything and closes this */

    /* What the latest credential gave. See daemon/http/agent.h. */
    struct client api;
    json_t *credential, *sandbox;
    bool may_publish;

    struct http_message request;
    struct arena *arena; /* the request's */
    const char *method, *path;
    const char *name; /* of the snapshot or context in the path */
    json_t *query, *body;
    char id[LOCAL_ID_LENGTH + 1]; /* of the sandbox that it is about */
    enum error_style errors;
    bool continued, has_passed_body, responding, chunked, closes;
};

/* Fails, and has nothing more sent. */
int visit_abandon(struct visit *visit);

/* Moves bytes until something changes on the client's side or `other`, which may be null. */
int visit_wait(struct visit *visit, struct duplex *other, uint64_t milliseconds);

/* Gives the next piece of the body, which lasts until the next, and returns 0 at its end. */
int visit_read(struct visit *visit, struct blob *piece);

/* Sets `body` to the object that was sent, or to an empty one. It may be in a Connect envelope. */
int visit_read_json(struct visit *visit, bool enveloped);

/* The same for the next of many envelopes. It returns 0 after the last, and `unread` is its own. */
int visit_read_envelope(struct visit *visit, struct evbuffer *unread);

/* Tells a client that waits for it to send its body. */
int visit_continue(struct visit *visit);

/* `fields` are whole lines. With a `length` of -1 the body comes in chunks. */
int respond_head(struct visit *visit, int status, const char *reason, const char *fields,
                 int64_t length);
int respond_begin(struct visit *visit, const char *content_type);

/* The first only queues. The second also waits while the client is behind. */
int respond_queue(struct visit *visit, struct blob data);
int respond_write(struct visit *visit, struct blob data);
int respond_end(struct visit *visit);

/* A whole response. It takes over `json`. */
int respond_json(struct visit *visit, int status, const char *fields, json_t *json);
int respond_empty(struct visit *visit);

/* One message of a Connect stream, which it takes over; and the end of that stream. */
int respond_event(struct visit *visit, json_t *event);
int respond_last_event(struct visit *visit, int result);

/* With the latest error. Where a response has begun, the connection is broken off. */
void respond_failure(struct visit *visit, int result);

int http_status_of(int result);

/* Waits until all that is queued has gone. */
int visit_flush(struct visit *visit);
