"""Goes past each limit in memattach(1), and near the program's own: it is unharmed, and the figures are right or say so."""
import os
import re
import resource
import shutil
import unittest
from pathlib import Path

import harness
import trace_writer
from harness import REFUSED, TOP, children_of, cost_under, folded, output_of, program, report

KIB, MIB = 1 << 10, 1 << 20
MOST_FRAMES, MOST_SCRIPT_FRAMES = 4096, 1024
MOST_THREADS, MOST_MODULES, MOST_POOL_NAMES, MOST_LUA_STATES = 16384, 4096, 32, 4096


def size_in(pid, file, field):
    return int(re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(), re.M)[1]) * KIB


def zstd_frame_of_zeros(size):
    block, repeats_a_byte = 128 * KIB, 1 << 1
    blocks = [(block << 3 | repeats_a_byte | (left == 1)).to_bytes(4, "little") for left in range(size // block, 0, -1)]
    return trace_writer.zstd_frame(b"") + b"".join(blocks)


class LimitTest(harness.Test):
    def record_work(self, *argv):
        return self.attach_for_its_work(self.start(*argv)).output

    def assert_whole(self):
        summary = report(self.trace, "--top=1")
        self.assertEqual((summary["complete"], summary["lost_events"]), (True, 0))

    def assert_cut_short(self, memattach, reason):
        self.assertEqual(memattach.status(), REFUSED, memattach.output)
        self.assertRegex(memattach.output, f"cut short because .*{reason}")
        summary = report(self.trace, "--top=1")
        self.assertFalse(summary["complete"])
        self.assertRegex(summary["end_reason"], reason)

    def only_stack_under(self, function, *options):
        stacks = folded(self.trace, "leaked", *options)
        (found,) = ((stack, cost) for stack, cost in stacks.items() if cost_under({stack: cost}, function))
        return found


class Footprint(LimitTest):
    def added(self, threads, stacks, depth, kept=0, options=()):
        """What the program has more than its bare twin: all pages while recording, and its own after the detach."""
        def sizes(pid):
            return size_in(pid, "smaps_rollup", "Rss"), size_in(pid, "smaps_rollup", "Anonymous")

        twin, target = (self.start(program("bench/footprint.c"), threads, stacks, depth, kept) for _ in range(2))
        memattach = self.attach(target.pid, *options)
        for process in (twin, target):
            process.work()
        recording = sizes(target.pid)[0] - sizes(twin.pid)[0]
        memattach.detach()
        self.assertNotIn(" rw-s ", Path(f"/proc/{target.pid}/maps").read_text())
        return recording, sizes(target.pid)[1] - sizes(twin.pid)[1]

    def check(self, threads, stacks, depth, **recording):
        added, left = self.added(threads, stacks, depth, **recording)
        self.assertTrue(2 * MIB < added <= 16 * MIB + 256 * KIB * threads + 32 * (stacks + depth), added)
        self.assertLess(left, MIB)

    def test_many_deep_threads(self):
        self.check(300, 1, MOST_FRAMES - 100)

    def test_full_tables_of_samples(self):
        self.check(1, 1, 0, kept=500000, options=["--sample=64"])

    def test_more_stacks_than_the_library_remembers_cost_nothing_and_stay_exact(self):
        stacks = 300000
        self.assertLess(self.added(1, stacks, 0)[0], 16 * MIB)
        self.assert_whole()
        lines = output_of("memreport", "--format=folded", "--cost=allocations", "--focus=descend", self.trace).splitlines()
        self.assertEqual(sum(int(line.rpartition(" ")[2]) for line in lines), stacks)
        self.assertEqual(len(lines), stacks)


class Stacks(LimitTest):
    def test_a_deep_stack_keeps_its_innermost_frames(self):
        for flags in ("", "-fno-omit-frame-pointer"):
            self.record_work(program("cases/heap/deep_recursion.c", f"gcc -O2 -DDEPTH={MOST_FRAMES + 1} {flags}"))
            stack, cost = self.only_stack_under("leak_at_bottom")
            self.assertEqual((stack[0], stack[-1], len(stack), cost), ("[stack cut]", "leak_at_bottom", 1 + MOST_FRAMES, 30000))
            self.assert_whole()

    def test_a_deep_script_keeps_its_innermost_frames(self):
        harness.need("/usr/bin/python3")
        for calls in ("python", "native"):
            self.record_work("/usr/bin/python3", harness.TESTS / "programs/limits/deep.py", MOST_SCRIPT_FRAMES + 100, calls)
            self.assert_whole()
            stack, cost = self.only_stack_under("innermost")
            self.assertEqual(cost, 1000000)
            self.assertIn("strdup", stack[-1])
            self.assertEqual((stack[0], sum("deep.py:" in frame for frame in stack)), ("[stack cut]", MOST_SCRIPT_FRAMES))

    def test_a_huge_block_is_exact_and_a_huge_frame_is_marked(self):
        self.record_work(program("programs/limits/huge.c"))
        self.assert_leaked("leak_huge_block", (4 << 30) + 1)
        self.assertEqual(self.only_stack_under("leak_below_huge_frame"),
                         (("[unwinding failed]", "huge_frame", "leak_below_huge_frame"), 100))


class Threads(LimitTest):
    def test_one_thread_too_many_ends_the_recording(self):
        target = self.start(program("programs/limits/threads.c"), MOST_THREADS + 10)
        memattach = self.attach(target.pid)
        target.send()
        if target.expect("done|refused")[0] == "refused":
            self.skipTest("the system allows too few threads")
        self.assert_cut_short(memattach, f"{MOST_THREADS} threads")
        target.finish()
        # The main thread is one of them.
        self.assert_leaked("leak_and_stay", 100 * (MOST_THREADS - 1))

    def test_a_crowd_that_waits_for_the_reader_lets_it_work(self):
        self.record_work(program("programs/limits/crowd.c"))
        self.assert_whole()
        self.assertEqual(cost_under(folded(self.trace, "allocations"), "allocate_in_crowd"), 1000 * 5000)


class Modules(LimitTest):
    def test_further_modules_go_without_names(self):
        library = program("programs/limits/modules.c", "gcc -O2 -DMODULE -shared -fPIC")
        copies = [shutil.copy(library, self.folder / f"{number}.so") for number in range(MOST_MODULES)]
        target = self.start(program("programs/limits/modules.c"), *copies)
        memattach = self.attach(target.pid)
        target.work()
        memattach.detach()
        self.assertIn(f"more than {MOST_MODULES} modules", memattach.output)
        self.assert_whole()
        # The rest are the program's own and the tracking library.
        named = cost_under(folded(self.trace), "leak_in_module")
        self.assertIn(named / 100, range(8, 16))
        unnamed = sum(cost for stack, cost in folded(self.trace).items() if stack[-1].startswith("[anonymous]"))
        self.assertEqual(named + unnamed, 100 * 16)
        self.attach(target.pid).detach()
        target.finish()


class Lua(LimitTest):
    def test_further_states_are_left_out_with_a_note(self):
        states = program("programs/limits/lua_states.c", "gcc -O2 -g -l:libluajit-5.1.so.2")
        self.assertIn(f"more than {MOST_LUA_STATES} Lua states", self.record_work(states, MOST_LUA_STATES + 1))
        self.assertEqual(cost_under(folded(self.trace, "allocations", "--source=lua"), "keep_in_state"), MOST_LUA_STATES)


class Reported(LimitTest):
    def reporter(self, what, count):
        return program("programs/limits/reports.c", f"gcc -O2 -g -I{TOP}/share/include"), what, count

    def test_further_pools_are_left_out_with_a_note(self):
        words, note = self.record_work(*self.reporter("pools", MOST_POOL_NAMES + 1)), f"more than {MOST_POOL_NAMES} names"
        self.assertIn(note, words)
        summary = report(self.trace, f"--source=pool{MOST_POOL_NAMES - 1}")
        self.assertEqual(summary["totals"]["leaked_bytes"], 100)
        self.assertIn(note, summary["notes"][0])

    def test_blocks_of_an_impossible_size_are_counted_as_lost(self):
        self.assertIn("3 events could not be recorded", self.record_work(*self.reporter("impossible", 3)))
        self.assertEqual(report(self.trace)["lost_events"], 3)

    def test_a_flood_of_long_marks_is_kept_with_their_names_cut(self):
        self.record_work(*self.reporter("marks", 1000))
        self.assertEqual([mark["name"] for mark in report(self.trace)["marks"]], ["x" * 1024] * 1000)
        self.assert_leaked("main", 100)


class Container(LimitTest):
    def test_the_reader_takes_only_a_quarter_of_its_cgroup(self):
        target = self.start(program("bench/live_blocks.c"))
        wrapper = self.in_seeming_cgroup({"memory.max": 400 * MIB})
        memattach = self.spawn(*wrapper, "memattach", "-p", target.pid, "-o", self.trace)
        memattach.expect("memattach: attached")
        target.send("5000000\n")
        target.expect("done")
        self.assert_cut_short(memattach, "reader.*memory")
        totals = report(self.trace)["totals"]
        self.assertEqual(totals["leaked_bytes"], 16 * totals["allocations"])
        self.assertGreater(totals["allocations"], 0)
        target.work()


class ReaderMemory(LimitTest):
    def test_a_reader_without_memory_leaves_a_sound_trace(self):
        target = self.start(program("bench/live_blocks.c"))
        memattach = self.attach(target.pid)
        (reader,) = children_of(memattach.pid)
        target.send("1000\n")
        target.expect("done")
        harness.wait_until(lambda: report(self.trace)["totals"]["allocations"] == 1000, "the first blocks are in the trace")
        resource.prlimit(reader, resource.RLIMIT_AS, (MIB, MIB))
        target.send("5000000\n")
        target.expect("done")
        self.assertEqual(memattach.status(), REFUSED)
        self.assertRegex(memattach.output, "(?s)out of memory.*cut short")
        summary = report(self.trace)
        self.assertFalse(summary["complete"])
        self.assertEqual(summary["totals"]["leaked_bytes"], 16 * summary["totals"]["allocations"])
        target.work()


def load_tests(_loader, classes, _pattern):
    """ASan's own runtime dies first of a limit on address space."""
    is_sanitized = b"__asan_init" in (harness.BUILD / "memattach-reader").read_bytes()
    return unittest.TestSuite(tests for tests in classes
                              if not (is_sanitized and any(isinstance(test, ReaderMemory) for test in tests)))


class ProgramsLimits(LimitTest):
    """The program gets what it would get unrecorded, or is refused."""
    AS, DATA, MEMLOCK, NOFILE = "RLIMIT_AS", "RLIMIT_DATA", "RLIMIT_MEMLOCK", "RLIMIT_NOFILE"

    def near(self, *arguments):
        argv = [program("programs/near_limit.c"), *arguments]
        output_of(*argv)
        return argv

    def need_locking(self):
        if resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] in range(8 * MIB):
            self.skipTest("too little memory may be locked")

    def pipes_of(self, pid):
        return {int(path.name): os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()
                if int(path.name) > 2 and "memattach-" in os.readlink(path)}

    def program_of(self, memattach):
        return int(re.search(r"attached to (\d+)", memattach.output)[1])

    def has_session(self, pid):
        return "memfd:memattach" in Path(f"/proc/{pid}/maps").read_text()

    def assert_worked_whole(self, leaked=1000):
        self.assert_whole()
        self.assert_leaked("leak_before", leaked)
        rounds, rest = divmod(cost_under(folded(self.trace, "allocations"), "churn"), 20000)
        self.assertTrue(rounds and not rest, (rounds, rest))

    def test_little_room_is_refused_with_the_figures(self):
        for limit, spare, use, message in (("as", 16 * MIB, "malloc", f"{self.AS}.* leaves it 16.0 MiB of "),
                                           ("data", 16 * MIB, "malloc", f"{self.DATA}.* leaves it 16.0 MiB of "),
                                           ("nofile", 2, "descriptors", f"{self.NOFILE}.* leaves it 2 of 5")):
            target = self.start(*self.near("before", limit, spare, use))
            self.assert_refused(["memattach", "-p", target.pid, "-o", self.trace], f"{message}.*; raise the limit")
            self.assertNotIn("libmemattach", Path(f"/proc/{target.pid}/maps").read_text())
            target.work()
            target.finish()

    def test_an_exec_under_a_low_limit_is_not_followed(self):
        target = self.record("sh", "-c", f'ulimit -v {46 * KIB}; exec "$0"', program("cases/heap/plain_leak.c"))
        target.work()
        target.finish()
        self.assertRegex(target.output, f"cannot follow .*{self.AS}")

    def test_a_child_with_little_room_is_not_recorded(self):
        script = f"ulimit -v $(($(cut -d ' ' -f 1 /proc/$$/statm) * 4 + {24 * KIB})); (echo child works); true"
        done = harness.run("memattach", "run", "-f", "sh", "-c", script, cwd=self.folder)
        self.assertEqual(done.stdout, "child works\n", done.stderr)
        self.assertRegex(done.stderr, f"cannot record .*{self.AS}")

    def test_a_call_that_fails_only_for_our_memory_gets_it(self):
        for limit, name in (("as", self.AS), ("data", self.DATA)):
            for use in ("malloc", "realloc", "posix_memalign", "mmap", "mremap", "sbrk", "stack", "small-blocks"):
                with self.subTest(f"{limit} {use}"):
                    target = self.start(*self.near("before", limit, 100 * MIB, use))
                    memattach = self.attach(target.pid)
                    target.work()
                    self.assert_cut_short(memattach, f"near its limit on .*{name}")
                    self.assert_leaked("leak_before", 1000)
                    target.finish()

    def test_so_does_one_under_sampling_with_a_limit_that_came_later(self):
        target = self.start(*self.near("after", "as", 100 * MIB, "malloc"))
        memattach = self.attach(target.pid, "--sample")
        target.work()
        self.assert_cut_short(memattach, self.AS)
        target.finish()

    def test_a_call_that_would_fail_anyway_ends_nothing(self):
        self.record_work(*self.near("before", "as", 100 * MIB, "too-much"))
        self.assert_worked_whole()

    def test_memory_is_given_back_as_the_limit_comes_near(self):
        target = self.start(*self.near("before", "as", 100 * MIB, "most"))
        memattach = self.attach(target.pid)
        target.work()
        self.assert_cut_short(memattach, self.AS)
        self.assertFalse(self.has_session(target.pid))
        target.finish()

    def test_under_run_the_library_gives_it_back_by_itself(self):
        memattach = self.record(*self.near("after", "none", 0, "descriptors"))
        pid = self.program_of(memattach)
        limit = size_in(pid, "status", "VmSize") + 4 * MIB
        resource.prlimit(pid, resource.RLIMIT_AS, (limit, limit))
        memattach.expect(f"cut short because .*{self.AS}")
        memattach.work()
        self.assertFalse(self.has_session(pid) or self.pipes_of(pid))
        memattach.finish(REFUSED)

    def test_nothing_of_ours_is_locked(self):
        self.need_locking()
        for use in ("lock-future", "lock-future-later"):
            twin, target = (self.start(*self.near("before", "memlock", 8 * MIB, use)) for _ in range(2))
            memattach = self.attach(target.pid)
            self.assertEqual(*(size_in(process.pid, "status", "VmLck") for process in (twin, target)))
            self.assertLess(size_in(target.pid, "status", "VmRSS") - size_in(twin.pid, "status", "VmRSS"), 6 * MIB)
            target.work()
            self.assertEqual(self.locked_mappings_of_ours(target.pid), [])
            memattach.detach()
            target.finish()
            self.assert_worked_whole(2000)

    def locked_mappings_of_ours(self, pid):
        mappings = re.findall(r"^\w+-\w+ (.*)\n(?:.*\n)*?VmFlags:(.*)", Path(f"/proc/{pid}/smaps").read_text(), re.M)
        ours = [(name, flags.split()) for name, flags in mappings
                if "memattach" in Path(name).name or {"hg", "nr"} <= set(flags.split())]
        self.assertTrue(ours)
        return [name for name, flags in ours if "lo" in flags]

    def test_a_privileged_mlockall_leaves_ours_unlocked(self):
        harness.need_root()
        twin = self.start(*self.near("before", "none", 0, "lock-current"))
        memattach = self.record(*self.near("before", "none", 0, "lock-current"))
        for process in (twin, memattach):
            process.work()
        pid = self.program_of(memattach)
        self.assertEqual(self.locked_mappings_of_ours(pid), [])
        self.assertLess(size_in(pid, "status", "VmLck") - size_in(twin.pid, "status", "VmLck"), 64 * KIB)
        memattach.finish()
        self.assert_worked_whole()

    def test_an_unprivileged_mlockall_gets_our_room_only_if_that_helps(self):
        self.need_locking()
        memattach = self.record(*self.near("before", "memlock", 8 * MIB, "lock-current"))
        memattach.work()
        memattach.send()
        self.assert_cut_short(memattach, self.MEMLOCK)

        memattach = self.record(*self.near("before", "memlock", 64 * KIB, "lock-in-vain"))
        memattach.work()
        memattach.finish()
        self.assert_worked_whole()

    def test_with_few_descriptors_the_library_takes_none(self):
        self.record_work(*self.near("before", "nofile", 60, "descriptors"))
        self.assert_worked_whole()
        memattach = self.start("prlimit", "--nofile=63", "memattach", "run", "-o", self.trace,
                               *self.near("before", "nofile", 60, "descriptors"))
        memattach.work()
        memattach.finish()
        self.assert_worked_whole()

    def test_threads_are_recorded_exactly_without_the_pipe(self):
        target = self.start("prlimit", "--nofile=1024", program("cases/heap/handed_over.c"))
        memattach = self.attach(target.pid)
        target.work()
        self.assertEqual(self.pipes_of(target.pid), {})
        memattach.detach()
        target.finish()
        source = (harness.TESTS / "cases/heap/handed_over.c").read_text()
        for function, size in re.findall(r"^// expect: (\w+) (\d+)$", source, re.M):
            self.assert_leaked(function, int(size))
        self.assertEqual((report(self.trace)["complete"], report(self.trace)["lost_events"]), (True, 0))

    def test_the_pipe_goes_above_a_soft_limit(self):
        target = self.start(*self.near("before", "nofile-soft", 1021, "descriptors"))
        memattach = self.attach(target.pid)
        target.work()
        self.assertEqual(list(self.pipes_of(target.pid)), [1024])
        self.assertEqual(resource.prlimit(target.pid, resource.RLIMIT_NOFILE)[0], 1024)
        memattach.detach()
        target.finish()
        self.assert_worked_whole()

    def test_the_pipe_is_closed_as_descriptors_run_out(self):
        target = self.start(*self.near("before", "nofile", 8189, "descriptors-by-steps"))
        memattach = self.attach(target.pid)
        self.assertEqual(len(self.pipes_of(target.pid)), 1)
        target.send()
        target.expect("crowded")
        harness.wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/fd")) == 8192 - 100, "the pipe is closed")
        target.work()
        memattach.detach()
        target.finish()
        self.assert_worked_whole()


class Chunks(LimitTest):
    def test_a_chunk_of_over_a_gibibyte_is_not_unpacked(self):
        trace = trace_writer.TraceWriter(self.trace)
        trace.allocate(trace.bucket(["main"], 100), 7)
        trace.end_chunk()
        trace.append()
        # Zeros are empty records of an unknown type, so only their number is wrong.
        trace.append(zstd_frame_of_zeros(1025 * MIB))
        self.assertRegex(output_of("memreport", self.trace), "(?s)damaged after byte.*700 B")
