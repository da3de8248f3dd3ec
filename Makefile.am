helperdir = $(pkglibexecdir)
ARFLAGS = cr

bin_PROGRAMS = memattach memreport
# The tracking library is only ever loaded by its path, so it needs nothing of libtool.
helper_PROGRAMS = memattach-reader libmemattach-preload.so
noinst_PROGRAMS = leaky
noinst_LIBRARIES = libshare.a libattach.a libreader.a

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir) \
	-I$(srcdir)/share/arch/$(ARCH) -I$(srcdir)/attach/arch/$(ARCH) -I$(srcdir)/preload/arch/$(ARCH) \
	-DBINDIR='"$(bindir)"' -DHELPERDIR='"$(helperdir)"' -DSOURCEDIR='"$(srcdir)"' \
	$(UNWIND_CFLAGS) $(ELF_CFLAGS) $(DW_CFLAGS) $(ZSTD_CFLAGS) $(ZLIB_CFLAGS) $(CMOCKA_CFLAGS)
WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wundef \
	-Wno-missing-field-initializers $(WERROR)
AM_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(SANITIZERS)

libshare_a_SOURCES = \
	share/arch/x86_64/frames.h share/arch/x86_64/machine.h share/arch/x86_64/registers.h \
	share/arch/x86_64/thunk.c share/elf/eh_frame.c share/elf/eh_frame.h share/elf/image.c \
	share/elf/image.h share/elf/patch_plan.c share/elf/patch_plan.h share/elf/thunk.h \
	share/elf/unwind_rule.h share/protocol/control.c share/protocol/control.h share/protocol/frozen.h \
	share/protocol/library.h share/protocol/live_host.h share/protocol/mapping_calls.h \
	share/protocol/pools.h share/protocol/runtimes/lua.h share/protocol/runtimes/markers.h \
	share/protocol/runtimes/postgres.h share/protocol/runtimes/python.h share/protocol/runtimes/ruby.h \
	share/protocol/snapshot.h share/protocol/sources.h share/protocol/wire.h share/util/bpf.c \
	share/util/bpf.h share/util/build_id.h share/util/compiler.h share/util/cursor.h \
	share/util/debug_files.c share/util/debug_files.h share/util/error.c share/util/error.h \
	share/util/fault_events.c share/util/fault_events.h share/util/files.c share/util/files.h \
	share/util/getopt_error.h share/util/hash.h share/util/id_map.c share/util/id_map.h \
	share/util/memory.c share/util/memory.h share/util/memory_limits.c share/util/memory_limits.h \
	share/util/pagemap.h share/util/proc.c share/util/proc.h share/util/search.h \
	share/util/string_pool.c share/util/string_pool.h share/util/text.c share/util/text.h \
	share/util/units.c share/util/units.h

libattach_a_SOURCES = \
	attach/arch/x86_64/cpu.c attach/arch/x86_64/cpu.h attach/arch/x86_64/stub_code.c \
	attach/arch/x86_64/stub_code.h attach/base/console.c attach/base/console.h \
	attach/base/group_signals.c attach/base/group_signals.h attach/base/helpers.c attach/base/helpers.h \
	attach/base/output.c attach/base/output.h attach/base/reader_process.c attach/base/reader_process.h \
	attach/base/signals.c attach/base/signals.h attach/freeze/copy.c attach/freeze/copy.h \
	attach/freeze/description.c attach/freeze/description.h attach/freeze/freeze.c \
	attach/freeze/freeze.h attach/freeze/map.c attach/freeze/map.h attach/freeze/room.c \
	attach/freeze/room.h attach/freeze/snapshot.c attach/freeze/snapshot.h \
	attach/freeze/snapshot_reader.c attach/freeze/snapshot_reader.h attach/inject/borrowing.c \
	attach/inject/borrowing.h attach/inject/channel.c attach/inject/channel.h attach/inject/hook_sites.c \
	attach/inject/hook_sites.h attach/inject/jumps.c attach/inject/jumps.h attach/inject/load_library.c \
	attach/inject/load_library.h attach/inject/loader_delay.c attach/inject/loader_delay.h \
	attach/inject/loader_locks.c attach/inject/loader_locks.h attach/inject/pool_sites.c \
	attach/inject/pool_sites.h attach/inject/safe_point.c attach/inject/safe_point.h \
	attach/inject/seccomp.c attach/inject/seccomp.h attach/options/options.c attach/options/options.h \
	attach/options/pool_files.c attach/options/pool_files.h attach/options/pool_spec.c \
	attach/options/pool_spec.h attach/options/snapshot_options.c attach/options/snapshot_options.h \
	attach/process/activity.c attach/process/activity.h attach/process/blocking_call.c \
	attach/process/blocking_call.h attach/process/deadline.c attach/process/deadline.h \
	attach/process/filters.c attach/process/filters.h attach/process/function_table.c \
	attach/process/function_table.h attach/process/limits.c attach/process/limits.h \
	attach/process/modules.c attach/process/modules.h attach/process/open_file.c \
	attach/process/open_file.h attach/process/program_check.c attach/process/program_check.h \
	attach/process/target.c attach/process/target.h attach/ptrace/all_stop.c attach/ptrace/all_stop.h \
	attach/ptrace/cut_call.c attach/ptrace/cut_call.h attach/ptrace/remainder.c \
	attach/ptrace/remainder.h attach/ptrace/remote.c attach/ptrace/remote.h attach/ptrace/remote_stack.c \
	attach/ptrace/remote_stack.h attach/ptrace/socket_query.c attach/ptrace/socket_query.h \
	attach/ptrace/stub.c attach/ptrace/stub.h attach/ptrace/tracee.c attach/ptrace/tracee.h \
	attach/ptrace/tracer.c attach/ptrace/tracer.h attach/ptrace/tracing.c attach/ptrace/tracing.h \
	attach/ptrace/unwind_path.c attach/ptrace/unwind_path.h attach/record/admission.c \
	attach/record/admission.h attach/record/hooking.c attach/record/hooking.h attach/record/joining.c \
	attach/record/joining.h attach/record/launch.c attach/record/launch.h attach/record/leak_scan.c \
	attach/record/leak_scan.h attach/record/live.c attach/record/live.h attach/record/recording.c \
	attach/record/recording.h attach/record/summary.c attach/record/summary.h attach/record/supervisor.c \
	attach/record/supervisor.h
