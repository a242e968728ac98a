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

/* The object that a map of the API stands for, which is a list of keys and values. May be null. */
static inline json_t *json_of_map(const json_t *map)
{
    json_auto_t *object = json_object();

    for (size_t i = 0; i < json_array_size(map); i++) {
        const json_t *pair = json_array_get(map, i);

        if (json_object_set_new(object, json_member(pair, "key") ?: "",
                                json_string(json_member(pair, "value") ?: "")) < 0)
            return NULL;
    }
    return json_incref(object);
}

#define JSON_EACH(item, array)                                                                     \
    for (size_t item##_at = 0, item##_open = 0;                                                    \
         !item##_open && item##_at < json_array_size(array); item##_at++)                          \
        for (json_t *item = json_array_get(array, item##_at); (item##_open = !item##_open);)
