"""memreport: costs, symbols, formats and bad input."""
import os
import re
import shutil

import harness
from harness import TESTS, cost_under, folded, output_of, program, report, run


def line_of(source, marker):
    return next(number for number, line in enumerate((TESTS / source).read_text().splitlines(), 1) if marker in line)


def zstd_frame(content):
    return run("zstd", "-c", input=content.decode(errors="surrogateescape")).stdout.encode(errors="surrogateescape")


class Recorded(harness.Test):
    def record_work(self, *argv):
        self.attach_for_its_work(self.start(*argv))

    def site(self, leaked_bytes):
        (found,) = (site for site in report(self.trace)["sites"] if site["leaked_bytes"] == leaked_bytes)
        return found


class Costs(Recorded):
    def test_each_cost_is_exact(self):
        self.record_work(program("programs/known_costs.c"))
        self.assertEqual(report(self.trace)["totals"], {
            "allocations": 1112, "frees": 1102, "allocated_bytes": 5164300, "leaked_bytes": 100000, "leaked_blocks": 10,
            "peak_bytes": 5050000, "temporary": 1003})
        wanted = {"leaked": (100000, 0, 0, 0), "peak": (50000, 5000000, 0, 0), "allocations": (10, 100, 1000, 2),
                  "allocated": (100000, 5000000, 64000, 300), "temporary": (0, 1, 1000, 2)}
        for cost, values in wanted.items():
            stacks = folded(self.trace, cost)
            self.assertEqual(tuple(cost_under(stacks, name) for name in ("leak", "burst", "scratch", "grow")), values, cost)

    def test_the_peak_is_exact_when_threads_take_turns(self):
        self.record_work(program("programs/taking_turns.c"))
        self.assertEqual(cost_under(folded(self.trace, "peak"), "hold_briefly"), 100000)
        self.assertEqual(cost_under(folded(self.trace, "allocations"), "hold_briefly"), 20000)


class Symbols(Recorded):
    SOURCE = "programs/inlined.c"

    def check_lines(self):
        stack = self.site(2468)["stack"]
        self.assertEqual([(frame["function"], frame["line"]) for frame in stack[:4]],
                         [(name, line_of(self.SOURCE, f"// in {name}")) for name in ("inner", "middle", "outer", "main")])
        self.assertEqual(stack[0]["file"], str(TESTS / self.SOURCE))
        self.assertEqual(stack[-1]["function"], "_start")

    def test_inlined_frames_by_both_compilers_and_without_the_binary(self):
        for recipe in ("gcc -O2 -g", "gcc -O2 -gdwarf-4 -gz -no-pie", "clang -O2 -g -Wno-unknown-attributes"):
            copy = shutil.copy(program(self.SOURCE, recipe), self.folder)
            self.record_work(copy)
            os.unlink(copy)
            self.check_lines()

    def test_a_separate_debug_file_only_if_it_matches(self):
        for flags in ("", " -Wl,--build-id=none"):
            whole, stripped, debug = program(self.SOURCE, "gcc -O2 -g" + flags), self.folder / "stripped", self.folder / "x.debug"
            output_of("objcopy", "--only-keep-debug", whole, debug)
            output_of("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", whole, stripped)
            self.record_work(stripped)
            self.check_lines()
            output_of("objcopy", "--only-keep-debug", program(self.SOURCE, "gcc -O2 -g -Dinner=other" + flags), debug)
            self.record_work(stripped)
            self.assertRegex(self.site(2468)["stack"][0]["function"], r"^stripped\+0x[0-9a-f]+$")

    def test_an_offset_is_never_named_after_the_nearest_export(self):
        whole = program(self.SOURCE, "gcc -O2 -g -rdynamic")
        output_of("objcopy", "--strip-all", whole, self.folder / "stripped")
        self.record_work(self.folder / "stripped")
        leaf, caller = (frame["function"] for frame in self.site(2468)["stack"][:2])
        self.assertEqual(caller, "main")
        self.assertEqual(output_of("addr2line", "-f", "-e", whole, leaf.removeprefix("stripped+")).split()[0], "inner")

    def test_sites_are_named_past_wrappers(self):
        self.record_work(program("programs/wrappers.cpp", "g++ -O2 -g"))
        for size, name in ((4000, "shop::Cart::reserve(unsigned long)"), (1001, "shop::copy_name(char const*)"),
                           (3003, "by_xmalloc"), (4004, "first_by_helper"), (5005, "second_by_helper"), (6006, "lone_malloc")):
            self.assertEqual(self.site(size)["site"]["function"], name)
        self.assertEqual(self.site(4000)["stack"][0]["function"], "operator new(unsigned long)")

    def test_rust_names(self):
        self.record_work(program("cases/heap/rust_leak.rs", "rustc -O -g"))
        self.assertEqual(self.site(31337)["site"]["function"], "rust_leak::leak_in_rust")

    def test_unfinished_and_cut_stacks_are_marked(self):
        self.record_work(program("cases/safety/generated_code.c"))
        roots = {stack[0] for stack in folded(self.trace) if "leak_below_wild_code" in stack}
        self.assertEqual(roots, {"[unwinding failed]"})
        self.record_work(program("cases/heap/deep_recursion.c", "gcc -O2 -DDEPTH=20000"))
        self.assertEqual({stack[0] for stack in folded(self.trace)}, {"[stack cut]"})