ATTACH_LIBS = libattach.a libshare.a $(UNWIND_LIBS) $(ELF_LIBS) $(ZYDIS_LIBS)
memattach_SOURCES = attach/main.c
memattach_LDADD = $(ATTACH_LIBS)

libreader_a_SOURCES = \
	reader/analysis/account.c reader/analysis/account.h reader/analysis/call_tree.c \
	reader/analysis/call_tree.h reader/analysis/changes.h reader/analysis/chunks.c \
	reader/analysis/costs.h reader/analysis/course.c reader/analysis/course.h \
	reader/analysis/definitions.c reader/analysis/estimates.c reader/analysis/estimates.h \
	reader/analysis/groups.c reader/analysis/groups.h reader/analysis/input.c reader/analysis/input.h \
	reader/analysis/locations.c reader/analysis/offline_symbols.c reader/analysis/offline_symbols.h \
	reader/analysis/outline.c reader/analysis/outline.h reader/analysis/patterns.c \
	reader/analysis/patterns.h reader/analysis/player.c reader/analysis/player.h \
	reader/analysis/profile.c reader/analysis/profile.h reader/analysis/query.h reader/analysis/route.c \
	reader/analysis/route.h reader/analysis/rows.c reader/analysis/rows.h reader/analysis/selection.c \
	reader/analysis/selection.h reader/analysis/sites.c reader/analysis/sites.h \
	reader/analysis/suppressions.c reader/analysis/suppressions.h reader/analysis/tallies.c \
	reader/analysis/tallies.h reader/analysis/timeline.c reader/analysis/timeline.h \
	reader/analysis/trend.c reader/analysis/trend.h reader/heap/block_index.c reader/heap/block_index.h \
	reader/heap/core.c reader/heap/core.h reader/heap/holders/types.c reader/heap/holders/types.h \
	reader/heap/holders/variables.c reader/heap/holders/variables.h reader/heap/live.c \
	reader/heap/live.h reader/heap/malloc/arenas.c reader/heap/malloc/arenas.h \
	reader/heap/malloc/chunks.c reader/heap/malloc/chunks.h reader/heap/malloc/free_lists.c \
	reader/heap/malloc/free_lists.h reader/heap/malloc/heap.c reader/heap/malloc/heap.h \
	reader/heap/malloc/jemalloc.c reader/heap/malloc/jemalloc.h reader/heap/malloc/mapped_chunks.c \
	reader/heap/malloc/mapped_chunks.h reader/heap/malloc/segments.c reader/heap/malloc/segments.h \
	reader/heap/modules.c reader/heap/modules.h reader/heap/scan/arch/x86_64/stacks.c \
	reader/heap/scan/graph.c reader/heap/scan/graph.h reader/heap/scan/reach.c reader/heap/scan/reach.h \
	reader/heap/scan/stacks.h reader/heap/space.c reader/heap/space.h reader/heap/spans.c \
	reader/heap/spans.h reader/live/book.c reader/live/book.h reader/live/feed.c reader/live/feed.h \
	reader/live/follow.c reader/live/follow.h reader/live/keys.c reader/live/screen.c \
	reader/live/survey.c reader/live/survey.h reader/live/terminal.c reader/live/terminal.h \
	reader/live/view.h reader/record/batch.c reader/record/batch.h reader/record/events.c \
	reader/record/events.h reader/record/faults/faults.c reader/record/faults/faults.h \
	reader/record/faults/files.c reader/record/faults/files.h reader/record/faults/rings.c \
	reader/record/faults/rings.h reader/record/faults/sampled_stack.c \
	reader/record/faults/sampled_stack.h reader/record/faults/unwind_tables.c \
	reader/record/faults/unwind_tables.h reader/record/intake.c reader/record/intake.h \
	reader/record/lost_blocks.c reader/record/lost_blocks.h reader/record/merge.c reader/record/merge.h \
	reader/record/recorder.c reader/record/recorder.h reader/record/rss/gauges.c \
	reader/record/rss/gauges.h reader/record/rss/readings.c reader/record/rss/readings.h \
	reader/record/rss/survey.c reader/record/rss/survey.h reader/record/rss/surveyor.c \
	reader/record/rss/surveyor.h reader/record/scribe.c reader/record/scribe.h \
	reader/record/sources/blocks.c reader/record/sources/blocks.h reader/record/sources/extents.c \
	reader/record/sources/extents.h reader/record/sources/layer_events.c \
	reader/record/sources/layer_events.h reader/record/sources/layers.c reader/record/sources/layers.h \
	reader/record/sources/ledger.c reader/record/sources/ledger.h reader/record/sources/mappings.c \
	reader/record/sources/mappings.h reader/record/sources/pools.c reader/record/sources/pools.h \
	reader/record/witness.c reader/record/witness.h reader/report/caveats.c reader/report/folded.c \
	reader/report/html/cells.c reader/report/html/cells.h reader/report/html/html.c \
	reader/report/html/json.c reader/report/html/json.h reader/report/html/source.c \
	reader/report/html/source.h reader/report/html/trees.c reader/report/html/trees.h \
	reader/report/json.c reader/report/lines.c reader/report/massif.c reader/report/options.c \
	reader/report/options.h reader/report/pprof.c reader/report/report.c reader/report/report.h \
	reader/report/snapshot.c reader/report/snapshot.h reader/report/snapshot_json.c \
	reader/report/snapshot_summary.c reader/report/snapshot_summary.h reader/report/style.c \
	reader/report/style.h reader/report/svg.c reader/report/text/account.c reader/report/text/page.c \
	reader/report/text/page.h reader/report/text/sites.c reader/report/text/text.c \
	reader/report/text/tree.c reader/snapshot/census.c reader/snapshot/census.h \
	reader/snapshot/command.c reader/snapshot/command.h reader/snapshot/explain.c \
	reader/snapshot/explain.h reader/snapshot/trace.c reader/snapshot/trace.h reader/symbols/client.c \
	reader/symbols/client.h reader/symbols/debug_info.c reader/symbols/debug_info.h \
	reader/symbols/elf_file.c reader/symbols/elf_file.h reader/symbols/exports.c \
	reader/symbols/exports.h reader/symbols/module_files.c reader/symbols/module_files.h \
	reader/symbols/names.c reader/symbols/names.h reader/symbols/perf_map.c reader/symbols/perf_map.h \
	reader/symbols/ranges.c reader/symbols/ranges.h reader/symbols/request.h reader/symbols/resolver.c \
	reader/symbols/resolver.h reader/symbols/worker.c reader/symbols/worker.h reader/trace/buffer.c \
	reader/trace/buffer.h reader/trace/chunk_reader.c reader/trace/chunk_reader.h \
	reader/trace/course_reader.c reader/trace/course_reader.h reader/trace/deaths.h \
	reader/trace/file_reader.c reader/trace/file_reader.h reader/trace/format.h reader/trace/index.c \
	reader/trace/index.h reader/trace/index_reader.c reader/trace/index_reader.h \
	reader/trace/snapshot_format.h reader/trace/table_reader.h reader/trace/writer/appender.c \
	reader/trace/writer/appender.h reader/trace/writer/catalogue.c reader/trace/writer/catalogue.h \
	reader/trace/writer/digest.c reader/trace/writer/digest.h reader/trace/writer/file_writer.c \
	reader/trace/writer/file_writer.h reader/trace/writer/indexer.c reader/trace/writer/indexer.h \
	reader/trace/writer/origins.c reader/trace/writer/origins.h reader/trace/writer/summary.c \
	reader/trace/writer/summary.h reader/trace/writer/sums.c reader/trace/writer/sums.h \
	reader/trace/writer/work_queue.c reader/trace/writer/work_queue.h
