// JSON for the HTML report. It goes into the page deflated and in base64, which is small, and leaves no
// character in which a browser could see markup.
#pragma once

#include "reader/trace/buffer.h"

#include <stdio.h>

// Starts zeroed. In each call, `key` is NULL for an array's item and for the outermost value.
struct packed_json {
    buffer text;
    bool needs_comma;
};

void packed_open(struct packed_json *json, const char *key, char bracket);
void packed_close(struct packed_json *json, char bracket);
void packed_number(struct packed_json *json, const char *key, int64_t number);
void packed_flag(struct packed_json *json, const char *key, bool flag);
// Control characters and stray bytes are spelled out.
void packed_text(struct packed_json *json, const char *key, const char *text);

// An array of `value`, which is evaluated for each `item` of a vector.
#define packed_column(json, key, item, vector, value) \
    do { \
        packed_open(json, key, '['); \
        vector_for_each(item, vector) \
            packed_number(json, NULL, (int64_t)(value)); \
        packed_close(json, ']'); \
    } while (0)

// Writes it as an element with that id, and frees it.
void packed_finish(struct packed_json *json, FILE *out, const char *id);
