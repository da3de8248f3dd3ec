"""Calls every function that an allocator exports to allocate or free, with the arguments that its header names.

An export that is neither called nor known to do something else fails the test. MEMATTACH_ALLOCATORS lists further
installations to check, each a folder with include/ and lib/.
"""
import os
import re
import unittest
from pathlib import Path

import harness
from harness import cost_under, folded, output_of

CALLS, SIZE, OLD_SIZE = 3, 896, 24

# An argument by the name that a header gives it.
ARGUMENTS = {
    "size|newsize|min_size": "SIZE", "count|newcount|nmemb|num|number|n": "1", "alignment|align|al": "64", "offset": "8",
    "flags|extra|hint|resolved_name": "0", "heap": "heap", "theap": "theap", "s": "text", "fname": "path",
    "name": '"TEXT"', "block_size|block_size_pre|block_size_post|nothrow": "&spare", "p|ptr|memptr|buf": "old",
}
OTHER_JOBS = re.compile(
    r"^_(init|fini)$|^__(start|stop)_|usable_size|good_size|malloc_size|^(tc_)?[ns]allocx|stats|mallinfo|mallopt|mallctl"
    r"|malloc_(trim|info|[gs]et_state)$|^mi_(option|register|reserve|manage|process|thread|debug|arena|is_|version|subproc)"
    r"|^mi_.*(collect|owned|contains|visit|default|backing|guarded|numa|utilized)|^mi_heap_(main|of|theap|reload|unload)$"
    r"|^mi_heap_(new|delete|destroy)"  # tests/cases/heap/destroyed_heaps.c calls these
    r"|^mi_heap_try_new$"  # the slow path of the forms of new, which 3.0 exports by accident
    r"|^mi_wdupenv_s$"  # it always fails on Linux
    r"|^tc_(version|\w+_new_mode)$|^(mmap|mmap64|mremap|munmap|sbrk)$|^[A-Z]|^IsHeap|^_Z(?!n[wa]m|d[la]Pv)")
# glibc exports much else, and whatever else allocates in it does so through these.
GLIBC_NAMES = re.compile(r"^(__libc_)?(c?free(_\w*sized)?|(aligned_|posix_|re|[cmv]|pv)?(alloc|memalign)(array)?|malloc_\w+)$")

# No distribution has Google's tcmalloc, so a stand-in exports the names that its headers declare.
NEW = [f"_Zn{kind}m{aligned}{nothrow}{hint}" for kind in "wa" for aligned in ("", "St11align_val_t")
       for nothrow in ("", "RKSt9nothrow_t") for hint in ("", "12__hot_cold_t", "N8tcmalloc10hot_cold_tE")]
WITH_SIZE = {f"{start}{aligned}{hint}{end}": "size" + ", alignment" * bool(aligned)
             for start, end in (("__size_returning_new", ""), ("tcmalloc_size_returning_operator_new", ""),
                                ("tcmalloc_size_returning_operator_new", "_nothrow"))
             for aligned in ("", "_aligned") for hint in ("", "_hot_cold")}
WITH_SIZE |= {"alloc_at_least": "size", "aligned_alloc_at_least": "alignment, size",
              "__alloc_token_1___size_returning_new": "size"}
GOOGLE = {"malloc": "size", "free": "p", "free_sized": "p, size", "free_aligned_sized": "p, alignment, size",
          "sdallocx": "p, size, flags", "__alloc_token_0_malloc": "size", "__alloc_token_1__Znwm": "size",
          "__alloc_token_7__Znam12__hot_cold_t": "size, hint", **WITH_SIZE, **dict.fromkeys(NEW, "size")}


def declarations(headers, flags):
    """The type and the name of each parameter of each function."""
    source = "".join(f"#include <{header}>\n" for header in ("stdlib.h", "malloc.h", *headers))
    text = output_of("g++", "-std=c++17", "-E", "-P", "-x", "c++", *flags, "-", input=source)
    return {name: [parameter.strip() for parameter in parameters.split(",")]
            for name, parameters in re.findall(r"[\w*)]\s*\b(\w+) ?\(([\w\s*&:,]*)\)[^;{(]*(?:\([^;{]*)?;", text)[::-1]}


def parameters_of(name, declared):
    if name.startswith("_Z"):
        kinds = re.search(r"\((.*)\)", output_of("c++filt", name))[1].split(", ")
        return [{"void*": "p", "unsigned long": "size", "std::align_val_t": "al"}.get(kind, "nothrow") for kind in kinds]
    stem = {"vfree": "free", "cfree": "free", "_aligned_malloc": "aligned_alloc", "free_sized": "tc_free_sized",
            "free_aligned_sized": "tc_free_aligned_sized"}
    plain = re.sub("^__(libc_)?", "", name)
    for candidate in (name, plain, stem.get(plain), f"mi_{plain}"):
        if candidate in declared:
            return declared[candidate]
    raise AssertionError(f"{name} is exported, but is in no header and not among OTHER_JOBS")


