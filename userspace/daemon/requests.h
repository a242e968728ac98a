/*
 * All that root does for a client. A frontend parses one client's connection without privilege, and
 * the manager, which accepted it, knows whose it is; so a frontend can ask for no more than its
 * client.
 *
 * Each request is a packet with an "op". One to the manager brings a new socket for its answers.
 *
 *   to the manager   with                                        the socket then
 *   claim           policy, idle_timeout_ms, lifetime_ms        is a session with a new sandbox
 *   attach          sandbox                                     is a session with that one
 *   update          sandbox, and policy or add
 *   list
 *   watch           sandbox, recent_only                        carries events, then "end"
 *   metrics, healthz and readyz (from the metrics frontend alone)
 *
 * A session leads to the sandbox's supervisor. A new sandbox ends with its first session.
 *
 *   in a session    with                       descriptors
 *   keep            so that it does not; it has no answer
 *   exec            command, last              three pipes
 *   signal          signal; it has no answer
 *   put             path, mode, folder         answered with a file, which the next put commits
 *   list            path, lenient
 *   get             path                       answered with a file
 *   remove          answered after teardown
 */
#pragma once

#include "ipc/packet.h"

/* Of the messages between a manager and the supervisors, which may be of different releases. */
#define LINK_VERSION 1

/* A frontend's standard input is its link to the manager, whose first packet brings its socket. */
#define FRONTEND_API "bailey-api"
#define FRONTEND_METRICS "bailey-metrics"
