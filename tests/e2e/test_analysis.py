"""memreport: trends, windows, filters, views, differences, merging and suppressions."""
import functools
import re

import harness
from harness import cost_under, folded, output_of, program, report, run, wait_until
from trace_writer import DETACHED, EXITED, TraceWriter

STEPS = 24


def by_function(summary):
    return {site["site"]["function"]: site for site in summary["sites"]}


class Shapes(harness.Test):
    """One recording of programs/shapes.c for each build, with each step in a chunk of its own."""
    recordings = {}

    def setUp(self):
        super().setUp()
        if harness.BUILD not in self.recordings:
            target, times = self.start(program("programs/shapes.c")), [0]
            memattach = self.attach(target.pid)
            for step in range(1, STEPS + 1):
                target.work()
                wait_until(lambda: cost_under(folded(self.trace), "leak_in_worker") == 100 * step, "the step is in the trace")
                times.append(report(self.trace)["duration_s"])
            target.send("q")
            self.assertEqual(memattach.status(), 0)
            self.recordings[harness.BUILD] = self.trace, times, target.pid
        self.trace, self.times, self.pid = self.recordings[harness.BUILD]

    def test_each_shape_gets_its_trend(self):
        sites = by_function(report(self.trace, "--cost=allocations"))
        self.assertEqual({name: site["trend"] for name, site in sites.items() if name != "resize"},
                         {"leak_in_worker": "growing", "scratch_buffer": "churning"})
        stacks = {site["stack"][1]["function"]: site for site in report(self.trace, "--cost=allocations")["sites"]}
        wanted = {"steady_leak": "growing", "noisy_leak": "growing", "freed_at_shutdown": "growing", "large_cache": "levelled",
                  "collected_garbage": "churning", "start_up_work": "released"}
        self.assertEqual({name: stacks[name]["trend"] for name in wanted}, wanted)
        rate = 10000 * STEPS / self.times[-1]
        self.assertAlmostEqual(stacks["steady_leak"]["growth_bytes_per_s"] / rate, 1, delta=0.3)

    def test_the_text_leads_with_what_is_growing(self):
        text = output_of("memreport", "--focus=large_cache", "--focus=leak_in_worker", self.trace)
        self.assertRegex(text, r"(?s)Growing\n\n  1\. 2.34 KiB .* growing by \d+ B/s.* at leak_in_worker"
                               r".*Other sites.* 2\. 14.3 MiB .* levelled.*from large_cache")
        self.assertRegex(output_of("memreport", "--focus=freed_at_shutdown", self.trace),
                         r"(?s)Growing\n\n  1\. grew to 4[46]9 KiB, then freed "
                         r".*48 allocations of 9.77 KiB.*48 freed.*from freed_at_shutdown")
        self.assertIn("No site is growing", output_of("memreport", "--focus=collected_garbage", self.trace))
        self.assertNotRegex(output_of("memreport", "--leak-only", self.trace), "Growing|peak|RSS|allocations of")

    def test_windows_and_ages(self):
        def steady(*options):
            return cost_under(folded(self.trace, "leaked", *options), "steady_leak") // 10000

        self.assertEqual(steady(f"--to={self.times[10]}"), 10)
        self.assertEqual(steady(f"--from={self.times[4]}", f"--to={self.times[10] * 1000:.3f}ms"), 6)
        end = report(self.trace)["duration_s"]
        self.assertEqual(steady(f"--older-than={end - self.times[7] - 0.001:.6f}"), 7)
        window = report(self.trace, f"--from={self.times[3]}", "--focus=start_up_work")
        self.assertEqual((window["totals"]["allocations"], window["totals"]["frees"], window["older_frees"]), (80, 80, 120))
        self.assertEqual((window["totals"]["peak_bytes"], window["peak_is_exact"]), (800000, False))
        self.assertIn("highest chunk boundary", output_of("memreport", "--from=1", self.trace))
        self.assert_refused(["memreport", "--from=1h", self.trace], "beyond the end", 2)
        self.assert_refused(["memreport", "--from=2", "--to=1", self.trace], "later than", 2)

    def test_lifetimes_and_sizes(self):
        (site,) = report(self.trace, "--cost=allocations", "--focus=start_up_work")["sites"]
        self.assertTrue(self.times[5] - self.times[1] < site["longest_lifetime_s"] < self.times[6])
        self.assertTrue(0 < site["mean_lifetime_s"] < site["longest_lifetime_s"])
        self.assertEqual((site["sizes_from"], site["mean_size"], site["sizes_up_to"]), (8192, 10000, 16383))

    def test_filters_by_thread_function_file_and_module(self):
        def leaked(*options):
            return report(self.trace, *options)["totals"]["leaked_bytes"]

        everything, workers = leaked(), 100 * STEPS
        for options, wanted in ((["--thread=worker"], workers), (["--thread=w*"], workers),
                                ([f"--thread={self.pid}"], everything - workers),
                                (["--thread=worker", f"--thread={self.pid}"], everything),
                                (["--focus=^leak_*r$"], workers), (["--ignore=^main$"], workers),
                                (["--focus=shapes.c"], everything), (["--ignore=libc.so"], 0),
                                (["--focus=leak", "--ignore=noisy", "--ignore=steady"], workers)):
            self.assertEqual(leaked(*options), wanted, options)
        self.assert_refused(["memreport", "--thread=none", self.trace], r"no thread 'none'.*\(worker\)", 2)


