"""One answer over all layers and processes: the source "all", merged traces, and peaks."""
import sys

import harness
import trace_writer
from harness import cost_under, folded, output_of, report
from trace_writer import TraceWriter

POOLS = ["--pool", "arena: alloc=carve(size) free=give_back(ptr)",
         "--pool", "thin: alloc=pass_on(size) realloc=pass_on_resize(ptr,size) free=pass_on_free(ptr)"]
KEPT = {"keep_plain": 5000, "new_arena": 16384 - 12000, "keep_chunks": 12000, "keep_object": 20000}
PYTHON_LEAK = """
import os
small = None
for i in range(20000):
    small = (small, "x" * 200 + str(i))
large = [bytes(100000) for _ in range(100)]
os._exit(0)
"""


def gate(*words):
    return harness.run("memreport", "--fail-over", *words).returncode


class AllLayers(harness.Test):
    def run_recorded(self, *words):
        done = harness.run("memattach", "run", "-o", self.trace, *words, env=harness.small_environment())
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def test_each_byte_counts_once_at_the_highest_layer(self):
        said = self.run_recorded(*POOLS, harness.program("programs/layered.c"))
        for cost in ("leaked", "peak"):
            stacks = folded(self.trace, cost)
            self.assertEqual({name: cost_under(stacks, name) for name in KEPT}, KEPT)
        whole = report(self.trace)
        self.assertEqual((whole["source"], whole["peak_is_exact"]), ("all", True))
        self.assertEqual(whole["totals"]["leaked_blocks"], 15)
        self.assertEqual(cost_under(folded(self.trace, "allocations"), "keep_object"), 3)
        self.assertEqual(cost_under(folded(self.trace, "allocated"), "keep_object"), 35000)
        self.assertEqual(cost_under(folded(self.trace, "leaked", "--source=heap"), "new_arena"), 16384)
        self.assertIn("40.4 KiB not freed, peak 40.4 KiB", said)

    def test_a_pool_within_a_pool(self):
        inner = ["--pool", "inner: alloc=carve_again(_,size)"]
        self.run_recorded(*POOLS, *inner, harness.program("programs/layered.c"), 0, "nested")
        totals = report(self.trace)["totals"]
        self.assertEqual((totals["leaked_bytes"], totals["leaked_blocks"]), (20000, 2))

    def test_samples_count_each_byte_once_too(self):
        rounds = 5000
        self.run_recorded("--sample=32K", *POOLS, harness.program("programs/layered.c"), rounds)
        stacks = folded(self.trace)
        for name, size in KEPT.items():
            self.assertAlmostEqual(cost_under(stacks, name) / rounds, size, delta=1500, msg=name)

    def test_unreachable_bytes_are_mallocs(self):
        self.run_recorded("--find-leaks", *POOLS, harness.program("programs/layered.c"), 50)
        lost = folded(self.trace, "unreachable")
        self.assertGreater(sum(lost.values()), 0)
        self.assertEqual(lost, folded(self.trace, "unreachable", "--source=heap"))

    def test_without_layers_all_is_the_heap(self):
        self.run_recorded(harness.program("programs/layered.c"))
        self.assertEqual(report(self.trace, "--source=all"), report(self.trace, "--source=heap"))

    def test_the_gate_sees_pythons_objects_and_counts_large_ones_once(self):
        self.run_recorded(sys.executable, "-c", PYTHON_LEAK)
        leaked = {source["name"]: source["live_bytes"] for source in report(self.trace)["sources"]}
        if "python" not in leaked:
            self.skipTest("this Python's objects cannot be recorded")
        self.assertLess(leaked["all"] - leaked["python"], 2 << 20)
        self.assertEqual([gate("14M", self.trace), gate("14M", "--source=heap", self.trace), gate("25M", self.trace)],
                         [1, 0, 0])

    def test_an_older_trace_shows_its_layers_apart_and_gates_on_the_largest(self):
        trace = TraceWriter(self.trace)
        trace.add_source(trace_writer.POOL, "arena")
        trace.allocate(trace.bucket(["main", "grow"], 1 << 20), 2)
        trace.allocate(trace.bucket(["main", "take"], 1 << 20, trace_writer.POOL), 3)
        trace.end_chunk()
        self.assertRegex(output_of("memreport", trace.finish()), r"(?s)shown apart.*== arena ==.*take")
        self.assertEqual([gate("2500K", self.trace), gate("4M", self.trace)], [1, 0])
        self.assertEqual(folded(self.trace), {("[heap]", "main", "grow"): 2 << 20, ("[arena]", "main", "take"): 3 << 20})
        (layer,) = report(self.trace)["separate_layers"]
        self.assertEqual((layer["source"], layer["totals"]["leaked_bytes"], layer["sites"][0]["site"]["function"]),
                         ("arena", 3 << 20, "take"))

    def test_a_kept_trace_with_layers(self):
        kept = harness.TESTS / "traces/version-1-layered.zst"
        stacks = folded(kept)
        self.assertEqual({name: cost_under(stacks, name) for name in KEPT}, KEPT)
        self.assertEqual(cost_under(folded(kept, "leaked", "--source=heap"), "new_arena"), 16384)
        self.assertEqual((report(kept)["source"], report(kept)["notes"]), ("all", []))


