#include "preload/runtimes/ruby/api.h"

struct ruby_api ruby;

static const struct {
    int major, minor;
    uint8_t control_frame_size, nil;
} known_versions[] = {{3, 1, 64, 8}, {3, 2, 64, 4}, {3, 3, 56, 4}, {3, 4, 56, 4}, {4, 0, 56, 4}};

#define FIND(field, name) (ruby.field = (__typeof__(ruby.field))exports_find(module, name).address)

bool ruby_api_init(const struct exports *module)
{
    const int *version = (const int *)exports_find(module, "ruby_api_version").address;
    ruby = (struct ruby_api){.code = code_range_of(module)};
    for (size_t i = 0; version && i < LENGTH(known_versions); i++) {
        if (version[0] == known_versions[i].major && version[1] == known_versions[i].minor) {
            ruby.control_frame_size = known_versions[i].control_frame_size;
            ruby.nil = known_versions[i].nil;
        }
    }
    return ruby.control_frame_size && FIND(profile_frames, "rb_profile_frames") &&
           FIND(method_name, "rb_profile_frame_method_name") && FIND(iseq_path, "rb_iseq_path") &&
           FIND(iseq_label, "rb_iseq_label") && FIND(iseq_line, "rb_iseq_line_no") &&
           FIND(string_bytes, "rb_string_value_ptr") && FIND(is_ruby_thread, "ruby_native_thread_p") &&
           FIND(has_gvl, "ruby_thread_has_gvl_p") && FIND(during_gc, "rb_during_gc") &&
           FIND(gc_count, "rb_gc_count") && FIND(destruct, "ruby_vm_destruct");
}
