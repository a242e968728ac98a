/*
 * A binder: the process of root's that holds one ordinary user's sandbox under BPF-LSM.
 * sandbox/binder_link.h lists what it is asked. It needs no manager once it has started, so it
 * outlives a restart. If it is killed its binding stays, until a sweep ends the sandbox.
 */
#pragma once

#include <sys/socket.h>

#include "daemon/manager.h"

/* Starts a binder for whoever is at `socket`, if their quota has room. */
int binder_start(const struct manager *manager, int socket, const struct ucred *peer);
