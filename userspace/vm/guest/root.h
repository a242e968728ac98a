/*
 * A guest's root is mounted before the guest is saved, when there is no file server yet. This
 * stands in for one, and knows only the folders on which the guest mounts its own. They never
 * expire, so the host is never asked about them.
 */
#pragma once

/* Answers one request. */
int root_stand_in(int fuse);
