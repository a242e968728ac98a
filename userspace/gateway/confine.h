/* The gateway reads hostile bytes and holds secrets, so it gives up all that it does not need. */
#pragma once

/* On a kernel without Landlock only seccomp holds, which the plan reports. */
int confine(void);
