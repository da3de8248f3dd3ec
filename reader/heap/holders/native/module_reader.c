#include "reader/heap/holders/native/module_reader.h"

#include "reader/heap/holders/native/dwarf_layouts.h"
#include "reader/symbols/debug_file.h"
#include "reader/symbols/names.h"
#include "reader/symbols/resolver.h"
#include "reader/trace/buffer.h"
#include "share/util/files.h"
#include "share/util/text.h"

struct rows {
    uint64_t count;
    buffer bytes;
};

struct reader {
    const struct module_question *question;
    struct steps steps;
    struct layouts layouts;
    struct dwarf_layouts converter;
    struct rows variables, classes;
    range_list objects, thread_objects,
        functions; // symbols, at the file's addresses; the value is the name's
    bool has_thread_data;
};

static void add_row(struct rows *rows, const uint64_t *values, size_t count)
{
    rows->count++;
    for (size_t i = 0; i < count; i++)
        put_varint(&rows->bytes, values[i]);
}

static void put_rows(buffer *out, struct rows *rows)
{
    put_varint(out, rows->count);
    put_bytes(out, rows->bytes.items, rows->bytes.count);
    rows->count = rows->bytes.count = 0;
}

static void send_part(struct reader *reader, int fd)
{
    buffer part = {0}, whole = {0};
    struct rows rows = {0};
    put_varint(&part, reader->steps.names.strings.count);
    vector_for_each(name, &reader->steps.names.strings)
        put_text(&part, *name);
    vector_for_each(layout, &reader->layouts.list)
        add_row(&rows,
                (uint64_t[]){layout->kind, layout->name, layout->size, layout->target, layout->first_member,
                             layout->member_count, layout->end_distance},
                7);
    put_rows(&part, &rows);
    vector_for_each(member, &reader->layouts.members)
        add_row(&rows, (uint64_t[]){member->offset, member->layout, member->name}, 3);
    put_rows(&part, &rows);
    put_rows(&part, &reader->variables);
    put_rows(&part, &reader->classes);
    put_counted(&whole, part.items, part.count);
    write_fully(fd, whole.items, whole.count);
    vector_deinit(&part);
    vector_deinit(&whole);
    vector_deinit(&rows.bytes);
}

static bool has_root(const struct reader *reader, uint64_t start, uint64_t size)
{
    const struct range *next = vector_range_from(reader->question->roots, start);
    return next && next->start < start + size;
}

struct variable {
    enum variable_kind kind;
    uint64_t start, size;
    const char *function, *name; // either may be NULL
    Dwarf_Die *die; // NULL for a symbol
};

static void remove_text(char *start, const char *end)
{
    memmove(start, end, strlen(end) + 1);
}

// Tags such as [abi:cxx11] are in no source, and neither is the name of an anonymous namespace.
static char *source_name(const char *symbol)
{
    static const char anonymous[] = "(anonymous namespace)::";
    char *name = readable_function(symbol ? symbol : "");
    for (char *tag, *end; (tag = strstr(name, "[abi:")) && (end = strchr(tag, ']'));)
        remove_text(tag, end + 1);
    for (char *found; (found = strstr(name, anonymous));)
        remove_text(found, found + strlen(anonymous));
    return name;
}

// A path has no room for the types of a function's parameters.
static void drop_parameters(char *function)
{
    char *end = strrchr(function, ')'), *at = end;
    for (int depth = 0; at && at > function; at--) {
        depth += (*at == ')') - (*at == '(');
        if (depth)
            continue;
        if (!strpbrk(end, ":>"))
            memcpy(at, "()", sizeof "()");
        return;
    }
}

static void add_variable(struct reader *reader, struct variable variable)
{
    enum { LONGEST_NAME = 1000 };
    Dwarf_Die type;
    if (!has_root(reader, variable.start, variable.size))
        return;
    AUTO_FREE char *function = source_name(variable.function);
    drop_parameters(function);
    AUTO_FREE char *call = must_asprintf(*function && !strchr(function, '(') ? "%s()" : "%s", function);
    AUTO_FREE char *name = source_name(variable.name);
    // A function's static variable is one step, as C++ spells it.
    AUTO_FREE char *first =
        variable.kind == VARIABLE_STATIC && *call ? must_asprintf("%s::%s", call, name) : NULL;
    struct string_pool *names = &reader->steps.names;
    uint64_t row[] = {variable.kind,
                      variable.start,
                      variable.size,
                      string_pool_add(names, first ? first : call, LONGEST_NAME),
                      string_pool_add(names, first ? "" : name, LONGEST_NAME),
                      variable.die && die_reference(variable.die, DW_AT_type, &type)
                          ? dwarf_layouts_add(&reader->converter, type)
                          : 0};
    add_row(&reader->variables, row, LENGTH(row));
}

