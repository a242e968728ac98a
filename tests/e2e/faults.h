/* How a sanitized program tells `faults` of an allocation: by getpid(), with one of these. */
#pragma once

#define FAULTS_HELLO 0xba11e701L      /* it gets 0 if `faults` is there */
#define FAULTS_ALLOCATION 0xba11e702L /* it fails if the allocation is to */