def argument_for(function, parameter):
    name = "nothrow" if "nothrow_t" in parameter else re.search(r"\w+$", parameter)[0].lstrip("_")
    special = {"n": "strndup" in function and "SIZE", "size": "*" in parameter and "&spare",
               "s": "wcsdup" in function and ("wide" if "wchar_t" in parameter else "shorts"),
               "theap": "mi_heap_t" in parameter and "heap"}
    if "**" in parameter or (function.endswith("reallocarr") and name in ("p", "ptrp")):
        return "&old"
    found = special.get(name) or [value for names, value in ARGUMENTS.items() if name in names.split("|")]
    assert found, f"{function} has the unknown parameter {parameter}"
    return found if isinstance(found, str) else found[0]


def caller_of(number, name, parameters):
    """A function that makes the call, and what it leaves behind: the bytes, and the number of allocations."""
    arguments = [argument_for(name, parameter) for parameter in parameters]
    if len(arguments) > 1 and "1" in arguments:
        arguments = [{"1": "2", "SIZE": "SIZE / 2"}.get(argument, argument) for argument in arguments]
    frees, in_place = re.search("free|delete|dallocx|^_Zd", name), re.search("expand|xallocx", name)
    has_old = "old" in arguments or name.endswith("reallocarr")
    old = "0" if not has_old else "SIZE + 1" if in_place else "SIZE" if frees else "OLD_SIZE"
    make = "make_aligned" if frees and "64" in arguments else "make"
    call = f"call_{number}({', '.join(f'(uintptr_t)({argument})' for argument in arguments)})"
    check = (f"struct sized got = {call}; CHECK(got.block && got.size == SIZE + 5)" if name in WITH_SIZE
             else call if frees else f"CHECK((int){call} == 0)" if "&old" in arguments else f"CHECK({call})")
    source = (f'extern {"struct sized" if name in WITH_SIZE else "uintptr_t"} call_{number}() __asm__("{name}");\n'
              f"FRAME void to_{name}_(void) {{ void *old = {make}({old}); {check}; __asm__ volatile(\"\" : : \"g\"(&old)); }}\n")
    return source, 0 if frees else SIZE, (0 if frees else 1) + has_old


class Allocators(harness.Test):
    def build(self, functions, flags):
        callers = {name: caller_of(number, name, parameters) for number, (name, parameters) in enumerate(functions.items())}
        (self.folder / "callers.h").write_text(
            "".join(source for source, _, _ in callers.values())
            + f"static void call_all(void) {{ {' '.join(f'to_{name}_();' for name in callers)} }}\n")
        defines = f"-DCALLERS -DCALLS={CALLS} -DSIZE={SIZE} -DOLD_SIZE={OLD_SIZE}"
        recipe = f"gcc -O1 -g -fno-builtin -I{self.folder} {defines} {flags}"
        return harness.compile_to(self.folder / "program", harness.TESTS / "programs/calls_allocator.c", recipe), callers

    def check(self, functions, flags):
        program, callers = self.build(functions, flags)
        for mode in ("run", "attach", "sampled"):
            if mode == "attach":
                output = self.attach_for_its_work(self.start(program)).output
            else:
                # With a sample in each byte, every block is a sample and stands for itself alone.
                target = self.record(program, options=["--sample=1"] * (mode == "sampled"))
                target.work()
                target.finish()
                output = target.output
            self.assertNotIn("cannot be patched", output)
            leaked, counts = folded(self.trace), folded(self.trace, "allocations")
            found = {name: (cost_under(leaked, f"to_{name}_"), cost_under(counts, f"to_{name}_")) for name in callers}
            self.assertEqual({name: costs for name, costs in found.items()
                              if costs != (callers[name][1] * CALLS, callers[name][2] * CALLS)}, {}, mode)
            self.assertEqual(harness.report(self.trace)["notes"] if mode != "sampled" else [], [])

    def check_library(self, name, headers, fewest, folder=None, link=None, only=None):
        harness.need("g++", "nm", "c++filt")
        library = Path(f"{folder}/lib/{name}" if folder else output_of("gcc", f"-print-file-name={name}").strip())
        if not library.is_absolute():
            raise unittest.SkipTest(f"{name} is not installed")
        declared = declarations(headers, [f"-I{folder}/include"] * bool(folder))
        # A version behind a single @ is there for old programs alone.
        exports = re.findall(r" [TWi] (\w+)(?:@@\S+)?$", output_of("nm", "-D", "--defined-only", library), re.M)
        functions = {name: parameters_of(name, declared) for name in exports
                     if not OTHER_JOBS.search(name) and (not only or only.match(name))}
        self.assertGreaterEqual(len(functions), fewest, functions)
        self.check(functions, link or f"{library} -Wl,-rpath,{library.parent}")

    def test_glibc(self):
        self.check_library("libc.so.6", [], 17, only=GLIBC_NAMES)

    def test_jemalloc(self):
        self.check_library("libjemalloc.so", ["jemalloc/jemalloc.h"], 33)

    def test_mimalloc(self, folder=None):
        self.check_library("libmimalloc.so", ["mimalloc.h"], 90, folder)

    def test_gperftools(self, folder=None):
        self.check_library("libtcmalloc_minimal.so", ["gperftools/tcmalloc.h"], 70, folder)

    def test_gperftools_linked_in(self):
        self.check_library("libtcmalloc_minimal.so", ["gperftools/tcmalloc.h"], 70,
                           link="-l:libtcmalloc_minimal.a -l:libstdc++.so.6 -lm -pthread")

    def test_a_stand_in_for_googles_tcmalloc(self):
        """Each function has a body of its own, and calls no other. It is linked in, as the real one is."""
        bodies = "".join(
            f'__attribute__((noipa)) struct sized body_{number}({", ".join(f"size_t {word}" for word in words.split(", "))}) '
            f'__asm__("{name}");\nstruct sized body_{number}({", ".join(f"size_t {word}" for word in words.split(", "))}) '
            f'{{ return take({"0" if words[0] == "p" else "size"}); }}\n' for number, (name, words) in enumerate(GOOGLE.items()))
        (self.folder / "stand_in.c").write_text(
            "#include <stddef.h>\nstruct sized { void *block; size_t size; };\n"
            "static _Alignas(64) char memory[64 << 20]; static size_t used;\n"
            "static inline __attribute__((always_inline)) struct sized take(size_t size)\n"
            "{ size_t step = size / 64 * 64 + 64; used += step; return (struct sized){memory + used - step, size + 5}; }\n"
            "void *calloc(size_t count, size_t size) { return take(count * size).block; }\n"
            "void *aligned_alloc(size_t alignment, size_t size) { return take(size).block; }\n" + bodies)
        self.check({name: words.split(", ") for name, words in GOOGLE.items()}, str(self.folder / "stand_in.c"))


