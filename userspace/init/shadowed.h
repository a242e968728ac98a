/* Notices that a command got another program than the caller's PATH names. See SHADOWED_FOLDER. */
#pragma once

/* Tells the supervisor of each name that was looked up since the last call. */
void shadowed_report(void);
