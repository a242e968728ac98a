/* Answers the system calls that the filter leaves to the init. */
#pragma once

extern int seccomp_listener; /* -1 where there is none */

/* Answers one, when the listener is readable. */
void seccomp_notify_serve(void);

/* Serves the chmods of a runtime's file server, for ever. It returns an errno. */
int seccomp_notify_serve_modes(int listener);

/* Each kind of refusal is reported once, and again after this. */
void seccomp_notify_forget(void);
