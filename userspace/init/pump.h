/*
 * The init copies bytes between the supervisor's streams and what cannot leave the sandbox: the
 * master of a terminal, and a connection to a published port. Nothing here ever waits.
 */
#pragma once

#include <poll.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* These borrow the descriptors. */
int pumps_add_terminal(uint32_t process, int master, int keys, int screen);
void pumps_add_connection(int stream, uint16_t port);

/* The process has ended, so its terminal's output ends once it has all been passed on. */
void pumps_drain(uint32_t process);

size_t pumps_count(void);

/* Fills in one place for each pump, and serves them after poll(). */
void pumps_watch(struct pollfd *watched);
void pumps_serve(const struct pollfd *watched, size_t count);

/* In a child: closes the pumps' descriptors, or puts back the limit on their number. */
void pumps_close(void);
void pumps_restore_limit(void);
