/* A process that parses what clients send. It has no privilege, no files and no environment. */
#pragma once

/* `role` is FRONT_API or FRONT_METRICS. */
int front_main(const char *role);