class Formats(Recorded):
    def test_the_text_starts_with_the_answer(self):
        self.record_work(program("programs/known_costs.c"))
        text = output_of("memreport", self.trace, env={**os.environ, "LC_ALL": "C"})
        self.assertRegex(text, r"(?s)known_costs \(pid \d+\).* leaked +97.7 KiB +in 10 blocks.* peak +4.82 MiB"
                               r".* 1,112 allocations.* heap +[_.:=+*#-]{40} .* RSS "
                               r".* 1\. 97.7 KiB \(100.0%\).* at leak +\S+known_costs.c:\d+")
        self.assertTrue(text.isascii())
        self.assertIn("█", output_of("memreport", self.trace, env={**os.environ, "LC_ALL": "C.UTF-8"}))
        top = output_of("memreport", "--cost=allocations", "--top=1", self.trace)
        self.assertRegex(top, r"(?s) 1\. 1,000 .* at scratch.*112 more at 4 other sites")

    def test_colour_only_on_a_terminal_that_wants_it(self):
        trace, plain = TESTS / "traces/version-1.zst", {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
        self.assertNotIn("\x1b", output_of("memreport", trace, env=plain))
        for environment, coloured in ((plain, True), ({**plain, "NO_COLOR": "1"}, False)):
            terminal = self.spawn("memreport", trace, terminal=True, env=environment)
            terminal.expect("leaky.c:")
            self.assertEqual("\x1b[" in terminal.output, coloured)

    def test_text_from_the_program_stays_text(self):
        name = os.fsdecode(b'a;b\n\x1b[2J"\\\xff')
        binary = self.folder / name
        output_of("objcopy", f"--redefine-sym=leak_plain={name}", program("cases/heap/plain_leak.c", "gcc -O2"), binary)
        memattach = self.attach_for_its_work(self.start(binary, name))
        for text in (memattach.output, output_of("memreport", self.trace), output_of("memreport", "--format=json", self.trace)):
            self.assertNotRegex(text, "[\x1b\udcff]|b\n")
        self.assertEqual(self.site(123456)["site"]["function"], 'a;b\n\x1b[2J"\\\ufffd')
        self.assertEqual([stack[-1] for stack in folded(self.trace)], ['a:b\\x0a\\x1b[2J"\\\\xff'])

    def test_the_format_follows_the_outputs_name(self):
        trace = shutil.copy(TESTS / "traces/version-1.zst", self.trace)
        for name, form in (("r.json", "json"), ("r.folded", "folded"), ("r.txt", "text")):
            output_of("memreport", "-o", self.folder / name, trace)
            self.assertEqual((self.folder / name).read_text(), output_of("memreport", f"--format={form}", trace))
        self.assert_refused(["memreport", "-o", "r.xyz", trace], "cannot tell the format.*--format", 2)
        self.assert_refused(["memreport", "--format=text", "-o", trace, trace], "the trace itself", 2)
        self.assert_refused(["memreport", "-o", "/dev/full", trace], "No space left", 2)


class Files(harness.Test):
    WHOLE = (TESTS / "traces/version-1.zst").read_bytes()

    def test_the_trace_of_format_version_1(self):
        self.trace.write_bytes(self.WHOLE)
        summary = report(self.trace)
        self.assertEqual(summary["totals"], {
            "allocations": 12110, "frees": 9084, "allocated_bytes": 24328699, "leaked_bytes": 6079162,
            "leaked_blocks": 3026, "peak_bytes": 6083180, "temporary": 4542})
        self.assertEqual([frame["function"] for frame in summary["sites"][0]["stack"][:3]],
                         ["open_session", "serve_request", "main"])
        self.assertTrue(summary["complete"])

    def test_unknown_records_are_skipped(self):
        self.trace.write_bytes(self.WHOLE + zstd_frame(b"\x7f\x03new"))
        self.assertEqual(report(self.trace), report(TESTS / "traces/version-1.zst"))

    def test_a_cut_or_damaged_trace_is_read_as_far_as_it_is_sound(self):
        at = [match.start() for match in re.finditer(re.escape(b"\x28\xb5\x2f\xfd"), self.WHOLE)][-3] + 12
        for content, message in ((self.WHOLE[:at], "cut off after byte"),
                                 (self.WHOLE[:at] + bytes([self.WHOLE[at] ^ 1]) + self.WHOLE[at + 1:], "damaged after byte")):
            self.trace.write_bytes(content)
            self.assertIn(message, output_of("memreport", self.trace))
            self.assertIn(message, run("memreport", "--format=folded", self.trace).stderr)
            self.assertFalse(report(self.trace)["complete"])
            self.assertGreater(report(self.trace)["totals"]["leaked_bytes"], 0)

    def test_what_is_no_trace(self):
        for content, message in ((b"", "it is empty"), (b"hello, world\n", "not a memattach trace"),
                                 (zstd_frame(b"v 10400 3\n"), "not a memattach trace"), (self.WHOLE[:9], "copy it again"),
                                 (zstd_frame(b"\x01\x11\x0fmemattach trace\x63"), "format version 99.*install a newer")):
            self.trace.write_bytes(content)
            self.assert_refused(["memreport", self.trace], f"cannot read .*trace.zst: .*{message}", 2)
        for argv, message in ((["absent"], "No such file"), (["."], "has no recording"), ([], "give a trace"),
                              (["--cost=big", "t"], "choose leaked, peak"), (["--top=x", "t"], "takes a number")):
            self.assert_refused(["memreport", *argv], message, 2)
