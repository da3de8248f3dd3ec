AC_PREREQ([2.69])
AC_INIT([memattach], [0.1.0])
AC_CONFIG_SRCDIR([attach/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall -Werror])
AM_SILENT_RULES([yes])
AC_CANONICAL_HOST

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg-config's macros are missing; install pkgconf])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing; install pkgconf])])

AS_CASE([$host], [x86_64-*-linux*], [ARCH=x86_64],
  [AC_MSG_ERROR([memattach works on x86-64 Linux only, not on $host])])
AC_SUBST([ARCH])

dnl memattach and the tracking library agree if they were built from the same headers.
protocol_headers=`cd "$srcdir" && find share/protocol share/arch/$ARCH share/elf/thunk.h -name '*.h' | LC_ALL=C sort`
AC_DEFINE_UNQUOTED([PROTOCOL_VERSION], ["`cd $srcdir && cat $protocol_headers | cksum | cut -d ' ' -f 1`"],
  [A checksum of the headers that describe the protocol.])
AC_SUBST([CONFIG_STATUS_DEPENDENCIES], [`printf '$(top_srcdir)/%s ' $protocol_headers`])

dnl MISSING(library, Debian package, Fedora package)
m4_define([MISSING], [AC_MSG_ERROR([$1 is missing; install $2 (Debian, Ubuntu) or $3 (Fedora)])])
PKG_CHECK_MODULES([UNWIND], [libunwind-ptrace libunwind-generic], [],
  [MISSING([libunwind-ptrace], [libunwind-dev], [libunwind-devel])])
PKG_CHECK_MODULES([ELF], [libelf], [], [MISSING([libelf], [libelf-dev], [elfutils-libelf-devel])])
PKG_CHECK_MODULES([DW], [libdw >= 0.175], [], [MISSING([libdw], [libdw-dev], [elfutils-devel])])
PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4], [], [MISSING([libzstd], [libzstd-dev], [libzstd-devel])])
PKG_CHECK_MODULES([ZLIB], [zlib], [], [MISSING([zlib], [zlib1g-dev], [zlib-devel])])
PKG_CHECK_MODULES([LZMA], [liblzma], [], [MISSING([liblzma], [liblzma-dev], [xz-devel])])
PKG_CHECK_MODULES([CURSES], [ncursesw], [], [MISSING([ncurses], [libncurses-dev], [ncurses-devel])])
PKG_CHECK_MODULES([HTTP], [libmicrohttpd], [],
  [MISSING([libmicrohttpd], [libmicrohttpd-dev], [libmicrohttpd-devel])])

dnl These two have no pkg-config file.
AC_CHECK_LIB([Zydis], [ZydisDecoderDecodeInstruction], [AC_SUBST([ZYDIS_LIBS], [-lZydis])],
  [MISSING([Zydis 4], [libzydis-dev], [zydis-devel])])
AC_CHECK_LIB([iberty], [cplus_demangle], [AC_SUBST([IBERTY_LIBS], [-liberty])],
  [MISSING([libiberty], [libiberty-dev], [binutils-devel])])
AC_CHECK_HEADERS([libiberty/demangle.h demangle.h], [break], [], [[#define HAVE_DECL_BASENAME 1]])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes],
  [AC_MSG_WARN([cmocka is missing, so the unit tests will be skipped; install libcmocka-dev])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers], [build all but the tracking library with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
  [AC_SUBST([SANITIZERS], ['-fsanitize=address,undefined -fno-sanitize-recover=all'])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
