#include "attach/options/pool_spec.h"

#include "attach/options/pool_files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <ctype.h>
#include <stdio.h>

#define EXAMPLE "'NAME: alloc=F(pool,size) free=F(pool,ptr) reset=F(pool)'"

static const char *const action_names[POOL_ACTIONS] = {"alloc", "realloc", "free", "reset", "destroy"};

struct parser {
    struct pool_specs *specs;
    const char *at;
    unsigned line, word_line, pool_line; // the lines of `at`, the last word or sign, and the pool's name
    uint32_t source; // the source of the current pool; 0 before the first
    char word[FUNCTION_NAME_SIZE];
    struct error *error;
};

static void skip_blanks(struct parser *parser)
{
    for (bool in_comment = false; *parser->at; parser->at++) {
        char letter = *parser->at;
        if (letter == '\n' || letter == '\r') {
            parser->line += letter == '\n' || parser->at[1] != '\n';
            in_comment = false;
        } else if (letter == '#') {
            in_comment = true;
        } else if (!in_comment && text_starts_with(parser->at, "\u00a0")) {
            parser->at++; // text copied from a web page may contain no-break spaces
        } else if (!in_comment && !isspace((unsigned char)letter) && letter != '\\') {
            return;
        }
    }
}

static bool take_sign(struct parser *parser, char sign)
{
    skip_blanks(parser);
    if (*parser->at != sign)
        return false;
    parser->at++;
    parser->word_line = parser->line;
    return true;
}

// If something is missing at the end of a line, the error names that line and not the next.
static bool expected(struct parser *parser, const char *what)
{
    int length = (int)MINIMUM(strcspn(parser->at, " \t\r\n"), 40);
    if (!length || parser->line != parser->word_line)
        return fail(parser->error, "%s is missing at the end", what);
    return fail(parser->error, "'%.*s' stands where %s should", length, parser->at, what);
}

static bool take_word(struct parser *parser, const char *what)
{
    size_t length = 0;
    skip_blanks(parser);
    while (isalnum((unsigned char)parser->at[length]) ||
           (parser->at[length] && strchr("_.$-", parser->at[length])))
        length++;
    if (!length)
        return expected(parser, what);
    parser->word_line = parser->line;
    if (length >= sizeof parser->word)
        return fail(parser->error, "'%.20s...' is longer than %zu characters", parser->at,
                    sizeof parser->word - 1);
    snprintf(parser->word, sizeof parser->word, "%.*s", (int)length, parser->at);
    parser->at += length;
    return true;
}

static bool word_is(const struct parser *parser, const char *keyword)
{
    return strcasecmp(parser->word, keyword) == 0;
}

static bool take_fixed_size(struct parser *parser, union pool_hook *hook)
{
    const uint64_t most = (1 << POOL_FIXED_SIZE_BITS) - 1;
    uint64_t size;
    if (!take_word(parser, "a number of bytes"))
        return false;
    if (!parse_count(parser->word, most, &size) || !size)
        return fail(parser->error, "size=%s is not a number of bytes from 1 to %lu", parser->word, most);
    hook->fixed_size = size;
    return true;
}

// `position` counts the arguments so far.
static bool take_role(struct parser *parser, union pool_hook *hook, unsigned *position)
{
    if (!take_word(parser, "a role, such as pool, size, ptr or _,"))
        return false;
    bool is_pool = word_is(parser, "pool"), is_block = word_is(parser, "ptr");
    bool is_size = word_is(parser, "size") || word_is(parser, "size32");
    bool is_count = word_is(parser, "count") || word_is(parser, "count32");
    if ((is_pool && hook->pool_at) || (is_block && hook->block_at) || (is_count && hook->count_at) ||
        (is_size && (hook->size_at || hook->fixed_size)))
        return fail(parser->error, "%s stands twice in one function", parser->word);
    if (is_size && take_sign(parser, '='))
        return take_fixed_size(parser, hook);
    ++*position;
    if (word_is(parser, "_"))
        return true;
    if (!is_pool && !is_block && !is_size && !is_count)
        return fail(
            parser->error,
            "'%s' is not a role; write pool, ptr, size, size32, count, count32, or _ to skip an argument",
            parser->word);
    if (*position > POOL_ARGUMENTS)
        return fail(parser->error, "%s is argument %u, and only the first %d can be read", parser->word,
                    *position, POOL_ARGUMENTS);
    hook->pool_at = is_pool ? *position : hook->pool_at;
    hook->block_at = is_block ? *position : hook->block_at;
    hook->size_at = is_size ? *position : hook->size_at;
    hook->count_at = is_count ? *position : hook->count_at;
    hook->size_is_32_bits |= word_is(parser, "size32");
    hook->count_is_32_bits |= word_is(parser, "count32");
    return true;
}

static bool take_roles(struct parser *parser, union pool_hook *hook)
{
    unsigned position = 0;
    if (!take_sign(parser, '('))
        return expected(parser, strncmp(parser->at, "::", 2) == 0
                                    ? "the rest of a mangled C++ name, as nm shows it,"
                                    : "'(' and the roles of the function's arguments");
    if (take_sign(parser, ')'))
        return true;
    do {
        if (!take_role(parser, hook, &position))
            return false;
    } while (take_sign(parser, ','));
    return take_sign(parser, ')') || expected(parser, "',' or ')'");
}

