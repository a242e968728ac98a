/*
 * A child of the init that serves one request for files. It is as confined as any command, so the
 * kernel judges its accesses as it would a command's own. It also asks the supervisor about each
 * path that it copies or changes, which names the rule and covers what mounts alone cannot.
 */
#pragma once

#include <stdint.h>

/*
 * `budget` is the most that one request may take from /workspace. It returns when it has answered.
 */
void file_worker_serve(int client, int supervisor, uint64_t budget);
