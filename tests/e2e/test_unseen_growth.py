"""Growth that no site shows: in a runtime's collected heap, in the program's own mappings, and in older blocks."""
import functools
import math
import re
import sys
from pathlib import Path

import harness
from harness import TESTS, cost_under, folded, output_of, program, report, wait_until
from trace_writer import ALLOCATOR, ANONYMOUS, JVM, OWN_MAPPINGS, SCANNED_RSS, SURVIVING, V8, TraceWriter

MIB = 1 << 20
PROGRAMS = TESTS / "programs/collected"


def addon(flags=""):
    return program("programs/collected/addon.c", f"gcc -O1 -g -shared -fPIC -pthread {flags}")


def kinds(summary):
    return [finding.get("runtime", finding["kind"]) for finding in summary["unseen_growth"] if finding["growing"]]


def change(summary, part):
    samples = summary["account"]["statements"]
    return samples[-1][part] - samples[0][part]


class Recording(harness.Test):
    def await_samples(self, count):
        wait_until(lambda: len(report(self.trace)["account"]["statements"]) >= count, "there are enough RSS samples")

    def record_until(self, target, condition, *options):
        memattach = self.attach(target.pid, *options)
        self.await_samples(8)
        wait_until(lambda: condition(report(self.trace)), "the growth shows")
        memattach.detach()
        return memattach.output, report(self.trace)


class Node(Recording):
    def start_service(self, kind):
        harness.need("node")
        return self.start("node", "--min-semi-space-size=2", "--max-semi-space-size=2", PROGRAMS / "service.js", kind)

    def test_a_leak_of_objects_comes_first_in_every_output(self):
        target = self.start_service("leak")
        said, summary = self.record_until(target, lambda now: change(now, "anonymous") > 16 * MIB and kinds(now), "--sample")
        self.assertEqual(kinds(summary), ["V8"])
        self.assertRegex(said, rf"(?s)growing by .* inside V8's heap.*node inspect -p {target.pid}.*not freed")
        self.assertNotIn("do not explain", said)
        self.assertRegex(output_of("memreport", self.trace), r"^.*\n.*\n\nMemory is growing .* V8's heap.*\n.*takeHeapSnapshot")

    def test_buffers_are_native_and_ask_for_a_perf_map(self):
        said, summary = self.record_until(self.start_service("buffers"), lambda now: change(now, "live_blocks") > 12 * MIB)
        self.assertEqual(kinds(summary), [])
        self.assertNotIn("V8", said)
        self.assertIn("--perf-basic-prof", str(summary["notes"]))

    def test_an_addon_s_mappings_are_named_with_their_line(self):
        target = self.start_service(addon("-DMAPS"))
        said, summary = self.record_until(target, lambda now: change(now, "anonymous") > 16 * MIB and kinds(now))
        self.assertEqual(kinds(summary), ["mappings"])
        site = summary["unseen_growth"][0]["site"]
        self.assertIn("mmap(", Path(site["file"]).read_text().splitlines()[site["line"] - 1])
        self.assertIn("maps itself is growing", said)
        self.assertRegex(output_of("memreport", self.trace),
                         rf"(?s)mapped at leak_natively +\S*addon.c:{site['line']}\n.*leaked")


class Java(Recording):
    @staticmethod
    @functools.cache
    def classes():
        harness.need("java", "javac", "jcmd")
        output_of("javac", "-J-XX:TieredStopAtLevel=1", "-d", harness.SCRATCH, PROGRAMS / "Service.java")
        return harness.SCRATCH

    def start_service(self, kind, *options):
        target = self.start("java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", *options,
                            "-cp", self.classes(), "Service", kind)
        self.addCleanup(lambda: [path.unlink() for path in Path("/tmp").glob(f"hsperfdata_*/{target.pid}")])
        return target

    def test_a_leak_in_a_heap_that_is_resident_already_and_the_advised_command(self):
        target = self.start_service("leak", "-Xms256m", "-Xmn8m", "-XX:+AlwaysPreTouch")
        _, summary = self.record_until(
            target, lambda now: kinds(now) and now["unseen_growth"][0]["gained_bytes"] > 12 * MIB)
        self.assertEqual(kinds(summary), ["JVM"])
        command = re.search("'(.*?)'", summary["unseen_growth"][0]["advice"])[1]
        self.assertRegex(output_of(*command.split()), r"\n +1: .* \[J")

    def test_an_eden_that_fills_beside_a_native_leak_is_no_growth(self):
        target = self.start_service(addon(), "-Xms1g", "-Xmn900m")
        said, summary = self.record_until(target, lambda now: change(now, "anonymous") > 100 * MIB)
        self.assertEqual(kinds(summary), [])
        self.assertNotRegex(said, "JVM|do not explain")
        self.assertGreater(cost_under(folded(self.trace), "leak_natively"), MIB)


