"""Snapshots of a program near its cgroup's limit, with files that stand in for the cgroup. test_systemd.py has real ones."""
import os
import shutil
import signal

import harness
from harness import children_of, cost_under, folded, has_ended, output_of, program, run, wait_until
from snapshots import SnapshotTest

MIB = 1 << 20
ROOMY = {"memory.max": 1000 * MIB, "memory.current": 0}


class Limits(SnapshotTest):
    def in_cgroup_of_its_own(self, files):
        """A wrapper for memattach. `self.usage` is then the file that says how much is used."""
        wrapper = self.in_seeming_cgroup(files)
        self.usage = wrapper[-1] / "memory.current"
        return wrapper

    def use(self, size):
        self.usage.with_name("new").write_text(f"{size}\n")
        self.usage.with_name("new").rename(self.usage)

    def start_held_up(self, target, *options):
        """A snapshot whose first reader waits until the file `go` exists."""
        shutil.copy(harness.BUILD / "memattach", self.folder)
        (self.folder / "libmemattach-preload.so").symlink_to(harness.BUILD / "libmemattach-preload.so")
        reader = self.folder / "memattach-reader"
        reader.write_text(f'#!/bin/sh\necho waiting\nwhile [ ! -e go ]; do sleep 0.01; done\nexec "{harness.BUILD}/{reader.name}" "$@"')
        reader.chmod(0o755)
        memattach = self.spawn(*self.in_cgroup_of_its_own(ROOMY), self.folder / "memattach", "snapshot", "-p", target.pid,
                               "-o", self.trace, *options)
        memattach.expect("waiting")
        return memattach

    def run_short_of_memory(self, target, memattach):
        """The copy must go even while memattach is stopped."""
        copy, = children_of(target.pid)
        os.kill(memattach.pid, signal.SIGSTOP)
        self.use(1000 * MIB)
        wait_until(lambda: has_ended(copy), "the copy has been killed")
        self.use(0)
        os.kill(memattach.pid, signal.SIGCONT)
        (self.folder / "go").touch()

    def assert_approximate(self, reason):
        self.assertRegex(output_of("memreport", self.trace).replace("\n", " "), f"snapshot is +approximate.*{reason}")
        self.assertEqual(folded(self.trace, "leaked", "--focus=unreachable"), {})
        self.assertNotEqual(run("memreport", "--cost=unreachable", "--fail-over=1G", self.trace).returncode, 0)

    def test_the_copy_is_ended_when_memory_runs_short(self):
        target = self.known()
        memattach = self.start_held_up(target)
        self.run_short_of_memory(target, memattach)
        self.assertEqual(memattach.status(), harness.REFUSED)
        self.assertRegex(memattach.output, "memory became too tight for a copy.*With --pause")
        self.assertFalse(self.trace.exists())
        self.assert_unharmed(target)

    def test_the_running_program_is_then_read_instead(self):
        target = self.known()
        memattach = self.start_held_up(target, "--approximate")
        self.run_short_of_memory(target, memattach)
        self.assertEqual(memattach.status(), 0, memattach.output)
        self.assert_approximate("became")
        sizes = {row["size"]: row for row in harness.report(self.trace)["sizes"]}
        self.assertEqual(sizes[136]["anchored"]["blocks"], 300)
        self.assert_unharmed(target)

    def test_with_room_for_a_copy_the_result_is_exact(self):
        target = self.known()
        self.assert_known_reachability(self.snapshot("-p", target.pid, "--approximate"))
        self.assertNotIn("approximate", self.words)

    def test_the_holders_in_a_busy_heap(self):
        target = self.start(program("programs/busy_leak.c"))
        output_of(*harness.WITHOUT_LEAK_CHECK, *self.without_copy(), "memattach", "snapshot", "--approximate", "-p", target.pid,
                  "-o", self.trace)
        self.assert_approximate("processes")
        holders = folded(self.trace, "leaked", "--by=holder")
        for owner in ("first", "second"):
            self.assertGreaterEqual(cost_under(holders, owner), 20000 * 200, holders)
        self.assert_unharmed(target)

    def without_copy(self):
        return self.in_seeming_cgroup({"pids.max": 100, "pids.current": 95})

    def test_options_that_need_an_exact_result(self):
        for options, message in ((["-p1", "--pause"], "always read exactly"), (["core"], "always read exactly"),
                                 (["-p1", "--fail-over=0"], "needs the lost blocks")):
            self.assert_refused(["memattach", "snapshot", "--approximate", *(o.replace("-p1", f"-p{os.getpid()}") for o in options)], message)
