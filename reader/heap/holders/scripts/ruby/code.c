#include "reader/heap/holders/scripts/ruby/code.h"

#include "reader/heap/holders/scripts/ruby/adoption.h"
#include "share/util/text.h"

enum { BODY_PATH = 64, BODY_METHOD_LABEL = 72, BODY_LABEL = 80 };

// These sizes follow the number of variables, at these offsets. 3.1 has only the last, 4 bytes after the
// first.
enum { CONSTANT_CACHE_COUNT = 4, OTHER_CACHE_COUNTS = 8, CALL_COUNT = 20, CALL_COUNT_3_1 = 8 };

enum { CACHE_SIZE = 16, CALL_SIZE = 16 };

struct operand {
    uint32_t instruction;
    uint64_t id;
};

// The instructions are addresses in the interpreter, and no table of them is exported. So an instruction is
// taken to have an id as its operand if the word after it nearly always is one, which no number does.
struct operand_scores {
    struct id_map instructions;
    VECTOR(int64_t) scores;
    VECTOR(struct operand) operands;
};

// One wrong size must not use up the budget. A buffer is in no block only under an unknown allocator.
static struct ruby_values code_buffer(struct ruby *ruby, uint64_t address, uint64_t count)
{
    enum { MOST_UNCHECKED_BYTES = 1 << 18 };
    uint64_t room = script_room(ruby->graph, address);
    return (struct ruby_values){
        address, address && count <= (room ? room : MOST_UNCHECKED_BYTES) / WORD_SIZE ? count : 0};
}

static uint64_t body_of(struct ruby *ruby, uint64_t code)
{
    return ruby_is_internal(ruby, code, INTERNAL_ISEQ)
               ? ruby_word(ruby, code + offsetof(struct ruby_iseq, body))
               : 0;
}

// A definition has its kind in its lowest bits, and then up to three words.
enum { DEFINITION_KIND_MASK = 0xf, DEFINED_BY_CODE = 0, DEFINITION_WORDS = 3, DEFINITION_NAME = 32 };

static uint64_t definition_of(struct ruby *ruby, uint64_t method)
{
    return ruby_word(ruby, method + offsetof(struct ruby_method_entry, definition));
}

// Returns 0 unless the method was written with `def`.
static uint64_t written_definition_of(struct ruby *ruby, uint64_t method)
{
    uint64_t definition = definition_of(ruby, method);
    return definition && (ruby_word(ruby, definition) & DEFINITION_KIND_MASK) == DEFINED_BY_CODE ? definition
                                                                                                 : 0;
}

struct ruby_values ruby_code_locals(struct ruby *ruby, uint64_t code)
{
    uint64_t body = body_of(ruby, code);
    return body ? code_buffer(ruby, ruby_word(ruby, body + ruby->at.code_locals),
                              ruby_u32(ruby, body + ruby->at.code_local_count))
                : (struct ruby_values){0};
}

static void add_id(struct ruby *ruby, uint64_t id)
{
    struct ruby_text text;
    if (ruby_is_id(ruby, id) && ruby_serial_text(ruby, ruby_serial(id), &text))
        script_names_add(ruby->names, text.bytes, text.length);
}

// The compiler gives each symbol an id, which one that String#to_sym has made lacks.
static void add_symbol(struct ruby *ruby, uint64_t value)
{
    add_id(ruby, ruby_symbol_id(ruby, value));
}

static void add_symbols(struct ruby *ruby, struct ruby_values values)
{
    for (uint64_t i = 0; i < values.count && ruby->memory->budget; i++)
        add_symbol(ruby, ruby_value(ruby, values, i));
}

// A literal array or hash has no class. That tells it from an object that has taken a dead literal's slot.
static void add_literal(struct ruby *ruby, uint64_t value)
{
    enum ruby_type type = ruby_type_of(ruby, value);
    add_symbol(ruby, value);
    if ((type != T_ARRAY && type != T_HASH) || ruby_word(ruby, value + OBJECT_CLASS))
        return;
    add_symbols(ruby, ruby_array(ruby, NO_OWNER, value));
    struct ruby_entries entries =
        type == T_HASH ? ruby_hash(ruby, NO_OWNER, value) : (struct ruby_entries){0};
    for (struct ruby_entry entry; ruby_next_entry(ruby, &entries, &entry);)
        add_symbol(ruby, entry.key);
}

static void count_operand(struct ruby *ruby, struct operand_scores *found, uint64_t instruction,
                          uint64_t operand)
{
    enum { MISS_WEIGHT = 16 };
    uint32_t index = id_map_intern(&found->instructions, instruction, (uint32_t)found->scores.count);
    vector_reserve(&found->scores, 1);
    if (index == found->scores.count)
        vector_push(&found->scores, 0);
    bool is_id = ruby_is_id(ruby, operand);
    found->scores.items[index] += is_id ? 1 : -MISS_WEIGHT;
    if (is_id)
        vector_push(&found->operands, (struct operand){index, operand});
}

