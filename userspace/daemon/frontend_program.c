#include "daemon/frontend_program.h"

#include "base/fd.h"

EMBED(frontend_program, OBJECT_DIR "/frontend")

int frontend_program_open(void)
{
    return memory_program("bailey-frontend", frontend_program());
}
