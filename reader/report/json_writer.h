// Writes JSON to a stream, for the JSON format and for the data in the HTML page. The libraries are slower.
// With yajl's generator, memreport took 12 to 19% more instructions for the JSON format and 3 to 4% more for
// a page, even with our own digits, and yajl neither replaces invalid UTF-8 nor escapes the controls above
// ASCII. jansson, which builds the whole document first as json-c does, took 2 to 2.6 times the instructions
// for the JSON format, and 4 to 7 times the memory.
#pragma once

#include "reader/analysis/query.h"

#include <stdio.h>

// Set the first two fields and zero the rest.
struct json_writer {
    FILE *out;
    bool is_for_page; // leaves out spaces, and spells out control characters and invalid bytes as \xNN
    bool needs_comma, needs_break;
    int indent;
};

// Puts the next value or closing bracket on a new line, after `indent` spaces.
void json_break(struct json_writer *json, int indent);

// In all of these, `key` is NULL for an array's item and for the outermost value.
void json_open(struct json_writer *json, const char *key, char bracket);
void json_close(struct json_writer *json, char bracket);
void json_unsigned(struct json_writer *json, const char *key, uint64_t number);
void json_signed(struct json_writer *json, const char *key, int64_t number);
void json_decimal(struct json_writer *json, const char *key, double number, int decimals);
void json_bool(struct json_writer *json, const char *key, bool flag);
void json_null(struct json_writer *json, const char *key);
void json_string(struct json_writer *json, const char *key, const char *text);
void json_strings(struct json_writer *json, const char *key, const word_list *texts);

// Writes an array of the integer `value`, which is evaluated for each `item` of a vector.
#define json_column(json, key, item, vector, value) \
    do { \
        json_open(json, key, '['); \
        vector_for_each(item, vector) \
            json_signed(json, NULL, (int64_t)(value)); \
        json_close(json, ']'); \
    } while (0)