class Paths(harness.Test):
    def setUp(self):
        super().setUp()
        self.attach_for_its_work(self.start(program("programs/many_paths.c")))

    def record_rebuilt(self):
        base = self.trace.rename(self.folder / "base.zst")
        self.attach_for_its_work(self.start(program("programs/many_paths.c", "gcc -O1 -g -DREBUILT")))
        return base

    def test_many_paths_are_one_entry_from_below(self):
        self.assertEqual(len(folded(self.trace)), 65)
        self.assertRegex(output_of("memreport", self.trace), r"(?s) 1\. 62.5 KiB .* at by_many_paths.* 2\. 15.6 KiB")
        self.assertRegex(output_of("memreport", "--reverse", self.trace),
                         r"\n +62.5 KiB +80.0% +\+ by_many_paths\n +31.2 KiB +40.0% +\+ turn_")
        self.assertEqual([(site["site"]["function"], site["leaked_bytes"]) for site in report(self.trace, "--reverse")["sites"]],
                         [("by_many_paths", 64000), ("by_one_path", 16000)])
        self.assertEqual(folded(self.trace, "leaked", "--reverse"), {k[::-1]: v for k, v in folded(self.trace).items()})
        self.assertRegex(output_of("memreport", "--tree", self.trace), r"100.0% +main\n +62.5 KiB +80.0% +\+ turn_left\n")

    def test_a_difference_across_a_rebuild(self):
        base = self.record_rebuilt()
        self.assertRegex(output_of("memreport", "--diff", base, self.trace),
                         r"(?s)\(\+46.9 KiB\).* 1\. \+62.5 KiB \(from 62.5 KiB to 125 KiB\).*many_paths.c:1\d\d.* 2\. -15.6 KiB")
        self.assertRegex(output_of("memreport", "--diff", base, "--tree", self.trace),
                         r"(?s)\n +\+46.9 KiB +125 KiB +main\n.*\n +-15.6 KiB +0 B +\+ ")
        lines = output_of("memreport", "--diff", base, "--format=folded", self.trace).splitlines()
        self.assertEqual(sorted(line.split(" ", 1)[1] for line in lines), ["1000 2000"] * 64 + ["16000 0"])
        summary = report(self.trace, "--diff", base)
        self.assertEqual((summary["base_totals"]["leaked_bytes"], summary["sites"][0]["base"]["leaked_bytes"]), (80000, 16000))
        self.assertEqual(report(self.trace, "--diff", self.trace)["sites"], [])
        statuses = [run("memreport", "--diff", base, "--fail-over", limit, self.trace).returncode for limit in (47999, 48000)]
        self.assertEqual(statuses, [1, 0])

    def test_traces_merge(self):
        other = self.record_rebuilt()
        summary = report(self.trace, other, other)
        self.assertEqual((summary["totals"]["leaked_bytes"], summary["totals"]["peak_bytes"]), (288000, 288000))
        self.assertEqual((len(summary["traces"]), summary["peak_is_exact"]), (3, False))
        self.assertEqual(sorted(set(folded(self.trace, "leaked", other, other).values())), [4000, 32000])

    def test_a_merge_tells_of_processes_that_ended_early(self):
        def lasting(chunks, reason):
            writer = TraceWriter(self.folder / f"{chunks}-{reason}.zst")
            for _ in range(chunks):
                writer.end_chunk()
            return writer.finish(reason)

        parent, child = lasting(20, EXITED), lasting(2, EXITED)
        self.assertIn("2 of the processes ended before the others", output_of("memreport", parent, child, lasting(8, EXITED)))
        for others in [lasting(19, EXITED)], [lasting(2, DETACHED)], ["--diff", child]:
            self.assertNotIn("ended before", output_of("memreport", parent, *others))

    def test_fail_over(self):
        for options, status in ((["--fail-over=80000"], 0), (["--fail-over=79999"], 1), (["--fail-over", "0.07 mb"], 1),
                                (["--fail-over=1MiB"], 0), (["--fail-over=64", "--cost=allocations"], 1),
                                (["--fail-over=lots"], 2)):
            self.assertEqual(run("memreport", *options, self.trace).returncode, status, options)

    def test_suppressions_as_people_save_them(self):
        file = self.folder / "known.supp"
        for content in (b"leak:by_one_path", b"\xef\xbb\xbf# known\r\n\r\n  leak: ^by_*ne_path$  # why\r\n", b"\rLEAK :by_one\r",
                        b"leak:nothing\n\xef\xbb\xbfleak:\tby_one_path\t\n"):
            file.write_bytes(content)
            summary = report(self.trace, "--suppressions", file, "--fail-over=64000")
            self.assertEqual((summary["totals"]["leaked_bytes"], summary["suppressed_bytes"]), (64000, 16000), content)
        self.assertRegex(output_of("memreport", "--suppressions", file, self.trace),
                         "suppressed +15.6 KiB .* by leak:by_one_path")
        for content, message in ((b"leak:a\r\n\r\nby_one_path\r\n", "known.supp:3: 'by_one_path' is no suppression; write leak:"),
                                 (b"leak:\n", "known.supp:1"), ("leak:a".encode("utf-16"), "save it as UTF-8")):
            file.write_bytes(content)
            self.assert_refused(["memreport", "--suppressions", file, self.trace], message, 2)