// `variable.start` is an address in the file, or an offset in the module's thread-local data.
static void add_static(struct reader *reader, struct variable variable, bool is_thread_local)
{
    uint64_t offset = variable.start;
    if (!is_thread_local) {
        variable.start += reader->question->module->bias;
        add_variable(reader, variable);
    } else if (reader->has_thread_data) {
        vector_for_each(data, &reader->question->places->program_thread_data) {
            variable.start = data->start + offset;
            add_variable(reader, variable);
        }
    }
}

static bool list_symbols(struct reader *reader, Elf *elf, const char *table)
{
    struct elf_symbols symbols = elf_symbols_open(elf, table);
    GElf_Sym symbol;
    for (const char *name; (name = elf_symbols_next(&symbols, &symbol));) {
        int type = GELF_ST_TYPE(symbol.st_info);
        range_list *list = type == STT_OBJECT            ? &reader->objects
                           : type == STT_TLS             ? &reader->thread_objects
                           : is_function_symbol(&symbol) ? &reader->functions
                                                         : NULL;
        if (list && *name && symbol.st_size && symbol.st_shndx != SHN_UNDEF)
            vector_push(list, symbol_range(&symbol, name));
    }
    return symbols.data != NULL;
}

static const char *symbol_name(const struct range *symbol)
{
    return symbol ? (const char *)(uintptr_t)symbol->value : NULL;
}

// Returns the address in the file of a frame's call, or 0 if the frame is another module's or holds nothing.
static uint64_t call_address(const struct reader *reader, const struct call_frame *frame)
{
    const struct module_question *question = reader->question;
    bool is_wanted =
        places_module(question->places, frame->at.ip - 1) == question->module &&
        has_root(reader, frame->at.sp - MACHINE_RED_ZONE, frame->end - frame->at.sp + MACHINE_RED_ZONE);
    return is_wanted ? frame->at.ip - 1 - question->module->bias : 0;
}

static void add_symbols(struct reader *reader)
{
    range_list *lists[] = {&reader->objects, &reader->thread_objects};
    for (size_t i = 0; i < LENGTH(lists); i++) {
        ranges_sort(lists[i]);
        vector_for_each(symbol, lists[i]) {
            if (ranges_find(lists[i], symbol->start) == symbol)
                add_static(reader,
                           (struct variable){VARIABLE_SYMBOL, symbol->start, symbol->end - symbol->start,
                                             NULL, symbol_name(symbol)},
                           lists[i] == &reader->thread_objects);
        }
    }
    ranges_sort(&reader->functions);
    vector_for_each(frame, reader->question->frames) {
        uint64_t address = call_address(reader, frame);
        const char *function = address ? symbol_name(ranges_find(&reader->functions, address)) : NULL;
        if (function)
            add_variable(
                reader, (struct variable){VARIABLE_FRAME, frame->at.sp, frame->end - frame->at.sp, function});
    }
}

static uint64_t size_of(const struct dwarf_index *index, Dwarf_Die *variable)
{
    Dwarf_Die type;
    Dwarf_Word size;
    if (!die_reference(variable, DW_AT_type, &type) || dwarf_peel_type(&type, &type) != 0)
        return 0;
    const struct dwarf_structure *structure = dwarf_index_definition(index, &type);
    type = structure ? structure->die : type;
    return dwarf_aggregate_size(&type, &size) == 0 ? size : 0;
}

static void add_statics(struct reader *reader, const struct dwarf_index *index)
{
    vector_for_each(found, &index->variables) {
        const struct range *symbol =
            ranges_find(found->is_thread_local ? &reader->thread_objects : &reader->objects, found->address);
        struct variable variable = {VARIABLE_STATIC,
                                    found->address,
                                    size_of(index, &found->die),
                                    found->function,
                                    dwarf_diename(&found->die),
                                    &found->die};
        symbol = symbol && symbol->start == found->address ? symbol : NULL;
        // The linker leaves the address 0 to a variable that it has discarded.
        if (!found->address && !found->is_thread_local)
            continue;
        variable.size = variable.size || !symbol ? variable.size : symbol->end - symbol->start;
        // Only a mangled name has the namespaces and classes.
        if (symbol &&
            (text_starts_with(symbol_name(symbol), "_Z") || text_starts_with(symbol_name(symbol), "_R"))) {
            variable.function = NULL;
            variable.name = symbol_name(symbol);
        }
        add_static(reader, variable, found->is_thread_local);
    }
}

static uint64_t register_value(const struct call_frame *frame, unsigned number)
{
    return number == DWARF_SP ? frame->at.sp : number == DWARF_BP ? frame->at.bp : 0;
}

