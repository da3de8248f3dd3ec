#include "reader/report/html/json.h"

#include "share/util/error.h"
#include "share/util/text.h"

#include <zlib.h>

static void put_letter(struct packed_json *json, char letter)
{
    vector_push(&json->text, (uint8_t)letter);
}

static void start_value(struct packed_json *json, const char *key)
{
    if (json->needs_comma)
        put_letter(json, ',');
    json->needs_comma = true;
    if (!key)
        return;
    put_letter(json, '"');
    put_bytes(&json->text, key, strlen(key));
    put_bytes(&json->text, "\":", 2);
}

void packed_open(struct packed_json *json, const char *key, char bracket)
{
    start_value(json, key);
    put_letter(json, bracket);
    json->needs_comma = false;
}

void packed_close(struct packed_json *json, char bracket)
{
    put_letter(json, bracket);
    json->needs_comma = true;
}

// There are millions, which printf would take most of the time for.
void packed_number(struct packed_json *json, const char *key, int64_t number)
{
    char digits[24], *first = digits + sizeof digits;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--first = '-';
    start_value(json, key);
    put_bytes(&json->text, first, (size_t)(digits + sizeof digits - first));
}

void packed_flag(struct packed_json *json, const char *key, bool flag)
{
    const char *word = flag ? "true" : "false";
    start_value(json, key);
    put_bytes(&json->text, word, strlen(word));
}

void packed_text(struct packed_json *json, const char *key, const char *text)
{
    AUTO_FREE char *printable = text_printable(text);
    start_value(json, key);
    put_letter(json, '"');
    for (const char *at = printable; *at; at++) {
        if (*at == '"' || *at == '\\')
            put_letter(json, '\\');
        put_letter(json, *at);
    }
    put_letter(json, '"');
}

// `bytes` is followed by two zeros. Lines are kept short, for mail and editors.
static void put_base64(FILE *out, const uint8_t *bytes, size_t size)
{
    enum { BYTES_PER_LINE = 720 };
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = (uint32_t)bytes[at] << 16 | (uint32_t)bytes[at + 1] << 8 | bytes[at + 2];
        if (at % BYTES_PER_LINE == 0)
            fputc_unlocked('\n', out);
        for (size_t i = 0; i < 4; i++)
            fputc_unlocked(at + i <= size ? letters[group >> (18 - 6 * i) & 63] : '=', out);
    }
}

void packed_finish(struct packed_json *json, FILE *out, const char *id)
{
    enum { LEVEL = 4 };
    uLongf size = compressBound(json->text.count);
    AUTO_FREE uint8_t *deflated = must_calloc(size + 2, 1);
    if (compress2(deflated, &size, json->text.items, json->text.count, LEVEL) != Z_OK) {
        say("out of memory");
        exit(out_of_memory_status);
    }
    fprintf(out, "<script type=\"application/octet-stream\" id=\"%s\">", id);
    put_base64(out, deflated, size);
    fputs("\n</script>\n", out);
    vector_deinit(&json->text);
}