static void add_instructions(struct ruby *ruby, struct operand_scores *found, struct ruby_values words,
                             bool takes_literals)
{
    for (uint64_t i = 0, last = 0; i < words.count && ruby->memory->budget; i++) {
        uint64_t word = ruby_value(ruby, words, i);
        if (ruby_module_has(ruby, last))
            count_operand(ruby, found, last, word);
        if (takes_literals)
            add_literal(ruby, word);
        last = word;
    }
}

// What a call site knows is either packed into an odd word, or an object.
static void add_calls(struct ruby *ruby, uint64_t body, bool takes_keywords)
{
    enum { INFO_KEYWORDS = 8, INFO_METHOD = 16 };
    uint64_t count_at = ruby->at.code_local_count + (ruby->release == RUBY_3_1 ? CALL_COUNT_3_1 : CALL_COUNT);
    struct ruby_values calls = code_buffer(ruby, ruby_word(ruby, body + ruby->at.code_calls),
                                           (uint64_t)ruby_u32(ruby, body + count_at) * CALL_SIZE / WORD_SIZE);
    for (uint64_t i = 0; i < calls.count && ruby->memory->budget; i += CALL_SIZE / WORD_SIZE) {
        uint64_t info = ruby_value(ruby, calls, i);
        if (info & 1)
            add_id(ruby, info >> 32);
        if (!ruby_is_internal(ruby, info, INTERNAL_CALL_INFO))
            continue;
        uint64_t keywords = ruby_word(ruby, info + INFO_KEYWORDS);
        add_id(ruby, ruby_word(ruby, info + INFO_METHOD));
        if (keywords && takes_keywords)
            add_symbols(ruby, code_buffer(ruby, keywords + WORD_SIZE, ruby_u32(ruby, keywords)));
    }
}

// From 3.2 on, the names in A::B are only in its cache. Such caches come after the three other kinds.
static void add_constant_paths(struct ruby *ruby, uint64_t body)
{
    enum { LONGEST_PATH = 16 };
    uint64_t counts = body + ruby->at.code_local_count;
    uint64_t cache = ruby_word(ruby, body + ruby->at.code_calls - WORD_SIZE);
    for (uint64_t kind = 0; kind < 3; kind++)
        cache += (uint64_t)ruby_u32(ruby, counts + OTHER_CACHE_COUNTS + kind * sizeof(uint32_t)) * CACHE_SIZE;
    struct ruby_values caches = code_buffer(
        ruby, cache, (uint64_t)ruby_u32(ruby, counts + CONSTANT_CACHE_COUNT) * CACHE_SIZE / WORD_SIZE);
    for (uint64_t i = 1; i < caches.count && ruby->memory->budget; i += CACHE_SIZE / WORD_SIZE) {
        struct ruby_values path = {ruby_value(ruby, caches, i), LONGEST_PATH};
        for (uint64_t part = 0, id; path.start && (id = ruby_value(ruby, path, part)); part++)
            add_id(ruby, id);
    }
}

// The path is a string, or an array with the real path too, which code from a string lacks.
static uint64_t path_of(struct ruby *ruby, uint64_t body, bool wants_real)
{
    uint64_t path = body ? ruby_word(ruby, body + BODY_PATH) : 0;
    return ruby_type_of(ruby, path) == T_ARRAY
               ? ruby_value(ruby, ruby_array(ruby, NO_OWNER, path), wants_real)
               : path;
}

// RubyVM::InstructionSequence.compile makes up a real path.
static bool is_from_file(struct ruby *ruby, uint64_t body)
{
    struct ruby_text text;
    uint64_t path = path_of(ruby, body, true);
    ruby_string(ruby, path, &text);
    return ruby_type_of(ruby, path) == T_STRING && !text_equal(text.bytes, "<compiled>");
}

// The program itself may be a string: an option, standard input, or a host's.
static bool is_from_eval(struct ruby *ruby, uint64_t body)
{
    static const char *const programs[] = {"-e", "-", "eval", "(irb)"};
    struct ruby_text path;
    if (is_from_file(ruby, body))
        return false;
    ruby_string(ruby, path_of(ruby, body, false), &path);
    for (size_t i = 0; i < LENGTH(programs); i++) {
        if (text_equal(path.bytes, programs[i]))
            return false;
    }
    return !text_starts_with(path.bytes, "<internal:");
}

// A file that `load` has run may be a dump of data, and its code stays until the next collection.
static bool is_loaded_top_level(struct ruby *ruby, uint64_t body)
{
    enum { TYPE_TOP = 0 };
    return ruby_u32(ruby, body + offsetof(struct ruby_iseq_body, type)) == TYPE_TOP;
}

static uint64_t body_of_definition(struct ruby *ruby, uint64_t definition)
{
    return body_of(ruby, ruby_word(ruby, definition + WORD_SIZE));
}

