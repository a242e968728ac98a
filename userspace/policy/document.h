/* YAML text as a tree, with the checks that libyaml leaves out. */
#pragma once

#include "base/arena.h"
#include "base/json.h"

enum node_type {
    NODE_NULL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP,
};

struct document_node {
    enum node_type type;
    const char *text;            /* of NODE_TEXT; for NODE_NULL, how it was spelt */
    struct document_node *first; /* a list's items, or a map's keys */
    struct document_node *next;
    struct document_node *value; /* of a key */
    unsigned line, column;
};

/* Errors start with "NAME:LINE:COLUMN". A text with no content gives NODE_NULL. */
int document_parse(struct arena *arena, const char *name, struct blob text,
                   struct document_node **out);

/* Every scalar becomes a string or null. Null when out of memory. */
json_t *document_to_json(const struct document_node *node);
