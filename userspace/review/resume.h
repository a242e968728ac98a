/* Starts a task from the changes of a pending review. */
#pragma once

#include "review/layers.h"

/*
 * Once the snapshot is taken, fills the layers. The changes are then collected afresh, and one
 * that is in conflict stays so, since the task still has not seen the host's version.
 */
int review_resume(struct layers *layers, const strings *earlier_roots);
