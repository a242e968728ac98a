/*
 * The supervisor's requests. Each is a parcel with an "op", and each gets an answer.
 *
 *   op        with                                 descriptors
 *   pod       cluster; only before start           the files of its names and its CA
 *   start     settings                             events, CA store, PEM out, Java out
 *   rules     from egress_pack(), and audits       the table
 *   secrets                                        a socket to the secret helper
 *   listen    for one address family               TCP, UDP and raw sockets inside the sandbox
 *   publish                                        a socket on which connections arrive
 *   flush     to have the events so far
 *
 * Each answer has "bytes_out". The gateway confines itself at the end of "start", and ends when the
 * socket closes.
 */
#pragma once

#include "gateway/gateway.h"

/* Serves one request. It is -EPIPE once the supervisor has gone. */
int control_serve(struct gateway *gateway, int socket);
