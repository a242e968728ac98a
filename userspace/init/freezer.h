/* Stops a sandbox's processes with signals, where no cgroup can freeze them. */
#pragma once

/* Writes a byte to `token` once they stand still, and returns when that has closed and they run. */
void freeze_while_open(int token);
