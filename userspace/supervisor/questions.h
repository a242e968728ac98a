/* The questions that a sandbox's gateway puts to its user under --ask, and the user's answers. */
#pragma once

#include "supervisor/state.h"

/* Takes an EVENT_APPROVAL of the gateway's, and makes from it the event that users see. */
void questions_note(struct supervisor *supervisor, const struct audit_event *event);

/* A list of the API's Question. Null when out of memory. */
json_t *questions_describe(const struct supervisor *supervisor);

/* Serves an AnswerRequest. On failure the question still waits, unless the error says otherwise. */
int questions_answer(struct supervisor *supervisor, const json_t *request, json_t **out);
