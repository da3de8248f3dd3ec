"""--find-leaks, beyond the programs in tests/cases/reachability."""
import contextlib
import os
import re
import signal
import unittest
from pathlib import Path

import harness
import systems
from harness import children_of, cost_under, folded, output_of, program, report, run, status_field, wait_until

STALE = "cases/reachability/stale_pointers.c"
ALL_LOST = 303000 + 7000 + 50000 + 3000 + 4000 + 640000 + 96000 + 1000000 + 5000


def child_named(parent, name):
    return next(child for child in children_of(parent) if Path(f"/proc/{child}/comm").read_text().startswith(name))


@contextlib.contextmanager
def held(pid):
    """Stopped in a way that SIGCONT does not end."""
    seize, interrupt, detach = 0x4206, 0x4207, 17
    if harness.LIBC.ptrace(seize, pid, None, None) != 0:
        raise unittest.SkipTest("ptrace is not permitted")
    try:
        harness.LIBC.ptrace(interrupt, pid, None, None)
        os.waitpid(pid, 0)
        yield
    finally:
        harness.LIBC.ptrace(detach, pid, None, None)


class Leaks(harness.Test):
    def totals(self):
        return report(self.trace, "--cost=unreachable")["totals"]

    def test_blocks_lost_through_others_are_told_apart(self):
        target = self.start(program(STALE))
        memattach = self.attach(target.pid, "--find-leaks")
        target.work()
        memattach.detach()
        self.assertEqual(children_of(target.pid), [])
        target.finish()
        # All of the chain but its head, and one of each ring of two.
        self.assertEqual((self.totals()["unreachable_bytes"], self.totals()["indirectly_unreachable_bytes"]),
                         (ALL_LOST, 9999 * 64 + 1000 * 48))

    def test_an_attached_program_is_scanned_as_it_exits(self):
        target = self.start(program(STALE))
        memattach = self.attach(target.pid, "--find-leaks")
        target.work()
        target.finish()
        self.assertEqual(memattach.status(), 0, memattach.output)
        self.assertEqual(self.totals()["unreachable_bytes"], ALL_LOST)

    def test_the_end_of_the_duration_scans_a_program_that_goes_on(self):
        for option in ("--find-leaks", "--find-leaks=paused"):
            target = self.record(program("programs/known_heap.c"), "threads", options=[option, "--duration=1"])
            target.expect("next: memreport")
            self.assertEqual(self.totals()["unreachable_blocks"], 4 * 740 + 1)
            target.work()
            target.finish()

    def test_threads_caught_inside_the_hooks_lose_no_block(self):
        target = self.start(program("programs/known_heap.c"), "threads", "busy")
        for _ in range(8):
            output_of("memattach", "-p", target.pid, "-o", self.trace, "--find-leaks", "--duration=50ms")
            self.assertEqual(self.totals()["unreachable_bytes"], 0)
            self.assertGreater(self.totals()["allocations"], 0)
        target.work()
        target.finish()

    def test_each_followed_child_is_scanned(self):
        output_of("memattach", "run", "-f", "--find-leaks", "-o", "%p.zst", "sh", "-c", '"$0"; "$0"; true', program(STALE),
                  cwd=self.folder)
        lost = [cost_under(folded(trace, "unreachable"), "in_ring") for trace in self.folder.glob("*.zst")]
        self.assertEqual(sorted(lost), [0, 96000, 96000])

    def test_a_child_that_is_not_followed_does_not_end_the_recording(self):
        # A thread leaks, because Debian's Python has its main heap so low that many integers point into it.
        script = ("import ctypes, os, subprocess, threading\nsubprocess.run('true')\n"
                  "try: subprocess.run('/no/such/program')\nexcept OSError: pass\n"
                  "os.fork() or os._exit(0)\nos.wait()\n"
                  "threading.Thread(target=lambda: [ctypes.CDLL(None).calloc(1, 12345) for _ in range(100)]).start()")
        output_of("memattach", "run", "--find-leaks", "-o", self.trace, "python3", "-c", script)
        self.assertGreaterEqual(self.totals()["unreachable_bytes"], 90 * 12345)

    def test_a_killed_program_has_no_verdict(self):
        target = self.start(program(STALE))
        memattach = self.attach(target.pid, "--find-leaks")
        target.work()
        os.kill(target.pid, signal.SIGKILL)
        memattach.status()
        self.assert_refused(["memreport", "--cost=unreachable", self.trace], "nothing is known of unreachable", status=2)
        self.assert_leaked("in_ring", 96000)

    def test_a_program_that_is_killed_during_the_scan_ends_the_run(self):
        target = self.record(program(STALE), options=["--find-leaks"])
        pid = child_named(target.pid, "stale")
        target.work()
        with held(child_named(target.pid, "memattach")):
            target.send()
            wait_until(lambda: status_field(pid, "State") == "t", "it is paused for the scan")
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: harness.has_ended(pid), "it has ended")
        self.assertEqual(target.status(), -signal.SIGKILL, target.output)

    def test_a_stopped_reader_does_not_keep_the_program_paused(self):
        target = self.record(program(STALE), options=["--find-leaks"])
        target.work()
        reader = child_named(target.pid, "memattach")
        os.kill(reader, signal.SIGSTOP)
        wait_until(lambda: status_field(reader, "State") == "T", "the reader has stopped")
        target.finish()
        self.assertEqual(self.totals()["unreachable_bytes"], ALL_LOST)

    def test_children_are_followed_while_another_process_is_scanned(self):
        scanned, parent = self.start(program(STALE)), self.start(program("programs/fork_burst.c"), 2)
        memattach = self.attach(f"{scanned.pid},{parent.pid}", "-f", "--find-leaks")
        scanned.work()
        its_trace = self.folder / f"trace.{scanned.pid}.zst"
        with held(next(pid for pid in harness.helpers_of(memattach, "record") if its_trace.samefile(f"/proc/{pid}/fd/4"))):
            scanned.send()
            wait_until(lambda: status_field(scanned.pid, "State") == "t", "it is paused for the scan")
            memattach.expect(f"attached to {parent.pid}")
            parent.send()
            for _ in range(2):
                memattach.expect(r"attached to \d+ \(fork_burst")
        parent.expect("done\n")
        parent.finish()
        self.assertEqual(memattach.status(), 0, memattach.output)
        lost = [cost_under(folded(trace, "unreachable"), "in_ring") for trace in self.folder.glob("*.zst")]
        self.assertEqual(sorted(lost), [0, 0, 0, 96000])

    def test_an_exit_is_not_held_up_by_a_dead_memattach(self):
        target = self.start(program(STALE))
        memattach = self.attach(target.pid, "--find-leaks")
        target.work()
        memattach.child.kill()
        memattach.status()
        target.send()
        wait_until(lambda: target.child.poll() == 0, "it exits")

    def test_where_no_copy_can_be_made_the_trace_is_kept(self):
        harness.need_root()
        target = self.start(program("programs/known_heap.c"), "no-clone")
        command = ["memattach", "-p", target.pid, "-o", self.trace, "--duration=10ms"]
        self.assert_refused([*command, "--find-leaks"], "cannot look for lost blocks.*clone.*With --find-leaks=paused")
        self.assertTrue(report(self.trace)["complete"])
        output_of(*command, "--find-leaks=paused")
        self.assertEqual(self.totals()["unreachable_bytes"], 0)
        target.work()
        target.finish()

    def test_a_corrupt_heap_is_said_and_nothing_held_is_reported(self):
        done = run("memattach", "run", "--find-leaks", "-o", self.trace, program("programs/known_heap.c"), "overflow")
        self.assertIn("freed memory was searched too", done.stderr)
        self.assertIn("freed memory was searched too", output_of("memreport", self.trace))
        stacks = folded(self.trace, "unreachable")
        self.assertEqual(cost_under(stacks, "leave_holes"), 0)
        self.assertGreater(cost_under(stacks, "build"), 490 * 3000)