static void add_names(struct ruby *ruby, bool of_eval)
{
    // Binding#local_variable_set makes an empty body for a variable, whose name may be data.
    enum { EMPTY_BODY_WORDS = 2 };
    struct operand_scores found = {0};
    vector_for_each(code, &ruby->codes) {
        uint64_t body = body_of(ruby, *code);
        uint64_t size = body ? ruby_u32(ruby, body + offsetof(struct ruby_iseq_body, size)) : 0;
        uint64_t start = body ? ruby_word(ruby, body + offsetof(struct ruby_iseq_body, instructions)) : 0;
        if (size <= EMPTY_BODY_WORDS || is_from_eval(ruby, body) != of_eval)
            continue;
        bool has_keys = !is_loaded_top_level(ruby, body);
        add_instructions(ruby, &found, code_buffer(ruby, start, size), has_keys);
        add_calls(ruby, body, has_keys);
        if (ruby->release >= RUBY_3_2)
            add_constant_paths(ruby, body);
        struct ruby_values locals = ruby_code_locals(ruby, *code);
        for (uint64_t i = 0; i < locals.count && ruby->memory->budget; i++)
            add_id(ruby, ruby_value(ruby, locals, i));
    }
    vector_for_each(operand, &found.operands) {
        if (found.scores.items[operand->instruction] > 0)
            add_id(ruby, operand->id);
    }
    vector_for_each(method, &ruby->methods) {
        uint64_t definition = written_definition_of(ruby, *method);
        if (definition && is_from_eval(ruby, body_of_definition(ruby, definition)) == of_eval)
            add_id(ruby, ruby_word(ruby, definition + DEFINITION_NAME));
    }
    id_map_deinit(&found.instructions);
    vector_deinit(&found.scores);
    vector_deinit(&found.operands);
}

// Code from eval may have data in place of any name. But it is also how Rack loads config.ru, and how
// templates run, so its names count if they are words in a file that such code says it is from.
static void add_names_of_eval(struct ruby *ruby)
{
    struct script_names *names = ruby->names, found, words;
    struct ruby_text path;
    string_pool_init(&found.known);
    string_pool_init(&words.known);
    ruby->names = &found;
    add_names(ruby, true);
    ruby->names = names;
    vector_for_each(code, &ruby->codes) {
        uint64_t body = body_of(ruby, *code);
        if (is_from_eval(ruby, body) && ruby_string(ruby, path_of(ruby, body, false), &path))
            script_file_add_words(ruby->files, path.bytes, &words);
    }
    vector_for_each(name, &found.known.strings) {
        const char *word = *name + strspn(*name, "@$");
        if (script_names_have(&words, word, script_word_length(word)))
            script_names_add(names, *name, strlen(*name));
    }
    string_pool_deinit(&found.known);
    string_pool_deinit(&words.known);
}

void ruby_add_code_names(struct ruby *ruby)
{
    add_names(ruby, false);
    add_names_of_eval(ruby);
}

// The text is checked, since dead code's label may have given its slot to any string.
uint32_t ruby_code_label(struct ruby *ruby, uint64_t code)
{
    struct ruby_text method, whole;
    uint64_t body = body_of(ruby, code);
    ruby_string(ruby, ruby_word(ruby, body + BODY_METHOD_LABEL), &method);
    ruby_string(ruby, ruby_word(ruby, body + BODY_LABEL), &whole);
    bool is_method = script_names_have(ruby->names, method.bytes, method.length);
    bool is_file = text_equal(method.bytes, "<main>") || text_equal(method.bytes, "<top (required)>");
    AUTO_FREE char *name =
        must_asprintf("%s%s%s", text_starts_with(whole.bytes, "block ") ? "block in " : "",
                      is_method || is_file ? method.bytes : "[frame]", is_method ? "()" : "");
    return script_label(ruby->graph, NO_STEPS, name);
}

uint64_t ruby_method_nesting(struct ruby *ruby, uint64_t method)
{
    uint64_t definition = written_definition_of(ruby, method);
    return definition && is_from_file(ruby, body_of_definition(ruby, definition))
               ? ruby_word(ruby, definition + 2 * (uint64_t)WORD_SIZE)
               : 0;
}

void ruby_describe_code(struct ruby *ruby, uint32_t block, uint64_t code)
{
    ruby_adopt(ruby, block, 0, 1);
    ruby_adopt_part(ruby, block, body_of(ruby, code), 2, 3);
}

void ruby_describe_method(struct ruby *ruby, uint32_t block, uint64_t method)
{
    uint64_t definition = definition_of(ruby, method);
    ruby_own(ruby, block, definition);
    ruby_adopt(ruby, block, 0, 1);
    for (uint64_t i = 1; definition && i <= DEFINITION_WORDS; i++) {
        uint64_t value = ruby_word(ruby, definition + i * WORD_SIZE);
        bool is_context = ruby_is_module(ruby, value) || ruby_is_internal(ruby, value, INTERNAL_NESTING);
        ruby_hold(ruby, block, value, NO_STEPS, is_context ? HOLD_INDIRECT : HOLD_STRONG);
    }
}