static bool check_roles(const struct pool_function *function, struct error *error)
{
    const union pool_hook hook = function->hook;
    const char *action = action_names[hook.action];
    bool needs_size = hook.action == POOL_ALLOC || hook.action == POOL_REALLOC;
    bool needs_block = hook.action == POOL_REALLOC || hook.action == POOL_FREE;
    if (needs_size && !hook.size_at && !hook.fixed_size)
        return fail(error, "%s=%s needs size among its arguments, or size=BYTES for blocks of one size",
                    action, function->name);
    if (needs_block && !hook.block_at)
        return fail(error, "%s=%s needs ptr among its arguments", action, function->name);
    return needs_block || !hook.block_at ||
           fail(error, "%s=%s takes no ptr; write pool for the pool, or _ to skip an argument", action,
                function->name);
}

// Parses what follows "ACTION=".
static bool take_function(struct parser *parser)
{
    struct pool_specs *specs = parser->specs;
    struct pool_function function = {
        .hook = {{.source = parser->source, .number = specs->functions.count + 1}}};
    while (function.hook.action < POOL_ACTIONS && !word_is(parser, action_names[function.hook.action]))
        function.hook.action++;
    if (!parser->source)
        return fail(parser->error, "a pool's name and a colon must come first, as in " EXAMPLE);
    if (function.hook.action == POOL_ACTIONS)
        return fail(parser->error, "'%s' is none of alloc, realloc, free, reset and destroy", parser->word);
    if (specs->functions.count == MAX_COUNTED_HOOKS - 1)
        return fail(parser->error, "more than %d functions are named", MAX_COUNTED_HOOKS - 1);
    if (!take_word(parser, "a function's name"))
        return false;
    memcpy(function.name, parser->word, sizeof function.name);
    function.is_optional = take_sign(parser, '?');
    if (!take_roles(parser, &function.hook) || !check_roles(&function, parser->error))
        return false;
    vector_for_each(earlier, &specs->functions) {
        if (text_equal(earlier->name, function.name))
            return fail(parser->error, "%s is named twice; a function can have one meaning", function.name);
    }
    vector_push(&specs->functions, function);
    take_sign(parser, ',');
    take_sign(parser, ';');
    return true;
}

// Starts the pool after "NAME:". If the name was used before, the functions are added to that pool.
static bool begin_pool(struct parser *parser)
{
    static const char *const built_in[] = {SOURCE_NAMES};
    struct pool_settings *settings = &parser->specs->settings;
    uint32_t index = 0;
    for (size_t i = 0; i < LENGTH(built_in); i++) {
        if (word_is(parser, built_in[i]))
            return fail(parser->error, "%s is the name of a built-in source; choose another", parser->word);
    }
    if (strlen(parser->word) >= SOURCE_NAME_SIZE)
        return fail(parser->error, "a pool's name may have at most %d characters", SOURCE_NAME_SIZE - 1);
    while (index < settings->count && !text_equal(settings->names[index], parser->word))
        index++;
    if (index == MAX_POOL_SPECS)
        return fail(parser->error, "more than %d pools are described", MAX_POOL_SPECS);
    memcpy(settings->names[index], parser->word, strlen(parser->word));
    settings->count = MAXIMUM(settings->count, index + 1);
    parser->source = FIRST_POOL_SOURCE + index;
    parser->pool_line = parser->word_line;
    return true;
}

// Rejects a pool whose reset or destroy can match no block, because all its blocks would show as leaked.
static bool end_pool(struct parser *parser)
{
    bool makes[2] = {0}, releases[2] = {0}; // indexed by whether the function takes a pool
    if (!parser->source)
        return true;
    vector_for_each(function, &parser->specs->functions) {
        const union pool_hook hook = function->hook;
        makes[hook.pool_at != 0] |= hook.source == parser->source && hook.action <= POOL_REALLOC;
        releases[hook.pool_at != 0] |= hook.source == parser->source && hook.action >= POOL_RESET;
    }
    vector_for_each(function, &parser->specs->functions)
        function->hook.can_be_reset |=
            function->hook.source == parser->source && (releases[0] || releases[1]);
    const char *name = parser->specs->settings.names[parser->source - FIRST_POOL_SOURCE];
    if (!makes[0] && !makes[1])
        error_set(parser->error, "%s has no alloc; write it as in " EXAMPLE, name);
    else if ((releases[0] && !makes[0]) || (releases[1] && !makes[1]))
        error_set(parser->error, "in %s, give pool to both alloc and reset or destroy, or to neither", name);
    else
        return true;
    parser->word_line = parser->pool_line;
    return false;
}

static bool parse(struct parser *parser)
{
    for (skip_blanks(parser); *parser->at; skip_blanks(parser)) {
        parser->word_line = parser->line;
        if (!take_word(parser, parser->source ? "alloc, realloc, free, reset or destroy" : "a pool's name"))
            return false;
        bool taken =
            take_sign(parser, ':') ? end_pool(parser) && begin_pool(parser)
            : take_sign(parser, '=')
                ? take_function(parser)
                : fail(parser->error, "'%s' has neither ':' nor '=' after it, as in " EXAMPLE, parser->word);
        if (!taken)
            return false;
    }
    return parser->source ? end_pool(parser) : fail(parser->error, "no pool is described; write " EXAMPLE);
}

bool pool_specs_add(struct pool_specs *specs, const char *value, struct error *error)
{
    AUTO_FREE char *text = pool_text_of(value, error);
    struct parser parser = {specs, text, 1, 1, .error = error};
    if (!text || parse(&parser))
        return text != NULL;
    if (value[0] == '@')
        return fail(error, "%s, line %u: %s", value + 1, parser.word_line, error->text);
    return fail(error, "in --pool, %s", error->text);
}
