helperdir = $(pkglibexecdir)
ARFLAGS = cr

bin_PROGRAMS = memattach memreport
# The tracking library is only ever loaded by its path, so it needs nothing of libtool.
helper_PROGRAMS = memattach-reader libmemattach-preload.so
noinst_PROGRAMS = leaky
noinst_LIBRARIES = libshare.a libattach.a libreader.a libanalysis.a libreport.a liblive.a

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir) \
	-I$(srcdir)/share/arch/$(ARCH) -I$(srcdir)/attach/arch/$(ARCH) -I$(srcdir)/preload/arch/$(ARCH) \
	-DBINDIR='"$(bindir)"' -DHELPERDIR='"$(helperdir)"' -DSOURCEDIR='"$(srcdir)"' \
	$(UNWIND_CFLAGS) $(ELF_CFLAGS) $(DW_CFLAGS) $(ZSTD_CFLAGS) $(ZLIB_CFLAGS) $(LZMA_CFLAGS) \
	$(HTTP_CFLAGS) $(CMOCKA_CFLAGS)
WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wundef \
	-Wno-missing-field-initializers $(WERROR)
AM_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(SANITIZERS)

dist_man_MANS = man/memattach.1 man/memreport.1 man/memattach-trace.5 man/memattach.7 \
	man/memattach-snapshot.1 man/memattach.3 man/memattach-pools.7 man/memattach-python.7 \
	man/memattach-ruby.7 man/memattach-lua.7

include share/share.am
include share/api/api.am
include share/data/systemd/systemd.am
include attach/attach.am
include attach/freeze/freeze.am
include attach/watch/watch.am
include preload/library.am
include reader/reader.am
include reader/heap/heap.am
include reader/analysis/analysis.am
include reader/analysis/trends/trends.am
include reader/report/report.am
include reader/live/live.am
include tests/tests.am
include reader/store/store.am
include reader/serve/serve.am

leaky_SOURCES = share/doc/example/leaky.c
leaky_CFLAGS = -std=gnu11 $(WARNINGS) -g

.PHONY: check-programs
check-programs: all
	$(MAKE) $(AM_MAKEFLAGS) all-am $(check_PROGRAMS)

# SUITES narrows the run, as in: make check SUITES='units report'
check-local:
	$(srcdir)/tests/run --build . $(SUITES)

.PHONY: coverage
coverage:
	$(srcdir)/tests/coverage coverage $(SUITES)
clean-local:
	rm -rf coverage

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = share/data/completion/memattach share/data/completion/memreport
dist_doc_DATA = share/doc/example/leaky.c

EXTRA_DIST = \
	$(PAGE_FILES) .clang-format .clang-tidy HACKING.md NEWS README.md preload/library.map quickstart \
	reader/report/flamegraph.js share/api/libmemattach.pc.in share/api/library.map \
	share/api/memattach.pc.in share/doc/screenshot.png tests/.clang-tidy tests/bench tests/browser \
	tests/cases tests/e2e tests/eslintrc.json tests/fuzz tests/package-lock.json tests/package.json \
	tests/coverage tests/guest tests/on tests/programs tests/run tests/services tests/soak tests/traces

# A folder in EXTRA_DIST also brings what was built in its twin.
dist-hook:
	cd '$(distdir)/tests/bench' && rm -rf .deps .dirstamp *.o
