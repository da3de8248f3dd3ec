#include "preload/runtimes/ruby/api.h"

#include "share/protocol/runtimes/ruby_layout.h"

struct ruby_api ruby;

#define FIND(field, name) (ruby.field = (__typeof__(ruby.field))module_symbol(module, name).address)

bool ruby_api_init(const struct loaded_module *module)
{
    const int *numbers = (const int *)module_symbol(module, "ruby_api_version").address;
    const struct ruby_version *version = numbers ? ruby_version_of(numbers[0], numbers[1]) : NULL;
    ruby = (struct ruby_api){.code = code_range_of(module)};
    if (!version)
        return false;
    ruby.control_frame_size = version->control_frame_size;
    ruby.nil = version->nil;
    return FIND(profile_frames, "rb_profile_frames") && FIND(method_name, "rb_profile_frame_method_name") &&
           FIND(iseq_path, "rb_iseq_path") && FIND(iseq_label, "rb_iseq_label") &&
           FIND(iseq_line, "rb_iseq_line_no") && FIND(string_bytes, "rb_string_value_ptr") &&
           FIND(is_ruby_thread, "ruby_native_thread_p") && FIND(has_gvl, "ruby_thread_has_gvl_p") &&
           FIND(during_gc, "rb_during_gc") && FIND(gc_count, "rb_gc_count") &&
           FIND(destruct, "ruby_vm_destruct");
}
