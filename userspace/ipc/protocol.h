/*
 * Every message between bailey's processes. Each request has an "op". An answer has the members
 * that are named for it, or else "failure" and "code". A name in capitals stands for the members of
 * that message in api/agent.proto.
 *
 * A frontend parses one client's connection without privilege. It has a link to the manager, which
 * knows whose the connection is; so a frontend can ask for no more than its client. A sandbox with
 * no agent takes a link from its own user at its control socket, and first answers with its
 * SANDBOX. Each request on a link brings a new socket, its channel, for the answers.
 *
 *   on a link       with                             the channel then
 *   claim           CREATEREQUEST                    is a session with a new sandbox; SANDBOX
 *   attach          sandbox                          is a session with that one; protocol
 *   update          UPDATEREQUEST                    has the answer, a SANDBOX
 *   answer          ANSWERREQUEST                    has the answer, an ANSWERRESPONSE
 *   pause, resume   sandbox                          has the answer, a SANDBOX
 *   snapshot        CREATESNAPSHOTREQUEST            has the answer, a SNAPSHOT
 *   fork            FORKREQUEST                      is as for a claim
 *   snapshots                                        has the answer, a LISTSNAPSHOTSRESPONSE
 *   forget          REMOVESNAPSHOTREQUEST            has the answer
 *   connect         sandbox, port                    has the answer, with the stream twice
 *   tokens          sandbox                          has the answer, a TOKENS
 *   list            LISTREQUEST                      has the answer, a LISTRESPONSE
 *   watch           WATCHREQUEST                     carries each EVENT, and then "end"
 *   metrics, healthz, readyz                         has "text"; from the metrics frontend alone
 *   login           key; or sandbox, token           has public_ports, and a connection to the API
 *                                                    with those rights; from bailey-http alone
 *
 * The manager checks those about one sandbox, and passes them on to its supervisor over a link of
 * its own, with the "asker" for the audit log. It gives `attach` "contexts_only" for a traffic
 * token. It gives `update` the policy as "lines" and a caller's "lifetime_max_ms", and `claim` an
 * "owner" and whether the sandbox "moves" to the cgroups of that owner's "account". It gives
 * `snapshot` an "owner", the "policy" and a "quota". For a fork it asks for a snapshot with no
 * name, whose answer has the "snapshot", "lines" and "folder" of a template. A session leads
 * straight to the supervisor.
 *
 *   in a session    with                             descriptors
 *   keep            no answer; a new sandbox would otherwise end with its first session
 *   exec            command, last; RESULT            three pipes
 *   join            process, recent_only, new_only   three pipes; terminal, and later an EXECOUTPUT
 *   signal          signal, resize, last, close_stdin    none; for either of those; no answer
 *   start           command, await_reader, close_stdin; PROCESS
 *   usage           USAGE
 *   kill            process, signal; PROCESS
 *   processes       LISTPROCESSESRESPONSE
 *   files                                            answered with a file worker's stream
 *   remove          answered after the teardown
 *
 *   from a supervisor to the manager, with no answer
 *   ready           poolable
 *   failed          failure, code, lasting
 *   describe        version, sandbox
 *   event           event, state
 *   request         line, for the audit log
 *   usage           bytes_out, lost, cpu_microseconds and oom_kills since the last; memory
 *   leaving
 *   gone            clean
 *
 *   to the launcher, which answers with the child's pidfd and link
 *                   role, account; for a supervisor its template
 *
 * The gateway confines itself at the end of "start", and ends when its socket closes. Each of its
 * answers has "bytes_out".
 *
 *   to a gateway    with                             descriptors
 *   pod             cluster, relays; before start    the files of its names and its CA
 *   start           a struct gateway_settings        events, CA store, PEM out, Java out
 *   rules           egress, audits                   the table
 *   secrets                                          a socket on which "values" come, and later
 *                                                    a login's new "value" for its "secret"
 *   listen          for one address family           TCP, UDP and raw sockets inside the sandbox
 *   join            target, rule, error              both ends of a published port's connection
 *   answer          question, allows
 *   flush           to have the events so far
 *
 *   to the secret helper, once
 *                   home, proxy, no_proxy; secrets:  the socket to the gateway
 *                   each a name, from, placeholder, and if lent its value
 *
 *   to bailey-git, whose answers have "notes" and "settings"; it answers once more at the end
 *   first           left: its sandbox is gone        the job; without "left", it answers when the
 *                                                    views are made, and when a task may run
 *   then                                             a pidfd of the sandbox's first process
 *   then            nothing, to have the views in step
 *
 *   to a pod worker, which sends "event" and "status"
 *   first           uid, and the options cri, cluster_domain, gateway_memory and log_allowed
 *   assign          policy, rules, audits, privileged, refusal, stamp
 *   bind            a container's id, pid, config, root   the hook's socket, to answer
 *   sync            running: an object with the containers' ids as keys
 *
 *   to bailey-http, once, which answers when it serves
 *                   patience, lifetime,              the listening socket; for TLS the certificate
 *                   replicas, replica                and its key
 *
 * sandbox/binder_link.h has those between an ordinary user's supervisor and its binder.
 */
#pragma once

#include "ipc/message.h"

/* A manager and its supervisors may be of different releases. This is the version of their link. */
#define LINK_VERSION 1

/* That of a session. Version 1 did not name itself, and daemon/frontend/version_1.c serves it. */
#define SESSION_PROTOCOL 2
#define SESSION_TOO_OLD                                                                            \
    "this sandbox was started by an earlier release, which cannot do that; create a new one"

#define TOKEN_NOT_ENOUGH "that token is not enough for this call"

#define LIFETIME_MAX (366ULL * 24 * 3600 * 1000) /* milliseconds */

#define FRONTEND_API "bailey-api"
#define FRONTEND_METRICS "bailey-metrics"
#define FRONTEND_HTTP "bailey-http"
#define FRONTEND_HTTP_CLIENT "bailey-visitor" /* one of its connections */

/* Hex digits follow. Some of E2B's SDKs refuse a key of any other form. */
#define KEY_PREFIX "e2b_"
#define KEY_DIGITS 40

/* What E2B's SDKs ask for when the application names no template. */
#define DEFAULT_TEMPLATES "base,code-interpreter-v1"

/* With this label, anyone reaches the ports of a sandbox whose owner has the right public-ports. */
#define LABEL_PUBLIC_PORTS "bailey/public-ports"
