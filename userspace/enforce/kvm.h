/* Hardware virtualization. */
#pragma once

/* Opens /dev/kvm, or fails with why there is none that would work, and the remedy. */
int kvm_open(void);
