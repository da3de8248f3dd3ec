"""A file of suppressions means what it means to LeakSanitizer."""
import os
import re
import sys

import harness
from harness import TOP, folded, output_of, program, report, run

LEAKS = "programs/known_leaks.cpp"
# Each compiler's LeakSanitizer has its own names for some frames.
FOR_BOTH = ("nothing_at_all", "maker<0>", "maker<1>\nleak:maker<3>", "maker<4>", "calloc", "realloc", "aligned_alloc",
            "posix_memalign", "__interceptor_calloc", "operator new", "operator new[]", "libstdc++", "strdup",
            "long* app::make<long>()", "^app::load_all()$", "^load_all$", "known_leaks.cpp", "lose_by_*_allocator", "warm_up")
FOR_GCC = ("^fill$", "^load$", "^warm_up$", "^__interceptor_malloc$\nleak:^___interceptor_malloc$")
FOR_CLANG = ("(anonymous namespace)", "app::(anonymous namespace)::Cache::warm_up(int)", "Cache::", "^app::*::load(int)$")


class SuppressionTest(harness.Test):
    def rules(self, patterns):
        (self.folder / "known.supp").write_text(f"leak:{patterns}\n")
        return self.folder / "known.supp"

    def lost(self, patterns, *options):
        totals = report(self.trace, "--cost=unreachable", "--suppressions", self.rules(patterns), *options)["totals"]
        return totals["unreachable_bytes"], totals["unreachable_blocks"]


class AsLeakSanitizer(SuppressionTest):
    def sanitizer_finds(self, compiler, patterns, seed):
        checked = program(LEAKS, f"{compiler} -O2 -g -w -pthread -fsanitize=leak")
        options = f"suppressions={self.rules(patterns)}:fast_unwind_on_malloc=0"
        done = run(checked, seed, env=os.environ | {"LSAN_OPTIONS": options})
        summary = re.search(r"SUMMARY: LeakSanitizer: (\d+) byte\(s\) leaked in (\d+)", done.stderr)
        self.assertEqual(done.returncode, 23 if summary else 0, done.stderr)
        return (int(summary[1]), int(summary[2])) if summary else (0, 0)

    def check(self, compiler, all_patterns, seed=1, flags=""):
        output_of("memattach", "run", "--find-leaks", "-o", self.trace, program(LEAKS, f"g++ -O2 -g -pthread {flags}"), seed)
        for patterns in all_patterns:
            with self.subTest(patterns):
                self.assertEqual(self.lost(patterns), self.sanitizer_finds(compiler, patterns, seed))

    def test_of_gcc(self):
        self.check("g++", FOR_BOTH + FOR_GCC)
        # Versions of LeakSanitizer know malloc by one name or the other.
        self.assertEqual(self.lost("^__interceptor_malloc$"), self.lost("^malloc$"))

    def test_of_clang(self):
        harness.need("clang++", "llvm-symbolizer")
        self.check("clang++", FOR_CLANG)

    def test_random_graphs(self):
        for seed in range(2, 6):
            self.check("g++", ["maker<2>"], seed)

    def test_each_kind_of_call(self):
        for flags in ("-fno-plt", "-no-pie -fcf-protection -Wl,-z,ibtplt"):
            self.check("g++", ["calloc", "operator new[]"], flags=flags)


class HeldBlocks(SuppressionTest):
    def registry(self):
        return program("programs/lost_registry.c", f"gcc -O2 -g -I{TOP}/share/include")

    def test_windows_filters_and_merging(self):
        output_of("memattach", "run", "--find-leaks", "-o", self.trace, self.registry())
        self.assertEqual(self.lost("^make_registry$"), (700, 2))
        self.assertEqual(self.lost("^make_registry$", "--from=half"), (400, 1))
        self.assertEqual(self.lost("^make_registry$", "--focus=make_entry"), (700, 2))
        self.assertEqual(self.lost("^make_registry$", self.trace), (1400, 4))
        self.assertEqual(self.lost("^make_entry$"), (64, 1))
        self.assertRegex(output_of("memreport", "--suppressions", self.rules("make_registry"), self.trace),
                         r"suppressed +11.8 KiB  in 3 blocks: 11.8 KiB by leak:make_registry")

    def test_a_snapshot(self):
        output_of("memattach", "snapshot", "-o", self.trace, "-p", self.start(self.registry()).pid)
        self.assertEqual(self.lost("^72 bytes"), (312 + 408, 2))


class Interpreters(SuppressionTest):
    def test_frames_match_although_they_are_not_shown(self):
        script = "import os\nkept = [os.urandom(10000) for _ in range(1000)]\nos._exit(0)"
        output_of("memattach", "run", "-o", self.trace, sys.executable, "-c", script)
        whole = folded(self.trace, "leaked", "--source=heap")
        for traces in ([], [self.trace]):
            options = ["leaked", "--source=heap", "--suppressions", self.rules("^PyBytes_FromStringAndSize"), *traces]
            left = folded(self.trace, *options)
            self.assertEqual(sum(left.values()), sum(folded(self.trace, *options, "--interpreter-frames").values()))
            self.assertGreater(sum(whole.values()) - sum(left.values()) // (1 + len(traces)), 1000 * 10000)
            self.assertLessEqual(set(left), set(whole))