READER_LIBS = libreader.a libshare.a $(ZSTD_LIBS) $(DW_LIBS) $(ELF_LIBS) $(ZLIB_LIBS) $(IBERTY_LIBS) -lm
memattach_reader_SOURCES = reader/memattach_reader.c
memattach_reader_LDADD = $(READER_LIBS)
memreport_SOURCES = reader/memreport.c
memreport_LDADD = $(READER_LIBS) $(CURSES_LIBS)
FLAME_GRAPH_OBJECT = reader/report/svg.$(OBJEXT)
$(FLAME_GRAPH_OBJECT): reader/report/flamegraph.js

include preload/library.am

PAGE_FILES = \
	reader/report/html/page/account.js reader/report/html/page/body.html reader/report/html/page/data.js \
	reader/report/html/page/dom.js reader/report/html/page/flame.js \
	reader/report/html/page/flame_layout.js reader/report/html/page/format.js \
	reader/report/html/page/main.js reader/report/html/page/page.css reader/report/html/page/pieces.js \
	reader/report/html/page/site_details.js reader/report/html/page/sites.js \
	reader/report/html/page/state.js reader/report/html/page/sums.js reader/report/html/page/timeline.js \
	reader/report/html/page/verdict.js
PAGE_OBJECT = reader/report/html/html.$(OBJEXT)
$(PAGE_OBJECT): $(PAGE_FILES)

