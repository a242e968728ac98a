/*
 * The supervisor of one sandbox. It owns the processes, streams, files, ports, events and
 * deadlines, on one event loop, and serves the control protocol of ipc/protocol.h. `bailey run` and
 * `bailey mcp` embed it, and baileyd forks one for each sandbox. Each of them opens it, claims it,
 * takes steps until it is done or the supervisor is ending, and closes it.
 */
#pragma once

#include "supervisor/state.h"

/* It borrows `loop`, from loop_open() with `polls`. It must not move, and must then be closed. */
int supervisor_init(struct supervisor *supervisor, struct event_base *loop,
                    struct supervisor_host host);

/*
 * Opens the sandbox, and listens in `folder`; with null, where the verbs look for a `bailey run`.
 */
int supervisor_open(struct supervisor *supervisor, const struct sandbox_spec *spec,
                    const char *folder);

/*
 * Makes the sandbox ready for commands: its secrets, its network rules and its ports. `settings`
 * has further ports, labels and a lifetime, as for an update, and the env and lent of a
 * CreateRequest. `input` is copied in. Both may be null.
 */
int supervisor_claim(struct supervisor *supervisor, const json_t *settings, const char *input);

/* Waits until something happens, and serves it. The host's own events on the loop count too. */
void supervisor_step(struct supervisor *supervisor);

/* Ends every process at once, and tells those who wait for one. The workspace can still be read. */
void supervisor_stop(struct supervisor *supervisor);

/* Stops it, and destroys the sandbox. Success means that nothing of that is left on the host. */
int supervisor_close(struct supervisor *supervisor);
