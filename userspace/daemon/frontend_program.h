/*
 * The frontends' program travels inside ours as data. So root runs none of its code, and an agent
 * that is running keeps frontends of its own release when the files are upgraded.
 */
#pragma once

/* Returns a memory file, for helper_run(). */
int frontend_program_open(void);
