/*
 * The process that waits for a sandbox to freeze, and may then save its files. It sends two
 * messages: an empty one once the sandbox may go on, and then the snapshot's record. Either may be
 * a failure, which is then the last. It holds the new layers until it is sent one, and then removes
 * what has become garbage.
 */
#pragma once

#include "sandbox/sandbox.h"

struct saver {
    struct helper helper;
    int inventory; /* which it fills */
};

/*
 * `request` has a snapshot's "name", "owner", "policy" and "quota", all of which may be left out.
 * With null it only waits.
 */
int saver_start(struct sandbox *sandbox, const json_t *request, struct saver *out);

/* Makes the saved state the one that the sandbox's next snapshot starts from. */
int saver_adopt(struct sandbox *sandbox, struct saver *saver, const json_t *record);

void saver_close(struct saver *saver);

/* Notes what bailey has put into a new sandbox's layer, so that no snapshot has it. */
int saver_note_start(struct sandbox *sandbox);