// Returns the address that a location gives if that is a plain offset in the frame, or else 0.
static uint64_t locate(Dwarf_Die *die, unsigned attribute, const struct call_frame *frame, uint64_t address,
                       uint64_t base)
{
    Dwarf_Attribute location;
    Dwarf_Op *op;
    size_t count;
    if (dwarf_getlocation_addr(dwarf_attr(die, attribute, &location), address, &op, &count, 1) != 1 ||
        count != 1)
        return 0;
    if (op->atom == DW_OP_call_frame_cfa)
        return frame->end;
    if (op->atom >= DW_OP_reg0 && op->atom <= DW_OP_reg31)
        return attribute == DW_AT_frame_base ? register_value(frame, op->atom - DW_OP_reg0) : 0;
    if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
        base = register_value(frame, op->atom - DW_OP_breg0);
    else if (op->atom != DW_OP_fbreg)
        return 0;
    return base ? base + op->number : 0;
}

// The variables of inlined calls count as the function's own.
static void add_locals(struct reader *reader, Dwarf_Die *function, const struct call_frame *frame,
                       uint64_t address)
{
    const char *name = symbol_name(ranges_find(&reader->functions, address));
    uint64_t base = locate(function, DW_AT_frame_base, frame, address, 0);
    AUTO_FREE VECTOR(Dwarf_Die) scopes = {0};
    vector_push(&scopes, *function);
    while (scopes.count) {
        Dwarf_Die scope = scopes.items[--scopes.count];
        for_each_child(child, &scope) {
            int tag = dwarf_tag(&child);
            uint64_t start = tag == DW_TAG_variable || tag == DW_TAG_formal_parameter
                                 ? locate(&child, DW_AT_location, frame, address, base)
                                 : 0;
            if (start)
                add_variable(reader, (struct variable){VARIABLE_LOCAL, start,
                                                       size_of(reader->converter.index, &child),
                                                       name ? name : dwarf_diename(function),
                                                       dwarf_diename(&child), &child});
            if ((tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine) &&
                dwarf_haspc(&child, address) == 1)
                vector_push(&scopes, child);
        }
    }
}

static void add_frames(struct reader *reader, const struct dwarf_index *index)
{
    AUTO_FREE range_list code = {0};
    for (size_t i = 0; i < index->functions.count; i++) {
        Dwarf_Addr base, start, end;
        for (ptrdiff_t at = 0;
             (at = dwarf_ranges(&index->functions.items[i], at, &base, &start, &end)) > 0;) {
            if (start)
                vector_push(&code, (struct range){start, end, i});
        }
    }
    ranges_sort(&code);
    vector_for_each(frame, reader->question->frames) {
        uint64_t address = call_address(reader, frame);
        const struct range *function = address ? ranges_find(&code, address) : NULL;
        if (function)
            add_locals(reader, &index->functions.items[function->value], frame, address);
    }
}

// The C library's debug data takes longer to read than most heaps do, and its symbols say enough.
static bool is_c_library(const char *path)
{
    const char *name = path_file_name(path);
    return text_starts_with(name, "libc.so") || text_starts_with(name, "libc-2.") ||
           text_starts_with(name, "ld-linux") || text_starts_with(name, "ld-2.");
}

static bool has_segment(Elf *elf, uint32_t type)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type == type)
            return true;
    }
    return false;
}

void module_reader_answer(const struct module_question *question, int fd)
{
    static struct reader reader;
    static struct dwarf_index index;
    const struct loaded_module *module = question->module;
    int root = question->places->root;
    struct located_file file = located_file_open(module->fd, root);
    Elf *elf = file.elf;
    struct build_id build_id = elf_file_build_id(elf);
    struct debug_search search = {root, module->path, &build_id};
    struct error problem = {""};
    struct located_file debug = elf_file_has_dwarf(elf) ? file : debug_file_find(elf, &search, &problem);
    reader = (struct reader){question, .converter = {&index, &reader.layouts},
                             .has_thread_data =
                                 module == question->places->modules.items && has_segment(elf, PT_TLS)};
    steps_init(&reader.steps);
    layouts_init(&reader.layouts, &reader.steps);
    if (!list_symbols(&reader, elf, ".symtab") && !list_symbols(&reader, debug.elf, ".symtab"))
        list_symbols(&reader, elf, ".dynsym");
    add_symbols(&reader);
    send_part(&reader, fd);

    struct dwarf_data data = {0};
    if (!is_c_library(module->path))
        dwarf_data_init(&data, &debug, &search, &problem);
    dwarf_index_init(&index, data.dwarf);
    add_statics(&reader, &index);
    add_frames(&reader, &index);
    for (uint32_t i = 1; i < question->classes->strings.count; i++) {
        const struct dwarf_structure *class =
            dwarf_index_class(&index, string_pool_get(question->classes, i));
        if (class)
            add_row(&reader.classes, (uint64_t[]){i, dwarf_layouts_add(&reader.converter, class->die)}, 2);
    }
    send_part(&reader, fd);
    if (!*problem.text && !dwarf_index_is_damaged(&index))
        write_fully(fd, &(uint8_t){ANSWER_IS_WHOLE}, 1);
}