class Memcheck(harness.Test):
    """valgrind's memcheck on real programs that leak."""

    def setUp(self):
        if systems.CURRENT:
            self.skipTest(f"{harness.NOT_APPLICABLE}valgrind needs the debug symbols of the host's loader")
        super().setUp()

    def check(self, *argv):
        harness.need("valgrind", argv[0])
        environment = harness.small_environment(PERL_HASH_SEED="1")
        said = run("valgrind", "--run-libc-freeres=no", "--leak-check=summary", *argv, env=environment).stderr
        direct, indirect = ([int(number.replace(",", "")) for number in
                             re.search(rf"{kind} lost: ([\d,]+) bytes in ([\d,]+)", said).groups()]
                            for kind in ("definitely", "indirectly"))
        if not direct[0]:
            self.skipTest(f"this {argv[0]} loses nothing")
        expected = [direct[0] + indirect[0], direct[1] + indirect[1], indirect[0]]

        def lost():
            output_of("memattach", "run", "--find-leaks", "-o", self.trace, *argv, env=environment)
            totals = report(self.trace, "--cost=unreachable")["totals"]
            return [totals[key] for key in ("unreachable_bytes", "unreachable_blocks", "indirectly_unreachable_bytes")]

        # In about one of six random layouts of perl's heap, a word of its data happens to point into a lost
        # block. That can only hide blocks, so no run may find more, and the best must find all.
        self.assertEqual(max(lost() for _ in range(10)), expected)

    def test_perl(self):
        self.check("perl", "-e", "1")

    def test_tar(self):
        self.check("tar", "cf", self.folder / "out.tar", harness.TESTS / "fuzz")
