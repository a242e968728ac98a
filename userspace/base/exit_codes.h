/* The exit statuses that are bailey's and not the command's own. */
#pragma once

enum {
    EXIT_TIMEOUT = 124,
    EXIT_REFUSED = 125,
    EXIT_NOT_PERMITTED = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL = 128, /* plus the signal's number */
};
