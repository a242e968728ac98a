/* Packs on their way to the host. The host's git indexes each anew, which names every object. */
#pragma once

#include "git/guard/objects.h"

/* `host` and `view` are folders of objects, and `path` is the latter's. Returns how many landed. */
int git_packs_land(struct git_objects *objects, int host, int view, const char *path,
                   struct name_index *done);
