"""Recording goes on: through a reader that is slow or stopped, and whatever the stacks and threads are like."""
import os
import re
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

import harness
from harness import TOP, cost_under, folded, output_of, program, reader_of, report, status_field, wait_until

PYTHON = "/usr/bin/python3"


def gaps_of(trace):
    return report(trace, "--top=1")["traces"][0]["gaps"]


class GapTest(harness.Test):
    def stop(self, reader):
        os.kill(reader, signal.SIGSTOP)
        self.addCleanup(harness.later_kill(reader))
        wait_until(lambda: status_field(reader, "State") == "T", "the reader has stopped")

    def work_in_gap(self, target, memattach):
        reader = reader_of(memattach)
        self.stop(reader)
        target.work()
        os.kill(reader, signal.SIGCONT)
        wait_until(lambda: gaps_of(self.trace), "the trace has the gap")

    def assert_whole(self):
        summary = report(self.trace, "--top=1")
        self.assertEqual((summary["complete"], summary["lost_events"], summary["traces"][0]["gaps"]), (True, 0, []))


class StoppedReader(GapTest):
    def record_gap(self, *options):
        library = program("programs/limits/modules.c", "gcc -O2 -DMODULE -shared -fPIC")
        libraries = [shutil.copy(library, self.folder / name) for name in ("old.so", "new.so")]
        target = self.start(program("programs/gap.c", f"gcc -O2 -g -pthread -I{TOP}/share/include"), *libraries)
        memattach = self.attach(target.pid, *options)
        target.work()
        self.work_in_gap(target, memattach)
        target.work()
        memattach.detach()
        target.finish()
        return memattach.output

    def check_figures(self):
        for source, kept, new in (("heap", 100000, 1000), ("early", 100000, 0), ("late", 0, 1000), ("all", 200000, 2000)):
            stacks = folded(self.trace, "leaked", f"--source={source}")
            found = [cost_under(stacks, name) for name in ("kept_from_before", "first_seen_in_gap", "freed_in_gap",
                                                           "lives_within_gap", "flood")]
            self.assertEqual(found, [kept, new, 0, 0, 0], source)
        self.assert_leaked("leak_in_module", 100)
        self.assertEqual(cost_under(folded(self.trace, "leaked", "--thread=heir"), "heir"), 7000)

    def test_only_what_may_have_been_freed_is_untracked_and_all_is_named_afterwards(self):
        self.record_gap("--track=heap,mmap")
        self.check_figures()
        self.assertEqual(cost_under(folded(self.trace, "allocated", "--source=mmap"), "freed_in_gap"), 1 << 20)
        self.assertEqual(cost_under(folded(self.trace, "leaked", "--source=mmap"), "freed_in_gap"), 0)
        self.assertEqual(cost_under(folded(self.trace, "allocated"), "lives_within_gap"), 64 << 20)
        sites = output_of("memreport", "--format=json", "--focus=leak_in_module", self.trace)
        self.assertTrue("new.so" in sites and "old.so\"" not in sites.partition('"sites"')[2], sites)

    def test_under_sampling(self):
        self.record_gap("--sample=1")
        self.check_figures()

    def test_with_the_stacks_of_frees_and_a_scan(self):
        self.record_gap("--free-stacks", "--find-leaks")
        self.check_figures()
        lost = folded(self.trace, "unreachable")
        self.assertGreater(cost_under(lost, "kept_from_before"), 90000)
        self.assertEqual(cost_under(lost, "freed_in_gap") + cost_under(lost, "lives_within_gap"), 0)

    def test_every_output_says_so(self):
        words = self.record_gap()
        summary = report(self.trace)
        (gap,) = summary["traces"][0]["gaps"]
        self.assertEqual((summary["complete"], summary["traces"][0]["complete"]), (False, False))
        self.assertTrue(0 < gap["start_s"] < gap["end_s"] <= summary["duration_s"], gap)
        self.assertEqual(gap["dropped_events"], summary["lost_events"])
        # Of the two floods' 200,000 events, the pipe and the rings took the rest.
        self.assertIn(gap["dropped_events"], range(140000, 200000))
        # Those of free_all, and what the second flood got into its ring.
        self.assertIn(gap["untracked_blocks"], range(302, 2400))
        text = " ".join(output_of("memreport", self.trace).split())
        for output in (words, text, summary["notes"][0]):
            self.assertRegex(output, f"incomplete: .* 1 gap .* {gap['untracked_blocks']:,} blocks .* not counted as leaked")
        self.assertRegex(words, "ended because memattach was told to detach")
        self.assertEqual(harness.run("memreport", "--focus=freed_in_gap", "--fail-over=1", self.trace).returncode, 0)
        self.assertEqual(harness.run("memreport", "--focus=kept_from_before", "--fail-over=1", self.trace).returncode, 1)

    def test_script_frames_that_were_first_seen_in_the_gap(self):
        harness.need(PYTHON)
        target = self.start(PYTHON, harness.TESTS / "programs/gap.py")
        memattach = self.attach(target.pid)
        self.work_in_gap(target, memattach)
        target.work()
        memattach.detach()
        self.assertAlmostEqual(cost_under(folded(self.trace), "first_seen_in_gap"), 1000000, delta=1000)

    def test_gaps_that_open_and_close_while_threads_share_blocks(self):
        target = self.start(program("programs/handoff.c"))
        memattach = self.attach(target.pid)
        reader = reader_of(memattach)
        for count in range(1, 4):
            self.stop(reader)
            target.work()
            os.kill(reader, signal.SIGCONT)
            wait_until(lambda: len(gaps_of(self.trace)) >= count, "the trace has the gap")
        target.send("end")
        self.assertEqual((target.status(), memattach.status()), (0, 0))
        self.assert_leaked("hand_off", 0)
        self.assertLess(report(self.trace, "--top=1")["totals"]["peak_bytes"], 1100 * 5020)

    def test_the_library_lets_go_when_the_reader_dies_unnoticed(self):
        memattach = self.record(program("programs/churn.c"))
        (churn,) = (pid for pid in harness.children_of(memattach.pid) if status_field(pid, "Name") == "churn")
        reader = reader_of(memattach)
        wait_until(lambda: "memfd:memattach" in Path(f"/proc/{reader}/maps").read_text(), "the reader has the rings")
        memattach.work()
        self.stop(reader)
        memattach.work()
        os.kill(memattach.pid, signal.SIGSTOP)
        os.kill(reader, signal.SIGKILL)
        wait_until(lambda: harness.has_ended(reader), "the reader has died")
        memattach.work()
        self.assertNotIn("memfd:memattach", Path(f"/proc/{churn}/maps").read_text())