# Built into memattach, and installed as examples.
poolsdir = $(pkgdatadir)/pools
dist_pools_DATA = share/data/pools/apr.pool share/data/pools/nginx.pool share/data/pools/palloc.pool
READY_SPECS_OBJECT = attach/options/pool_files.$(OBJEXT)
$(READY_SPECS_OBJECT): $(dist_pools_DATA)

include_HEADERS = share/include/memattach.h

# A "program" in the library folder, as the project does without libtool. It is loaded into other
# programs, so it is never built with sanitizers. nodelete: a recording outlives a dlclose.
apidir = $(libdir)
api_PROGRAMS = libmemattach.so.0
libmemattach_so_0_SOURCES = share/api/calls.c share/api/control.c share/api/spawn.c share/api/spawn.h
libmemattach_so_0_CFLAGS = -std=gnu11 -pthread $(WARNINGS) -fPIC -ftls-model=initial-exec \
	-fasynchronous-unwind-tables
libmemattach_so_0_LDFLAGS = -shared -Wl,-soname,libmemattach.so.0,-z,now,-z,nodelete,-z,defs \
	-Wl,--version-script=$(srcdir)/share/api/library.map
libmemattach_so_0_LDADD = -ldl
EXTRA_libmemattach_so_0_DEPENDENCIES = share/api/library.map

noinst_DATA = libmemattach.so
libmemattach.so:
	$(AM_V_GEN)ln -sf libmemattach.so.0 $@
install-data-hook:
	ln -sf libmemattach.so.0 '$(DESTDIR)$(libdir)/libmemattach.so'
uninstall-hook:
	rm -f '$(DESTDIR)$(libdir)/libmemattach.so'

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = memattach.pc libmemattach.pc
$(pkgconfig_DATA): share/api/memattach.pc.in share/api/libmemattach.pc.in Makefile
	$(AM_V_GEN)sed -e 's|[@]includedir@|$(includedir)|' -e 's|[@]libdir@|$(libdir)|' \
		-e 's|[@]VERSION@|$(VERSION)|' $(srcdir)/share/api/$@.in >$@

MOSTLYCLEANFILES = libmemattach.so $(pkgconfig_DATA)

# The module for scripts. Lua looks for it by version; LuaJIT counts as 5.1. Never with sanitizers, as
# it is loaded into other programs. It finds libmemattach two folders up, in the build folder too.
luamoduledir = $(libdir)/lua/5.1
LATER_LUA_VERSIONS = 5.2 5.3 5.4 5.5
luamodule_PROGRAMS = lua/5.1/memattach.so
lua_5_1_memattach_so_SOURCES = share/api/lua/memattach.c
lua_5_1_memattach_so_CFLAGS = -std=gnu11 $(WARNINGS) -fPIC -fvisibility=hidden -DMEMATTACH_DISABLE
lua_5_1_memattach_so_LDFLAGS = -shared -Wl,-rpath,'$$ORIGIN/../..'
lua_5_1_memattach_so_LDADD = libmemattach.so.0

