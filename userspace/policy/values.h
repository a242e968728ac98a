/* The single values of a policy, from text. Each refuses what it cannot read exactly. */
#pragma once

#include <stdint.h>

int parse_boolean(const char *text, uint64_t *value);
int parse_level(const char *text, uint64_t *value);
int parse_mode(const char *text, uint64_t *value);
int parse_image(const char *text, uint64_t *value);
int parse_snapshot(const char *text, uint64_t *value);
int parse_home(const char *text, uint64_t *value);
int parse_substrate(const char *text, uint64_t *value);

/* In bytes. K, M, G and T are powers of 1024, in either case, with or without B or iB. */
int parse_size(const char *text, uint64_t *value);
int parse_memory(const char *text, uint64_t *value);
int parse_disk(const char *text, uint64_t *value);

/* In milliseconds, from "500ms", "30s", "1h30m" or a number of seconds. */
int parse_duration(const char *text, uint64_t *value);

/* In thousandths of a CPU, from "0.5" or "500m". */
int parse_cpus(const char *text, uint64_t *value);
int parse_pids(const char *text, uint64_t *value);

#define HOME_NAME_LETTERS LETTERS_AND_DIGITS "._-"
#define HOME_NAME_MAX 100
#define HOME_PROJECT "{project}"