class SlowReader(GapTest):
    def test_among_a_thousand_busy_threads(self):
        harness.need("taskset")
        memattach = self.start("taskset", "-c", max(os.sched_getaffinity(0)), "memattach", "run", "-o", self.trace,
                               program("programs/limits/busy_crowd.c"))
        memattach.work()
        memattach.finish()
        self.assert_whole()
        self.assert_leaked("leak_when_busy", 1000 * 1000)


class Greenlets(GapTest):
    def test_every_block_is_seen(self):
        harness.need(PYTHON)
        if subprocess.run([PYTHON, "-c", "import greenlet"], capture_output=True).returncode:
            raise unittest.SkipTest("greenlet is not installed")
        for _ in range(3):
            self.attach_for_its_work(self.start(PYTHON, harness.TESTS / "programs/greenlets.py"))
            self.assert_whole()
            self.assertAlmostEqual(cost_under(folded(self.trace), "keep_in_task"), 800 * 3033, delta=100000)


class GeneratedCode(GapTest):
    FUNCTIONS = 400

    def check_stacks(self):
        stacks = {stack: cost for stack, cost in folded(self.trace).items() if "main" in stack and "run_generated" in stack}
        self.assertEqual((cost_under(stacks, "leak_below_first"), cost_under(stacks, "leak_below_second")),
                         (1000 * self.FUNCTIONS, 10 * self.FUNCTIONS))

    def test_registered_during_the_recording_or_before_the_attach(self):
        binary = program("programs/generated_code.c", "gcc -O2 -g -shared-libgcc")
        # Some versions of libgcc crash on a list by themselves.
        lists = ["list"] if harness.run(binary, "late", "list").returncode == 0 else []
        for when in ("late", "early"):
            for how in ("section", "object", *lists):
                with self.subTest(when=when, how=how):
                    self.attach_for_its_work(self.start(binary, when, how))
                    self.check_stacks()

    def test_libgcc_that_is_linked_in_or_loaded_later(self):
        for flag in ("-static-libgcc", "-DLOADS_LIBGCC"):
            with self.subTest(flag):
                target = self.record(program("programs/generated_code.c", f"gcc -O2 -g {flag}"), "late", "section")
                target.work()
                target.finish()
                self.check_stacks()


class ThreadForEachRequest(GapTest):
    def test_names_are_kept_however_they_are_given(self):
        for namer in ("self", "prctl", "parent", "inheritance", "number"):
            with self.subTest(namer):
                target = self.start(program("programs/requests.c"), namer, 800)
                memattach = self.attach(target.pid)
                target.work()
                memattach.detach()
                pattern = "request-*" if namer == "number" else "request"
                self.assertEqual(cost_under(folded(self.trace, "leaked", f"--thread={pattern}"), "serve"), 800 * 1000)

    def test_the_first_are_known_by_their_ids_too(self):
        target = self.start(program("programs/requests.c"), "self", 300)
        memattach = self.attach(target.pid)
        target.work()
        memattach.detach()
        words = harness.run("memreport", "--thread=1", self.trace).stderr
        self.assertIn("only by name", words)
        tid = re.search(r"(\d+) \(request\)", words)[1]
        self.assertEqual(cost_under(folded(self.trace, "leaked", f"--thread={tid}"), "serve"), 1000)

    def test_nothing_grows(self):
        def anonymous_kib(pid):
            return int(status_field(pid, "RssAnon"))

        requests, rounds = 1000, 10
        target = self.start(program("programs/requests.c"), "number", requests)
        self.attach(target.pid)
        sizes = []
        for done in range(1, rounds + 1):
            target.work()
            if done in (2, rounds):
                wait_until(lambda: cost_under(folded(self.trace), "serve") == 1000 * requests * done, "the trace has them all")
                definitions = subprocess.run(["zstd", "-dc", self.trace], capture_output=True).stdout
                sizes.append((anonymous_kib(target.pid), definitions.count(b"request"), len(definitions) >> 10))
        program_kib, threads, trace_kib = (late - early for early, late in zip(*sizes))
        # The program itself leaks a KiB for each request. A bucket for each thread and stack would take 4 MiB.
        self.assertLess(program_kib, requests * (rounds - 2) + 512)
        self.assertEqual(threads, 0)
        self.assertLess(trace_kib, 512)