install-data-local:
	for version in $(LATER_LUA_VERSIONS); do \
		$(MKDIR_P) '$(DESTDIR)$(libdir)/lua/'$$version && \
		ln -sf ../5.1/memattach.so '$(DESTDIR)$(libdir)/lua/'$$version/memattach.so || exit; \
	done
uninstall-local:
	for version in $(LATER_LUA_VERSIONS); do rm -f '$(DESTDIR)$(libdir)/lua/'$$version/memattach.so; done

leaky_SOURCES = share/doc/example/leaky.c
leaky_CFLAGS = -std=gnu11 $(WARNINGS) -g

check_PROGRAMS = busy_server_trace
busy_server_trace_SOURCES = tests/bench/busy_server_trace.c
busy_server_trace_LDADD = $(READER_LIBS)
if HAVE_CMOCKA
check_PROGRAMS += test_reachability test_accounting test_layers test_guards test_analysis \
	test_intake test_patching test_summaries test_unwinder test_utilities
endif
UNIT_LIBS = libattach.a $(READER_LIBS) $(UNWIND_LIBS) $(ZYDIS_LIBS) $(CMOCKA_LIBS)
test_accounting_SOURCES = tests/unit/test_accounting.c tests/unit/load_profile.h \
	tests/unit/silent_listener.h tests/unit/unit.h
test_accounting_LDADD = $(UNIT_LIBS)
test_layers_SOURCES = tests/unit/test_layers.c
test_layers_LDADD = $(UNIT_LIBS)
test_analysis_SOURCES = tests/unit/test_analysis.c
test_analysis_LDADD = $(UNIT_LIBS)
test_summaries_SOURCES = tests/unit/test_summaries.c tests/unit/long_trace.h tests/unit/random.h
test_summaries_LDADD = $(UNIT_LIBS)
test_guards_SOURCES = tests/unit/test_guards.c
test_guards_LDADD = $(UNIT_LIBS)
test_intake_SOURCES = tests/unit/test_intake.c
test_intake_LDADD = $(UNIT_LIBS)
test_patching_SOURCES = tests/unit/test_patching.c
test_patching_LDADD = $(UNIT_LIBS)
test_reachability_SOURCES = tests/unit/test_reachability.c
test_reachability_LDADD = $(UNIT_LIBS)
test_utilities_SOURCES = tests/unit/test_utilities.c
test_utilities_LDADD = $(UNIT_LIBS)
# Never with sanitizers, which would take an unwinder's reads for overflows.
test_unwinder_SOURCES = tests/unit/test_unwinder.c preload/module_layout.c preload/unwind/code_map.c \
	share/elf/eh_frame.c preload/unwind/shortcuts.c preload/unwind/unwinder.c
test_unwinder_CFLAGS = -std=gnu11 -pthread $(WARNINGS) -fomit-frame-pointer
test_unwinder_LDADD = $(UNWIND_LIBS) $(ZSTD_LIBS) $(ZLIB_LIBS) $(CMOCKA_LIBS)

.PHONY: check-programs
check-programs: all
	$(MAKE) $(AM_MAKEFLAGS) all-am $(check_PROGRAMS)

# SUITES narrows the run, as in: make check SUITES='units report'
check-local:
	$(srcdir)/tests/run --build . $(SUITES)

dist_man_MANS = man/memattach.1 man/memreport.1 man/memattach-trace.5 man/memattach.7 \
	man/memattach-snapshot.1 man/memattach.3 man/memattach-pools.7 man/memattach-python.7 \
	man/memattach-ruby.7 man/memattach-lua.7

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = share/data/completion/memattach share/data/completion/memreport
dist_doc_DATA = share/doc/example/leaky.c

EXTRA_DIST = \
	$(PAGE_FILES) .clang-format .clang-tidy HACKING.md NEWS README.md preload/library.map quickstart \
	reader/report/flamegraph.js share/api/libmemattach.pc.in share/api/library.map \
	share/api/memattach.pc.in share/doc/screenshot.png tests/.clang-tidy tests/bench tests/browser \
	tests/cases tests/e2e tests/eslintrc.json tests/fuzz tests/package-lock.json tests/package.json \
	tests/programs tests/run tests/soak tests/traces

# A folder in EXTRA_DIST also brings what was built in its twin.
dist-hook:
	cd '$(distdir)/tests/bench' && rm -rf .deps .dirstamp *.o
