/* Reading a JSON value that may lack a member, or have one of another type. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Null where the member is missing or no string. */
static inline const char *json_member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* 0 where the member is missing, negative or no integer. */
static inline uint64_t json_count(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));

    return value > 0 ? value : 0;
}

static inline bool json_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

#define JSON_EACH(item, array)                                                                     \
    for (size_t item##_at = 0, item##_open = 0;                                                    \
         !item##_open && item##_at < json_array_size(array); item##_at++)                          \
        for (json_t *item = json_array_get(array, item##_at); (item##_open = !item##_open);)
