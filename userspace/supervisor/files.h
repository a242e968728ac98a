/* File workers run inside the sandbox. The supervisor starts them, and judges their paths. */
#pragma once

#include "supervisor/state.h"

/* Returns the stream to a new worker, which serves one request of init/channel.h. */
int files_open(struct supervisor *supervisor);
void files_close(struct supervisor *supervisor);