class Go(Recording):
    def test_it_is_refused_with_the_command_and_its_faults_say_the_same(self):
        binary = harness.go_program("programs/collected/service.go")
        self.assert_refused(["memattach", "run", binary, "leak"], "go tool pprof")
        self.record_until(self.start(binary, "leak"), lambda now: kinds(now) == ["Go"], "--track=faults")


class Ruby(Recording):
    def test_objects_that_fit_their_slots_are_not_the_program_s_mappings(self):
        harness.need("ruby")
        script = "kept = []; puts 'ready'; $stdout.flush; loop { 3000.times { kept = [kept] }; sleep 0.02 }"
        _, summary = self.record_until(self.start("ruby", "-e", script), lambda now: kinds(now) == ["Ruby"])
        self.assertNotIn("mappings", [finding["kind"] for finding in summary["unseen_growth"]])


class Curves(harness.Test):
    def verdict(self, collected, native=lambda second: 0, surviving=None, length_s=1):
        """The arguments give MiB for each of 60 steps, which are seconds by default."""
        writer = TraceWriter(self.trace)
        for second in range(60):
            heap, malloc = int(collected(second) * MIB) + 1, int(native(second) * MIB)
            runtime = [(JVM, heap), (SURVIVING, int(surviving(second) * MIB))] if surviving else [(V8, heap)]
            writer.end_chunk(length_s * 1000000,
                             [(SCANNED_RSS, heap + malloc), (ALLOCATOR, malloc), (ANONYMOUS, heap), *runtime])
        return [finding["runtime"] + "?" * (finding["record_for_s"] > 0) for finding in report(writer.finish())["unseen_growth"]]

    def test_leaks(self):
        self.assertEqual(self.verdict(lambda second: 20 + 2 * second), ["V8"])
        self.assertEqual(self.verdict(lambda second: 20 + second / 10, length_s=12), ["V8"])
        self.assertEqual(self.verdict(lambda second: 500 + 2 * second + second % 8 * 12), ["V8"])
        self.assertEqual(self.verdict(lambda second: 100 + 3 * second, lambda second: second / 10), ["V8"])
        self.assertEqual(self.verdict(lambda second: 500, surviving=lambda second: 50 + second // 4), ["JVM"])

    def test_what_a_young_generation_or_garbage_would_explain_is_too_soon_to_tell(self):
        self.assertEqual(self.verdict(lambda second: min(max(second - 25, 0), 24) / 2), ["V8?"])
        self.assertEqual(self.verdict(lambda second: 500 + 2 * second), ["V8?"])
        self.assertEqual(self.verdict(lambda second: 20 + second / 2), ["V8?"])
        self.assertRegex(output_of("memreport", self.trace),
                         r"\n\nMemory has grown by .* V8's heap.*\nIt is too soon to tell.*record for 4 min.*takeHeapSnapshot")

    def test_healthy_heaps_and_native_leaks(self):
        self.assertEqual(self.verdict(lambda second: 100 + second % 8 * 5), [])
        self.assertEqual(self.verdict(lambda second: 100 - 80 * math.exp(-second / 8)), [])
        self.assertEqual(self.verdict(lambda second: 100 + second / 100), [])
        self.assertEqual(self.verdict(lambda second: 100 + second / 10, lambda second: second), [])
        self.assertEqual(self.verdict(lambda second: 100 + 9 * second, surviving=lambda second: 50), [])


class Bookkeeping(harness.Test):
    def growing(self, module, bytes_per_second):
        writer = TraceWriter(self.trace, module=module)
        bucket = writer.bucket(["main", "allocate"], bytes_per_second)
        for second in range(60):
            writer.allocate(bucket, 1)
            writer.end_chunk(1000000, [(part, (second + 1) * MIB) for part in (SCANNED_RSS, ANONYMOUS, V8)])
        return report(writer.finish())["sites"][0]["trend"] == "growing"

    def test_a_runtime_s_own_sites_must_outgrow_what_follows_from_its_heap(self):
        self.assertFalse(self.growing("/opt/node/bin/node", 50000))
        self.assertTrue(self.growing("/opt/node/bin/node", 500000))
        self.assertTrue(self.growing("/srv/addon.node", 50000))


class Allocators(Recording):
    def record_work(self, *argv):
        target = self.start(*argv)
        memattach = self.attach(target.pid)
        self.await_samples(1)
        target.work()
        memattach.detach()
        summary, text = report(self.trace), output_of("memreport", self.trace)
        self.assertEqual((summary["unseen_growth"], summary["account"]["fragmentation"]), ([], False))
        self.assertLess(abs(change(summary, "anonymous")), 3 * MIB, text)
        self.assertNotIn("not malloc's", text)
        return summary, text

    def test_older_blocks_are_mallocs_from_the_first_sample_on(self):
        for library in "", "-ljemalloc", "-lmimalloc", "-ltcmalloc_minimal":
            if library and "/" not in output_of("gcc", f"-print-file-name=lib{library[2:]}.so"):
                continue
            binary = program("programs/older_blocks.c", f"gcc -O2 -g {library}")
            with self.subTest(library):
                summary, _ = self.record_work(binary, "replace")
                self.assertLess(summary["account"]["statements"][0]["anonymous"], 4 * MIB)
                summary, _ = self.record_work(binary)
                self.assertGreater(change(summary, "allocator"), 40 * MIB)

    def test_python_s_arenas_hold_the_curve_s_blocks(self):
        script = ("old = [str(i) * 20 for i in range(300000)]; print('ready', flush=True); input(); del old[::2];"
                  "new = [str(i) * 20 for i in range(400000)]; print('done', flush=True); input()")
        summary, text = self.record_work(sys.executable, "-c", script)
        if summary["source"] != "all":
            self.skipTest("this Python's objects cannot be recorded")
        self.assertAlmostEqual(change(summary, "live_blocks") / summary["totals"]["leaked_bytes"], 1, delta=0.01, msg=text)


class OlderMappings(harness.Test):
    def test_a_little_growth_beside_a_collected_heap_is_not_the_program_s(self):
        for mib_per_second, expected in (0.1, []), (0.5, ["mappings"]):
            writer = TraceWriter(self.trace)
            for second in range(60):
                heap, own = (second + 100) * MIB, int(second * mib_per_second * MIB)
                writer.end_chunk(1000000, [(SCANNED_RSS, heap + own), (ANONYMOUS, heap + own), (V8, heap), (OWN_MAPPINGS, own)])
            self.assertEqual(kinds(report(writer.finish())), expected)


class Sampling(Recording):
    def test_the_table_of_samples_is_ours_and_not_the_program_s(self):
        script = "print('ready'); input(); kept = [b'%400d' % i for i in range(50000)]; print('done'); input()"
        target = self.start(sys.executable, "-u", "-c", script)
        memattach = self.attach(target.pid, "--sample=4K")
        self.await_samples(1)
        target.work()
        memattach.detach()
        self.assertLess(change(report(self.trace), "anonymous"), MIB)


class Merged(harness.Test):
    def kinds(self, mib_at):
        """A further worker starts every 5 s."""
        traces = []
        for number in range(12):
            writer = TraceWriter(self.folder / f"{number}.zst", start_us=10 ** 15 + 5000000 * number)
            for second in range(60 - 5 * number):
                size = int(mib_at(second) * MIB)
                writer.end_chunk(1000000, [(SCANNED_RSS, size), (ANONYMOUS, size), (OWN_MAPPINGS, size)])
            traces.append(writer.finish())
        return kinds(report(*traces))

    def test_mappings_grow_within_processes_and_not_by_their_number(self):
        self.assertEqual(self.kinds(lambda second: 10 + min(second / 4, 1)), [])
        self.assertEqual(self.kinds(lambda second: 10 + second / 10), ["mappings"])


class PerfMap(harness.Test):
    def test_a_frame_is_named_when_the_map_is_written_after_it(self):
        target = self.start(program("programs/collected/late_names.c"))
        self.addCleanup(Path(f"/tmp/perf-{target.pid}.map").unlink)
        memattach = self.attach(target.pid)
        target.work()
        wait_until(lambda: cost_under(folded(self.trace), "main") >= 1000000, "the frames have been looked up")
        self.assertIn(f"/tmp/perf-{target.pid}.map", str(report(self.trace)["notes"]))
        target.work()
        memattach.detach()
        self.assert_leaked("compiled_later", 1000000)
        self.assertEqual(report(self.trace)["notes"], [])
