/* What the user is told of the work on their repositories. */
#pragma once

#include "base/arena.h"

struct git_notes {
    struct arena *arena;
    strings lines;    /* each once; past a limit, the last says that there are more */
    strings settings; /* those of them that are about the settings that the host runs */
    bool of_settings; /* so are the next */
};

int git_note(struct git_notes *notes, const char *format, ...) PRINTF(2, 3);

/* Notes each of `parts` as something that was left out of the file at `path`. */
int git_note_dropped(struct git_notes *notes, const char *path, const strings *parts);

void git_notes_say(const struct git_notes *notes, size_t first);