class DestroyedHeaps(harness.Test):
    def check_mimalloc(self, folder):
        recipe = f"gcc -O2 -g -pthread -I{folder}/include {folder}/lib/libmimalloc.so -Wl,-rpath,{folder}/lib"
        self.attach_for_its_work(self.start(harness.program("cases/heap/destroyed_heaps.c", recipe)))
        leaked = folded(self.trace)
        self.assertEqual([cost_under(leaked, name) for name in ("clean_requests", "leak_from_deleted_heap", "leak_beside")],
                         [0, 3000, 50000])

    def check_arenas(self, threads, trace=None):
        leaked = folded(trace or self.trace)
        self.assertEqual([cost_under(leaked, name) for name in ("clean_in_arena", "leak_beside", "leak_after_reset")],
                         [0, 700 * threads, 900])

    def early_arenas(self):
        return harness.program("programs/early_arenas.c", "gcc -O2 -g -fno-builtin -pthread -ljemalloc")

    def test_arenas_that_threads_chose_before_the_attach(self):
        for options in ([], ["--sample=1"]):
            self.attach_for_its_work(self.start(self.early_arenas()), options=options)
            self.check_arenas(2)

    def test_a_child_has_its_parents_arena(self):
        target = self.start(self.early_arenas(), "fork")
        self.attach_for_its_work(target, options=["-f"])
        (trace,) = set(self.folder.glob("trace.*.zst")) - {self.folder / f"trace.{target.pid}.zst"}
        self.check_arenas(1, trace)

    def test_the_arenas_of_a_jemalloc_with_a_prefix_hold_no_blocks_of_glibc(self):
        harness.need("nm", "objcopy")
        harness.need_host_libraries("Debian's jemalloc")
        archive, renamed = output_of("gcc", "-print-file-name=libjemalloc_pic.a").strip(), self.folder / "libown.a"
        if not os.path.isabs(archive):
            raise unittest.SkipTest("libjemalloc_pic.a is not installed")
        names = re.findall(r" T ((?!je_)[a-z]\w+)$", output_of("nm", archive), re.M)
        output_of("objcopy", *(f"--redefine-sym={name}=own_{name}" for name in set(names)), archive, renamed)
        program = harness.compile_to(self.folder / "program", harness.TESTS / "programs/early_arenas.c",
                                     f"gcc -O2 -g -pthread -DPREFIXED {renamed} -lm")
        self.attach_for_its_work(self.start(program))
        self.check_arenas(2)
        target = self.record(program)
        target.work()
        target.finish()
        self.check_arenas(2)


for number, prefix in enumerate(filter(None, os.environ.get("MEMATTACH_ALLOCATORS", "").split(":"))):
    setattr(Allocators, f"test_mimalloc_{number}", lambda self, folder=prefix: self.test_mimalloc(folder))
    setattr(Allocators, f"test_gperftools_{number}", lambda self, folder=prefix: self.test_gperftools(folder))
    setattr(DestroyedHeaps, f"test_mimalloc_{number}", lambda self, folder=prefix: self.check_mimalloc(folder))
