/*
 * The path of a request against the pattern of a rule. The gateway sends a path on byte for byte,
 * and servers differ in how they read it. So an allow rule must match every reading, and a deny
 * rule need match only one.
 */
#pragma once

#include "base/macros.h"

#define URL_PATH_MAX 16384

/* Whether no reading of `path`, up to its query, has a control character or a dot segment. */
bool url_path_is_plain(const char *path);

/* In a pattern, one star stays within a segment and two cross them. The path must be plain. */
bool url_path_allowed_by(const char *pattern, const char *path);
bool url_path_denied_by(const char *pattern, const char *path);
