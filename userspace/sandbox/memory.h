/*
 * Private folders lie in memory, and count to its limit. Once files fill it, the kernel would kill
 * whatever started next, and in the end the init, which would take the files with it. So while
 * files hold most of the limit, it is raised just enough for something to run, by a bounded amount.
 */
#pragma once

#include "sandbox/sandbox.h"

enum memory_use {
    MEMORY_FOR_COMMAND,
    MEMORY_FOR_FILES, /* reaching them, or starting the runtime again; it gets the last reserve */
};

/* With `idle` no command is running, so the limit may come down again. */
int memory_make_room(struct sandbox *sandbox, enum memory_use use, bool idle);

/*
 * Counts bytes that a caller has copied in. Up to limits.disk, they are added to the memory limit.
 */
int memory_note_input(struct sandbox *sandbox, uint32_t size);
