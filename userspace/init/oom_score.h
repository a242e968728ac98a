/*
 * When files fill the memory limit, the kernel kills the largest process. A very small command
 * could be smaller than the init, whose end would lose the files. So the init raises its own score
 * while it starts a child, which inherits that, and lowers it again afterwards.
 */
#pragma once

/* It must come while the init is still dumpable. Where it fails, size alone decides. */
void oom_score_open(void);
void oom_score_close(void);

void oom_score_raise(void);
void oom_score_restore(void);
