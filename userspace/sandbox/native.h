/* The native substrate: namespaces on the host's own kernel. */
#pragma once

#include "sandbox/sandbox.h"

extern const struct substrate native_substrate;