class Totals(harness.Test):
    def record_all(self, *argv):
        output_of("memattach", "run", "-o", self.trace, *argv)
        return functools.partial(report, self.trace)

    def test_default_suppressions_hide_one_time_blocks_and_no_leak(self):
        binary = program("programs/files_left_open.cpp", "g++ -O2 -g -pthread")
        summary = self.record_all(binary)
        self.assertEqual(summary()["sites"], [])
        self.assertEqual(summary("--no-default-suppressions")["totals"]["leaked_bytes"], summary()["suppressed_bytes"])
        self.assertGreater(summary()["suppressed_bytes"], 72704)
        # An old glibc maps a file's buffer.
        self.assertEqual(self.record_all(binary, 100)()["totals"]["leaked_blocks"], 200 if harness.GLIBC >= 23 else 100)

    PROGRAMS = (["sqlite3", ":memory:", "SELECT count(DISTINCT hex(value)) FROM generate_series(1, 20000)"],
                ["sed", "-E", "s/(a|e)+[a-z]*/x/g", harness.TOP / "HACKING.md"])

    def test_they_equal_valgrinds(self):
        harness.need("valgrind", "sqlite3")
        for argv in self.PROGRAMS:
            theirs = run("valgrind", "--run-libc-freeres=no", "--run-cxx-freeres=no", *argv).stderr.replace(",", "")
            wanted = re.search(r"(?s)at exit: (\d+) bytes in (\d+) blocks.*usage: (\d+) allocs (\d+) frees (\d+) bytes", theirs)
            ours = self.record_all(*argv)("--no-default-suppressions")["totals"]
            self.assertEqual([ours[key] for key in ("leaked_bytes", "leaked_blocks", "allocations", "frees", "allocated_bytes")],
                             list(map(int, wanted.groups())), argv)

    def test_they_equal_heaptracks_but_for_its_own_libstdcxx_pool(self):
        harness.need("heaptrack", "sqlite3")
        for argv in self.PROGRAMS:
            theirs = run("heaptrack", "-o", self.folder / "theirs", *argv).stderr
            ours = self.record_all(*argv)("--no-default-suppressions")["totals"]
            self.assertEqual((ours["allocations"] + 1, ours["leaked_blocks"]),
                             tuple(map(int, re.findall(r"allocations:\s+(\d+)", theirs)[:2])))
