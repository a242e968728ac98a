/*
 * The text of a review's files. After a line with the format's name, each line is a kind and its
 * fields, escaped and divided by tabs, and the last is "end". Later releases must read this.
 */
#pragma once

#include <stdio.h>

#include "review/review.h"

#define REVIEW_FORMAT "bailey-review-1"
#define DIGEST_LENGTH 64

/* Adds what one of the files says to `review`. Another format is -ENOTSUP. */
int format_parse(struct review *review, struct blob text);

/* Each writes one of the files. */
typedef int format_writer(FILE *stream, const struct review *review);
format_writer format_write_task, format_write_snapshot, format_write_bases, format_write_changes;
