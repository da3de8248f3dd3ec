#include "reader/report/json_writer.h"

#include "share/util/text.h"

static void put_word(FILE *out, const char *word)
{
    while (*word)
        putc_unlocked(*word++, out);
}

void json_break(struct json_writer *json, int indent)
{
    json->needs_break = true;
    json->indent = indent;
}

static void put_break(struct json_writer *json)
{
    putc_unlocked('\n', json->out);
    for (int i = 0; i < json->indent; i++)
        putc_unlocked(' ', json->out);
    json->needs_break = false;
}

ALWAYS_INLINE void start_value(struct json_writer *json, const char *key)
{
    if (json->needs_comma)
        putc_unlocked(',', json->out);
    if (json->needs_break)
        put_break(json);
    else if (!json->is_for_page && json->needs_comma)
        putc_unlocked(' ', json->out);
    json->needs_comma = true;
    if (!key)
        return;
    putc_unlocked('"', json->out);
    put_word(json->out, key);
    put_word(json->out, json->is_for_page ? "\":" : "\": ");
}

void json_open(struct json_writer *json, const char *key, char bracket)
{
    start_value(json, key);
    putc_unlocked(bracket, json->out);
    json->needs_comma = false;
}

void json_close(struct json_writer *json, char bracket)
{
    if (json->needs_break)
        put_break(json);
    putc_unlocked(bracket, json->out);
    json->needs_comma = true;
}

// A page has millions of numbers, and printf would take most of the time to write it.
ALWAYS_INLINE void put_digits(FILE *out, uint64_t number)
{
    char digits[20], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    while (first < digits + sizeof digits)
        putc_unlocked(*first++, out);
}

void json_unsigned(struct json_writer *json, const char *key, uint64_t number)
{
    start_value(json, key);
    put_digits(json->out, number);
}

void json_signed(struct json_writer *json, const char *key, int64_t number)
{
    start_value(json, key);
    if (number < 0)
        putc_unlocked('-', json->out);
    put_digits(json->out, number < 0 ? -(uint64_t)number : (uint64_t)number);
}

void json_decimal(struct json_writer *json, const char *key, double number, int decimals)
{
    start_value(json, key);
    fprintf(json->out, "%.*f", decimals, number);
}

void json_bool(struct json_writer *json, const char *key, bool flag)
{
    start_value(json, key);
    put_word(json->out, flag ? "true" : "false");
}

void json_null(struct json_writer *json, const char *key)
{
    start_value(json, key);
    put_word(json->out, "null");
}

void json_string(struct json_writer *json, const char *key, const char *text)
{
    enum { REPLACEMENT_CHARACTER = 0xfffd };
    FILE *out = json->out;
    AUTO_FREE char *printable = json->is_for_page ? text_printable(text) : NULL;
    start_value(json, key);
    putc_unlocked('"', out);
    for (text = printable ? printable : text; *text;) {
        uint32_t code_point;
        size_t length = text_decode(text, &code_point);
        if (length && (code_point == '"' || code_point == '\\'))
            putc_unlocked('\\', out);
        if (!length || text_is_control(code_point))
            fprintf(out, "\\u%04x", length ? code_point : REPLACEMENT_CHARACTER);
        else
            for (size_t i = 0; i < length; i++)
                putc_unlocked(text[i], out);
        text += MAXIMUM(length, 1);
    }
    putc_unlocked('"', out);
}

void json_strings(struct json_writer *json, const char *key, const word_list *texts)
{
    json_open(json, key, '[');
    vector_for_each(text, texts)
        json_string(json, NULL, *text);
    json_close(json, ']');
}