class Merging(harness.Test):
    def worker(self, number, reason):
        """Lives for 2 s, after the one before, and leaves 1 MiB."""
        trace = TraceWriter(self.folder / f"worker{number}.zst", start_us=10 ** 15 + 2100000 * number + 1)
        trace.allocate(trace.bucket(["main", "start_up"], 1 << 20), 1)
        for _ in range(8):
            trace.end_chunk()
        return trace.finish(reason)

    def workers(self, reason):
        master = TraceWriter(self.folder / "master.zst")
        for _ in range(42):
            master.end_chunk()
        return [master.finish(), *(self.worker(number, reason) for number in range(5))]

    def test_an_ended_process_leaves_the_curves_and_the_peak_but_not_the_gate(self):
        traces = self.workers(trace_writer.EXITED)
        merged = report(*traces)
        self.assertEqual((merged["totals"]["leaked_bytes"], merged["totals"]["peak_bytes"]), (5 << 20, 1 << 20))
        self.assertEqual(gate("4M", *traces), 1)
        self.assertRegex(output_of("memreport", *traces), r"heap .* to 0 B\n +RSS .* to 8.00 MiB\n")

    def test_a_process_that_was_only_detached_from_stays(self):
        self.assertEqual(report(*self.workers(trace_writer.DETACHED))["totals"]["peak_bytes"], 5 << 20)

    def test_equal_stacks_of_many_traces_are_held_once(self):
        trace = TraceWriter(self.trace)
        for number in range(1000):
            trace.allocate(trace.bucket([f"step{number >> bit & 1}" for bit in range(22)], 32), 1)
        trace.end_chunk()
        traces = [trace.finish()] * 500
        self.assertEqual(list(folded(self.trace, "leaked", *traces[1:]).values()), [32 * 500] * 1000)
        if not harness.is_sanitized():
            limited = harness.run("sh", "-c", 'ulimit -d 65536 && exec "$@"', "sh", "memreport", *traces)
            self.assertEqual(limited.returncode, 0, limited.stderr)


class Peaks(harness.Test):
    def record_spikes(self, *words, options=()):
        output_of("memattach", "run", "-o", self.trace, *options, harness.program("programs/spikes.c"), *words)

    def assert_lower_bound(self, size, *words):
        found = report(self.trace, *words)
        self.assertEqual((found["totals"]["peak_bytes"], found["peak_is_exact"]), (size, False))

    def test_a_spike_within_a_chunk_is_found_under_a_filter_and_in_a_merge(self):
        self.record_spikes()
        self.assert_lower_bound(100 << 20, "--focus=small_spike")
        self.assert_lower_bound(200 << 20, "--focus=large_spike")
        self.assert_lower_bound(200 << 20, "--to=1h")
        self.assert_lower_bound(200 << 20, TraceWriter(self.folder / "quiet.zst").finish())

    def test_a_window_finds_a_spike_that_is_no_new_high(self):
        trace = TraceWriter(self.trace)
        old, brief = trace.bucket(["main", "old"], 1 << 30), trace.bucket(["main", "brief"], 1 << 20)
        first = trace.allocate(old, 1)
        trace.end_chunk(1000000)
        trace.free(old, first, 1)
        trace.free(brief, trace.allocate(brief, 3), 3)
        trace.end_chunk(1000000)
        trace.finish()
        self.assert_lower_bound(1 << 20, "--from=1.5s")

    def test_a_sampled_peak_lies_within_its_error(self):
        within = 0
        for _ in range(8):
            self.record_spikes(100, options=["--sample"])
            totals = report(self.trace)["totals"]
            within += abs(totals["peak_bytes"] - 20000000) <= totals["peak_bytes_error"]
        self.assertGreaterEqual(within, 4)
